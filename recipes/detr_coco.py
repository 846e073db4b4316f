"""Train DETR to find objects, or fine-tune it to new classes with --init.

The data is COCO's JSON, YOLO's text labels or Pascal VOC's XML.
"""

from vmt.base.console import run_program
from vmt.tasks.detection.training import (
    DetectionSettings,
    detection_task,
    detector_for,
    most_objects,
    read_splits,
    typical_side,
)
from vmt.train.fit import fit
from vmt.train.optimizers import make_optimizer
from vmt.train.recipe import Defaults, Recipe, within

FINETUNE = Defaults(
    "fine-tune",
    "with --init",
    when=lambda run: run.init,
    epochs=lambda run: within(4, 200 / run.samples**0.5, 50),
    batch_size=8,
    optimizer="muon",
    lr=lambda run: 1e-2 if run.lora else 5e-4,
    backbone_rate=0.03,
    head_rate=5.0,
    betas=(0.9, 0.95),
    weight_decay=1e-4,
    warmup=0.05,
    clip=0.1,
    dense=6.0,
    dropout=False,
    crop_scale=0.4,
    image_size=lambda run: within(384, run.side // 32 * 32, 800),  # below 384, classes get confused
    queries=lambda run: max(16, 3 * run.most_objects),
)
SAMPLE = Defaults(
    "sample",
    "with no --data, on the built-in shapes",
    when=lambda run: not run.data,
    model="detr_micro",
    epochs=12,
    batch_size=16,
    optimizer="muon",
    lr=3e-3,
    backbone_rate=1.0,
    weight_decay=1e-4,
    warmup=0.05,
    clip=1.0,
    crop_scale=0.8,
)
PAPER = Defaults(
    "paper",
    "otherwise, after Carion et al. 2020, for COCO",
    model="detr_r50",
    epochs=300,
    batch_size=64,
    optimizer="adamw",
    lr=1e-4,
    backbone_rate=0.1,
    weight_decay=1e-4,
    warmup=1000,
    clip=0.1,
    crop_scale=0.4,
)
RECIPE = Recipe(DetectionSettings, __doc__, FINETUNE, SAMPLE, PAPER)


def main(arguments: list[str] | None = None) -> None:
    flags = RECIPE.parse(arguments)
    splits = read_splits(flags)
    train = splits.train
    config = RECIPE.settings(flags, samples=len(train), side=typical_side(train), most_objects=most_objects(train))

    model = detector_for(config, splits)
    objective, data = detection_task(model, splits, config)
    fit(objective, data, make_optimizer(model, config, config.rates), config)


if __name__ == "__main__":
    run_program(main)
