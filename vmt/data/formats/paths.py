"""From the paths that tables and annotations hold, to files on this machine.

One folder is chosen for all the rows of a split, and only if no other could be meant. A file that is not there stays
missing, for its reader to report: it is never replaced by a namesake.
"""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from vmt.base.console import log
from vmt.base.errors import VmtError, require, some
from vmt.data.formats.split_names import PICTURE_WORDS, SPLITS, split_named, words
from vmt.data.io.walk import is_picture_name, subfolders
from vmt.data.strings import Strings

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_LABEL_STUDIO = re.compile(r"(?:upload|images)/\d+/([0-9a-f]{8}-[^/]+)$")
_FOR_ANNOTATIONS = {"annotations", "annotation", "labels", "splits", "meta", "metadata", "lists", "captions"}
_PLAIN_WORDS = {*PICTURE_WORDS, "data", "set"}


class Disk:
    """Finds files as Windows and macOS do: in any case, and with accents composed or apart."""

    def __init__(self) -> None:
        self._listings: dict[str, dict[str, list[str]]] = {}

    def matches(self, path: str) -> list[str]:
        """The files that `path` may mean. A picture's suffix may be left out."""
        if os.path.isfile(path):
            return [path]
        return [found for found in self._spellings(path) if os.path.isfile(found)]

    def _spellings(self, path: str) -> list[str]:
        folder, name = os.path.split(path)
        if not name:
            return []
        if folder not in self._listings:
            listing = self._listings.setdefault(folder, {})
            homes = [folder] if os.path.isdir(folder or ".") else self._spellings(folder)
            for home in homes:
                with suppress(OSError, ValueError):
                    for entry in os.listdir(home or "."):
                        for form in {entry, entry.rpartition(".")[0] if is_picture_name(entry) else entry}:
                            listing.setdefault(_folded(form), []).append(os.path.join(home, entry))
        return self._listings[folder].get(_folded(name), [])


class _Way(NamedTuple):
    """A way to turn names into paths: cut `start` off, and look in `folder`. With no `start`, all folders go."""

    folder: Path
    start: str | None = ""

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name.rpartition("/")[2] if self.start is None else name[len(self.start) :])


def find_files(cells: Mapping[str, Iterable[str]], source: Path, root: Path | None) -> dict[str, Strings]:
    """For each split, the path that each cell names; "" for an empty one. The split "" is one that has no name."""
    require(root is None or root.is_dir(), f"--root {root} is not a folder")
    home = root or source.parent
    names = {split: Strings(_tidy(cell, home) for cell in each) for split, each in cells.items()}
    literal = {split: Strings(name and os.path.join(home, name) for name in each) for split, each in names.items()}
    moved = root and any(map(_ABSOLUTE.match, chain(*names.values())))
    if not moved and all(map(os.path.isfile, filter(None, chain(*literal.values())))):
        return literal
    return _Search(source, root, names).paths()


def refuse_shared_files(train: Strings, other: Strings, origin: object) -> None:
    """Most of a split's files being another's is the sign of names that repeat in each split's own folder."""
    theirs = set(other)
    shared = theirs.intersection(train) - {""}
    require(
        2 * len(shared) <= len(theirs),
        f"{origin}: rows of two splits lead to the same files, such as {min(shared, default='')}. If each split has "
        "its own pictures, put them in folders called train, val and test, and give the folder above with --root",
    )


class _Search:
    def __init__(self, source: Path, root: Path | None, names: dict[str, Strings]) -> None:
        self.source, self.root, self.names, self.disk = source, root, names, Disk()
        self.home = root or source.parent

    def paths(self) -> dict[str, Strings]:
        relative, absolute = self._choose(absolute=False), self._choose(absolute=True)
        for split, names in self.names.items():
            if any(names) and split not in relative | absolute and (split != "test" or not relative | absolute):
                self._ask_for_root(names, urgent=not relative | absolute)
        ways = {False: relative, True: absolute}

        def path(name: str, split: str) -> str:
            chosen = ways[bool(_ABSOLUTE.match(name))]
            general = (way for way in chosen.values() if not split_named(way.folder.name))
            return name and (chosen.get(split) or next(general, _Way(self.home))).path(name)

        return self._as_on_disk({split: Strings(path(it, split) for it in each) for split, each in self.names.items()})

    def _choose(self, absolute: bool) -> dict[str, _Way]:
        """For each split that has pictures anywhere, the one way that finds them."""
        names = {
            split: Strings(name for name in each if name and bool(_ABSOLUTE.match(name)) == absolute)
            for split, each in self.names.items()
        }
        every = Strings(chain(*names.values()))
        if absolute and not self.root and any(map(self.disk.matches, every)):  # they are this machine's
            return dict.fromkeys(names, _Way(self.home))
        chosen, starts = {}, _common_starts(every)
        for split in filter(lambda split: len(names[split]), names):
            for ways in self._ways(split, starts, every, absolute):
                if fitting := self._fitting(ways, names[split]):
                    self._refuse_rivals(fitting)
                    chosen[split] = fitting[0]
                    break
        general = {way.folder: way for way in chosen.values() if not split_named(way.folder.name)}
        self._refuse_rivals(list(general.values()))
        for folder in dict.fromkeys(way.folder for way in chosen.values() if way != _Way(self.home)):
            log.info(f"{self.source}: its pictures are in {folder}")
        return chosen

    def _ways(self, split: str, starts: list[str], names: Strings, absolute: bool) -> Iterator[list[_Way]]:
        """Groups of ways that are equally likely, the likeliest first."""
        folders = list(self._folders(split))
        if self.root:  # the user has said where they are, so the longest end of the paths that is there will do
            yield from ([_Way(folder, start) for folder in folders] for start in starts)
            if len({name.rpartition("/")[2] for name in names}) == len(set(names)):
                yield [_Way(folder, None) for folder in folders]
            return

        def vouched(way: _Way, start: str) -> bool:
            """A path is cut only where a folder's name shows that it is the same place: a file's name is too little."""
            same_place = _folded(start[:-1].rpartition("/")[2]) == _folded(way.folder.absolute().name)
            if absolute:
                return bool(start) and (same_place or any("/" in name[len(start) :] for name in names))
            return not start or (same_place and way.folder == self.home)

        yield [way for start in starts for folder in folders if vouched(way := _Way(folder, start), start)]

    def _folders(self, split: str) -> Iterator[Path]:
        """Those whose name says no more than "pictures", this split, or what the table is called."""
        allowed = _PLAIN_WORDS | {word for word in SPLITS if SPLITS[word] == split}
        allowed |= set() if self.root else set(words(self.source.stem))

        def inside(folder: Path) -> list[Path]:
            fitting = (name for name in subfolders(folder) if words(name) and allowed.issuperset(words(name)))
            return [folder / name for name in fitting if not self.root or split_named(name)]

        above = not self.root and self.home.absolute().name.lower() in _FOR_ANNOTATIONS
        for base in (self.home, _parent(self.home)) if above else (self.home,):
            yield base
            for folder in inside(base):
                yield from (folder, *inside(folder))

    def _fitting(self, ways: list[_Way], names: Strings) -> list[_Way]:
        """Those that find any picture. Two that find the same file for the same row are one."""
        first: dict[tuple[int, str], _Way] = {}
        for way in ways:
            hits = ((row, found) for row, name in enumerate(names) for found in self.disk.matches(way.path(name)))
            if hit := next(hits, None):
                first.setdefault((hit[0], os.path.realpath(hit[1])), way)
        return list(first.values())

    def _refuse_rivals(self, ways: list[_Way]) -> None:
        places = " and in ".join(dict.fromkeys(str(way.folder) for way in ways))
        require(len(ways) < 2, f"{self.source} names pictures that are in {places}; say which folder with --root")

    def _ask_for_root(self, names: Strings, urgent: bool) -> None:
        """Unless the split's pictures seem to be nowhere while other splits' are: then they are just missing."""
        sample = list(islice(filter(None, names), 20))
        near = [self.home, *(self.home / name for name in subfolders(self.home)[:50])]
        near += [folder / name for folder in near[1:] for name in subfolders(folder)[:20]] + [_parent(self.home)]
        ways = (_Way(folder, start) for start in (*_common_starts(Strings(sample)), None) for folder in near)
        likely = dict.fromkeys(way.folder for way in ways if any(self.disk.matches(way.path(it)) for it in sample))
        if urgent or likely:
            hint = f" (files of these names are in {some(likely, 3)})" if likely else ""
            raise VmtError(
                f"{self.source} names pictures that vmt does not find in {self.home}, such as {sample[0]}; "
                f"give their folder with --root{hint}"
            )

    def _as_on_disk(self, paths: dict[str, Strings]) -> dict[str, Strings]:
        respelled = {}
        for path in filter(None, chain(*paths.values())):
            matches = self.disk.matches(path)
            require(len(matches) < 2, f"{self.source}: {path} could be {some(matches)}; give such names in full")
            if matches and matches[0] != path:
                respelled[path] = matches[0]
        # If two names lead to one file, it may be that the file of one is missing.
        claims = Counter(respelled.values())
        claims.update({path for path in chain(*paths.values()) if path in claims})
        sure = {path: found for path, found in respelled.items() if claims[found] == 1}
        return {split: Strings(sure.get(path, path) for path in each) for split, each in paths.items()}


def _tidy(cell: str, home: Path) -> str:
    name = cell.strip(' "').replace("\\", "/")  # Windows copies a path with quote marks
    if "://" in name and re.match(r"[A-Za-z][\w-]+://", name):
        address = urlsplit(name.replace("[", "%5B").replace("]", "%5D"))
        name = "/" * bool(address.netloc) + address.netloc + unquote(address.path) + _local_file(address.query)
    elif name.startswith("/data/local-files/?"):
        name = _local_file(name.partition("?")[2])
    if (upload := _LABEL_STUDIO.search(name)) and not os.path.isfile(home / name):
        return unquote(upload[1])  # its random prefix makes the file's name unique
    return name and os.path.normpath(name).replace(os.sep, "/")


def _local_file(query: str) -> str:
    """Label Studio serves files from its own disk as `?d=PATH`."""
    return "/" + unquote(query[2:]) if query.startswith("d=") else ""


def _common_starts(names: Strings) -> list[str]:
    """Nothing, and then each folder that all the paths begin with."""
    first, last = min(names, default=""), max(names, default="")
    return ["", *filter(last.startswith, (first[: slash.end()] for slash in re.finditer("/", first)))]


def _parent(folder: Path) -> Path:
    return Path(os.path.normpath(folder / ".."))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
