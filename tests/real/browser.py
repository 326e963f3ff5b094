"""Debian's Chromium, and a real `kakehi serve` for it to open."""

import re
import shutil
import subprocess
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.gateway.processes import KAKEHI


@contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "These tests need Chromium: apt-get install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextmanager
def served(config):
    """The process, and the link that it printed. It logs beside its config."""
    command = [KAKEHI, "serve", "--config", config]
    with (
        config.with_suffix(".log").open("ab") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        try:
            links = (re.match(r"Web: (\S+)", line) for line in process.stdout)
            yield process, next(filter(None, links))[1]
        finally:
            process.kill()


def ask(page, text):
    page.get_by_role("textbox", name="Message").fill(text)
    page.get_by_role("button", name="Send").click()
