"""Train a model that writes about pictures, on captions or on a table of picture, question and answer.

With --init HuggingFaceTB/SmolVLM-256M-Instruct, that model's language part is fine-tuned with LoRA. Otherwise a
resampler and gated cross-attention learn to join a frozen image tower to a frozen language model. Either way, each
picture is encoded once, without augmentation. With --model, all of that preset trains.
"""

from vmt.base.console import run_program
from vmt.tasks.captioning.training import CaptioningSettings, captioner_for, captioning_task, follows_instructions
from vmt.tasks.contrastive.training import read_splits
from vmt.train.fit import fit
from vmt.train.optimizers import make_optimizer
from vmt.train.recipe import Defaults, Recipe, power_of_two, within

INSTRUCTED = Defaults(
    "instructed",
    "with --init of a model that follows instructions, such as SmolVLM",
    when=lambda run: run.follows_instructions,
    lora=16,
    epochs=lambda run: within(1, 30 / run.samples**0.5, 8),
    batch_size=lambda run: power_of_two(4, run.samples**0.5 / 4, 128),
    optimizer="adamw",
    lr=lambda run: 5e-4 if run.lora else 3e-5,
    weight_decay=0.0,
    warmup=0.05,
    schedule="linear",
    whole_pictures=True,
    beams=1,
)
FINETUNE = Defaults(
    "fine-tune",
    "with any other --init",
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
RECIPE = Recipe(CaptioningSettings, __doc__, INSTRUCTED, FINETUNE, SAMPLE, BRIDGE)


def main(arguments: list[str] | None = None) -> None:
    flags = RECIPE.parse(arguments)
    splits = read_splits(flags)
    config = RECIPE.settings(flags, samples=len(splits.train), follows_instructions=follows_instructions(flags))

    model = captioner_for(config, splits)
    objective, data = captioning_task(model, splits, config)
    fit(objective, data, make_optimizer(model, config, config.rates), config)


if __name__ == "__main__":
    run_program(main)
