"""From the paths that tables and annotations hold, to files on this machine."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

from vmt.base.console import log
from vmt.data.io.walk import is_picture_name, subfolders

_ELSEWHERE = re.compile(r"/|[A-Za-z]:/")
_MOST_SEARCHES = 20


class PathResolver:
    """Paths are relative to the table, or to a usual folder beside it.

    If none of the first ones is there, the pictures have moved: one folder beside the table that has them is used,
    and of a path from another machine, the longest end that exists.
    """

    def __init__(self, table: Path, folders: Sequence[Path] = ()) -> None:
        usual = [table.parent, *(table.parent / name for name in (table.stem, "images", "Images"))]
        self._table, self._folders = table, [str(folder) for folder in (*folders, *usual) if folder.is_dir()]
        self._old_start, self._searches = "", _MOST_SEARCHES
        self._listings: dict[str, dict[str, str]] = {}

    @classmethod
    def for_coco(cls, annotations: Path) -> Self:
        split = annotations.stem.rpartition("_")[2]  # annotations/captions_val2017.json
        here, above = annotations.parent, annotations.absolute().parent.parent
        folders = [here / split, here / "images" / split, above / split, above / "images" / split, above / "images"]
        return cls(annotations, [*folders, here, here / "images", here / "data", above / "data"])

    def __call__(self, cell: str) -> str:
        """The path that exists or, failing that, the likeliest one, for the reader to report."""
        name = cell.strip('"').replace("\\", "/")  # Windows copies a path with quote marks
        if re.match("(?i)(https?|file)://", name):
            name = unquote(urlsplit(name.replace("[", "%5B").replace("]", "%5D")).path)
        name = os.path.normpath(name).removeprefix(self._old_start)
        found = self._find(name, self._folders) or self._search(name)
        self._searches = 0 if found else self._searches - 1
        return found or os.path.join(self._folders[0], name)

    def _find(self, name: str, folders: Sequence[str]) -> str | None:
        def places() -> Iterator[tuple[str, str]]:
            suffixes = [""] if is_picture_name(name) else ["", ".jpg", ".JPEG", ".jpeg", ".png", ".webp"]
            return ((folder, name + suffix) for suffix in suffixes for folder in folders)

        for spell in (os.path.join, self._as_on_disk):
            if found := next((path for place in places() if os.path.isfile(path := spell(*place))), None):
                return found
        return None

    def _as_on_disk(self, folder: str, name: str) -> str:
        """Windows and macOS take any case, and macOS stores accents apart."""
        path = "/" if name.startswith("/") else folder
        for part in name.split("/"):
            if path not in self._listings:
                self._listings[path] = {}
                with suppress(OSError, ValueError):
                    self._listings[path] = {_folded(each): each for each in sorted(os.listdir(path))}
            path = os.path.join(path, self._listings[path].get(_folded(part), part))
        return path

    def _search(self, name: str) -> str | None:
        """Only until a picture is found, so that a missing one is never replaced by its namesake."""
        if self._searches <= 0:
            return None
        beside = [str(self._table.parent / each) for each in subfolders(self._table.parent)]
        starts = [slash.end() for slash in re.finditer("/", name)] if _ELSEWHERE.match(name) else [0]
        for start in starts:
            end, folders = name[start:], self._folders
            if not (found := self._find(end, folders)):
                homes = {folder: path for folder in beside if (path := self._find(end, [folder]))}
                if len(homes) != 1:
                    continue
                folders, (found,) = [*folders, *homes], homes.values()
            self._old_start, self._folders = name[:start], folders
            log.info(f"{self._table}: found {name} at {found}")
            return found
        return None


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
