"""One photo from a cold process, and the peak memory of a job, beside each peer's documented call."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.peers import MODELS
from benchmarks.timing import race

PEER = "import sys; from benchmarks.peers import peer_of; peer_of(sys.argv[1]).from_files(sys.argv[2:])"
# A child inherits its parent's peak, so a small process starts the job and reports on it.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def python(*arguments: object) -> str:
    command, offline = [sys.executable, *map(str, arguments)], os.environ | {"HF_HUB_OFFLINE": "1"}
    return subprocess.run(command, check=True, capture_output=True, text=True, env=offline).stdout


def main(paths: list[Path], kinds: list[str]) -> None:
    jobs = {"import torch": lambda: python("-c", "import torch"), "vmt --help": lambda: python("-m", "vmt", "--help")}
    race("from a cold process", 0, "", jobs, rounds=2)
    for kind in kinds:
        ours = ["-m", "vmt", "embed" if kind in ("clip", "siglip") else "classify", "--json", "--model", MODELS[kind]]
        sides = {"peer": ["-c", PEER, kind]} | {
            f"vmt {mode}": [*ours, "--mode", mode] for mode in ("balanced", "fastest")
        }
        peaks = {name: int(python("-c", PEAK, sys.executable, *side, *paths[:16])) for name, side in sides.items()}
        notes = {name: f"{peak / 1e6:.2f} GB at the peak, for 16 photos" for name, peak in peaks.items()}
        jobs = {name: lambda side=side: python(*side, paths[0]) for name, side in sides.items()}
        race(f"{kind}: one photo from a cold process", 0, "", jobs, rounds=1, notes=notes, warm_up=[])
