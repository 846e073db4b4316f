"""What each mode loses against `exact`, on labelled ImageNet photos. Image-text models classify zero-shot."""

from pathlib import Path

import torch

import vmt
from benchmarks.peers import MODELS
from vmt.data.formats.recognise import read_split
from vmt.data.labelled import Labelled


def main(photos: Path, kinds: list[str], modes: tuple[str, ...] = ("exact", "balanced", "fastest")) -> None:
    for kind in kinds:
        print(f"{kind}: top-1, and the same top label as {modes[0]}")
        best = {}
        for mode in modes:
            if kind in ("clip", "siglip"):
                classifier = vmt.ZeroShotClassifier("imagenet", MODELS[kind], mode=mode)
            else:
                classifier = vmt.Classifier(MODELS[kind], mode)
            data = read_split(photos, Labelled).matched_to(classifier.card.label_ids, classifier.card.labels, kind)
            best[mode] = torch.stack([row.argmax() for _, row in classifier.logits(data.inputs)])
            right, same = (
                (best[mode] == other).double().mean() for other in (torch.from_numpy(data.labels)[:, 0], best[modes[0]])
            )
            print(f"  {mode:<28}{right:7.1%}{same:8.1%}", flush=True)
