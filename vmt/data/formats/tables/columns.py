"""Which column of a table is which. One is taken only if no other fits as well; else `--columns` must say."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from os.path import isfile
from pathlib import Path

from vmt.base.console import quiet
from vmt.base.errors import VmtError, require, some
from vmt.data.formats.hints import Hints
from vmt.data.formats.paths import find_files
from vmt.data.formats.split_names import split_in_cell, words
from vmt.data.formats.tables.cells import YES_OR_NO
from vmt.data.io.delimited import HeaderClues, names_picture
from vmt.data.io.tables import Table, read_tables


class NoSuchColumn(VmtError):
    """A table lacks a column that is needed, so in a folder it may be about something else."""


@dataclass(frozen=True)
class Role:
    name: str
    """As `--columns` takes it. A header that is this very word settles the matter."""
    headers: str
    last_words: str = ""
    """A header may also end in one of these, as `Product Description` does."""
    vague: str = ""
    """Headers that count only where nothing better is there."""

    @property
    def key(self) -> str:
        return "text" if self.name == "caption" else self.name


PATH = Role(
    "path",
    "path image file filename filepath imagepath imagefile imagename imagefilename imageid photo picture img fname "
    "imgpath imgname filenames filepaths paths images",
    "path image file filename photo picture",
    "id",
)
LABEL = Role(
    "label",
    "label labels class category tags classname classes tag target choice choices labelname categoryname categories",
    "label labels class classes category categories tags",
    "classid labelid categoryid",
)
TEXT_LABEL = Role("label", f"{LABEL.headers} sentiment", f"{LABEL.last_words} sentiment", LABEL.vague)
CAPTION = Role(
    "caption",
    "caption captions text description sentence sentences comment alt alttext answer",
    "caption captions text description sentence comment",
    "title",
)
_TEXTS = "text sentence review content message comment body description"
TEXT = Role("text", _TEXTS, _TEXTS, "title")
QUESTION, ANSWER = Role("question", "question"), Role("answer", "answer")
_ROLES = (PATH, TEXT_LABEL, CAPTION, TEXT, QUESTION)
_KNOWN = {"split", *(name for role in _ROLES for name in f"{role.headers} {role.vague}".split())}
_LAST_WORDS = {word for role in _ROLES for word in role.last_words.split()}

_ROW_NUMBERS = {"", "unnamed0", "id", "idx", "index", "indexlevel0"}
_ASIDES = {"note", "notes", "remark", "remarks", "comment", "comments", "width", "height", "url", "date", "license"}
_SPLIT_WORDS = {"split", "splits", "partition"}
_WEAK_SPLIT_WORDS = {"set", "subset", "dataset", "phase", "usage", "stage", "fold"}
_MOST_SPLIT_NAMES, _ROWS_SAMPLED = 12, 2000


def plain(header: str) -> str:
    return "".join(words(header))


def open_tables(paths: Sequence[Path], hints: Hints) -> list[Table]:
    """The sheets of one workbook, or the one table that these files are the parts of."""
    given = [header for headers in hints.roles.values() for header in headers]
    known = _KNOWN | {plain(header) for header in given if not header.isdigit()}

    def score(cell: str) -> int:
        if len(cell) > 80 or cell.strip().startswith(("(", "[")):  # a text, or a unit
            return 0
        return 2 if plain(cell) in known else _last_word(cell) in _LAST_WORDS

    clues = HeaderClues(
        score, absent=any(map(str.isdigit, given)) and all(it.isdigit() or it == "none" for it in given)
    )
    found = [read_tables(path, hints.encoding, clues) for path in paths]
    return found[0] if len(found) == 1 else [Table.joined([each[0] for each in found])]


def _last_word(header: str) -> str:
    """It says what a column is: a product description, but an image's width."""
    found = words(re.sub(r"\(.*\)", "", header))
    return found[-1] if 0 < len(found) <= 4 else ""


@dataclass
class Columns:
    """Gives out a table's columns, each to one role."""

    table: Table
    hints: Hints
    taken: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.plain = list(map(plain, self.table.headers))
        for role in self.hints.roles:
            self.given(role)

    def name(self, at: int) -> str:
        return repr(self.table.headers[at]) if self.table.headers[at] else f"number {at + 1}"

    def names(self, columns: Iterable[int]) -> str:
        return some(map(self.name, columns), 12)

    def given(self, role: str) -> list[int]:
        """Take the columns that `--columns` names: by header, by number or, for labels, as FIRST..LAST."""
        found: list[int] = []
        for header in self.hints.roles.get(role, ()):
            first, _, last = header.partition("..")
            if role == "label" and last and header not in self.table.headers:
                found += range(self._called(first, role)[0], self._called(last, role)[0] + 1)
            elif (role, header) != ("split", "none"):
                found += self._called(header, role)
        self.taken.update(found)
        return found

    def _called(self, header: str, role: str) -> list[int]:
        places = [at for at, each in enumerate(self.table.headers) if each == header.strip()]
        places = places or [at for at, each in enumerate(self.plain) if each and each == plain(header)]
        if not places and header.isdigit() and 0 < int(header) <= len(self.plain):
            places = [int(header) - 1]
        if not places:
            raise NoSuchColumn(f"{self.table} has no column {header!r}; it has {self.all_names}")
        return self._the_one(role, places)

    @property
    def all_names(self) -> str:
        count = len(self.plain)
        return self.names(range(count)) if any(self.table.headers) else f"{count} column(s) and no header row"

    @property
    def free(self) -> list[int]:
        return [at for at, column in enumerate(self.table.columns) if at not in self.taken and any(column)]

    def missing(self, role: Role) -> NoSuchColumn:
        if empty := [at for at, name in enumerate(self.plain) if name in _KNOWN and not any(self.table.columns[at])]:
            return NoSuchColumn(f"{self.table}: the column {self.names(empty)} is empty")
        return NoSuchColumn(
            f"{self.table} has no column that vmt knows for the {role.name}: it has {self.all_names}; "
            f"name it with --columns {role.name}={'HEADER' if any(self.table.headers) else 'NUMBER'}"
        )

    def _the_one(self, role: str, candidates: Sequence[int]) -> list[int]:
        """Take the only candidate, if there is any. Columns with the same cells count as one."""
        distinct = [at for at in candidates if at == candidates[0] or not self._same(at, candidates[0])]
        if len(distinct) > 1:
            example = self.table.headers[distinct[0]] or distinct[0] + 1
            raise VmtError(
                f"{self.table} has several columns that could be the {role}: {self.names(distinct)}; "
                f"choose with --columns {role}={str(example)!r}" + " or split=none" * (role == "split")
            )
        self.taken.update(candidates)
        return distinct

    def _same(self, first: int, second: int) -> bool:
        return all(map(str.__eq__, self.table.columns[first], self.table.columns[second]))

    def _headed(self, names: str, among: Iterable[int]) -> list[int]:
        return [at for at in among if self.plain[at] in names.split()]

    def _ending(self, role: Role, among: Iterable[int]) -> list[int]:
        return [at for at in among if _last_word(self.table.headers[at]) in role.last_words.split()]

    def by_header(self, role: Role) -> list[int]:
        free = self.free
        named = self._headed(role.name, free) or self._headed(role.headers, free)
        return self.given(role.key) or self._the_one(role.name, named)

    def by_likeness(self, role: Role) -> list[int]:
        return self._the_one(role.name, self._ending(role, self.free) or self._headed(role.vague, self.free))

    def has(self, role: Role) -> bool:
        """Whether any column might have this role. None is taken."""
        return bool(self.given(role.key) or self._headed(role.headers, self.free) or self._ending(role, self.free))

    def names_pictures(self, at: int) -> bool:
        column = self.table.columns[at]
        cells = [cell for row in range(0, len(column), len(column) // _ROWS_SAMPLED + 1) if (cell := column[row])]
        return 2 * sum(names_picture(cell) and "\n" not in cell for cell in cells) > len(cells)

    def pictures(self) -> int:
        """The column that holds the pictures, or their names. Where headers leave it open, the files on disk tell."""
        if given := self.given("path"):
            return given[0]
        free = self.free
        named, texts = set(self._headed(PATH.headers, free)), self._headed(CAPTION.headers, free)
        pictured = {at for at in free if at not in texts and self.names_pictures(at)}
        embedded = self.table.embedded.intersection(free)
        candidates = sorted(named & embedded or embedded or named & pictured or named | pictured)
        if not candidates and (self._headed(PATH.vague, free) or self._ending(PATH, free)):
            others = (at for at in free if self.plain[at] not in _KNOWN | _ROW_NUMBERS)
            candidates = sorted({*self._headed(PATH.vague, free), *self._ending(PATH, free), *others})
            if len(candidates) > 1 and not (candidates := self._finding_files(candidates)):
                raise self.missing(PATH)
        if len(candidates) > 1 and not embedded:
            candidates = self._finding_files(candidates) or candidates
        if not candidates:
            raise self.missing(PATH)
        self.taken |= pictured | embedded
        return self._the_one("path", candidates)[0]

    def _finding_files(self, candidates: list[int]) -> list[int]:
        """Those whose cells are mostly names of files. Of several that name the same files, the first."""
        found: dict[int, int] = {}
        for at in candidates:
            with suppress(VmtError), quiet():
                split = split_in_cell(self.table.path.stem) or ""
                (paths,) = find_files({split: self.table.columns[at]}, self.table.path, self.hints.root).values()
                if 2 * sum(map(isfile, paths)) > len(paths) or self.plain[at] in PATH.headers.split():
                    found.setdefault(hash(tuple(paths)), at)
        return list(found.values())

    def splits(self) -> list[str] | None:
        """Each row's split, if a column tells it. That column is known by its cells, whatever its header."""
        if "split" in self.hints.roles:
            candidates = self.given("split")
        else:
            candidates = list(filter(self._tells_splits, self.free))
            flags = [at for at in candidates if self._flagged_split(at)]
            require(
                not flags,
                f"{self.table}: the column {self.names(flags)} may mark a split, or mean something else; "
                f"say --columns split={self.table.headers[flags[0]] if flags else ''} or split=none",
            )
            candidates = self._the_one("split", self._headed("split", candidates) or candidates)
        if not candidates:
            return None
        column, flagged = self.table.columns[candidates[0]], self._flagged_split(candidates[0], given=True)
        names = {cell: split_in_cell(cell) for cell in set(column)}
        if flagged:
            rest = "test" if flagged == "train" else "train"
            names = {cell: flagged if YES_OR_NO[cell.lower()] else rest for cell in names}
        if unknown := next(((row, cell) for row, cell in enumerate(column) if not names[cell]), None):
            raise VmtError(
                f"{self.table.place(unknown[0])}: unknown split {unknown[1]!r} in the column "
                f"{self.name(candidates[0])}; write train, val or test, or ignore it with --columns split=none"
            )
        return [names[cell] or "" for cell in column]

    def _flagged_split(self, at: int, given: bool = False) -> str | None:
        """The split of the rows that say yes in a column such as `is_valid`."""
        found = words(self.table.headers[at])
        marks = (found[:1] == ["is"] or given) and self.says_yes_or_no(at)
        return next(filter(None, map(split_in_cell, found)), None) if marks else None

    def _tells_splits(self, at: int) -> bool:
        header, counts = set(words(self.table.headers[at])), Counter[str]()
        for cell in self.table.columns[at]:
            counts[cell] += 1
            if len(counts) > _MOST_SPLIT_NAMES:
                return self.plain[at] == "split"
        named = {cell: split for cell in counts if (split := split_in_cell(cell))}
        several = len(set(named.values())) > 1
        if self.plain[at] in _KNOWN - {"split"}:  # a label may well be `train`, beside `bus`
            return several and len(named) == len(counts)
        mostly = len(counts) > 1 and 2 * sum(counts[cell] for cell in named) > counts.total() - counts[""]
        suggested = header & _SPLIT_WORDS or (named and header & _WEAK_SPLIT_WORDS)
        return bool(several or mostly or suggested or self._flagged_split(at))

    def says_yes_or_no(self, at: int) -> bool:
        return all(cell.lower() in YES_OR_NO for cell in self.table.columns[at])

    def labels(self, role: Role) -> list[int]:
        """One column of labels, or a column of yes and no for each class; or none."""
        if given := self.given("label") or self._the_one("label", self._headed("label", self.free)):
            return given
        rest = [at for at in self.free if self.plain[at] not in _ROW_NUMBERS]
        rest = [at for at in rest if self.plain[at] not in _ASIDES or self.says_yes_or_no(at)]
        binary, headed = list(filter(self.says_yes_or_no, rest)), self._headed(role.headers, rest)
        marks = {cell.lower() for at in binary for cell in set(self.table.columns[at]) if cell[:1].isalpha()}
        one_way = sum(YES_OR_NO[mark] for mark in marks) < 2  # `x` here and `y` there are no ticks
        if len(binary) > 1 and one_way and any(self.table.headers) and set(headed) <= set(binary):
            if headed or len(binary) < len(rest):
                first, last = (self.table.headers[binary[end]] for end in (0, -1))
                raise VmtError(
                    f"{self.table}: the labels could be one of {self.names(rest)}, or each of {self.names(binary)} a "
                    f"class; say --columns label=HEADER, or give a range such as label={f'{first}..{last}'!r}"
                )
            self.taken.update(binary)
            return binary
        if headed:
            return self._the_one("label", headed)
        alike = self._ending(role, rest) or self._headed(role.vague, rest)
        rivals = [at for at in rest if alike and self.plain[at] not in _KNOWN and self._sorts_into_groups(at)]
        return self._the_one("label", sorted({*alike, *rivals}))

    def _sorts_into_groups(self, at: int) -> bool:
        values = set(self.table.columns[at])
        return 1 < len(values) < len(self.table) and not all(re.fullmatch(r"[-\d.,: ]*", each) for each in values)

    def last_one(self) -> list[int]:
        """The only column that is left, if its header does not say that it is something else."""
        rest = [at for at in self.free if self.plain[at] not in _ROW_NUMBERS or not any(self.table.headers)]
        return self._the_one("", rest) if len(rest) == 1 and self.plain[rest[0]] not in _KNOWN else []
