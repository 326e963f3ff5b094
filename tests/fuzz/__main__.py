"""`python -m tests.fuzz [NAME...] --seconds N`: run the targets under atheris, one at a time.

The corpus, and any input that fails, are kept under build/fuzz/NAME/.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["kakehi"], enable_loader_override=False):
    from tests.fuzz.targets import TARGETS

parser = argparse.ArgumentParser(prog="python -m tests.fuzz")
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(TARGETS))
parser.add_argument("--seconds", type=int, default=60, help="for each target")
options = parser.parse_args()
if unknown := set(options.names) - set(TARGETS):
    parser.error(f"{', '.join(unknown)}: choose from {', '.join(TARGETS)}")

if len(options.names) != 1:  # libFuzzer ends the process, so each target needs its own.
    command = [sys.executable, "-m", "tests.fuzz", f"--seconds={options.seconds}"]
    failed = [name for name in options.names or TARGETS if subprocess.call([*command, name])]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)

[name] = options.names
folder = Path("build/fuzz", name)
(folder / "corpus").mkdir(parents=True, exist_ok=True)
flags = f"-max_total_time={options.seconds} -max_len=80 -len_control=0 -timeout=10 -verbosity=0"
flags += f" -print_final_stats=1 -artifact_prefix={folder}/ {folder}/corpus"
print(f"Fuzzing {name}", flush=True)
atheris.Setup([sys.argv[0], *flags.split()], TARGETS[name])
atheris.Fuzz()
