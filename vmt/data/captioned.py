"""Pictures with captions: a table, COCO's JSON, or a .txt file beside each picture."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from vmt.base.console import log
from vmt.base.errors import VmtError, require, some
from vmt.base.files import read_json
from vmt.data.labelled import Labelled
from vmt.data.layouts import LABEL_HEADERS
from vmt.data.shards import has_notes, noted_pictures, shards_in
from vmt.data.strings import Strings
from vmt.data.tables import PATH_HEADERS, PathResolver, Table, read_lines
from vmt.data.walk import walk

CAPTION_HEADERS = ("caption", "captions", "text", "description", "sentence", "comment", "title", "alt", "alttext")
ANSWER = "\x1f"
"""Parts a question from its answer, where the two stand as one caption."""


@dataclass(frozen=True)
class Captioned:
    paths: Strings
    captions: Strings
    """Each distinct caption once."""
    pairs: Tensor
    """(pairs, 2): a picture's index and a caption's, sorted by picture."""

    @classmethod
    def from_pairs(cls, pairs: Iterable[tuple[str, str]]) -> Self:
        paths: dict[str, int] = {}
        captions: dict[str, int] = {}
        numbered = (
            (paths.setdefault(path, len(paths)), captions.setdefault(caption, len(captions))) for path, caption in pairs
        )
        table = np.fromiter(numbered, (np.int64, 2))
        return cls(Strings(paths), Strings(captions), torch.from_numpy(table[table[:, 0].argsort(kind="stable")]))

    def __len__(self) -> int:
        return len(self.paths)

    def take(self, indices: np.ndarray) -> Self:
        """These pictures, with all their captions."""
        kept = self.pairs[torch.isin(self.pairs[:, 0], torch.from_numpy(indices))].numpy()
        return self.from_pairs((self.paths[picture], self.captions[caption]) for picture, caption in kept)

    def digest(self) -> str:
        return f"{self.paths.digest()}-{self.captions.digest()}-{len(self.pairs)}"


def has_captions(data: Path) -> bool:
    """Whether `data` is captions rather than classes. A table with both is taken as classes."""
    if has_notes(shards := shards_in(data), "caption"):
        return not has_notes(shards, "label")
    if data.is_dir():
        first = next(walk(data), None)
        return first is not None and _sidecar(first) is not None
    if data.suffix.lower() == ".json":
        return True
    try:
        return _open_table(data).headers.keys() & {"caption", "label"} == {"caption"}
    except (VmtError, FileNotFoundError):
        return False


def read_captioned(data: Path) -> Captioned:
    """An empty caption is reported and left out."""
    read: Callable[[Path], Iterator[Row]]
    read = _sidecar_rows if data.is_dir() else _coco_rows if data.suffix.lower() == ".json" else _table_rows
    if has_notes(shards := shards_in(data), "caption") or (shards and not data.is_dir()):
        read = _shard_rows
    require(shards or data.exists(), f"{data} does not exist")
    empty = []

    def pairs() -> Iterator[tuple[str, str]]:
        for place, path, caption in read(data):
            if caption.strip():
                yield path, caption.strip().replace("\r\n", "\n")
            else:
                empty.append(place)

    found = Captioned.from_pairs(pairs())
    require(len(found), f"{data} has no captions: give a table, COCO's JSON, or pictures with .txt files beside them")
    if empty:
        log.warning(f"{data}: left out for an empty or missing caption: {some(empty)}")
    return found


Row = tuple[str, str, str]
"""Where it stands, a picture's path, and a caption."""


def _open_table(path: Path) -> Table:
    wanted = {"path": PATH_HEADERS, "caption": (*CAPTION_HEADERS, "answer")}
    return Table(path, wanted, {"label": LABEL_HEADERS, "question": ("question",), "answer": ("answer",)})


def _table_rows(path: Path) -> Iterator[Row]:
    resolve = PathResolver(path)
    for line, row in _open_table(path):
        require(row["path"], f"{path}, line {line}: the path is empty")
        asked = "question" in row and "answer" in row
        text = (row["answer"] and row["question"] + ANSWER + row["answer"]) if asked else row["caption"]
        yield f"line {line}", resolve(row["path"]), text


def _coco_rows(path: Path) -> Iterator[Row]:
    content, resolve = read_json(path), PathResolver.for_coco(path)
    try:
        files = {image["id"]: resolve(image["file_name"]) for image in content["images"]}
        for number, note in enumerate(content["annotations"]):
            yield f"annotation {note.get('id', number)}", files[note["image_id"]], note["caption"] or ""
    except (KeyError, TypeError) as error:
        raise VmtError(f"{path} is not in COCO's caption format: it lacks {error}") from None


def _shard_rows(data: Path) -> Iterator[Row]:
    return ((path, path, caption) for path, caption in noted_pictures(shards_in(data), "caption"))


def _sidecar(picture: str) -> Path | None:
    names = (Path(picture).with_suffix(".txt"), Path(f"{picture}.txt"), Path(picture).with_suffix(".TXT"))
    return next((name for name in names if name.is_file()), None)


def _sidecar_rows(folder: Path) -> Iterator[Row]:
    for picture in walk(folder):
        lines = read_lines(sidecar) if (sidecar := _sidecar(picture)) else []
        yield from ((picture, picture, line) for line in [line for line in lines if line.strip()] or [""])


def captioned_digits(digits: Labelled) -> Captioned:
    words = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
    forms = ("a handwritten {word}", "the digit {digit}", "a photo of a {word}.", "{word}", "number {digit} in ink")
    labelled = zip(digits.inputs, digits.labels[:, 0].tolist(), strict=True)
    return Captioned.from_pairs(
        (path, form.format(word=words[digit], digit=digit)) for path, digit in labelled for form in forms
    )
