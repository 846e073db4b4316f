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


def found_rows(objects: Objects) -> Tensor:
    """(batch, queries, 6), likeliest first: score, class, and corners as shares of the picture."""
    scores, classes = objects.logits.softmax(-1)[..., :-1].max(-1)
    rows = torch.cat((scores[..., None], classes[..., None], corners(objects.boxes).clamp(0, 1)), -1)
    return rows.take_along_dim(scores.argsort(descending=True, stable=True)[..., None], 1)


def coco_scores(truth: Boxed, found: Mapping[int, tuple[Size, Tensor]]) -> dict[str, float]:
    """By faster-coco-eval, over the pictures in `found`, which has each one's size and `found_rows`."""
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
