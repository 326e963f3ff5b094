"""Every example, and every `python` block in the README and the docs, runs as a program."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCKS = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"(?ms)^```python\n(.*?)^```$", page.read_text()), 1)
}
EXPECTED = {
    "custom_actor": "3. Let the water in.\nThat was 3 sentences.",
    "fan_out_and_merge": "4 lines, 16 words",
    "fastapi_sse": "The model was stopped: True",
    "synchronous": "one basin at a time.\nYes. (1 token)",
    "threaded_agent": "The door code is [hidden], and",
    "tools": 'The tools say: 12 mm in Kyoto and {"percent":80}.',
}


def output_of(path, folder):
    done = subprocess.run([sys.executable, path], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert not re.search("Warning|Traceback", done.stderr), done.stderr
    return done.stdout


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_an_example(path, tmp_path):
    output = output_of(path, tmp_path)
    assert output
    assert EXPECTED.get(path.stem, "") in output


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_in_the_docs(name, tmp_path):
    (tmp_path / "block.py").write_text(BLOCKS[name])
    output_of("block.py", tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
