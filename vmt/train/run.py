"""A run's folder: its settings, its log, and the state that it resumes from."""

import csv
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from filelock import Timeout

from vmt.base import world
from vmt.base.card import with_tuples
from vmt.base.console import log
from vmt.base.errors import VmtError, check_format, require, some
from vmt.base.files import read_json
from vmt.base.outputs import folder_lock, has_keys, is_replaceable, remove_partial_files, write_csv, write_json
from vmt.data.batches import Data
from vmt.data.strings import Strings
from vmt.train.resuming import STATE, read_state, write_state
from vmt.train.settings import Settings

FORMAT = 2
# What may differ when a run resumes. The data is known by its facts, not by how its path was typed.
_FREE = {
    "out",
    "data",
    "val",
    "hints",
    "workers",
    "device",
    "save_every",
    "tensorboard",
    "json",
    "compile",
    "checkpointing",
    "accumulate",
    "parallel",
    "tensor_parallel",
    "importance",
    "given",
    "started in",
}
SCORED = "scored"
"""The folder for the best weights that never learned from the held-out samples, where `best/` has."""
_OUTPUTS = ("best", "last", SCORED, "metrics.jsonl", "resume.pt")


class Run:
    """Of several processes, the first writes all but the others' shards."""

    def __init__(self, folder: Path, tensorboard: bool, echo: bool) -> None:
        self.folder, self.echo, self.writes = folder, echo, world.rank() == 0
        self.metrics = folder / "metrics.jsonl"
        self.board = _tensorboard(folder / "tensorboard") if tensorboard and self.writes else None

    def log(self, step: int, **values: float) -> None:
        if not self.writes:
            return
        line = {"step": step} | {name: value if math.isfinite(value) else None for name, value in values.items()}
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")
        if self.echo:
            print(json.dumps(line), flush=True)
        if self.board:
            for name, value in values.items():
                self.board.add_scalar(name, value, step)

    def history(self) -> list[dict[str, Any]]:
        """Without damaged lines, which are no reason to lose a run."""
        lines = []
        for line in self.metrics.read_bytes().splitlines():
            with suppress(ValueError):
                lines.append(json.loads(line))
        return lines

    def save_state(self, state: dict[str, Any]) -> None:
        logged = self.metrics.stat().st_size if self.writes else 0
        settings = {name: value for name, value in stored_settings(self.folder).items() if name not in _FREE}
        write_state(self.folder, state | {"logged": logged, "settings": json.dumps(settings)})

    def restore_state(self) -> dict[str, Any] | None:
        """The last saved state, if any. What was logged after it is dropped, as those steps come again."""
        state = read_state(self.folder) if (self.folder / STATE).exists() else None
        theirs, ours = json.loads(state.get("settings", "{}") if state else "{}"), stored_settings(self.folder)
        require(theirs.items() <= ours.items(), f"{self.folder / STATE} is from another run than run.json beside it")
        trained = (self.folder / "last").exists()
        require(state or not trained, f"{self.folder} holds a run whose {STATE} is gone; choose another --out")
        if self.writes:
            with self.metrics.open("a") as file:
                file.truncate(min(state["logged"], file.tell()) if state else 0)
        return state


@contextmanager
def open_run(settings: Settings, data: Data) -> Iterator[Run]:
    """Start a run, or continue the same one. A folder that holds another is refused and left as it is."""
    folder = settings.folder
    if world.rank():
        yield Run(folder, settings.tensorboard, settings.json)
        return
    lock = folder_lock(folder)
    try:
        lock.acquire(timeout=8)  # a killed run's workers hold it until they notice
    except Timeout:
        raise VmtError(f"another process is training in {folder}") from None
    try:
        _claim(folder, settings, data)
        remove_partial_files(folder)
        run = Run(folder, settings.tensorboard, settings.json)
        yield run
        if run.board:
            run.board.close()
    finally:
        lock.release()


def stored_settings(folder: Path) -> dict[str, Any]:
    """Those of the run in `folder`, if there is one."""
    if not (record := folder / "run.json").exists():
        return {}
    stored = read_json(record)
    check_format(record, stored.get("format") if is_replaceable(record, has_keys("settings")) else None, FORMAT)
    require(stored["format"] == FORMAT, f"{folder} holds a run from before vmt 0.3.0; choose another --out")
    return stored["settings"]


def as_begun[S: Settings](settings: S) -> S:
    """A run that has begun keeps the defaults that it began with. A setting added since is left at its plain value."""
    if not (_has_begun(settings.folder) and (stored := stored_settings(settings.folder))):
        return settings
    flags = {*settings.given, *stored.get("given", ()), *settings.before_data, *settings.unused}
    then, now = vars(type(settings)()) | with_tuples(stored), vars(settings)
    defaults = [name for name, value in now.items() if name not in flags | _FREE and value not in (None, ())]
    then |= {name: Path(then[name]) for name in defaults if isinstance(now[name], Path) and then[name]}
    if kept := {name: then[name] for name in defaults if then[name] != now[name]}:
        listed = ", ".join(f"{name} {value} (now {now[name]})" for name, value in kept.items())
        log.warning(f"{settings.folder} keeps the defaults that it began with: {listed}; for the new, change --out")
    return replace(settings, **kept)


def warn_if_learned(model: str | None, held_out: Strings | None) -> None:
    """A run's `best/` may have gone on to learn from the samples that a new run on the same data holds out."""
    folder = Path(model or "").expanduser().resolve()
    listed = folder.parent / "held-out.csv"
    if model and held_out and folder.name != SCORED and (folder.parent / SCORED).exists() and listed.exists():
        with listed.open(encoding="utf-8-sig", newline="") as rows:
            theirs = {Path(row[0]).parts[-2:] for row in csv.reader(rows) if row}
        if any(Path(name).parts[-2:] in theirs for name in held_out):
            log.warning(f"validation scores will be too high, as {model} has learned from this data; give --val")


def _has_begun(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("best", "last", STATE))


def _claim(folder: Path, settings: Settings, data: Data) -> None:
    ours = json.loads(json.dumps(asdict(settings) | data.facts | data.picture_facts(), default=str))
    if theirs := stored_settings(folder):
        shared = sorted((ours.keys() & theirs.keys()) - _FREE - set(settings.unused))
        changed = [name for name in shared if ours[name] != theirs[name]]
        if not changed:
            if ours.keys() - theirs.keys() - _FREE:  # what it did not record counts from now on
                _record(folder, ours | theirs)
            return
        differ = [f"{name} was {theirs[name]}, is {ours[name]}" for name in changed]
        if all(name.endswith((" pictures", " data")) for name in changed):
            differ = ["its training data or validation data has other samples or labels now"]
        if all(name.endswith(" pictures") for name in changed):
            differ = [f"its {' and '.join(changed)} have changed under the same names"]
        require(not _has_begun(folder), f"{folder} holds another run ({some(differ, 12)}); choose another --out")
    else:
        present = [name for name in _OUTPUTS if (folder / name).exists()]
        require(not present, f"{folder} holds {some(present)} of something else; choose another --out")
    if data.held_out:
        write_csv(folder / "held-out.csv", ["input"], ([name] for name in data.held_out))
    _record(folder, ours | {"started in": os.getcwd()})


def _record(folder: Path, settings: dict[str, Any]) -> None:
    write_json(folder / "run.json", {"format": FORMAT, "settings": settings}, has_keys("format", "settings"))


def _tensorboard(folder: Path) -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise VmtError("--tensorboard needs `pip install tensorboard`") from None
    return SummaryWriter(str(folder))
