"""What a live conversation costs a worker, a front and Valkey. docs/relay.md scales it up."""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.gateway.processes import KAKEHI, write_config
from tests.real.valkey import valkey_server

from ..harness import ROOT, Result, serving

LIVE = 200
SIDES = {"worker": "a worker", "front": "a front", "valkey": "Valkey"}


def trial(folder):
    with (
        valkey_server(folder) as valkey,
        serving(sys.executable, "-m", "benchmarks.gateway.server") as model,
        (folder / "worker.log").open("w") as log,
    ):
        config = write_config(folder, model, f'[valkey]\nurl = "{valkey.url}"\n')
        command = KAKEHI, "worker", "--config", config
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log) as worker:
            try:
                front = "-m", "benchmarks.cluster.front", valkey.url, str(worker.pid), str(LIVE)
                output = subprocess.check_output([sys.executable, *front], cwd=ROOT, timeout=300)
            finally:
                worker.kill()
    return map(json.loads, output.splitlines())


def run():
    with TemporaryDirectory() as folder:
        seen, costs = trial(Path(folder))
    assert seen["right"], "A reader did not get the whole answer."
    work = f"Cluster, {LIVE} live conversations"
    yield Result(f"{work}: 99% of text", "seconds late", seen["late"])
    for side, name in SIDES.items():
        yield Result(f"{work}: each, on {name}", "CPU ms a second", 1e3 * costs[side]["cpu"])
        yield Result(f"{work}: each, on {name}", "KB", costs[side]["bytes"] / 1e3)
        yield Result(f"Cluster: {name} when idle", "MB", costs[side]["idle"] / 1e6)
    yield Result("Cluster: a finished turn, on Valkey", "KB", costs["kept"] / 1e3)
