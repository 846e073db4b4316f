"""The errors that vmt raises on purpose. Each message is one line that names a cause."""

import difflib
from collections.abc import Iterable, Mapping

NOT_NUMBERS = "the model's outputs are not numbers; its weights may be damaged"


class VmtError(Exception):
    """The call or its input is wrong; the message says how."""


class UnreadableFile(VmtError):
    """One input cannot be read. Jobs over many inputs report it and go on."""

    def __init__(self, path: str, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


class WrongType(VmtError, TypeError):
    """An input is not of a type that stands for a picture, or for a text. No job goes on after it."""


class Unreachable(VmtError):
    """Remote data cannot be fetched. It is no fault of a file's, so a job stops rather than leave that file out."""


class UnknownName(VmtError):
    """A name that is not among the choices."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise VmtError(message)


def some(names: Iterable[object], most: int = 5) -> str:
    """A list short enough for a one-line message."""
    shown = [str(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def choose[T](kind: str, name: str, options: Mapping[str, T]) -> T:
    """`options[name]`, or an error that offers the names that exist."""
    if name in options:
        return options[name]
    close = difflib.get_close_matches(str(name), options, n=1)
    hint = f"did you mean {close[0]!r}? " if close else ""
    raise UnknownName(f"unknown {kind} {name!r}; {hint}choose from {some(options, 24)}")


def check_format(what: object, found: object, known: int) -> None:
    """Refuse stored data whose format version this release cannot read."""
    if not isinstance(found, int):
        raise VmtError(f"{what} states no format version, so vmt did not write it")
    require(found <= known, f"{what} has format {found}, and this vmt reads up to {known}; upgrade vmt")
