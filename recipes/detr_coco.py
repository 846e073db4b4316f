"""Train DETR to find objects, or tune it to new classes with --init."""

from dataclasses import dataclass

from vmt.base.console import run_program
from vmt.tasks.detection.setup import DetectionSettings, detection_task, detector_for, read_splits, suited_defaults
from vmt.train.fit import fit
from vmt.train.optimizers import make_optimizer
from vmt.train.settings import parse


@dataclass(frozen=True, kw_only=True)
class Config(DetectionSettings):
    """Train on COCO's JSON, YOLO's text labels or Pascal VOC's XML.

    The defaults shown are for COCO, after Carion et al. 2020. With --init they follow the data's
    size; OUT/run.json lists what was used.
    """

    model: str = "detr_r50"
    """A preset to train from scratch (see `vmt models`)."""
    epochs: int = 300
    batch_size: int = 64
    lr: float = 1e-4
    weight_decay: float = 1e-4
    warmup: float = 1000
    """Steps of warm-up or, if below 1, their share of the run."""
    clip: float = 0.1
    crop_scale: float = 0.4
    """The smallest share of a picture's area that a random crop keeps."""


def main(arguments: list[str] | None = None) -> None:
    config = parse(Config, arguments)
    splits = read_splits(config)
    config = parse(Config, arguments, **suited_defaults(config, splits))

    model = detector_for(config, splits)
    objective, data = detection_task(model, splits, config)
    fit(objective, data, make_optimizer(model, config, config.rates), config)


if __name__ == "__main__":
    run_program(main)
