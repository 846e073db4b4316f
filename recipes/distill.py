"""Teach a smaller student to give a teacher's answers for pictures, with or without labels."""

from dataclasses import dataclass
from typing import Literal

from vmt.base.console import run_program
from vmt.tasks.distillation.setup import (
    DistillSettings,
    distillation_task,
    read_photos,
    read_teacher,
    student_for,
    suited_defaults,
)
from vmt.train.fit import fit
from vmt.train.optimizers import make_optimizer
from vmt.train.settings import parse


@dataclass(frozen=True, kw_only=True)
class Config(DistillSettings):
    """Distil a classifier, a model of features, or the image tower of CLIP or SigLIP.

    --data is any folder of pictures; labels serve only to report accuracy. Sizes follow the data,
    and OUT/run.json lists what was used.
    """

    model: str = ""
    """A preset for the student. By default it is the teacher made narrower, which needs far less data."""
    optimizer: Literal["adamw", "muon"] = "muon"
    lr: float = 1e-4
    betas: tuple[float, float] = (0.9, 0.95)
    weight_decay: float = 0.01
    crop_scale: float = 0.4
    mixup: float = 0.4


def main(arguments: list[str] | None = None) -> None:
    config = parse(Config, arguments)
    teacher = read_teacher(config)
    photos = read_photos(config, teacher)
    config = parse(Config, arguments, **suited_defaults(config, photos))

    student = student_for(config, teacher, photos)
    objective, data = distillation_task(student, teacher, photos, config)
    fit(objective, data, make_optimizer(student, config), config)


if __name__ == "__main__":
    run_program(main)
