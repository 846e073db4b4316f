"""A video as its distinct scenes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from vmt.apps.search.store import Scene
from vmt.base.errors import UnreadableFile
from vmt.data.io.video import sampled_frames, upright

if TYPE_CHECKING:
    from vmt.apps.embedder import Embedder

_SAMPLE_SECONDS, _SHORTEST, _LONGEST = 0.25, 1.0, 10.0
_CUT, _DRIFT = 18.0, 30.0  # in mean levels of 255, since the last sample and since the shot's start
_BLANK = 5.0
_SAME_COSINE = 0.93


@dataclass
class _Shot:
    start: float
    first: np.ndarray
    frames: list[tuple[float, Any]] = field(default_factory=list)
    """Those that are not blank, with their times."""


def scenes_of(path: str, embedder: "Embedder") -> list[Scene]:
    """Pixels tell where a shot may end, and the model then joins neighbours that show the same."""
    times: list[tuple[float, float]] = []

    def stills() -> Iterator[Any]:
        for start, (still, frame) in _shots(path):
            times.append((start, still))
            yield upright(frame)

    scenes: list[Scene] = []
    for number, (_, row) in enumerate(embedder.stream(stills())):
        if isinstance(row, UnreadableFile):
            raise UnreadableFile(path, row.cause)
        if not scenes or row.numpy() @ scenes[-1].vector < _SAME_COSINE:
            scenes.append(Scene(*times[number], row.numpy()))
    if not scenes:
        raise UnreadableFile(path, "the video has no frames")
    return scenes


def _shots(path: str) -> Iterator[tuple[float, tuple[float, Any]]]:
    """Each shot's start, with its middle frame and that frame's time. A blank one counts only if all are blank."""
    shot, last, blank, any_given = None, None, None, False
    for time, frame in sampled_frames(path, _SAMPLE_SECONDS):
        small = frame.to_ndarray(width=32, height=18, format="rgb24", interpolation="AREA").astype(np.float32)
        if shot and (not shot.frames or time - shot.start >= _SHORTEST):
            changed = abs(small - last).mean() > _CUT or abs(small - shot.first).mean() > _DRIFT
            if changed or not shot.frames or time - shot.start >= _LONGEST:
                if shot.frames:
                    any_given = True
                    yield shot.start, shot.frames[len(shot.frames) // 2]
                shot = None
        shot, last, blank = shot or _Shot(time, small), small, blank or (time, frame)
        if small.std((0, 1)).max() > _BLANK and (not shot.frames or time - shot.frames[-1][0] >= len(shot.frames) / 8):
            shot.frames.append((time, frame))
    if shot and shot.frames:
        yield shot.start, shot.frames[len(shot.frames) // 2]
    elif blank and not any_given:
        yield 0.0, blank
