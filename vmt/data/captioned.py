"""Pictures with captions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from vmt.base.console import log
from vmt.base.errors import require, some
from vmt.data.strings import Strings

ANSWER = "\x1f"
"""Parts a question from its answer, where the two stand as one caption."""


@dataclass(frozen=True)
class Captioned:
    paths: Strings
    captions: Strings
    """Each distinct caption once."""
    pairs: np.ndarray
    """(pairs, 2): a picture's index and a caption's, sorted by picture."""

    @classmethod
    def from_pairs(cls, pairs: Iterable[tuple[str, str]]) -> Self:
        paths: dict[str, int] = {}
        captions: dict[str, int] = {}
        numbered = (
            (paths.setdefault(path, len(paths)), captions.setdefault(caption, len(captions))) for path, caption in pairs
        )
        table = np.fromiter(numbered, (np.int64, 2))
        return cls(Strings(paths), Strings(captions), table[table[:, 0].argsort(kind="stable")])

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def inputs(self) -> Strings:
        return self.paths

    def take(self, indices: np.ndarray) -> Self:
        """These pictures, with all their captions."""
        kept = self.pairs[np.isin(self.pairs[:, 0], indices)]
        return self.from_pairs((self.paths[picture], self.captions[caption]) for picture, caption in kept)

    def digest(self) -> str:
        return f"{self.paths.digest()}-{self.captions.digest()}-{len(self.pairs)}"


def collect_captions(rows: Iterable[tuple[str, str, str]], origin: object) -> Captioned:
    """From where a row stands, its picture's path and a caption. One that lacks either is reported and left out."""
    left_out: dict[str, list[str]] = {"caption": [], "picture": []}

    def pairs() -> Iterator[tuple[str, str]]:
        for place, path, caption in rows:
            if path and caption.strip():
                yield path, caption.strip().replace("\r\n", "\n")
            else:
                left_out["caption" if path else "picture"].append(place)

    found = Captioned.from_pairs(pairs())
    require(len(found), f"{origin} has no pictures with captions")
    for what, places in left_out.items():
        if places:
            log.warning(f"left out for an empty or missing {what}: {some(places, 3)}")
    return found
