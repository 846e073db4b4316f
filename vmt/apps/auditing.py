"""Auditing a set of labelled pictures."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vmt.apps.checking import standardized, tiny_thumbnail
from vmt.apps.embedder import Embedder
from vmt.apps.runner import Runner
from vmt.base.console import log, track
from vmt.base.errors import require, some
from vmt.base.outputs import report_name, write_csv
from vmt.base.plots import contact_sheet, is_figure, short
from vmt.base.threads import core_count, ordered_map
from vmt.data.io.images import thumbnail
from vmt.data.labelled import Labelled, match_classes
from vmt.passes.rewrite import twin
from vmt.tasks.classification.audit import label_doubts, strangeness

DEFAULT_MODEL = "facebook/dinov2-small"
LIKELY = 0.5
_STRANGE = 3.0
_NEAR_COSINE, _NEAR_LIKENESS, _MOST_COMPARED = 0.9, 0.9, 2000
_LEAST_JUDGED, _MOST_DRAWN = 3, 48


@dataclass(frozen=True, slots=True)
class Suspect:
    path: str
    label: str
    suggested: str
    score: float


@dataclass(frozen=True)
class Audit:
    suspects: list[Suspect]
    """Every picture that could be read, the likeliest wrong label first."""
    outliers: list[Suspect]
    """Here `score` is how far the picture lies from the others."""
    copies: list[list[Suspect]]
    failed: int


def together(splits: Mapping[str, Labelled]) -> Labelled:
    """All the splits as one set. Their classes are matched as training would match them."""
    first = splits.get("train") or next(iter(splits.values()))

    def pairs(data: Labelled) -> Iterator[tuple[str, str]]:
        matches = zip(data.classes, match_classes(data.classes, first.classes, first.names), strict=True)
        ids = [first.classes[found[0]] if len(found) == 1 else own for own, found in matches]
        for path, labels in zip(data.inputs, data.labels.tolist(), strict=True):
            yield from [(path, ids[label]) for label in labels if label >= 0] or [(path, "")]

    return Labelled.from_pairs(pair for data in splits.values() for pair in pairs(data))


def audit(data: Labelled, runner: Runner) -> Audit:
    require(len(data.classes) > 1, "an audit compares classes, so it needs two or more")
    whole = twin(runner.model)
    whole.update_card(image=whole.processor.image.squeezed())
    pictures = track(data.inputs, "embedding", "pictures", len(data))
    vectors = Embedder(whole, runner.mode, str(runner.device)).images(pictures, keep_going=True)
    read = vectors[:, 0].isfinite()
    require(read.sum() >= 10, f"an audit needs ten or more pictures that can be read, and there are {int(read.sum())}")
    data, vectors = data.take(read.nonzero()[:, 0].numpy()), vectors[read]
    doubts, questioned = label_doubts(vectors, torch.from_numpy(data.labels), len(data.classes))

    if few := np.flatnonzero((data.counts() > 0) & (data.counts() < _LEAST_JUDGED)).tolist():
        log.warning(
            f"these classes have too few pictures to judge their labels: {some(data.classes[it] for it in few)}"
        )
        rows = torch.from_numpy(np.isin(data.labels, few).any(1))
        doubts[rows], questioned[rows] = 0, torch.from_numpy(data.labels[:, 0]).long()[rows]

    def suspect(row: int, scores: Tensor = doubts) -> Suspect:
        given = set(data.labels[row].tolist()) - {-1}
        other = {int(questioned[row])}
        if data.multi_label:
            other = given ^ other if doubts[row] >= LIKELY else given
        label, suggested = ("; ".join(data.classes[each] for each in sorted(it)) for it in (given, other))
        return Suspect(data.inputs[row], label, suggested, float(scores[row]))

    strange = strangeness(vectors)
    outliers = strange.argsort(descending=True, stable=True)[: int((strange > _STRANGE).sum())]
    return Audit(
        [suspect(row) for row in doubts.argsort(descending=True, stable=True).tolist()],
        [suspect(row, strange) for row in outliers.tolist()],
        [list(map(suspect, group)) for group in _near_copies(data, vectors)],
        int((~read).sum()),
    )


def _near_copies(data: Labelled, vectors: Tensor) -> list[list[int]]:
    """Pictures with close embeddings and thumbnails. Embeddings alone would also join different views of the sea."""
    from vmt.apps.search.duplicates import group_numbers, linked_groups

    pairs = []
    for group in _groups(group_numbers(vectors.numpy(), _NEAR_COSINE)):
        for rows in np.split(group, range(_MOST_COMPARED, len(group), _MOST_COMPARED)):
            small = list(ordered_map(tiny_thumbnail, data.inputs.take(rows), core_count()))
            rows = rows[[isinstance(each, np.ndarray) for each in small]]
            if len(rows) > 1:
                looks = standardized(np.stack([each for each in small if isinstance(each, np.ndarray)]))
                cosines = (vectors[rows] @ vectors[rows].T).numpy()
                close = (cosines > _NEAR_COSINE) & (looks @ looks.T > _NEAR_LIKENESS)
                pairs.append(rows[np.argwhere(close)])
    links = np.concatenate([np.empty((0, 2), int), *pairs]).T
    groups = [each.tolist() for each in _groups(linked_groups(links, len(data)))]
    return sorted(groups, key=lambda rows: len(np.unique(data.labels[rows], axis=0)) == 1)  # conflicts first


def _groups(numbers: np.ndarray) -> list[np.ndarray]:
    """The indices that share each number, where there are two or more."""
    return [each for each in np.split(numbers.argsort(kind="stable"), np.bincount(numbers).cumsum()) if len(each) > 1]


def write_audit(found: Audit, out: Path) -> None:
    def sheet(name: str, captioned: list[tuple[Suspect, str]], title: str) -> None:
        panels = [(thumbnail(it.path), f"{text}\n{short(Path(it.path).name, 24)}") for it, text in captioned]
        contact_sheet(report_name(out / name, is_figure), panels, title, columns=8)

    rows = ((it.path, it.label, it.suggested, round(it.score, 4)) for it in found.suspects)
    write_csv(out / "suspects.csv", ("path", "label", "suggested", "score"), rows)
    likely = sum(each.score >= LIKELY for each in found.suspects)
    first = found.suspects[: min(likely, _MOST_DRAWN)]
    captioned = [
        (it, f"labelled {short(it.label, 18)}\n{it.score:.0%} wrong; {short(it.suggested, 14)}?") for it in first
    ]
    sheet("suspects.png", captioned, f"Likely wrong labels: {likely:,} of {len(found.suspects):,}")

    far = [(it.path, it.label, round(it.score, 2)) for it in found.outliers]
    write_csv(out / "outliers.csv", ("path", "label", "distance"), far)
    sheet("outliers.png", [(it, short(it.label)) for it in found.outliers[:_MOST_DRAWN]], f"Outliers: {len(far):,}")

    members = [(number, each) for number, group in enumerate(found.copies, 1) for each in group]
    write_csv(out / "copies.csv", ("group", "path", "label"), [(at, it.path, it.label) for at, it in members])
    captioned = [(it, f"group {number}: {short(it.label, 18)}") for number, it in members[:_MOST_DRAWN]]
    sheet("copies.png", captioned, f"Groups of near copies: {len(found.copies):,}")
