"""Text on disk: parallel files, running text, and tables of text and label."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from vmt.base.console import log
from vmt.base.errors import require, some
from vmt.data.formats.hints import NO_HINTS, Hints
from vmt.data.formats.split_names import SPLITS, folders_by_split, to_evaluate
from vmt.data.formats.tables.columns import TEXT, Columns, open_tables
from vmt.data.formats.tables.finding import tables_in
from vmt.data.formats.tables.reading import of_texts, open_sheets, read_sheets
from vmt.data.io.tables import JSON_SUFFIXES
from vmt.data.io.text import read_lines, read_text
from vmt.data.io.walk import files_below, files_in, subfolders
from vmt.data.labelled import Labelled
from vmt.data.strings import Strings

_RECORDS = (*JSON_SUFFIXES[:2], ".parquet")


@dataclass(frozen=True)
class ParallelCorpus:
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


def find_parallel(data: Path, source: str, target: str, hints: Hints = NO_HINTS) -> dict[str, ParallelCorpus]:
    """By split, from a folder of files such as train.en and train.de; or one pair, named by either file."""
    if not data.is_dir():
        stem = str(data).removesuffix(f".{source}").removesuffix(f".{target}")
        return {"train": read_parallel(Path(f"{stem}.{source}"), Path(f"{stem}.{target}"), hints.encoding)}
    files = [path for path in files_in(data, f".{source.lower()}") if path.suffix == f".{source}"]
    named: dict[str, Path] = {}
    for path in files:  # by the first word, as corpora come with names such as train.lc.tok.en
        if split := SPLITS.get(path.name.lower().partition(".")[0]):
            require(split not in named, f"{named.get(split)} and {path} could each be the {split} split; name one")
            named[split] = path
    require(named or len(files) == 1, f"{data} needs train.{source} and train.{target}; check --source and --target")
    if named and (others := [path.name for path in files if path not in named.values()]):
        log.warning(f"{data}: left out {some(others)}, whose names do not begin with train, val or test")
    return {
        name: read_parallel(path, path.with_suffix(f".{target}"), hints.encoding)
        for name, path in (named or {"train": files[0]}).items()
    }


def read_parallel(source: Path, target: Path, encoding: str) -> ParallelCorpus:
    sources, targets = ([line.strip() for line in read_lines(path, encoding)] for path in (source, target))
    for longer, shorter in ((sources, targets), (targets, sources)):
        while len(longer) > len(shorter) and not longer[-1]:  # blank lines at the end shift nothing
            longer.pop()
    require(len(sources) == len(targets), f"{source} has {len(sources):,} lines, but {target} has {len(targets):,}")
    if halves := [line for line, pair in enumerate(zip(sources, targets, strict=True), 1) if any(pair) != all(pair)]:
        log.warning(f"{source}: left out, as one side is empty: line {some(halves)}")
    whole = [index for index, pair in enumerate(zip(sources, targets, strict=True)) if all(pair)]
    require(whole, f"{source} has no text")
    return ParallelCorpus(Strings(sources[index] for index in whole), Strings(targets[index] for index in whole))


def read_running_text(data: Path, hints: Hints = NO_HINTS) -> str:
    """A file's text, or that of a folder's .txt and .md files, with LF for every line end.

    Of JSON Lines and Parquet, it is the column of text. A folder's are read if it has no plain text.
    """
    files = [data]
    if data.is_dir():
        below = sorted(map(Path, files_below(data)))
        plain = [path for path in below if path.suffix.lower() in (".txt", ".md")]
        records = [path for path in below if path.suffix.lower() in _RECORDS and hints.format != "text"]
        files = records if records and all(path.stem.lower() in ("readme", "license") for path in plain) else plain
        if left_out := [path.name for path in records if path not in files]:
            log.warning(f"{data}: using its .txt and .md files, and not {some(left_out)}")
    texts = [text.replace("\r\n", "\n").replace("\r", "\n") for path in files for text in _texts(path, hints)]
    require(any(map(str.strip, texts)), f"{data} has no text")
    return "\n\n".join(texts)


def _texts(path: Path, hints: Hints) -> list[str]:
    tabular = path.suffix.lower() in _RECORDS or hints.format == "table" or "text" in hints.roles
    if not tabular or hints.format == "text":
        return [read_text(path, hints.encoding)]
    columns = Columns(open_tables([path], hints)[0], hints)
    if not (found := columns.by_header(TEXT) or columns.by_likeness(TEXT) or columns.last_one()):
        raise columns.missing(TEXT)
    return list(filter(None, columns.table.columns[found[0]]))


def find_labelled_texts(data: Path, hints: Hints = NO_HINTS) -> dict[str, Labelled]:
    """By split, from one table, or from a folder with tables such as train.tsv and dev.tsv."""
    require(data.exists(), f"{data} does not exist")
    understand = partial(of_texts, hints=hints)
    if not data.is_dir():
        return read_sheets(open_sheets([data], hints, understand))
    tables = tables_in(data, hints, understand)
    if tables.sheets:
        return read_sheets(tables.sheets)
    tables.refuse()
    folders = [data / name for name in subfolders(data)]
    if parts := folders_by_split(folders):
        return {split: read_labelled_texts(part, hints) for split, part in parts.items()}
    require(len(folders) == 1, f"{data} needs a table such as train.csv, with the columns text and label")
    return find_labelled_texts(folders[0], hints)


def read_labelled_texts(data: Path, hints: Hints = NO_HINTS) -> Labelled:
    return to_evaluate(find_labelled_texts(data, hints), data)
