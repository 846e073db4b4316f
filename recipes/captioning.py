"""Teach a frozen language model to write about pictures, through a frozen image tower.

The data is captions, or a table of picture, question and answer. Only the resampler and the gated cross-attention
layers train, and each picture is encoded once, without augmentation. With --model, all of that preset trains.
"""

from vmt.base.console import run_program
from vmt.tasks.captioning.training import CaptioningSettings, captioner_for, captioning_task
from vmt.tasks.contrastive.training import read_splits
from vmt.train.fit import fit
from vmt.train.optimizers import make_optimizer
from vmt.train.recipe import Defaults, Recipe, power_of_two, within

FINETUNE = Defaults(
    "fine-tune",
    "with --init",
    when=lambda run: run.init,
    epochs=lambda run: within(3, 150 / run.samples**0.5, 20),
    batch_size=lambda run: power_of_two(8, run.samples**0.5 / 2, 512),
    optimizer="muon",
    lr=lambda run: 6e-3 if run.lora else 3e-4,
    betas=(0.9, 0.98),
    weight_decay=0.1,
    warmup=0.05,
    whole_pictures=True,
    crop_scale=0.9,
    flip=False,
)
SAMPLE = Defaults(
    "sample",
    "with no --data, on the built-in digits",
    when=lambda run: not run.data,
    model="flamingo_micro",
    epochs=8,
    batch_size=32,
    optimizer="muon",
    lr=3e-3,
    betas=(0.9, 0.98),
    weight_decay=0.1,
    warmup=0.05,
    whole_pictures=True,
    crop_scale=0.9,
    flip=False,
)
BRIDGE = Defaults(
    "bridge",
    "otherwise, new layers between --tower and --language",
    epochs=lambda run: within(3, 150 / run.samples**0.5, 20),
    batch_size=lambda run: power_of_two(8, run.samples**0.5 / 2, 512),
    optimizer="muon",
    lr=1e-3,
    betas=(0.9, 0.98),
    weight_decay=0.1,
    warmup=0.05,
    whole_pictures=True,
    crop_scale=0.9,
    flip=False,
)
RECIPE = Recipe(CaptioningSettings, __doc__, FINETUNE, SAMPLE, BRIDGE)


def main(arguments: list[str] | None = None) -> None:
    flags = RECIPE.parse(arguments)
    splits = read_splits(flags)
    config = RECIPE.settings(flags, samples=len(splits.train))

    model = captioner_for(config, splits)
    objective, data = captioning_task(model, splits, config)
    fit(objective, data, make_optimizer(model, config, config.rates), config)


if __name__ == "__main__":
    run_program(main)
