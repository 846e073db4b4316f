"""`vmt index` and `vmt search`."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from vmt.apps.commands.common import ModelFlags, check_figure, print_json, print_table
from vmt.base.errors import VmtError, require

if TYPE_CHECKING:
    from vmt.apps.search.index import Hit

_MOST_ON_A_SHEET = 120


def index(photos: list[Path], /, flags: ModelFlags, index: Path, prune: bool = False) -> int:
    """Make an index of photos and videos, or bring one up to date. A new one's default model is SigLIP 2 B/16.

    Args:
        photos: Folders of photos. With none, those that the index already has.
        index: The index's folder.
        prune: Also forget photos whose folder or drive seems to be unplugged.
    """
    from vmt.apps.search.index import Index

    changes = asdict(Index(index, flags.model, flags.mode, flags.device).update(*photos, prune=prune))
    print_json(changes) if flags.json else print_table(list(changes), [list(changes.values())])
    return int(changes["failed"] > 0)


def search(
    text: list[str],
    /,
    flags: ModelFlags,
    index: Path,
    image: Path | None = None,
    top: int = 10,
    plus: tuple[str, ...] = (),
    minus: tuple[str, ...] = (),
    exclude: tuple[str, ...] = (),
    image_weight: float = 1.0,
    within: Path | None = None,
    captions: Path | None = None,
    duplicates: bool = False,
    threshold: float | None = None,
    paths: bool = False,
    print0: bool = False,
    sheet: Path | None = None,
    encoding: str = "utf-8",
) -> None:
    """Find photos by text, by a picture, or by a mix.

    Args:
        text: What to find.
        index: The index's folder.
        image: Find photos like this one.
        top: How many.
        plus: More terms. "sunset*2" gives one a weight.
        minus: Terms to avoid. Their weight is 0.5 unless given, as in "people*1".
        exclude: Leave out the photos that show any of these things.
        image_weight: The weight of --image beside text.
        within: Only photos in this folder.
        captions: Rank this file's lines for --image, rather than photos.
        duplicates: List groups of copies and near copies, rather than search.
        threshold: For --duplicates: the least cosine, 0.96 by default.
        paths: Print only paths, one on each line.
        print0: Print only paths, each ended by a zero byte, for `xargs -0`.
        sheet: Also draw the photos in this .png, .jpg, .svg or .pdf file.
        encoding: That of --captions, if it has no byte-order mark.
    """
    from vmt.apps.search.index import DUPLICATE_COSINE, MINUS_WEIGHT, Index

    opened, words = Index(index, flags.model, flags.mode, flags.device), " ".join(text)
    if sheet:
        check_figure(sheet, "--sheet")
    if captions:
        if image is None:
            raise VmtError("--captions needs --image")
        return _print_captions(opened.rank_captions(image, _lines(captions, encoding), top), flags.json)
    if duplicates:
        require(not (words or image or plus or minus or exclude), "--duplicates takes no query")
        groups = opened.duplicates(DUPLICATE_COSINE if threshold is None else threshold, within)
        rows = [(hit, {"group": number}) for number, group in enumerate(groups, 1) for hit in group]
    else:
        terms = {words: 1.0} | _with_weights(plus, 1.0)
        avoided = _with_weights(minus, MINUS_WEIGHT)
        hits = opened.search(
            terms, top, image=image, image_weight=image_weight, minus=avoided, exclude=exclude, within=within
        )
        rows = [(hit, {}) for hit in hits]
    if paths or print0:
        print("".join(path + ("\0" if print0 else "\n") for path in dict.fromkeys(hit.path for hit, _ in rows)), end="")
    elif flags.json:
        for hit, more in rows:
            print_json(hit.rows()[0] | more)
    else:
        timed = any(hit.time is not None for hit, _ in rows)
        cells = [(*more.values(), f"{hit.score:.3f}", *[hit.clock] * timed, hit.path) for hit, more in rows]
        print_table((*["group"] * duplicates, "score", *["time"] * timed, "path"), cells)
    if sheet:
        _draw([hit for hit, _ in rows[:_MOST_ON_A_SHEET]], sheet, "near copies" if duplicates else words or str(image))
    return None


def _with_weights(terms: tuple[str, ...], default: float) -> dict[str, float]:
    matches = ((term, re.fullmatch(r"(.+)\*(\d*\.?\d+)", term)) for term in terms)
    return dict((match[1], float(match[2])) if match else (term, default) for term, match in matches)


def _lines(path: Path, encoding: str) -> list[str]:
    from vmt.data.io.text import read_lines

    return [line.strip() for line in read_lines(path, encoding) if line.strip()]


def _print_captions(ranked: list[tuple[str, float]], json: bool) -> None:
    if not json:
        print_table(("score", "text"), [(f"{score:.3f}", text) for text, score in ranked])
    for text, score in ranked if json else ():
        print_json({"text": text, "score": score})


def _draw(hits: list["Hit"], out: Path, title: str) -> None:
    from vmt.base.plots import contact_sheet, short
    from vmt.data.io.images import thumbnail

    panels = [
        (
            hit.shown(hit.path)[0] or thumbnail(hit.path),
            f"{hit.score:.3f} {hit.clock}\n{short(Path(hit.path).name, 28)}",
        )
        for hit in hits
    ]
    contact_sheet(out, panels, title, columns=5)
