import subprocess
from pathlib import Path

import pytest

from tests.real.servers import DATA, answers, free_port, from_conda, from_pypi, running, small_model


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.real)
            item.add_marker(pytest.mark.timeout(900))


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """The base URL of llama.cpp, which serves SmolLM2-135M-Instruct as `smol`."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [
        from_conda("llama", "llama.cpp=*=cpu*") / "llama-server",
        *("-m", small_model(), "--alias", "smol", "--host", "127.0.0.1", "--port", port),
        *("-t", 1, "-tb", 1, "-np", 1, "-c", 2048, "--offline", "--no-ui", "--cache-ram", 0),
        *("--chat-template-file", DATA / "tools.jinja"),
    ]
    with running(command, tmp_path_factory.mktemp("llama"), lambda: answers(f"{url}/health")):
        yield url


@pytest.fixture(scope="session")
def synapse(tmp_path_factory):
    """The base URL of a Matrix homeserver with open registration and its default rate limits."""
    folder, port = tmp_path_factory.mktemp("synapse"), free_port()
    url = f"http://127.0.0.1:{port}"
    config = (DATA / "homeserver.yaml").read_text().replace("18432", str(port))
    (folder / "homeserver.yaml").write_text(config)
    python = from_pypi("synapse", "matrix-synapse") / "python"
    command = [python, "-m", "synapse.app.homeserver", "-c", "homeserver.yaml"]
    subprocess.run([*command, "--generate-keys"], cwd=folder, check=True)
    with running(command, folder, lambda: answers(f"{url}/health")):
        yield url
