"""What shows how a detector does: precision and recall by class, and some pictures with their boxes."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from vmt.base.card import Card
from vmt.base.console import log
from vmt.base.errors import UnreadableFile
from vmt.base.outputs import report_name, write_csv
from vmt.base.plots import contact_sheet, is_figure, short
from vmt.data.boxed import Boxed
from vmt.tasks.detection.drawing import draw, objects_in
from vmt.tasks.detection.metrics import Found, matches, object_counts

USUAL_THRESHOLD = 0.7
_PICTURES, _SIDE = 12, 400


def threshold_of(card: Card) -> float:
    return USUAL_THRESHOLD if card.threshold is None else card.threshold


def write_box_report(out: Path, truth: Boxed, found: Found, threshold: float) -> None:
    judged, present = matches(truth, found), object_counts(truth, found)
    _, labels, hits = judged[judged[:, 0] >= threshold].T
    claimed, right = (np.bincount(labels.astype(int), each, len(present)) for each in (None, hits))

    def share(part: float, whole: float) -> str:
        return f"{part / whole:.4f}" if whole else ""

    rows = [
        (name, count, share(hit, said), share(hit, count), share(2 * hit, said + count))
        for name, count, said, hit in zip(
            truth.classes, present.tolist(), claimed.tolist(), right.tolist(), strict=True
        )
    ]
    write_csv(out / "classes.csv", ("name", "count", "precision", "recall", "f1"), rows)
    log.info(
        f"at the threshold {threshold:g}, it finds {right.sum():,.0f} of {present.sum():,} objects, "
        f"and {claimed.sum() - right.sum():,.0f} of its {claimed.sum():,} boxes are wrong"
    )

    panels = []
    for picture in sorted(found)[:: max(len(found) // _PICTURES, 1)][:_PICTURES]:
        path, objects = truth.paths[picture], objects_in(*found[picture], truth.classes, threshold)
        caption = f"{len(objects)} found, {len(truth.of(picture))} labelled\n{short(Path(path).name, 40)}"
        with suppress(UnreadableFile):
            panels.append((draw(path, objects, _SIDE), caption))
    title = f"Objects with a score of {threshold:g} or more"
    contact_sheet(report_name(out / "boxes.png", is_figure), panels, title, columns=4, panel=3.6)
