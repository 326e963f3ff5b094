"""From a model's bytes to its message, beside the vendors' SDKs, pydantic-ai and pi-ai."""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from unittest import mock

import trustme

from kakehi.providers import Model, Options, find_api

from ..harness import CACHE, ROOT, Result, measure, peer_python, serving
from ..providers.history import conversation
from ..providers.measure import WORD

ANTHROPIC = "anthropic-messages"
SDKS = {
    ANTHROPIC: ("anthropic", "anthropic SDK"),
    "openai-completions": ("completions", "openai SDK"),
    "openai-responses": ("responses", "openai SDK"),
    "google-generative-ai": ("gemini", "google-genai"),
    "bedrock-converse-stream": ("bedrock", "botocore"),
}
BURST, LIVE = 30_000, 240
CPU = "CPU µs per event"
LINEAR = 10 / 12
SERVER = (sys.executable, "-m", "benchmarks.providers.server")


@cache
def sdk_python() -> Path:
    packages = ("anthropic", "openai", "google-genai", "botocore", "pydantic-ai-slim[anthropic]")
    return peer_python("model-sdks", *packages)


@cache
def pi_entry() -> Path:
    home = CACHE / "peers" / "pi-ai"
    entry = home / "node_modules" / "@mariozechner" / "pi-ai" / "dist" / "index.js"
    if not entry.exists():
        install = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", home]
        subprocess.run([*install, "@mariozechner/pi-ai@0.73.1"], check=True)
    return entry


def ours(*work: object, api: str = ANTHROPIC, pace: float = 0, client: str = "kakehi") -> dict:
    return measure(sys.executable, "-m", "benchmarks.providers.ours", client, api, pace, *work)


def peer(client: str, *work: object) -> dict:
    if client == "pi-ai":
        return measure("node", ROOT / "benchmarks" / "providers" / "pi.mjs", pi_entry(), *work)
    return measure(sdk_python(), "-m", "benchmarks.providers.peers", client, *work)


def other_peers() -> dict[str, str]:
    if shutil.which("npm"):
        return {"pydantic_ai": "pydantic-ai", "pi-ai": "pi-ai"}
    print("pi-ai is left out, because npm is not on PATH.", file=sys.stderr)
    return {"pydantic_ai": "pydantic-ai"}


def bursts(url: str) -> Iterator[Result]:
    work = (url, "text", BURST)
    for api, (client, sdk) in SDKS.items():
        mine, theirs = ours(*work, api=api)["cpu"], peer(client, *work)["cpu"]
        # Bedrock's framing library alone costs more than a quarter of its SDK, so it is the bound.
        yield Result(f"Burst, {api}", CPU, mine, sdk, theirs, None if client == "bedrock" else 4)
        if client == "bedrock":
            floor = ours(*work, api=api, client="floor")["cpu"]
            yield Result(f"Burst, {api}", CPU, mine, "httpx and its framing", floor, 1 / 1.5)
        if api.startswith("openai"):
            bare = peer(f"bare_{client}", *work)["cpu"]
            yield Result(f"Burst, {api}", CPU, mine, "the SDK's bare chunk iterator", bare)
        if api == ANTHROPIC:
            for client, name in other_peers().items():
                yield Result(f"Burst, {api}", CPU, mine, name, peer(client, *work)["cpu"])
            yield from command_line(url, theirs)


def child_cost(*command: object) -> tuple[float, bytes]:
    """The least CPU seconds of five runs, and the output."""
    environment = os.environ | {"ANTHROPIC_API_KEY": "dummy"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # The peers were compiled when installed.
    arguments, times = list(map(str, command)), []
    for _ in range(5):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        output = subprocess.check_output(arguments, stdin=subprocess.DEVNULL, env=environment)
        times.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2]))
    return min(times), output


def command_line(url: str, sdk_burst: float) -> Iterator[Result]:
    def ask(count: int, output: str) -> float:
        flags = ("--base-url", f"{url}/text/{count}", "--model", "m", "--output", output, "hi")
        cpu, printed = child_cost(Path(sys.executable).with_name("kakehi"), "ask", *flags)
        text = json.loads(printed)["content"][0]["text"] if output == "json" else printed.decode()
        assert text.split() == (WORD * count).split()
        return cpu

    importing, _ = child_cost(sdk_python(), "-c", "import anthropic")
    for output in ("json", "text"):
        small, large = ask(1, output), ask(BURST + 1, output)
        command = f"`kakehi ask --output {output}`"
        work = f"Burst through {command}, less its start"
        yield Result(work, CPU, (large - small) / BURST * 1e6, "anthropic SDK", sdk_burst, 4)
        work = f"A one-word answer through {command}, start to exit"
        yield Result(work, "CPU ms", small * 1e3, "importing the SDK", importing * 1e3, 4)


def tool_arguments(url: str) -> Iterator[Result]:
    cpu = {count: ours(url, "tool", count)["cpu"] for count in (1_500, 15_000, 175_000)}
    work = "Tool arguments of 90 KB, in 15,000 fragments"
    yield Result(work, CPU, cpu[15_000], "Kakehi, in 1,500", cpu[1_500], LINEAR)
    sdk = peer("anthropic", url, "tool", 15_000)["cpu"]
    yield Result(work, CPU, cpu[15_000], "anthropic SDK", sdk)
    work = "Tool arguments of 1 MB, in 175,000 fragments"
    yield Result(work, CPU, cpu[175_000], "Kakehi, in 15,000", cpu[15_000], LINEAR)


def histories(url: str) -> Iterator[Result]:
    """Each SDK is handed the body that we build, so it has no history to repair or convert."""
    for api, (client, sdk) in SDKS.items():
        short, long = (ours(url, "history", turns, api=api)["ms"] for turns in (200, 2_000))
        model = Model("m", api, url, api_key="dummy")
        body = find_api(api).build(model, conversation(api, 2_000), Options()).body
        with tempfile.NamedTemporaryFile() as file, mock.patch.dict(os.environ, HISTORY=file.name):
            Path(file.name).write_text(json.dumps(body))
            client = f"bare_{client}" if api.startswith("openai") else client
            theirs = peer(client, url, "history", 2_000)["ms"]
        work = f"A call with 2,000 turns of history, {api}"
        yield Result(work, "CPU ms", long, "Kakehi, ten calls with 200", short * 10, LINEAR)
        yield Result(work, "CPU ms", long, sdk, theirs)


def live(url: str, others: dict[str, str]) -> Iterator[Result]:
    work, over = (url, "live", LIVE), " over TLS" if url.startswith("https") else ""
    theirs = {
        name: peer(client, *work)
        for client, name in ({"anthropic": "anthropic SDK"} | others).items()
    }
    for label, pace, targets in (
        (f"Live{over}, each event at once", 0, {"anthropic SDK": 1.25}),
        (f"Live{over}, text once a second", 1, {"anthropic SDK": 5, "pi-ai": 2}),
    ):
        mine = ours(*work, pace=pace)
        for name, figures in theirs.items():
            yield Result(
                label, CPU, mine["cpu"], name, figures["cpu"], None if over else targets.get(name)
            )
        if not (pace or over):
            yield Result(label, CPU, mine["cpu"], "httpx alone", ours(*work, client="floor")["cpu"])
        for figure, name in (("first", "first text"), ("end", "end of the answer")):
            sdk = theirs["anthropic SDK"][figure]
            yield Result(f"{label}: {name}", "median ms late", mine[figure], "anthropic SDK", sdk)


def live_over_tls() -> Iterator[Result]:
    authority = trustme.CA()
    with tempfile.TemporaryDirectory() as folder, authority.cert_pem.tempfile() as trusted:
        certificate = Path(folder, "server.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
        with (
            serving(*SERVER, certificate) as url,
            mock.patch.dict(os.environ, SSL_CERT_FILE=trusted),
        ):
            yield from live(url, {})


def run() -> Iterator[Result]:
    with serving(*SERVER) as url:
        yield from bursts(url)
        yield from tool_arguments(url)
        yield from histories(url)
        yield from live(url, other_peers())
    yield from live_over_tls()
