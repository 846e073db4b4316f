"""Files that name classes by number: a name on each line, or Label Studio's `notes.json`."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from vmt.base.errors import require, some
from vmt.data.io import remote
from vmt.data.io.blocks import open_remote
from vmt.data.io.text import decode, load_json, read_lines, split_lines
from vmt.data.io.walk import files_in
from vmt.data.labelled import tidy_label

_LISTS = ("classes.txt", "classnames.txt", "_darknet.labels")


def numbered(names: dict[int, object]) -> list[str]:
    """A number that has no name is its own."""
    return [tidy_label(str(names.get(number, number))) for number in range(max(names, default=-1) + 1)]


def read_names(path: Path, encoding: str) -> list[str]:
    return [tidy_label(line) for line in read_lines(path, encoding) if line.strip()]


def class_names(folders: Iterable[Path], encoding: str) -> list[str]:
    """From the lists in these folders, which must agree. One may be the start of another."""
    found: dict[Path, list[str]] = {}
    for folder in dict.fromkeys(folders):
        if isinstance(folder, remote.Url):
            found |= _remote_lists(folder, encoding)
        for path in files_in(folder, (*_LISTS, ".names")) if folder.is_dir() else ():
            if path.name.lower() in _LISTS or path.suffix.lower() == ".names":
                found[path] = _from_notes(folder / "notes.json", encoding) or read_names(path, encoding)
    longest = max(found.values(), key=len, default=[])
    agree = all(names == longest[: len(names)] for names in found.values())
    require(agree, f"{some(found)} number the classes differently; keep one list, or name them in a data.yaml")
    return longest


def _remote_lists(folder: Path, encoding: str) -> dict[Path, list[str]]:
    found = {}
    for path in (folder / name for name in _LISTS[:2]):
        with suppress(remote.Refused):  # what a server says of a missing file, if its folders may not be listed
            if remote.look_up(str(path)):
                text = "".join(decode(open_remote(str(path)), path, encoding))
                found[path] = [tidy_label(line) for line in split_lines(iter([text])) if line.strip()]
    return found


def _from_notes(path: Path, encoding: str) -> list[str]:
    """Label Studio's classes.txt leaves out numbers that are not in use, so only this file has the right ones."""
    try:
        return numbered({int(each["id"]): each["name"] for each in load_json(path, encoding)["categories"]})
    except (OSError, KeyError, TypeError, ValueError):
        return []
