"""DETR from files to boxes, beside transformers' documented call; with --map, both sides' COCO scores too.

python -m benchmarks.detection COCO_JSON [--map]
"""

import sys
from pathlib import Path

import torch
import transformers
from faster_coco_eval import COCO, COCOeval_faster
from PIL import Image

import vmt
from benchmarks.timing import hardware, race
from vmt.apps.detector import DEFAULT_MODEL
from vmt.apps.evaluation import evaluate_boxes
from vmt.data.boxed import Boxed
from vmt.data.formats.recognise import read_split


def main(annotations: Path, scored: bool) -> None:
    print(hardware())
    model = transformers.DetrForObjectDetection.from_pretrained(DEFAULT_MODEL).eval()
    prepare, data = transformers.AutoImageProcessor.from_pretrained(DEFAULT_MODEL), read_split(annotations, Boxed)

    @torch.inference_mode()
    def theirs(path: str) -> dict[str, torch.Tensor]:
        image = Image.open(path).convert("RGB")
        outputs = model(**prepare(image, return_tensors="pt"))
        return prepare.post_process_object_detection(outputs, 0, [image.size[::-1]])[0]

    some, ours = list(data.paths)[:4], {mode: vmt.Detector(mode=mode) for mode in ("balanced", "fastest")}
    jobs = {"transformers": lambda: list(map(theirs, some))}
    jobs |= {f"vmt {mode}": lambda detect=detect: detect(some) for mode, detect in ours.items()}
    race("detr: from files to boxes", len(some), "pictures", jobs, rounds=2, warm_up=list(jobs)[1:])
    if scored:
        truth = COCO(annotations)
        results = [
            {"image_id": entry["id"], "category_id": label, "score": score, "bbox": [x0, y0, x1 - x0, y1 - y0]}
            for entry, found in zip(truth.dataset["images"], map(theirs, data.paths), strict=True)
            for score, label, (x0, y0, x1, y1) in zip(
                *(found[key].tolist() for key in ("scores", "labels", "boxes")), strict=True
            )
        ]
        (evaluator := COCOeval_faster(truth, truth.loadRes(results), "bbox", print_function=lambda *_: None)).run()
        print(f"  mAP, transformers {evaluator.stats[0]:.2%}")
        for mode, detector in ours.items():
            print(f"  mAP, vmt {mode} {evaluate_boxes(detector, data).scores['mAP']:.2%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--map" in sys.argv)
