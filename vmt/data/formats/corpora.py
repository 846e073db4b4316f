"""Text on disk: parallel files, running text, and tables of text and label."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Self, TypeVar

import numpy as np

from vmt.base.console import log
from vmt.base.errors import require, some
from vmt.data.formats.headers import LABEL_HEADERS, SPLIT_HEADERS
from vmt.data.formats.split_names import SPLITS, by_split, rows_by_split, to_evaluate
from vmt.data.io.tables import Table, tables_in
from vmt.data.io.text import open_text, read_lines
from vmt.data.io.walk import is_litter
from vmt.data.labelled import Labelled
from vmt.data.splits import Splits, stratified_share
from vmt.data.strings import Strings

T = TypeVar("T")

TEXT_HEADERS = ("text", "sentence", "review", "content", "message", "comment", "body", "description", "title")


@dataclass(frozen=True)
class Parallel:
    sources: Strings
    targets: Strings

    def __len__(self) -> int:
        return len(self.sources)

    @property
    def inputs(self) -> Strings:
        return self.sources

    def take(self, indices: np.ndarray) -> Self:
        return type(self)(self.sources.take(indices), self.targets.take(indices))

    def digest(self) -> str:
        return f"{self.sources.digest()}-{self.targets.digest()}"


def find_parallel(data: Path, source: str, target: str) -> dict[str, Parallel]:
    """By split, from a folder of files such as train.en and train.de; or one pair, named by either file."""
    if not data.is_dir():
        stem = str(data).removesuffix(f".{source}").removesuffix(f".{target}")
        return {"train": read_parallel(Path(f"{stem}.{source}"), Path(f"{stem}.{target}"))}
    files = sorted(path for path in data.iterdir() if path.suffix == f".{source}" and not is_litter(path.name))
    # By the first word, as corpora come with names such as train.lc.tok.en.
    named = {SPLITS[name]: path for path in files if (name := path.name.lower().partition(".")[0]) in SPLITS}
    require(named or len(files) == 1, f"{data} needs train.{source} and train.{target}; check --source and --target")
    return {
        name: read_parallel(path, path.with_suffix(f".{target}"))
        for name, path in (named or {"train": files[0]}).items()
    }


def read_parallel(source: Path, target: Path) -> Parallel:
    sources, targets = ([line.strip() for line in read_lines(path)] for path in (source, target))
    for longer, shorter in ((sources, targets), (targets, sources)):
        while len(longer) > len(shorter) and not longer[-1]:  # blank lines at the end shift nothing
            longer.pop()
    require(len(sources) == len(targets), f"{source} has {len(sources):,} lines, but {target} has {len(targets):,}")
    if halves := [line for line, pair in enumerate(zip(sources, targets, strict=True), 1) if any(pair) != all(pair)]:
        log.warning(f"{source}: left out, as one side is empty: line {some(halves)}")
    whole = [index for index, pair in enumerate(zip(sources, targets, strict=True)) if all(pair)]
    require(whole, f"{source} has no text")
    return Parallel(Strings(sources[index] for index in whole), Strings(targets[index] for index in whole))


def read_running_text(data: Path) -> str:
    """A file's text, or that of all the .txt and .md files in a folder, with LF for every line end."""
    found = sorted(data.rglob("*")) if data.is_dir() else []
    files = [
        path
        for path in found
        if path.suffix.lower() in (".txt", ".md") and not any(map(is_litter, path.relative_to(data).parts))
    ]
    texts = []
    for path in files if data.is_dir() else [data]:
        with open_text(path) as file:
            texts.append(file.read().replace("\r\n", "\n").replace("\r", "\n"))
    require(any(map(str.strip, texts)), f"{data} has no text")
    return "\n\n".join(texts)


def find_labelled_texts(data: Path) -> dict[str, Labelled]:
    """By split, from one table, or a folder of tables such as train.tsv and dev.tsv."""

    def rows(path: Path) -> dict[str, Iterable[tuple[int, dict[str, str]]]]:
        wanted = {"text": TEXT_HEADERS, "label": (*LABEL_HEADERS, "sentiment")}
        return rows_by_split(Table(path, wanted, {"split": SPLIT_HEADERS}))

    def without_test(splits: dict[str, T]) -> dict[str, T]:  # it is often published without labels
        return {name: each for name, each in splits.items() if name != "test"} or splits

    if not data.is_dir():
        return {name: _labelled_texts(each, data) for name, each in without_test(rows(data)).items()}
    named = without_test(by_split(tables_in(data)))
    require(named, f"{data} needs a table such as train.csv, with the columns text and label")
    return {name: _labelled_texts(chain(*rows(path).values()), path) for name, path in named.items()}


def read_labelled_texts(data: Path) -> Labelled:
    return to_evaluate(find_labelled_texts(data), data)


def _labelled_texts(rows: Iterable[tuple[int, dict[str, str]]], path: Path) -> Labelled:
    pairs, empty = [], []
    for line, row in rows:
        if row["text"] and row["label"]:
            pairs.append((row["text"].replace("\r\n", "\n"), row["label"]))
        else:
            empty.append(line)
    require(pairs, f"{path} has no rows with both a text and a label")
    if empty:
        log.warning(f"{path}: left out for an empty text or label: line {some(empty)}")
    return Labelled.from_pairs(pairs, merge=False)


def hold_out_texts(texts: Strings, strata: np.ndarray, seed: int, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Indices to train and to validate on. No text is on both sides."""
    held = stratified_share(strata, seed, share)
    hashes = np.fromiter(map(hash, texts), np.int64)
    held &= ~np.isin(hashes, hashes[~held])
    require(held.any(), "there are too few different texts to hold any out; add more, or give --val")
    return np.flatnonzero(~held), np.flatnonzero(held)


def labelled_text_splits(data: Path, val: Path | None, seed: int) -> Splits[Labelled]:
    found = find_labelled_texts(data)
    require("train" in found, f"{data} has no training split")
    train, given = found["train"], read_labelled_texts(val) if val else found.get("val")
    require(len(train.classes) > 1, f"{data} has only the label {train.classes[0]!r}; training needs two")
    if given:
        return Splits(train, given.matched_to(train.classes, train.names, "the training data"))
    kept, held = hold_out_texts(train.inputs, train.rarest_labels(), seed, share=0.15)
    return Splits(train.take(kept), train.take(held), held_out=True)
