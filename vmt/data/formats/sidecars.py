"""Captions in a text file beside each picture: `photo.txt` or `photo.jpg.txt`, with one on each line."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from vmt.data.captioned import Captioned, collect_captions
from vmt.data.formats.hints import Hints
from vmt.data.formats.paths import Disk
from vmt.data.io.text import read_lines
from vmt.data.io.walk import first_pictures, walk

PICTURES_PROBED = 50
_BOX_LINE = re.compile(rb"[\d.]+(?:[\s,;]+[-+\d.,e]+){4,}\s*$", re.MULTILINE)


def sidecar(picture: str, suffix: str, disk: Disk) -> Path | None:
    names = (os.path.splitext(picture)[0] + suffix, picture + suffix)
    return next((Path(found) for name in names for found in disk.matches(name)), None)


def holds_boxes(file: Path) -> bool:
    """Whether its first line is a row of numbers, as YOLO's are. Digits are the same in most encodings."""
    with file.open("rb") as opened:
        start = opened.read(1 << 16).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    return bool(_BOX_LINE.match(start.replace(b"\r", b"\n")))


def has_sidecars(folder: Path, surely: bool) -> bool:
    """Whether any of the first pictures has a caption beside it or, to be sure, most have."""
    pictures, disk = first_pictures(folder, PICTURES_PROBED), Disk()
    files = [file for picture in pictures if (file := sidecar(picture, ".txt", disk))]
    return bool(files) and (not surely or 2 * len(files) >= len(pictures)) and not any(map(holds_boxes, files))


def read_sidecars(folder: Path, hints: Hints) -> Captioned:
    disk = Disk()

    def rows() -> Iterator[tuple[str, str, str]]:
        for picture in walk(folder):
            lines = read_lines(file, hints.encoding) if (file := sidecar(picture, ".txt", disk)) else []
            yield from ((picture, picture, line) for line in [line for line in lines if line.strip()] or [""])

    return collect_captions(rows(), folder)
