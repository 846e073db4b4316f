"""Finding the pictures in a folder."""

import errno
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

from vmt.base.console import log
from vmt.base.errors import some
from vmt.base.files import PathLike
from vmt.base.outputs import is_replaceable
from vmt.base.plots import is_figure

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".heic", ".heif", ".hif"),
    *(".tif", ".tiff", ".gif", ".bmp", ".ppm", ".pgm", ".pbm", ".jp2"),
)
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".webm", ".mkv", ".avi", ".flv", ".vob"),
    *(".mpg", ".mpeg", ".mts", ".m2ts", ".wmv", ".3gp", ".ogv"),
)
_UNREAD_SUFFIXES = (
    *(".cr2", ".cr3", ".nef", ".arw", ".dng", ".raf", ".orf", ".rw2", ".pef", ".srw"),
    *(".jxl", ".dcm", ".dicom", ".nii", ".nii.gz", ".svs", ".exr", ".psd", ".tga"),
)
_LITTER = {"__MACOSX", "@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information", "__pycache__"}
_REPORT = re.compile(r"(curves|confusion|mistakes|calibration|boxes|suspects|outliers|copies)(-\d+)?\.png")
_DANGLING = "a link to something that is not there"


def is_litter(name: str) -> bool:
    """What systems and tools leave in folders: never a picture, and never a class."""
    return name.startswith((".", "~$")) or name in _LITTER


def _is_report(path: str, name: str) -> bool:
    """A figure of vmt's own. A run's folder may lie inside its data, and must not become a class."""
    return bool(_REPORT.fullmatch(name)) and os.path.isfile(path) and is_replaceable(Path(path), is_figure)


def is_picture_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def subfolders(folder: PathLike) -> list[str]:
    with os.scandir(folder) as entries:
        found = [entry for entry in entries if not is_litter(entry.name)]
    for entry in filter(_dangles, found):
        _warn_of_link(entry.path)
    return sorted(entry.name for entry in found if entry.is_dir())


def _dangles(entry: os.DirEntry[str]) -> bool:
    """Whether it may be a folder on an unplugged drive. A picture's link fails when it is read."""
    return entry.is_symlink() and not is_picture_name(entry.name) and not os.path.exists(entry)


@cache  # recognising a data set lists its folder many times
def _warn_of_link(path: str) -> None:
    log.warning(f"{path}: {_DANGLING}")


def files_in(folder: Path, suffixes: str | tuple[str, ...]) -> list[Path]:
    """Those that describe a data set: directly in the folder, and not named after a picture there."""
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if not is_litter(entry.name) and not entry.is_dir()]
    pictures = {form for name in names if is_picture_name(name) for form in (name, name.rpartition(".")[0])}
    chosen = (name for name in names if name.lower().endswith(suffixes) and name.rpartition(".")[0] not in pictures)
    return [folder / name for name in sorted(chosen)]


def _warn(error: OSError) -> None:
    log.warning(f"{error.filename}: {error.strerror}")


def walk(folder: PathLike, on_error: Callable[[OSError], None] = _warn, videos: bool = False) -> Iterator[str]:
    """The pictures at any depth, in order of name. Those in formats that vmt does not read are counted in a warning."""
    unread = []
    for path in files_below(folder, on_error):
        if is_picture_name(path) or (videos and path.lower().endswith(VIDEO_SUFFIXES)):
            yield path
        elif path.lower().endswith(_UNREAD_SUFFIXES):
            unread.append(os.path.basename(path))
    if unread:
        log.warning(f"{folder}: left out, as vmt does not read their format: {some(unread, 3)}")


def holds(folder: PathLike, suffixes: tuple[str, ...] = SUFFIXES) -> bool:
    """Whether there is such a file at any depth. A large folder's first entries mostly tell."""
    with suppress(OSError), os.scandir(folder) as entries:
        named = (each for each in entries if each.name.lower().endswith(suffixes) and not is_litter(each.name))
        if any(not _is_report(each.path, each.name) for each in named):
            return True
    return any(path.lower().endswith(suffixes) for path in files_below(folder, lambda _: None))


def first_pictures(folder: PathLike, count: int) -> list[str]:
    """A quiet look, for telling what kind of folder this is."""
    return list(islice(filter(is_picture_name, files_below(folder, lambda _: None)), count))


def files_below(
    folder: PathLike, on_error: Callable[[OSError], None] = _warn, _above: tuple[str, ...] = ()
) -> Iterator[str]:
    """All files but litter. Links are followed, but not in circles."""
    real = os.path.realpath(folder)
    if real in _above:
        return
    try:
        with os.scandir(folder) as entries:
            found = sorted((each.name, each.is_dir(), _dangles(each)) for each in entries if not is_litter(each.name))
    except OSError as error:
        on_error(error)
        return
    start = os.path.join(folder, "")
    for name, is_folder, dangles in found:
        if dangles:
            on_error(OSError(errno.ENOENT, _DANGLING, start + name))
        if is_folder:
            yield from files_below(start + name, on_error, (*_above, real))
        elif not _is_report(start + name, name):
            yield start + name


def expand(paths: Iterable[PathLike]) -> Iterator[str]:
    """Each path as it is, but a folder as the pictures in it. What is out of reach follows, to fail when read."""
    for path in paths:
        missed: list[OSError] = []
        yield from walk(path, missed.append) if os.path.isdir(path) else [os.fspath(path)]
        yield from (os.fspath(error.filename) for error in missed)
