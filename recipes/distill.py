"""Teach a smaller student to give a teacher's answers for pictures, with or without labels.

The teacher is a classifier, a model of features, or CLIP or SigLIP, whose image tower is distilled. The data is any
folder of pictures; labels serve only to report accuracy.
"""

from vmt.base.console import run_program
from vmt.tasks.distillation.training import DistillSettings, distillation_task, read_photos, read_teacher, student_for
from vmt.train.fit import fit
from vmt.train.optimizers import make_optimizer
from vmt.train.recipe import Defaults, Recipe, power_of_two, within

SCRATCH = Defaults(
    "scratch",
    "with --model, a student that starts from random weights",
    when=lambda run: run.model,
    epochs=lambda run: within(30, 3000 / run.samples**0.45, 150),
    batch_size=lambda run: power_of_two(16, run.samples**0.5, 1024),
    optimizer="muon",
    lr=2e-3,
    betas=(0.9, 0.95),
    weight_decay=0.01,
    crop_scale=0.4,
    mixup=0.4,
)
FINETUNE = Defaults(
    "fine-tune",
    "otherwise, --init, or the teacher made narrower, which needs far less data",
    epochs=lambda run: within(4, 160 / run.samples**0.5, 20),
    batch_size=lambda run: power_of_two(16, run.samples**0.5, 1024),
    optimizer="muon",
    lr=lambda run: 2e-3 if run.lora else 1e-4,
    betas=(0.9, 0.95),
    weight_decay=0.01,
    crop_scale=0.4,
    mixup=0.4,
)
RECIPE = Recipe(DistillSettings, __doc__, SCRATCH, FINETUNE)


def main(arguments: list[str] | None = None) -> None:
    flags = RECIPE.parse(arguments)
    teacher = read_teacher(flags)
    photos = read_photos(flags, teacher)
    config = RECIPE.settings(flags, samples=len(photos.train.inputs))

    student = student_for(config, teacher, photos)
    objective, data = distillation_task(student, teacher, photos, config)
    fit(objective, data, make_optimizer(student, config), config)


if __name__ == "__main__":
    run_program(main)
