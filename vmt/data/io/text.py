"""Users' text files. Bytes are decoded strictly: by the byte-order mark if there is one, else by a given encoding."""

import codecs
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import webencodings

from vmt.base.errors import VmtError

UTF8 = "utf-8"
_ADVICE = "save it as UTF-8, or name its encoding with --encoding, such as cp1252, gbk, shift_jis or utf-16-le"


class UndecodableText(VmtError):
    """A file is not text in the encoding that was given."""


def codec(encoding: str) -> webencodings.Encoding:
    try:
        "".encode(encoding)  # unlike a look-up, this refuses codecs that are not for text
    except LookupError:
        raise VmtError(f"--encoding {encoding!r} is not known; try cp1252, gbk, shift_jis or utf-16-le") from None
    return webencodings.Encoding(encoding, codecs.lookup(encoding))


def decode(file: BinaryIO, name: object, encoding: str) -> Iterator[str]:
    """The text, a piece at a time."""
    line, blocks = 1, iter(lambda: file.read(1 << 20), b"")

    def failure(before: str) -> UndecodableText:
        return UndecodableText(f"{name}, line {line + _line_ends(before)}: this is not {encoding} text; {_ADVICE}")

    try:
        for piece in webencodings.iter_decode(blocks, codec(encoding), "strict")[0]:
            if "\0" in piece:  # UTF-16 without its mark is valid UTF-8, with zeros between the letters
                raise failure(piece.partition("\0")[0])
            line += _line_ends(piece)
            yield piece
    except UnicodeError as error:
        raise failure(getattr(error, "object", b"")[: getattr(error, "start", 0)].decode("latin-1")) from None


def _line_ends(text: str) -> int:
    return text.count("\n") or text.count("\r")


def split_lines(pieces: Iterator[str]) -> Iterator[str]:
    """Lines with their ends. Only CR and LF end a line: a tab or U+2028 inside one is text."""
    rest = ""
    for piece in pieces:
        *whole, rest = io.StringIO(rest + piece, newline="").readlines()
        yield from whole
    if rest:
        yield rest


def iter_lines(path: Path, encoding: str = UTF8) -> Iterator[str]:
    with path.open("rb") as file:
        yield from split_lines(decode(file, path, encoding))


def read_lines(path: Path, encoding: str = UTF8) -> list[str]:
    """Lines without their ends."""
    return [line.rstrip("\r\n") for line in iter_lines(path, encoding)]


def read_text(path: Path, encoding: str = UTF8) -> str:
    with path.open("rb") as file:
        return "".join(decode(file, path, encoding))


def load_json(path: Path, encoding: str = UTF8) -> Any:
    try:
        return json.loads(read_text(path, encoding))
    except ValueError as error:
        raise VmtError(f"{path} is not valid JSON: {error}") from None
