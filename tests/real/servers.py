"""Installing real servers, once, and running them on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

CACHE = Path(os.environ.get("KAKEHI_CACHE", Path.home() / ".cache" / "kakehi-dev"))
DATA = Path(__file__).parent / "data"


def installed(name, install):
    home = CACHE / name
    if not (home / ".complete").exists():
        shutil.rmtree(home, ignore_errors=True)
        home.parent.mkdir(parents=True, exist_ok=True)
        install(home)
        (home / ".complete").touch()
    return home


def from_conda(name, spec):
    def install(home):
        if not shutil.which("micromamba"):
            pytest.fail(f"`make test-real` installs {name} with micromamba, which is not on PATH.")
        channel = ["-c", "conda-forge", "--override-channels"]
        subprocess.run(["micromamba", "create", "-qy", "-p", home, *channel, spec], check=True)

    return installed(name, install) / "bin"


def from_pypi(name, *requirements):
    def install(home):
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--python", sys.executable, home], check=True)
        subprocess.run([*uv, "pip", "install", "-p", home, *requirements], check=True, cwd=home)

    return installed(name, install) / "bin"


def small_model():
    def install(home):
        python = from_pypi("gguf", "gguf", "huggingface_hub") / "python"
        home.mkdir()
        subprocess.run([python, DATA / "make_gguf.py", home / "smol.gguf"], check=True)

    return installed("smol", install) / "smol.gguf"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def answers(url):
    try:
        return httpx.get(url).status_code == 200
    except httpx.TransportError:
        return False


@contextmanager
def running(command, folder, ready):
    log = folder / "server.log"
    with (
        log.open("a") as output,
        subprocess.Popen(
            list(map(str, command)), cwd=folder, stdout=output, stderr=output
        ) as child,
    ):
        try:
            deadline = time.monotonic() + 120
            while not ready():
                if child.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.1)
            yield child
        finally:
            child.kill()
