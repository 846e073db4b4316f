"""`vmt detect`."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from vmt.apps.commands.common import ModelFlags, pictures_in, print_results, with_progress
from vmt.base.errors import UnreadableFile
from vmt.base.outputs import check_writable, replacing

if TYPE_CHECKING:
    from vmt.apps.detector import Detection


def detect(paths: list[str], /, flags: ModelFlags, threshold: float | None = None, draw: Path | None = None) -> int:
    """Find objects in pictures. The default model is DETR with a ResNet-50, which knows COCO's 80 classes.

    Args:
        paths: Pictures, and folders of them.
        threshold: The least score of an object, from 0 to 1. By default the model's own, or else 0.7.
        draw: A folder for copies of the pictures with their boxes. No file in it is overwritten.
    """
    pictures = pictures_in(paths)
    if draw:
        check_writable(draw)
    from vmt.apps.detector import DEFAULT_MODEL, Detector

    found = Detector(flags.model or DEFAULT_MODEL, flags.mode, flags.device).stream(pictures, threshold)

    def rows(result: "Detection") -> list[tuple[str, str, str]]:
        cells = [(f"{it.score:7.2%}", it.label, " ".join(f"{at:5.0f}" for at in it.box)) for it in result.objects]
        return cells or [("", "nothing", "")]

    results = with_progress(_drawing(found, draw) if draw else found, paths, "detecting")
    return print_results(results, flags.json, {"score": 7, "label": 20, "box": 23}, rows)


def _drawing(results: Iterator["Detection"], folder: Path) -> Iterator["Detection"]:
    from vmt.tasks.detection.drawing import draw

    taken: dict[str, int] = {}
    for result in results:
        stem = Path(result.path).stem
        if stem.endswith(".boxes") and Path(result.path).parent.resolve() == folder.resolve():
            continue  # one of our own drawings
        if not result.error:
            try:
                drawing = draw(result.path, result.objects)
            except UnreadableFile as error:  # it is read whole this time
                yield replace(result, objects=[], error=str(error))
                continue
            while os.path.lexists(
                path := folder / f"{stem[:200]}{f'-{taken[stem]}' if stem in taken else ''}.boxes.jpg"
            ):
                taken[stem] = taken.get(stem, 1) + 1
            with replacing(path) as partial:
                drawing.save(partial, quality=90)
        yield result
