"""What users say about data that could be read in more than one way."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from vmt.base.errors import choose, require

_ROLES = {
    **dict.fromkeys(("path", "image", "file"), "path"),
    **dict.fromkeys(("label", "labels"), "label"),
    **dict.fromkeys(("caption", "text"), "text"),
    **{name: name for name in ("split", "question", "answer")},
}
Format = Literal["table", "folders", "classes", "coco", "yolo", "voc", "shards", "text"]


@dataclass(frozen=True, kw_only=True)
class Hints:
    encoding: str = "utf-8"
    """The encoding of text files that have no byte-order mark, such as cp1252, gbk or shift_jis."""
    columns: tuple[str, ...] = ()
    """Which column of a table is which, such as path=Name label=Species. The others are caption, text, question,
    answer and split; split=none ignores that column."""
    root: Path | None = None
    """The folder that holds the pictures which a table or an annotation file names."""
    separator: str | None = None
    """What parts the labels in one cell: `space`, any other text, or `none`."""
    format: Format | None = None
    """How to read data that fits several formats. `classes` takes each subfolder for a class, whatever its name."""

    @classmethod
    def of(cls, **values: Any) -> Self:
        """From keywords or from JSON, where a list or a string may stand for a tuple or a path."""
        columns, root = values.get("columns", ()), values.get("root")
        typed: dict[str, Any] = {
            "columns": (columns,) if isinstance(columns, str) else tuple(columns),
            "root": root and Path(root),
        }
        return cls(**values | typed)

    @cached_property
    def roles(self) -> dict[str, list[str]]:
        """`columns`, as the headers for each role."""
        roles: dict[str, list[str]] = {}
        starts = f",\\s*(?=(?:{'|'.join(_ROLES)})=)"
        for pair in (each for given in self.columns for each in re.split(starts, given)):
            role, _, header = pair.partition("=")
            require(header, f"--columns takes ROLE=HEADER, such as path=Name label=Species, not {pair!r}")
            roles.setdefault(choose("role in --columns", role.strip().lower(), _ROLES), []).append(header)
        for role, headers in roles.items():
            require(role == "label" or len(headers) == 1, f"--columns gives {len(headers)} columns for the {role}")
        return roles


NO_HINTS = Hints()
