"""Pictures with captions: a table, COCO's JSON, or a .txt file beside each picture."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Self

import numpy as np

from vmt.base.console import log
from vmt.base.errors import VmtError, require, some
from vmt.base.files import read_json
from vmt.data.formats.headers import LABEL_HEADERS, PATH_HEADERS, SPLIT_HEADERS
from vmt.data.formats.paths import PathResolver
from vmt.data.formats.shards import has_notes, noted_pictures, shards_by_split, shards_in
from vmt.data.formats.split_names import by_split, rows_by_split, to_evaluate
from vmt.data.io.tables import Table, tables_in
from vmt.data.io.text import read_lines
from vmt.data.io.walk import subfolders, walk
from vmt.data.strings import Strings

CAPTION_HEADERS = ("caption", "captions", "text", "description", "sentence", "comment", "title", "alt", "alttext")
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


Row = tuple[str, str, str]
"""Where it stands, a picture's path, and a caption."""


def has_captions(data: Path) -> bool:
    """Whether `data` is captions rather than classes. A table with both is taken as classes."""
    if has_notes(shards := shards_in(data), "caption"):
        return not has_notes(shards, "label")
    if data.suffix.lower() == ".json" or (data.is_dir() and _has_sidecars(data)):
        return True
    if data.is_dir() and len(subfolders(data)) > 1:  # a table beside class folders may hold their credits
        return False
    tables = _caption_tables(tables_in(data) if data.is_dir() else [data])
    labelled = [table for table in tables if "label" in table.headers]
    if any(table.headers["path"] != "id" for table in labelled):  # else it is likelier a table of texts
        log.info(f"{data} has labels and captions, and is read for its labels; see --captions")
    return bool(tables) and not labelled


def find_captioned(data: Path) -> dict[str, Captioned]:
    """As `find_splits`, for captions. A row without a caption or a picture is reported and left out."""
    return {split: _collect(rows, data) for split, rows in _rows_by_split(data).items()}


def read_captioned(data: Path) -> Captioned:
    return _collect(to_evaluate(_rows_by_split(data), data), data)


def _rows_by_split(data: Path) -> dict[str, Iterator[Row]]:
    if has_notes(shards := shards_in(data), "caption") or (shards and not data.is_dir()):
        splits = shards_by_split(shards)
        return {
            split: ((path, path, text) for path, text in noted_pictures(splits[split], "caption")) for split in splits
        }
    require(data.exists(), f"{data} does not exist")
    if data.is_file():
        return {"train": _coco_rows(data)} if data.suffix.lower() == ".json" else _table_rows(_open_table(data))
    tables = {} if _has_sidecars(data) else {table.path: table for table in _caption_tables(tables_in(data))}
    if named := by_split(tables):
        return {split: chain(*_table_rows(tables[path]).values()) for split, path in named.items()}
    require(len(tables) < 2, f"{data} has several caption tables ({some(tables)}); name one")
    if tables:
        return _table_rows(*tables.values())
    folders = by_split(data / name for name in subfolders(data))
    split_up = "train" in folders and len(folders) > 1
    return {split: _sidecar_rows(each) for split, each in (folders if split_up else {"train": data}).items()}


def _collect(rows: Iterable[Row], data: Path) -> Captioned:
    left_out: dict[str, list[str]] = {"caption": [], "path": []}

    def pairs() -> Iterator[tuple[str, str]]:
        for place, path, caption in rows:
            if path and caption.strip():
                yield path, caption.strip().replace("\r\n", "\n")
            else:
                left_out["caption" if path else "path"].append(place)

    found = Captioned.from_pairs(pairs())
    require(len(found), f"{data} has no captions: give a table, COCO's JSON, or pictures with .txt files beside them")
    for what, places in left_out.items():
        if places:
            log.warning(f"{data}: left out for an empty or missing {what}: {some(places)}")
    return found


def _open_table(path: Path) -> Table:
    wanted = {"path": PATH_HEADERS, "caption": (*CAPTION_HEADERS, "answer")}
    others = {"label": LABEL_HEADERS, "split": SPLIT_HEADERS, "question": ("question",), "answer": ("answer",)}
    return Table(path, wanted, others)


def _caption_tables(paths: Iterable[Path]) -> list[Table]:
    """Those whose header names captions. Without one, a picture and a text are taken for a label."""
    tables = []
    for path in paths:
        with suppress(VmtError, FileNotFoundError):
            tables.append(_open_table(path))
    return [table for table in tables if table.headers["caption"]]


def _table_rows(table: Table) -> dict[str, Iterator[Row]]:
    resolve = PathResolver(table.path)

    def described(line: int, row: dict[str, str]) -> Row:
        asked = "question" in row and "answer" in row
        text = (row["answer"] and row["question"] + ANSWER + row["answer"]) if asked else row["caption"]
        return f"line {line}", row["path"] and resolve(row["path"]), text

    return {split: starmap(described, rows) for split, rows in rows_by_split(table).items()}


def _coco_rows(path: Path) -> Iterator[Row]:
    content, resolve = read_json(path), PathResolver.for_coco(path)
    try:
        files = {image["id"]: resolve(image["file_name"]) for image in content["images"]}
        for number, note in enumerate(content["annotations"]):
            yield f"annotation {note.get('id', number)}", files[note["image_id"]], note["caption"] or ""
    except (KeyError, TypeError) as error:
        raise VmtError(f"{path} is not in COCO's caption format: it lacks {error}") from None


def _has_sidecars(folder: Path) -> bool:
    return any(map(_sidecar, islice(walk(folder), 20)))


def _sidecar(picture: str) -> Path | None:
    names = (Path(picture).with_suffix(".txt"), Path(f"{picture}.txt"), Path(picture).with_suffix(".TXT"))
    return next((name for name in names if name.is_file()), None)


def _sidecar_rows(folder: Path) -> Iterator[Row]:
    for picture in walk(folder):
        lines = read_lines(sidecar) if (sidecar := _sidecar(picture)) else []
        yield from ((picture, picture, line) for line in [line for line in lines if line.strip()] or [""])
