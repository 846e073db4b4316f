"""The samples that a run held out, found again from its `held-out.csv`."""

import csv
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from vmt.base.console import log
from vmt.base.errors import require, some
from vmt.base.files import PathLike
from vmt.base.outputs import inert
from vmt.data import samples
from vmt.data.formats.hints import Hints
from vmt.data.io.remote import Url, located
from vmt.models.base import Model
from vmt.train.run import SCORED, stored_settings


def _is_there(data: Path) -> bool:
    """Of a pattern of shards, their folder. A URL is taken on trust, until it is read."""
    return isinstance(located(data), Url) or data.exists() or ("{" in data.name and data.parent.exists())


@dataclass(frozen=True)
class HeldOut:
    """The list has no labels, so the run's data is read again, in the way that `run.json` records."""

    run: Path
    data: Path
    hints: Hints
    listed: list[str]
    start: Path
    """The folder that the listed paths are relative to."""

    @classmethod
    def listed_in(cls, file: Path) -> Self | None:
        """None for a file that is no run's list."""
        if not (file.match("held-out*.csv") and (settings := stored_settings(file.parent))):
            return None
        with file.open(encoding="utf-8-sig", newline="") as rows:
            listed = [row[0] for row in csv.reader(rows) if row][1:]
        data = Path(settings["data"]) if settings["data"] else samples.holding(listed[0] if listed else "")
        starts = (Path(settings.get("started in", "")), Path(), file.parent.parent)  # the two may have moved together
        start = next((each for each in starts if data and _is_there(each / data)), None)
        require(data, f"{file.parent} trained on a built-in sample, which cannot be read again from its list")
        require(start, f"{file} lists samples of {data}, which is not there; run this where the run was started")
        assert data and start
        hints = Hints.of(**settings.get("hints", {}))
        return cls(file.parent, start / data, replace(hints, root=hints.root and start / hints.root), listed, start)

    def among(self, data: Any) -> Any:
        """Those of a data set's pictures or texts that are listed."""
        found: dict[str, list[int]] = {}
        for index, name in enumerate(data.inputs):
            for key in {self._as_written(name), os.path.abspath(name)}:
                found.setdefault(key, []).append(index)
        rows = {name: found.get(name) or found.get(self._path(name), []) for name in self.listed}
        gone = [name for name, indices in rows.items() if not indices]
        require(len(gone) < len(rows), f"{self.data} no longer has any of the held-out samples")
        if gone:
            log.warning(f"left out, as {self.data} no longer has them: {some(gone, 3)}")
        return data.take(np.unique([index for indices in rows.values() for index in indices]))

    @staticmethod
    def _as_written(name: str) -> str:
        return str(inert(name)).encode(errors="backslashreplace").decode()

    def _path(self, name: str) -> str:
        plain = name[1:] if inert(name[1:]) == name else name
        return os.path.abspath(self.start / plain)

    def fair_model(self, model: PathLike | Model | None) -> PathLike | Model:
        """The model to score. For weights that went on to learn these samples, that is their state before they did."""
        scored, asked = self.run / SCORED, model or self.run / "best"
        require(model or (self.run / "best").exists(), f"{self.run} has no best/ yet; its command resumes it")
        source = asked.source if isinstance(asked, Model) else asked
        learned = [(self.run / name).resolve() for name in ("best", "last")]
        if scored.exists() and source and Path(source).expanduser().resolve() in learned:
            log.warning(f"{source} has learned these samples, so the scores are of {scored}: its run before it did")
            return scored
        return asked
