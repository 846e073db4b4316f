"""Fine-tune a pretrained model to classify your pictures; by default a ViT-S/16.

It is `vit_imagenet` with --init, and its settings are the fine-tune set in that recipe's file.
"""

from vit_imagenet import FINETUNE

from vmt.base.console import run_program
from vmt.base.errors import require
from vmt.tasks.classification.images import DEFAULT_INIT, ClassifierSettings, train_classifier
from vmt.train.recipe import Recipe

RECIPE = Recipe(ClassifierSettings, __doc__, FINETUNE)


def main(arguments: list[str] | None = None) -> None:
    flags = RECIPE.parse(arguments, init=DEFAULT_INIT)
    require(flags.init, "to train a preset from scratch, use `vmt train vit_imagenet`")
    train_classifier(RECIPE, flags)


if __name__ == "__main__":
    run_program(main)
