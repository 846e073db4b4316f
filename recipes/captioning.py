"""Teach a frozen language model to write about pictures, through a frozen image tower."""

from dataclasses import dataclass
from typing import Literal

from vmt.base.console import run_program
from vmt.tasks.captioning.setup import CaptioningSettings, captioner_for, captioning_task, suited_defaults
from vmt.tasks.contrastive.setup import read_splits
from vmt.train.fit import fit
from vmt.train.optimizers import make_optimizer
from vmt.train.settings import parse


@dataclass(frozen=True, kw_only=True)
class Config(CaptioningSettings):
    """Train on captions, or on a table of picture, question and answer.

    Only the resampler and the gated layers train, and each picture is encoded once, without
    augmentation. Sizes follow the data; OUT/run.json lists what was used.
    """

    model: str = ""
    """A preset to train whole and from scratch, in place of --tower and --language."""
    optimizer: Literal["adamw", "muon"] = "muon"
    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.98)
    weight_decay: float = 0.1
    warmup: float = 0.05
    """Steps of warm-up or, if below 1, their share of the run."""
    crop_scale: float = 0.9
    flip: bool = False


def main(arguments: list[str] | None = None) -> None:
    config = parse(Config, arguments)
    splits = read_splits(config)
    config = parse(Config, arguments, **suited_defaults(config, splits))

    model = captioner_for(config, splits)
    objective, data = captioning_task(model, splits, config)
    fit(objective, data, make_optimizer(model, config, config.rates), config)


if __name__ == "__main__":
    run_program(main)
