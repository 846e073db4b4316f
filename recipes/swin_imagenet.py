"""Train a Swin Transformer to classify pictures, or fine-tune one with --init.

The data is a folder for each class, a table of path and label, or ImageNet.
"""

from typing import Any

from vmt.base.console import run_program
from vmt.tasks.classification.images import ClassifierSettings, train_classifier
from vmt.train.recipe import Defaults, Recipe, power_of_two, within


def familiar(run: Any) -> bool:
    """Whether the pictures are photos that the starting model already tells apart, so that it should change little."""
    return run.survey.side >= 128 and run.survey.probe_accuracy >= (0.87 if run.samples > 100 else 0.75)


def tuning_rate(run: Any) -> float:
    by_batch = (power_of_two(8, run.samples**0.5 / 3, 512) / 8) ** 0.5  # it grows with the default batch size
    if run.lora:
        return 1e-3 * by_batch  # adapters start at zero, and have far to go
    by_weights = min(run.survey.weight_scale / 0.055, 1)  # DINOv2's and CLIP's are a quarter of an ImageNet ViT's
    return (7e-5 if run.ewc or familiar(run) else 1.3e-4) * by_batch * by_weights


FINETUNE = Defaults(
    "fine-tune",
    "with --init",
    when=lambda run: run.init,
    # Growing pictures make an epoch a third cheaper.
    epochs=lambda run: within(4, min(8, 32 / run.samples**0.17) * (1 if run.start_size < 1 else 0.6), 8),
    start_size=lambda run: 1.0 if run.lora or run.ewc or familiar(run) else 0.6,
    batch_size=lambda run: power_of_two(8, run.samples**0.5 / 3, 512),
    optimizer="adamw",
    lr=tuning_rate,
    layer_decay=lambda run: 0.85 if run.ewc or familiar(run) else 0.9,
    start_probe=lambda run: bool(run.lora or run.ewc or familiar(run)),  # other data learns better from zero
    head_rate=lambda run: 1.0 if run.lora else 2.0 / min(run.survey.weight_scale / 0.055, 1),
    weight_decay=0.05,
    warmup=0.15,
    schedule="linear",
    whole_pictures=lambda run: not run.ewc,  # its old classes were learned with its own framing
    crop_scale=1.0,
    zoom_out=0.2,
    flip=lambda run: run.survey.allows("flip"),
    vertical_flip=lambda run: run.survey.allows("vertical_flip") and not familiar(run),
    transpose=lambda run: run.flip and run.vertical_flip and run.survey.allows("transpose"),
    plain_share=lambda run: 0.1 if run.transpose else 0.25,
    hold_out=0.12,
    learn_held_out=lambda run: not run.probe,
    evaluations=lambda run: within(1, run.samples * run.epochs / 5000, 15),
)
SAMPLE = Defaults(
    "sample",
    "with no --data, on the built-in digits",
    when=lambda run: not run.data,
    model="swin_micro",
    epochs=30,
    batch_size=64,
    optimizer="muon",
    lr=2e-3,
    betas=(0.9, 0.95),
    weight_decay=0.05,
    warmup=0.1,
    average=0.99,
    balance=True,
    whole_pictures=True,
    crop_scale=0.8,
    flip=False,
    mixup=0.0,
    smoothing=0.1,
)
SCRATCH = Defaults(
    "scratch",
    "from scratch, on fewer than a million pictures",
    when=lambda run: run.samples < 1_000_000,
    model="swin_t",
    epochs=lambda run: within(30, 3000 / run.samples**0.45, 150),
    batch_size=lambda run: power_of_two(32, run.samples**0.5, 1024),
    optimizer="muon",
    betas=(0.9, 0.95),
    weight_decay=0.05,
    balance=True,
    whole_pictures=True,
    start_size=0.5,
    mixup=0.0,
    # A very short run overfits nothing, so nothing needs to hold it back.
    lr=lambda run: 4e-3 if run.epochs < 10 else 2e-3,
    warmup=lambda run: 0.03 if run.epochs < 10 else 0.1,
    average=lambda run: 0.0 if run.epochs < 10 else 0.99,
    smoothing=lambda run: 0.0 if run.epochs < 10 else 0.1,
    # Augmentation pays once a model sees its pictures often enough to memorize them.
    crop_scale=lambda run: 0.25 if run.epochs >= 40 else 0.6,
    randaugment=lambda run: 7.0 if run.epochs >= 40 else 0.0,
    drop_path=lambda run: 0.1 if run.epochs >= 40 else 0.0,
)
PAPER = Defaults(
    "paper",
    "otherwise, the Swin-T of Liu et al. 2021 for ImageNet-1k",
    model="swin_t",
    epochs=300,
    batch_size=1024,
    optimizer="adamw",
    lr=1e-3,
    weight_decay=0.05,
    warmup=20 / 300,
    clip=5.0,
    crop_scale=0.08,
    randaugment=9,
    erase=0.25,
    mixup=0.8,
    cutmix=1.0,
    smoothing=0.1,
    drop_path=0.2,  # the paper has 0.3 for swin_s, and 0.5 for swin_b
)
RECIPE = Recipe(ClassifierSettings, __doc__, FINETUNE, SAMPLE, SCRATCH, PAPER)


def main(arguments: list[str] | None = None) -> None:
    train_classifier(RECIPE, RECIPE.parse(arguments))


if __name__ == "__main__":
    run_program(main)
