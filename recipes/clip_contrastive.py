"""Train a model of pictures and text, or fine-tune CLIP or SigLIP with --init.

The data is a caption table, COCO's caption JSON, or pictures with .txt files beside them.
"""

from vmt.base.console import run_program
from vmt.tasks.contrastive.training import ContrastiveSettings, contrastive_task, read_splits, two_towers
from vmt.train.fit import fit
from vmt.train.optimizers import make_optimizer
from vmt.train.recipe import Defaults, Recipe, power_of_two, within

FINETUNE = Defaults(
    "fine-tune",
    "with --init",
    when=lambda run: run.init,
    epochs=lambda run: within(2, 75 / run.samples**0.5, 8),
    batch_size=lambda run: power_of_two(32, run.samples**0.5, 1024),
    optimizer="adamw",
    lr=lambda run: 2e-4 if run.lora else 1e-5,
    betas=(0.9, 0.98),
    weight_decay=0.1,
    warmup=0.1,
    keep=0.6,
    whole_pictures=True,
    crop_scale=0.9,
    flip=False,  # captions say left and right, and pictures hold writing
)
SAMPLE = Defaults(
    "sample",
    "with no --data, on the built-in digits",
    when=lambda run: not run.data,
    model="clip_micro",
    epochs=20,
    batch_size=64,
    optimizer="muon",
    lr=2e-3,
    betas=(0.9, 0.95),
    weight_decay=0.2,
    warmup=0.1,
    average=0.98,
    whole_pictures=True,
    crop_scale=0.8,
    flip=False,
)
# A few thousand pictures are memorized unless the model is small and strongly regularized.
SMALL = Defaults(
    "small",
    "from scratch, on fewer than 50,000 pictures",
    when=lambda run: run.samples < 50_000,
    model="clip_tiny",
    epochs=20,
    batch_size=lambda run: power_of_two(32, 2 * run.samples**0.5, 2048),
    optimizer="muon",
    lr=4e-3,
    betas=(0.9, 0.95),
    weight_decay=0.5,
    warmup=0.1,
    average=0.98,
    whole_pictures=True,
    crop_scale=0.4,
    flip=True,
)
SCRATCH = Defaults(
    "scratch",
    "from scratch, on fewer than a million",
    when=lambda run: run.samples < 1_000_000,
    model="clip_b32",
    epochs=20,
    batch_size=lambda run: power_of_two(32, 2 * run.samples**0.5, 2048),
    optimizer="muon",
    lr=2e-3,
    betas=(0.9, 0.95),
    weight_decay=0.2,
    warmup=0.1,
    average=0.98,
    whole_pictures=True,
    crop_scale=0.5,
    flip=False,
)
PAPER = Defaults(
    "paper",
    "otherwise, after Radford et al. 2021, with a smaller batch",
    model="clip_b32",
    epochs=32,
    batch_size=4096,
    optimizer="adamw",
    lr=5e-4,
    betas=(0.9, 0.98),
    weight_decay=0.2,
    warmup=2000,
    crop_scale=0.9,
    flip=False,
)
RECIPE = Recipe(ContrastiveSettings, __doc__, FINETUNE, SAMPLE, SMALL, SCRATCH, PAPER)


def main(arguments: list[str] | None = None) -> None:
    flags = RECIPE.parse(arguments)
    splits = read_splits(flags)
    config = RECIPE.settings(flags, samples=len(splits.train))

    model = two_towers(config, splits)
    objective, data = contrastive_task(model, splits, config)
    fit(objective, data, make_optimizer(model, config), config)


if __name__ == "__main__":
    run_program(main)
