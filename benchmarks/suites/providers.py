"""From a model's bytes to its message, beside the vendors' SDKs, pydantic-ai and pi-ai."""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from unittest import mock

import trustme

from ..harness import CACHE, ROOT, Result, measure, peer_python, serving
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
        floor = ours(*work, api=api, client="floor")["cpu"]
        # Where the libraries beneath us cost a quarter of the SDK, they are the yardstick.
        out_of_reach = api != ANTHROPIC and floor * 4 > theirs
        yield Result(f"Burst, {api}", CPU, mine, sdk, theirs, None if out_of_reach else 4)
        beneath = "httpx and botocore's framing" if client == "bedrock" else "httpx alone"
        yield Result(f"Burst, {api}", CPU, mine, beneath, floor, 1 / 1.5 if out_of_reach else None)
        if api.startswith("openai"):
            bare = peer(f"bare_{client}", *work)["cpu"]
            yield Result(f"Burst, {api}", CPU, mine, "the SDK's bare chunk iterator", bare)
        if api == ANTHROPIC:
            for client, name in other_peers().items():
                yield Result(f"Burst, {api}", CPU, mine, name, peer(client, *work)["cpu"])
            yield from command_line(url, theirs)


def child_cost(*command: object) -> tuple[float, float, bytes]:
    """The least CPU and wall seconds of five runs, and the output."""
    runs = []
    for _ in range(5):
        before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        done = subprocess.run(
            list(map(str, command)), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=True
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        runs.append((sum(after[:2]) - sum(before[:2]), time.perf_counter() - began))
    return min(cpu for cpu, _ in runs), min(wall for _, wall in runs), done.stdout


def command_line(url: str, sdk_burst: float) -> Iterator[Result]:
    def ask(count: int, output: str) -> tuple[float, float]:
        flags = ("--base-url", f"{url}/text/{count}", "--model", "m", "--output", output, "hi")
        cpu, wall, printed = child_cost(Path(sys.executable).with_name("kakehi"), "ask", *flags)
        text = json.loads(printed)["content"][0]["text"] if output == "json" else printed.decode()
        assert text.split() == (WORD * count).split()
        return cpu, wall

    for output in ("json", "text"):
        (small, wall), (large, _) = ask(1, output), ask(BURST + 1, output)
        work = f"Burst through `kakehi ask --output {output}`, less its start"
        yield Result(work, CPU, (large - small) / BURST * 1e6, "anthropic SDK", sdk_burst, 4)
    _, importing, _ = child_cost(sdk_python(), "-c", "import anthropic")
    yield Result(
        "A whole short `kakehi ask`", "ms", wall * 1e3, "importing the SDK", importing * 1e3, 4
    )


def tool_arguments(url: str) -> Iterator[Result]:
    small, large = (ours(url, "tool", count)["cpu"] for count in (1_500, 15_000))
    work = "Tool arguments in 15,000 fragments"
    yield Result(work, CPU, large, "Kakehi, in 1,500", small, 10 / 12)
    yield Result(work, CPU, large, "anthropic SDK", peer("anthropic", url, "tool", 15_000)["cpu"])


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
        yield from live(url, other_peers())
    yield from live_over_tls()
