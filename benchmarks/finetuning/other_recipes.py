"""The other recipes with no flags beside their peers' plain loops, on data unlike that of their starting weights.

python -m benchmarks.finetuning.other_recipes DATA OUT [--tasks swapped reviews clip detr] [--seeds 0]

Both sides get the training samples alone. A plain loop's weights are loaded by vmt, so that one evaluator scores both.
"""

import csv
import json
import random
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
import tyro
from PIL import Image

import vmt
from benchmarks import pasted_flowers
from benchmarks.finetuning.plain_loop import BF16, DEVICE, listing
from benchmarks.finetuning.sets import write
from benchmarks.timing import hardware, seconds

BERT, CLIP, DETR = (
    "distilbert/distilbert-base-uncased",
    "timm/vit_base_patch32_clip_224.openai",
    "facebook/detr-resnet-50",
)
CAPTION = "a satellite picture of {}"


def train(groups: Any, loss: Callable[[list[Any]], torch.Tensor], rows: list[Any], batch: int, epochs: int) -> None:
    """AdamW with a short warm-up and a linear fall, and clipping, as in the peers' own examples."""
    from transformers import get_linear_schedule_with_warmup

    def batches() -> Iterator[list[Any]]:
        for _ in range(epochs):
            order = random.sample(rows, len(rows))
            yield from (order[start : start + batch] for start in range(0, len(rows), batch))

    optimizer, steps = torch.optim.AdamW(groups), epochs * -(-len(rows) // batch)
    schedule = get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    for samples in batches():
        with torch.autocast(DEVICE, torch.bfloat16, BF16):
            value = loss(samples)
        value.backward()
        torch.nn.utils.clip_grad_norm_([each for group in optimizer.param_groups for each in group["params"]], 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()


def write_table(path: Path, rows: list[Any]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def read_table(path: Path) -> list[list[str]]:
    return list(csv.reader(path.open(encoding="utf-8")))[1:]


class Text:
    """Whether two neighbouring words of a German caption were swapped, for a model of English."""

    recipe, init = "text_classification", BERT

    def __init__(self, data: Path, out: Path) -> None:
        lines, draws = (data / "multi30k/train.de").read_text("utf-8").splitlines(), random.Random(0)
        rows = []
        for number, line in enumerate(lines[:2000]):
            words, at = line.split(), draws.randrange(1, max(len(line.split()) - 2, 2))
            words[at : at + 2] = words[at : at + 2][:: -1 if number % 2 else 1]
            rows.append((" ".join(words), ("plain", "swapped")[number % 2]))
        self.train = write_table(out / "train.csv", [("text", "label"), *rows[:1000]])
        self.test = write_table(out / "test.csv", [("text", "label"), *rows[1000:]])

    def plain(self, out: Path) -> None:
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        rows = read_table(self.train)
        names = sorted({label for _, label in rows})
        model = AutoModelForSequenceClassification.from_pretrained(BERT, id2label=dict(enumerate(names)))
        tokenizer = AutoTokenizer.from_pretrained(BERT)

        def loss(rows: list[Any]) -> torch.Tensor:
            inputs = tokenizer([text for text, _ in rows], return_tensors="pt", padding=True).to(DEVICE)
            return model(**inputs, labels=torch.tensor([names.index(label) for _, label in rows]).to(DEVICE)).loss

        train([{"params": model.train().to(DEVICE).parameters(), "lr": 5e-5}], loss, rows, 16, 3)
        model.save_pretrained(out)
        tokenizer.save_pretrained(out)

    def score(self, model: Path) -> float:
        return vmt.evaluate(model, self.test)["top1"]


class Reviews(Text):
    """A thousand sentences of SST-2."""

    def __init__(self, data: Path, out: Path) -> None:
        rows = [line.split("\t") for line in (data / "sst2/train.tsv").read_text("utf-8").splitlines()[1:]]
        random.Random(0).shuffle(rows)
        self.train = write_table(out / "train.csv", [("text", "label"), *rows[:1000]])
        self.test = write_table(out / "test.csv", [("text", "label"), *rows[1000:2500]])


class Clip:
    """Satellite tiles, captioned by their class. The score is top-1 among those captions."""

    recipe, init = "clip_contrastive", CLIP

    def __init__(self, data: Path, out: Path) -> None:
        self.pictures = write("eurosat", data, out)
        rows = [
            (path.resolve(), CAPTION.format(label.replace("_", " ")))
            for path, (label,) in listing(self.pictures / "train")
        ]
        self.train = write_table(out / "train.csv", [("image", "caption"), *rows])

    def plain(self, out: Path) -> None:
        import open_clip
        from huggingface_hub import hf_hub_download
        from safetensors.torch import save_file

        model, transform, _ = open_clip.create_model_and_transforms(f"hf-hub:{CLIP}", device=DEVICE)

        def loss(rows: list[Any]) -> torch.Tensor:
            pixels = torch.stack([transform(Image.open(path)) for path, _ in rows])
            ids = open_clip.tokenize([caption for _, caption in rows])
            return open_clip.ClipLoss()(*model(pixels.to(DEVICE), ids.to(DEVICE)))

        train([{"params": model.parameters(), "lr": 1e-5, "weight_decay": 0.1}], loss, read_table(self.train), 32, 3)
        out.mkdir(exist_ok=True)
        save_file(model.state_dict(), out / "open_clip_model.safetensors")
        for name in ("open_clip_config.json", "tokenizer.json"):
            shutil.copyfile(hf_hub_download(CLIP, name), out / name)

    def score(self, model: Path) -> float:
        return vmt.evaluate(model, self.pictures / "test", templates=[CAPTION])["top1"]


class Detr:
    """Flowers pasted on 100 scenes. The score is COCO's mAP."""

    recipe, init = "detr_coco", DETR

    def __init__(self, data: Path, out: Path) -> None:
        pasted_flowers.COUNTS = {"train": 100, "val": 60}
        pasted_flowers.main(data / "flowers", data / "imagenet-500", out)
        self.train, self.test = out / "instances_train.json", out / "instances_val.json"

    def plain(self, out: Path) -> None:
        from transformers import AutoImageProcessor, AutoModelForObjectDetection

        coco = json.loads(self.train.read_text())
        names = dict(enumerate(each["name"] for each in coco["categories"]))
        numbers = {each["id"]: number for number, each in enumerate(coco["categories"])}
        model = AutoModelForObjectDetection.from_pretrained(DETR, id2label=names, ignore_mismatched_sizes=True)
        processor = AutoImageProcessor.from_pretrained(DETR, size={"shortest_edge": 320, "longest_edge": 533})

        def objects(picture: dict[str, Any]) -> dict[str, Any]:
            notes = [each for each in coco["annotations"] if each["image_id"] == picture["id"]]
            notes = [
                it | {"category_id": numbers[it["category_id"]], "area": it["bbox"][2] * it["bbox"][3]} for it in notes
            ]
            return {"image_id": picture["id"], "annotations": notes}

        def loss(rows: list[Any]) -> torch.Tensor:
            images = [Image.open(self.train.parent / "train" / each["file_name"]) for each in rows]
            return model(**processor(images, list(map(objects, rows)), return_tensors="pt").to(DEVICE)).loss

        weights = list(model.train().to(DEVICE).named_parameters())
        rates = {False: 1e-4, True: 1e-5}
        groups = [
            {"params": [it for name, it in weights if ("backbone" in name) == key], "lr": lr}
            for key, lr in rates.items()
        ]
        train(groups, loss, coco["images"], 4, 15)
        model.save_pretrained(out)
        processor.save_pretrained(out)

    def score(self, model: Path) -> float:
        return vmt.evaluate(model, self.test)["mAP"]


TASKS: dict[str, Any] = {"swapped": Text, "reviews": Reviews, "clip": Clip, "detr": Detr}


def main(
    data: Path,
    out: Path,
    /,
    tasks: tuple[str, ...] = tuple(TASKS),
    seeds: tuple[int, ...] = (0,),
    trainers: tuple[Literal["plain", "vmt"], ...] = ("plain", "vmt"),
) -> None:
    print(hardware())
    for name in tasks:
        (out / name).mkdir(parents=True, exist_ok=True)
        task = TASKS[name](data, out / name)
        for seed, trainer in ((seed, trainer) for seed in seeds for trainer in trainers):
            shutil.rmtree(folder := out / name / f"{trainer}-{seed}", ignore_errors=True)
            flags = ["--data", task.train, "--init", task.init, "--seed", seed, "--out", folder]
            command = [sys.executable, "-m", "vmt", "train", task.recipe, *map(str, flags)]
            torch.manual_seed(seed)
            random.seed(seed)
            took = seconds(
                partial(task.plain, folder) if trainer == "plain" else partial(subprocess.check_call, command)
            )
            score = task.score(folder if trainer == "plain" else folder / "best")
            print(f"{name}, seed {seed}, {trainer}: {score:.1%} in {took:.0f} s", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
