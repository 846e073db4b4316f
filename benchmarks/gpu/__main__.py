"""The tests and benchmarks of an accelerator, in one report. It needs no network.

python -m benchmarks.gpu --help

Without a GPU it rehearses on the CPU or, with VMT_PLUGINS=tests/devices/sim_device.py, on the stand-in. That checks
this program, and measures nothing useful.
"""

import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from importlib import metadata, util
from pathlib import Path

import tyro

from benchmarks.gpu import sides
from benchmarks.gpu.processes import Entry, Failed, Side
from benchmarks.timing import hardware, print_race
from vmt.base.hardware import memory_of, pick_device
from vmt.base.threads import chunks, core_count

_MEMORY_PER_PAIR = 14 << 30
_LONGEST_ANSWER = 60


def pairs(photos: Path) -> Iterator[list[tuple]]:
    """The peer's side and ours, each as a function with its arguments."""
    first = next(iter(sides.BATCHES))
    for preset in sides.BATCHES:
        files = photos if preset == first else None
        yield [
            (sides.peer_training, preset, files),
            (sides.our_training, preset, files),
            (sides.kernel_training, preset),
        ]
        yield [(sides.peer_inference, preset, files), (sides.our_inference, preset, files)]
    yield [(sides.peer_tuning, first), (sides.our_tuning, first)]
    yield [(sides.peer_decoding,), (sides.our_decoding,)]


def describe_machine() -> None:
    if not sides.GPU:
        print(f"A rehearsal on {pick_device()}: all is tiny and nothing is compiled, so the figures mean nothing.")
    print(hardware())
    print(f"{core_count()} cores, Python {platform.python_version()}, {platform.platform()}")
    for name in ("triton", "timm", "open_clip_torch", "transformers"):
        with suppress(metadata.PackageNotFoundError):
            print(name, metadata.version(name))


def start_tests(chosen: str, log: Path) -> subprocess.Popen:
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--durations=5", "tests/devices", "-k", chosen]
    command += ["-n", str(max(core_count() // 3, 1)), "--dist=worksteal"] if util.find_spec("xdist") else []
    command += ["-p", "tests.devices.sim_device"] if pick_device().type == "sim" else []
    with log.open("w") as file:
        return subprocess.Popen(command, stdout=file, stderr=file, env=os.environ | {"OMP_NUM_THREADS": "2"})


def prepared(started: list[Side], deadline: float) -> tuple[dict[str, list[tuple[Side, int, Entry]]], bool]:
    """The entries by title, and whether all sides got ready."""
    races: dict[str, list[tuple[Side, int, Entry]]] = {}
    whole = True
    for side in started:
        try:
            entries, took = side.answer(deadline - time.monotonic())
        except Failed as error:
            whole = print(error)
            continue
        print(f"{side.name}: ready in {took:.0f} s")
        for number, entry in enumerate(entries):
            races.setdefault(entry.title, []).append((side, number, entry))
    return races, bool(whole)


def race(rivals: list[tuple[Side, int, Entry]], rounds: int) -> None:
    first = rivals[0][2]
    try:
        for side, number, _ in rivals:
            side.ask("warm up", number).answer(_LONGEST_ANSWER)
        times = [
            {entry.name: side.ask("time", number).answer(_LONGEST_ANSWER) for side, number, entry in rivals}
            for _ in range(rounds if first.once else max(rounds // 2, 1))
        ]
        print_race(first.title, first.amount, first.unit, times, {entry.name: entry.note for *_, entry in rivals})
    finally:
        for side, *_ in rivals:
            side.ask("free").answer(_LONGEST_ANSWER)


def profiles(rivals: list[tuple[Side, int, Entry]]) -> Iterator[str]:
    rivals = [each for each in rivals if each[2].once]
    with suppress(Failed):
        for side in [side.ask("start profiler") for side in {each[0] for each in rivals}]:
            side.answer(_LONGEST_ANSWER)
        for side, number, entry in rivals:
            yield f"{entry.title}; {entry.name}\n{side.ask('profile', number).answer(_LONGEST_ANSWER)}"
            side.ask("free").answer(_LONGEST_ANSWER)


def measure(chosen: list[list[tuple]], tests: subprocess.Popen | None, rounds: int, patience: float) -> bool:
    """Whether all went well. As many sides get ready together as the memory allows, and the tests run meanwhile."""
    well, shown = True, []
    for wave in chunks(chosen, max((memory_of(pick_device()) or 0) // _MEMORY_PER_PAIR, 1)):
        started, deadline = [Side(*each) for pair in wave for each in pair], time.monotonic() + patience
        try:
            races, ready = prepared(started, deadline)
            well &= ready
            if tests:
                with suppress(subprocess.TimeoutExpired):
                    tests.wait(max(deadline - time.monotonic(), 0))
                tests.send_signal(2)  # pytest then reports what it has run
                tests.wait()
            for rivals in races.values():
                try:
                    race(rivals, rounds)
                except Failed as error:
                    well = bool(print(error))
            shown += profiles([each for rivals in races.values() for each in rivals]) if sides.GPU else []
        finally:
            for side in started:
                side.close()
    print("\n== Profiles", *shown, sep="\n\n")
    return well


def main(
    report: Path = Path("runs/gpu-report.txt"),
    only: tuple[str, ...] = ("",),
    tests: str = "test",
    rounds: int = 5,
    patience: float = 1800,
) -> None:
    """Test and time vmt on this machine's GPU.

    Args:
        report: The file to write.
        only: Time only the sides whose name holds one of these words, such as our_training or swin_t.
        tests: Which tests to run, as for pytest's -k; none if it is empty.
        rounds: How often each side is timed.
        patience: The seconds that the tests and the compilers may take.
    """
    report.parent.mkdir(parents=True, exist_ok=True)
    print(f"writing {report}; this takes some minutes")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # the sides fill the cores
    with tempfile.TemporaryDirectory() as folder, report.open("w", buffering=1) as file, redirect_stdout(file):
        log, photos = Path(folder, "tests.txt"), Path(folder, "photos")
        testing = start_tests(tests, log) if tests else None
        describe_machine()
        photos.mkdir()
        sides.write_photos(photos, sides.PHOTOS)
        named = ([(f"{each[0].__name__} {each[1:2]}", each) for each in pair] for pair in pairs(photos))
        chosen = [[each for name, each in pair if any(word in name for word in only)] for pair in named]
        print("\n== Speed")
        well = measure(list(filter(None, chosen)), testing, rounds, patience)
        if testing:
            well &= testing.wait() == 0
            print("\n== Tests", log.read_text(), sep="\n")
    print(report.read_text().partition("\n== Profiles")[0])
    print("All went well." if well else "Something failed.", f"The whole report is in {report}.")
    raise SystemExit(not well)


if __name__ == "__main__":
    tyro.cli(main)
