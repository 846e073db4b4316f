"""LoRA, distillation and EWC, each beside plain tuning.

python -m benchmarks.adapting lora|distill FLOWERS OUT
python -m benchmarks.adapting ewc FLOWERS OUT IMAGENETTE
"""

import sys
from itertools import islice
from pathlib import Path

import torch

import vmt
from benchmarks.peers import MODELS
from recipes import distill, vit_imagenet
from vmt.base.console import run_program
from vmt.data.io.walk import subfolders, walk
from vmt.data.labelled import Labelled
from vmt.data.splits import labelled_splits
from vmt.tasks.distillation.training import narrowed


def tune(data: Path, init: object, out: Path, *flags: object) -> Path:
    fair = "--hold-out", 0.2, "--no-learn-held-out"  # every model here is scored on those pictures
    vit_imagenet.main(list(map(str, ("--data", data, "--init", init, "--out", out, "--start-size", 1, *fair, *flags))))
    return out / "best"


def accuracy(model: Path, data: Labelled) -> float:
    """Among the data's own classes."""
    classifier = vmt.Classifier(model)
    columns = [classifier.card.label_ids.index(each) for each in data.classes]
    logits = torch.stack([row for _, row in classifier.logits(data.inputs)])
    return (logits[:, columns].argmax(1) == torch.from_numpy(data.labels)[:, 0]).double().mean().item()


def show(name: str, model: Path, *sets: Labelled) -> None:
    weights = sum(each.numel() for each in vmt.load(model).parameters())
    size = (model / "model.safetensors").stat().st_size
    scores = "  ".join(f"{accuracy(model, data):6.1%}" for data in sets)
    print(f"{name:<28}{scores}  {weights / 1e6:5.1f} M weights, {size / 1e6:5.1f} MB stored", flush=True)


def main(what: str, flowers: Path, out: Path, *more: Path) -> None:
    val = labelled_splits(flowers, None, 0).val
    if what == "ewc":
        return forgetting(flowers, more[0], out, val)
    teacher = tune(flowers, MODELS["vit"], out / "full")
    show("all weights", teacher, val)
    if what == "lora":
        return show("LoRA, rank 4", tune(flowers, MODELS["vit"], out / "lora", "--lora", 4), val)
    distill.main(["--data", str(flowers), "--teacher", str(teacher), "--out", str(out / "student")])
    show("distilled", out / "student/best", val)
    # Alone, it is narrowed in the same way from the untuned model, and has the same optimizer and epochs.
    vmt.save(narrowed(vmt.load(MODELS["vit"]), 0.6, labelled_splits(flowers, None, 0).train.inputs), out / "narrow")
    alike = ["--optimizer=muon", "--lr=2e-4", "--layer-decay=1", "--epochs=8", "--drop-path=0", "--crop-scale=0.25"]
    show("alone", tune(flowers, out / "narrow", out / "alone", *alike), val)
    return show("alone, last/", out / "alone/last", val)


def forgetting(flowers: Path, imagenette: Path, out: Path, second: Labelled) -> None:
    """The first task is 40 photos of each Imagenette class. Both tasks run at 128 px, at a rate that forgets."""
    out.mkdir(parents=True, exist_ok=True)
    train = imagenette.resolve() / "train"
    rows = (f"{path},{name}" for name in subfolders(train) for path in islice(walk(train / name), 40))
    (out / "first.csv").write_text("\n".join(("path,label", *rows)))
    first = labelled_splits(imagenette, None, 0).val
    start = tune(out / "first.csv", MODELS["vit"], out / "first", "--image-size", 128, "--epochs", 2, "--importance")
    show("after the first task", start, first)
    for name, strength in (("plain", 1e-12), ("ewc", 10)):  # either way, the old classes stay in the head
        model = tune(flowers, start, out / name, "--lr", 3e-4, "--layer-decay", 1, "--epochs", 4, "--ewc", strength)
        show(f"then {name}, last/", model.with_name("last"), first, second)


if __name__ == "__main__":
    run_program(lambda: main(sys.argv[1], *map(Path, sys.argv[2:])))
