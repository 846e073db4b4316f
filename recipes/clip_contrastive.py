"""Train a model of pictures and text, or tune CLIP or SigLIP with --init."""

from dataclasses import dataclass

from vmt.base.console import run_program
from vmt.tasks.contrastive.setup import ContrastiveSettings, contrastive_task, read_splits, suited_defaults, two_towers
from vmt.train.fit import fit
from vmt.train.optimizers import make_optimizer
from vmt.train.settings import parse


@dataclass(frozen=True, kw_only=True)
class Config(ContrastiveSettings):
    """Train on a caption table, COCO's caption JSON, or pictures with .txt files beside them.

    The defaults shown are for training from scratch on millions of pictures. On less data, or with
    --init, they follow the data's size; OUT/run.json lists what was used.
    """

    model: str = "clip_b32"
    """A preset to train from scratch (see `vmt models`)."""
    epochs: int = 32
    batch_size: int = 4096
    lr: float = 5e-4
    betas: tuple[float, float] = (0.9, 0.98)
    weight_decay: float = 0.2
    warmup: float = 2000
    """Steps of warm-up or, if below 1, their share of the run."""
    crop_scale: float = 0.9
    flip: bool = False
    """Mirror half of the pictures. It is off, as captions say left and right, and pictures hold writing."""


def main(arguments: list[str] | None = None) -> None:
    config = parse(Config, arguments)
    splits = read_splits(config)
    config = parse(Config, arguments, **suited_defaults(config, splits))

    model = two_towers(config, splits)
    objective, data = contrastive_task(model, splits, config)
    fit(objective, data, make_optimizer(model, config), config)


if __name__ == "__main__":
    run_program(main)
