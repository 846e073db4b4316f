"""From a detector's output to boxes in pixels, and their COCO scores."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from vmt.base.errors import require
from vmt.data.boxed import AREA, BOX, CLASS, CROWD, Boxed
from vmt.models.detr import Objects
from vmt.ops.boxes import corners

Size = tuple[int, int]
Found = Mapping[int, tuple[Size, Tensor]]
"""By a picture's number, its size and its `found_rows`."""


def found_rows(objects: Objects) -> Tensor:
    """(batch, queries, 6), likeliest first: score, class, and corners as shares of the picture."""
    scores, classes = objects.logits.softmax(-1)[..., :-1].max(-1)
    rows = torch.cat((scores[..., None], classes[..., None], corners(objects.boxes).clamp(0, 1)), -1)
    return rows.take_along_dim(scores.argsort(descending=True, stable=True)[..., None], 1)


def coco_scores(truth: Boxed, found: Found) -> dict[str, float]:
    """By faster-coco-eval, over the pictures in `found`."""
    from faster_coco_eval import COCO, COCOeval_faster

    def entry(picture: int, label: float, box: np.ndarray, size: Size) -> dict[str, object]:
        left, top, right, bottom = (box * np.tile(size, 2)).tolist()
        return {"image_id": picture, "category_id": int(label), "bbox": [left, top, right - left, bottom - top]}

    wanted: list[dict[str, object]] = []
    given = []
    for picture, (size, rows) in found.items():
        for row in truth.of(picture):
            extent = {"iscrowd": int(row[CROWD]), "area": row[AREA] * size[0] * size[1], "id": len(wanted) + 1}
            wanted.append(entry(picture, row[CLASS], row[BOX], size) | extent)
        given += [entry(picture, row[1], row[2:], size) | {"score": float(row[0])} for row in rows.nan_to_num().numpy()]
    require(wanted, "the pictures to evaluate on have no objects")
    categories = [{"id": number, "name": name} for number, name in enumerate(truth.classes)]
    known = COCO({"images": [{"id": picture} for picture in found], "annotations": wanted, "categories": categories})
    evaluator = COCOeval_faster(known, known.loadRes(given), "bbox", print_function=lambda *_: None)
    evaluator.run()
    scores = zip(("mAP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large"), evaluator.stats, strict=False)
    return {name: float(value) for name, value in scores if value >= 0}  # it gives -1 for a size that is absent


def matches(truth: Boxed, found: Found) -> np.ndarray:
    """A row for each detection, best first: its score, its class, and whether it is the first to find an object.

    It finds one of its class that it overlaps by half (IoU). As in COCO's scores, one inside a crowd does not count.
    """
    from faster_coco_eval.core.mask import iou

    def as_coco(boxes: np.ndarray) -> np.ndarray:
        return np.hstack((boxes[:, :2], boxes[:, 2:] - boxes[:, :2])).astype(float)

    judged = []
    for picture, (_, rows) in found.items():
        objects, said = truth.of(picture), rows.nan_to_num().numpy()
        crowd, overlaps = objects[:, CROWD] > 0, np.zeros((len(said), 0))
        if len(objects):
            overlaps = iou(as_coco(said[:, 2:]), as_coco(objects[:, BOX]), crowd.astype(int).tolist())
        overlaps = overlaps * (said[:, 1:2] == objects[:, CLASS])
        for (score, label), each in zip(said[:, :2], overlaps, strict=True):
            if hit := (each * ~crowd >= 0.5).any():
                overlaps[:, (each * ~crowd).argmax()] = 0
            if hit or not (each >= 0.5).any():
                judged.append((score, label, hit))
    table = np.array(judged, float).reshape(-1, 3)
    return table[np.argsort(-table[:, 0], kind="stable")]


def object_counts(truth: Boxed, found: Found) -> np.ndarray:
    """The objects of each class in the pictures of `found`, but for crowds."""
    objects = np.concatenate([truth.of(picture) for picture in found])
    return np.bincount(objects[objects[:, CROWD] == 0, CLASS].astype(int), minlength=len(truth.classes))


def best_threshold(truth: Boxed, found: Found) -> dict[str, float]:
    """The `threshold` with the best `F1`, midway between the last score that it keeps and the first that it drops."""
    scores, _, hits = matches(truth, found).T
    if not hits.any():
        return {}
    f1 = 2 * hits.cumsum() / (np.arange(1, len(hits) + 1) + object_counts(truth, found).sum())
    last = int(f1.argmax())
    return {"F1": float(f1[last]), "threshold": round(float(scores[last : last + 2].sum()) / 2, 4)}
