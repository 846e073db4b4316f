"""Finding the pictures in a folder."""

import os
from collections.abc import Callable, Iterable, Iterator

from vmt.base.console import log
from vmt.base.files import PathLike

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".heic", ".heif", ".hif"),
    *(".tif", ".tiff", ".gif", ".bmp", ".ppm", ".pgm", ".pbm", ".jp2"),
)
_LITTER = {"__MACOSX", "@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information", "__pycache__"}


def is_litter(name: str) -> bool:
    """What systems and tools leave in folders: never a picture, and never a class."""
    return name.startswith((".", "~$")) or name in _LITTER


def is_picture_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def subfolders(folder: PathLike) -> list[str]:
    with os.scandir(folder) as entries:
        return sorted(entry.name for entry in entries if entry.is_dir() and not is_litter(entry.name))


def _warn(error: OSError) -> None:
    log.warning(f"{error.filename}: {error.strerror}")


def walk(folder: PathLike, on_error: Callable[[OSError], None] = _warn, _above: tuple[str, ...] = ()) -> Iterator[str]:
    """The pictures at any depth, in order of name. Links are followed, but not in circles."""
    real = os.path.realpath(folder)
    if real in _above:
        return
    try:
        with os.scandir(folder) as entries:
            found = sorted((entry.name, entry.is_dir()) for entry in entries if not is_litter(entry.name))
    except OSError as error:
        on_error(error)
        return
    start = os.path.join(folder, "")
    for name, is_folder in found:
        if is_folder:
            yield from walk(start + name, on_error, (*_above, real))
        elif is_picture_name(name):
            yield start + name


def expand(paths: Iterable[PathLike]) -> Iterator[str]:
    """Each path as it is, but a folder as the pictures in it."""
    for path in paths:
        yield from walk(path) if os.path.isdir(path) else [os.fspath(path)]
