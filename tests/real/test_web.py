"""The web chat in Chromium, against a real `kakehi serve`."""

import re

import pytest
from playwright.sync_api import expect

from kakehi.providers.scripted import Call, Pause, Stall, Think, open_scripted
from tests.gateway.processes import write_config
from tests.real.browser import ask, chromium, served
from tests.real.servers import free_port

WORDS = " ".join(f"w{number}" for number in range(600))
TOOLS = '''
import os, trio

async def wait_for(path: str) -> str:
    """Wait until a file exists."""
    while not os.path.exists(path):
        await trio.sleep(0.05)
    return "It is there."
'''

expect.set_options(timeout=30_000)


def script(request):
    verb, _, rest = request.prompt.partition(" ")
    if request.tool_results:
        return "Found."
    return {
        "Count": WORDS,
        "Code": ["```\n", WORDS[:400], Pause(2), WORDS[400:1500], "\n```"],
        "Hang": ["Half an **answer** ", Stall()],
        "Wait": [Think("A private thought."), Call("wait_for", {"path": rest})],
        "Repeat": [Think(rest), rest],
    }[verb]


@pytest.fixture(scope="module")
def model():
    with open_scripted(script, delay=0.005) as model:
        yield model


@pytest.fixture(scope="module")
def browser(model):
    with chromium() as browser:
        yield browser


def configure(folder, model):
    (folder / "web_tools.py").write_text(TOOLS)
    more = f'tools = ["web_tools:wait_for"]\n[web]\nlisten = "127.0.0.1:{free_port()}"\n'
    return write_config(folder, model.url, more)


@pytest.fixture(scope="module")
def link(model, tmp_path_factory):
    with served(configure(tmp_path_factory.mktemp("web"), model)) as (_, link):
        yield link


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
        yield page
    assert errors == []


def test_an_answer_streams_as_markdown_until_it_is_stopped(page, link, model):
    page.goto(link)
    ask(page, "Hang")
    expect(page.locator(".text.growing strong")).to_have_text("answer")
    assert "token" not in page.url
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".text:not(.growing) p")).to_have_text(["Half an answer", "Stopped."])
    expect(page.get_by_role("button", name="Stop")).to_be_hidden()
    assert model.requests[-1].left


def test_code_that_is_scrolled_sideways_stays_so_while_it_grows(page, link):
    page.goto(link)
    ask(page, "Code")
    code = page.locator("pre code")
    expect(code).to_contain_text("w40 ")
    code.evaluate("code => code.scrollLeft = 100")
    expect(code).to_contain_text("w200 ")
    assert code.evaluate("code => code.scrollLeft") == 100


def test_a_reload_in_mid_answer_carries_on(page, link, model):
    page.goto(link)
    calls = model.count
    ask(page, "Count")
    expect(page.locator(".text")).to_contain_text("w10 ")
    page.reload()
    expect(page.locator(".text.growing")).to_contain_text("w0 w1 ")
    expect(page.locator(".message:not(.growing)")).to_have_text(["Count", WORDS])
    assert model.count == calls + 1


def test_thinking_is_folded_and_a_tool_shows_its_progress(page, link, tmp_path):
    page.goto(link)
    ask(page, f"Wait {tmp_path / 'go'}")
    expect(page.locator(".tool.running")).to_contain_text("wait_for")
    expect(page.get_by_text("A private thought.")).to_be_hidden()
    page.locator("summary").click()
    expect(page.get_by_text("A private thought.")).to_be_visible()
    (tmp_path / "go").touch()
    expect(page.locator(".text")).to_have_text("Found.")
    expect(page.locator(".tool")).to_have_class("tool done")


def test_html_in_a_models_text_stays_text_and_nothing_is_fetched(page, link):
    bait = link.partition("#")[0] + "bait"
    html = f'<img src="{bait}" onerror="ran = 1"><script>ran = 1</script><iframe src="{bait}">'
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(link)
    ask(page, f"Repeat {html} ![i]({bait}) [j](javascript:ran=1) [k](https://k.example/)")
    expect(page.locator(".text:not(.growing)")).to_contain_text(html)
    expect(page.locator("#chats [aria-current]")).to_contain_text("Repeat <img")
    expect(page.locator(":is(#messages, #chats) :is(img, script, iframe)")).to_have_count(0)
    expect(page.locator(".text a")).to_have_attribute("href", "https://k.example/")
    assert page.evaluate("window.ran") is None
    assert [url for url in requests if "bait" in url or not url.startswith(bait[:-4])] == []


def test_the_actor_view_is_live_and_fits_a_phone(page, link):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(link)
    page.get_by_role("tab", name="Actors").click()
    ask(page, "Count")
    names = ["http", "decoder", "translator", "agent", "hooks", "consumer"]
    expect(page.locator(".live .actor b")).to_have_text(names)
    expect(page.locator(".flowing .rate").last).to_have_text(re.compile(r"[1-9]\d*/s"))
    assert page.evaluate("[document.body, activity].every(e => e.scrollWidth <= 360)")
    expect(page.locator("figure")).to_contain_text("Last answer")
    expect(page.locator(".card.done").first).to_be_visible()


def test_the_page_outlasts_a_restart_and_keeps_each_conversation(page, model, tmp_path):
    config = configure(tmp_path, model)
    with served(config) as (_, link):
        page.goto(link)
        ask(page, "Repeat first")
        expect(page.locator(".text:not(.growing)")).to_have_text("first")
        page.get_by_role("button", name="New conversation").click()
        expect(page.locator(".message")).to_have_count(0)
        ask(page, "Hang")
        expect(page.locator(".text")).to_contain_text("Half an answer")
    expect(page.get_by_role("alert")).to_contain_text("Cannot reach Kakehi")
    ask(page, "Repeat unsent")
    expect(page.get_by_role("textbox")).to_have_value("Repeat unsent")
    with served(config):
        expect(page.locator(".text")).to_contain_text(re.compile("Half an answer.*by a restart"))
        expect(page.get_by_role("alert")).to_be_hidden()
        page.get_by_role("link", name="Repeat first").click()
        expect(page.locator(".asked, .text")).to_have_text(["Repeat first", "first"])


@pytest.mark.parametrize(("length", "words"), [(100_001, "over 100,000"), (1_100_001, "Too Large")])
def test_a_message_that_is_too_long_is_refused_and_kept(page, link, length, words):
    page.goto(link)
    ask(page, text := ("x" * 99 + " ") * (length // 100) + "x")
    expect(page.get_by_role("alert")).to_contain_text(words)
    assert page.get_by_role("textbox").input_value() == text


def test_without_the_token_the_page_says_what_to_do(page, link):
    page.goto(link.partition("#")[0])
    expect(page.get_by_text("This page needs its token")).to_be_visible()
    page.goto(link)
    expect(page.get_by_text("This page needs its token")).to_be_hidden()


def test_the_scripted_model_is_labelled(page, tmp_path):
    with served(write_config(tmp_path, "", '[web]\nlisten = "127.0.0.1:0"\n')) as (_, link):
        page.goto(link)
        expect(page.get_by_text("Scripted model")).to_be_visible()
        ask(page, "Hello")
        expect(page.locator(".text")).to_contain_text("This is a scripted answer")
