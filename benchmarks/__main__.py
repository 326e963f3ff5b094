"""`python -m benchmarks [SUITE...]`: run each `suites/SUITE.py`, print a table and write JSON."""

import importlib
import json
import pkgutil
import sys
from dataclasses import asdict

from . import suites
from .harness import ROOT, Result


def figure(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def row(result: Result) -> str:
    ratio = "" if result.advantage is None else f"{figure(result.advantage)}×"
    verdict = {None: "", True: "met", False: "missed"}[result.met]
    target = f"{result.target:.3g}×, {verdict}" if verdict else ""
    cells = [result.work, result.unit, figure(result.ours), result.peer, figure(result.theirs)]
    return "| " + " | ".join([*cells, ratio, target]) + " |"


def main() -> None:
    names = sys.argv[1:] or [module.name for module in pkgutil.iter_modules(suites.__path__)]
    results = []
    print("| Work | Unit | Kakehi | Beside | Theirs | Advantage | Target |\n|-|-|-:|-|-:|-:|-|")
    for name in names:
        for result in importlib.import_module(f"{suites.__name__}.{name}").run():
            print(row(result), flush=True)
            results.append({"suite": name, **asdict(result), "met": result.met})
    (ROOT / "benchmarks" / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    print("\nThe same figures are in benchmarks/results.json.")


main()
