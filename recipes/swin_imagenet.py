"""Train a Swin Transformer to classify pictures, or tune one with --init."""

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
    """Train a Swin Transformer on class folders, a table of path and label, or ImageNet.

    The defaults shown are for ImageNet-1k: the Swin-T of Liu et al. 2021, which raises --drop-path
    to 0.3 for swin_s and 0.5 for swin_b. On less data, or with --init, they follow the data's
    size; OUT/run.json lists what was used.
    """

    model: str = "swin_t"
    """A preset to train from scratch (see `vmt models`)."""
    epochs: int = 300
    batch_size: int = 1024
    lr: float = 1e-3
    weight_decay: float = 0.05
    warmup: float = 20 / 300
    """Steps of warm-up or, if below 1, their share of the run."""
    clip: float = 5.0
    drop_path: float = 0.2
    randaugment: float = 9
    erase: float = 0.25
    mixup: float = 0.8
    cutmix: float = 1.0
    smoothing: float = 0.1


def main(arguments: list[str] | None = None) -> None:
    config = parse(Config, arguments)
    splits = read_splits(config)
    config = parse(Config, arguments, **suited_defaults(config, splits, sample_model="swin_micro"))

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
