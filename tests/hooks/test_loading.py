import sys

import pytest

from kakehi.hooks import Command, Hooks, HookSettings, Received
from kakehi.pipeline import KakehiError

MODULE = """
from __future__ import annotations
from kakehi.hooks import *

heard = []
ready = Hooks()
ready.filter(replacing("x", "y"))

def no_commands(point: Command):
    return Block("No commands.")

async def listen(point: Received | Blocked):
    heard.append(type(point).__name__)

def setup(hooks):
    hooks.filter(replacing("y", "z"))

def bare(point): ...
"""


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    (tmp_path / "my_hooks.py").write_text(MODULE)
    (tmp_path / "my_broken.py").write_text("import my_missing")
    package = tmp_path / "mine-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[kakehi.hooks]\nmine = my_hooks:setup\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("my_hooks", None)


async def test_hooks_are_loaded_by_function_by_plugin_and_by_entry_point():
    hooks = Hooks()
    settings = HookSettings(
        ("my_hooks:no_commands",), ("my_hooks:listen",), ("my_hooks:ready", "mine")
    )
    settings.install(hooks)
    await hooks.check(Received("hi"))
    with pytest.raises(KakehiError, match="No commands"):
        await hooks.check(Command("new"))
    await hooks.drain()
    assert sys.modules["my_hooks"].heard == ["Received", "Blocked"]
    assert hooks.redact("x") == "z"


@pytest.mark.parametrize(
    ("key", "name", "words"),
    [
        ("guards", "my_hooks.listen", "not of the form module:function"),
        ("guards", "my_nothing.sub:f", "There is no module my_nothing.sub"),
        ("guards", "my_broken:f", "Importing my_broken raised .*my_missing"),
        ("guards", "my_hooks:lisen", "has no lisen. Did you mean listen?"),
        ("guards", "my_hooks:listen", "A guard takes one of .*not Blocked"),
        ("observers", "my_hooks:bare", "one annotated point"),
        ("observers", "my_hooks:heard", "one annotated point"),
        ("plugins", "my_hooks:heard", "must be a Hooks"),
        ("plugins", "my_hooks:listen", "must be a Hooks"),
        ("plugins", "my_hooks:no_commands", "must be a Hooks"),
        ("plugins", "yours", "on offer: mine"),
    ],
)
def test_a_mistake_names_its_cause(key, name, words):
    with pytest.raises(KakehiError, match=words) as caught:
        HookSettings(**{key: (name,)}).install(Hooks())
    assert caught.value.kind == "config"
