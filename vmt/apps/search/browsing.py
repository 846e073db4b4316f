"""An index without a query: its newest photos, and its folders."""

import os
from itertools import islice
from pathlib import Path
from typing import Any

from vmt.apps.search.exclusion import Exclusion
from vmt.apps.search.index import Hit, Index
from vmt.apps.search.store import below
from vmt.base.threads import chunks

_IN_SPAN = "photos.vector AND path >= ? AND path < ?"


def count_photos(index: Index, within: str | None, scenes: bool = False) -> int:
    """With `scenes`, a video counts once for each."""
    store = index.store
    joined = "LEFT JOIN scenes ON first = photos.vector" if scenes and store.has_scenes else ""
    if within is None:  # the paths need not be read
        return store.value(f"SELECT count(*) FROM photos {joined} WHERE photos.vector > 0")
    return store.value(f"SELECT count(*) FROM photos {joined} WHERE {_IN_SPAN}", *index.span(within))


def newest(index: Index, within: str | None, offset: int, count: int, exclusion: Exclusion | None = None) -> list[Hit]:
    """A video is there once, and its first scene stands for it."""
    store, span = index.store, index.span(within)
    wanted = (
        "SELECT path, id, vector FROM photos WHERE vector AND +path >= ? AND +path < ? ORDER BY modified DESC, id DESC"
    )
    if exclusion is None:
        rows: list[Any] = store.run(f"{wanted} LIMIT ? OFFSET ?", *span, count, offset).fetchall()
    else:
        cursor = store.run(wanted, *span)
        blocks = ((block, exclusion.allowed([row[2] for row in block])) for block in chunks(cursor, 1024))
        allowed = (row for block, marks in blocks for row, mark in zip(block, marks, strict=True) if mark)
        rows = list(islice(allowed, offset, offset + count))
        cursor.close()
    videos = store.scenes_of([vector for *_, vector in rows])
    return [Hit(os.fsdecode(path), 0, number, 0.0 if vector in videos else None) for path, number, vector in rows]


def subfolders(index: Index, within: str | None) -> tuple[list[str], list[tuple[str, int]]]:
    """The way from an indexed folder down to this one, and each folder in it with the number of its photos."""
    roots: list[str] = index.store.fact("roots")
    if within is None and len(roots) != 1:
        return [], [
            (root, index.store.value(f"SELECT count(*) FROM photos WHERE {_IN_SPAN}", *below(root))) for root in roots
        ]
    start, end = below(roots[0]) if within is None else index.span(within)
    here = Path(os.fsdecode(start))
    rows = index.store.run(
        "SELECT substr(rest, 1, instr(rest, ?1) - 1) AS name, count(*) FROM "
        "(SELECT substr(path, ?2) AS rest FROM photos WHERE vector AND path >= ?3 AND path < ?4) "
        "WHERE instr(rest, ?1) GROUP BY name",
        *(start[-1:], len(start) + 1, start, end),
    )
    way = [str(each) for each in (*reversed(here.parents), here) if any(map(each.is_relative_to, roots))]
    return way, sorted(
        ((str(here / os.fsdecode(name)), count) for name, count in rows), key=lambda it: it[0].casefold()
    )
