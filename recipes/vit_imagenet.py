"""Train a Vision Transformer to classify pictures, or tune one with --init."""

from dataclasses import dataclass

from vmt.base.console import run_program
from vmt.tasks.classification.images import (
    ClassifierSettings,
    classification_task,
    classifier_for,
    read_splits,
    suited_defaults,
)
from vmt.tasks.classification.probe import fit_probe, start_from_probe
from vmt.train.fit import fit
from vmt.train.optimizers import make_optimizer
from vmt.train.settings import parse


@dataclass(frozen=True, kw_only=True)
class Config(ClassifierSettings):
    """Train a Vision Transformer on class folders, a table of path and label, or ImageNet.

    The defaults shown are for ImageNet-1k: the plain ViT-S/16 of Beyer et al. 2022. On less
    data, or with --init, they follow the data's size; OUT/run.json lists what was used.
    """

    model: str = "vit_s16"
    """A preset to train from scratch (see `vmt models`)."""
    epochs: int = 90
    batch_size: int = 1024
    lr: float = 1e-3
    weight_decay: float = 0.1
    """The paper's 1e-4, which it does not multiply by the rate."""
    warmup: float = 10_000
    """Steps of warm-up or, if below 1, their share of the run."""
    crop_scale: float = 0.05
    randaugment: float = 10
    mixup: float = 0.2


def main(arguments: list[str] | None = None) -> None:
    config = parse(Config, arguments)
    splits = read_splits(config)
    config = parse(Config, arguments, **suited_defaults(config, splits, sample_model="vit_micro"))

    model = classifier_for(config, splits)
    objective, data = classification_task(model, splits, config)
    if config.probe:
        fit_probe(objective, data, config)
        return
    if config.init:
        start_from_probe(objective, data, config)
    fit(objective, data, make_optimizer(model, config), config)


if __name__ == "__main__":
    run_program(main)
