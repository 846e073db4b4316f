"""Text files, as editors and spreadsheets save them."""

from pathlib import Path
from typing import TextIO

from vmt.base.errors import VmtError


def open_text(path: Path) -> TextIO:
    """Open UTF-8, UTF-16 or Western Windows text, past any byte-order mark. Line ends stay as they are."""
    from charset_normalizer import from_path

    match = from_path(path, cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"]).best()
    if match is None:
        raise VmtError(f"{path} is not text in a known encoding; save it as UTF-8 (in Excel, 'CSV UTF-8')")
    return path.open(encoding=match.encoding.replace("utf_8", "utf_8_sig"), newline="")


def read_lines(path: Path) -> list[str]:
    """Only CR and LF end a line: a tab or U+2028 inside one is text."""
    with open_text(path) as file:
        return [line.rstrip("\r\n") for line in file]
