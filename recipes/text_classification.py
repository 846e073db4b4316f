"""Fine-tune BERT or DistilBERT to classify text with --init, or train a small encoder from scratch.

The data is a table of text and label, or a folder with train.tsv and dev.tsv.
"""

from vmt.base.console import run_program
from vmt.tasks.classification.texts import TextClassifierSettings, read_text_splits, text_classification_task
from vmt.train.fit import fit
from vmt.train.optimizers import make_optimizer
from vmt.train.recipe import Defaults, Recipe, power_of_two, within

FINETUNE = Defaults(
    "fine-tune",
    "with --init, such as distilbert/distilbert-base-uncased",
    when=lambda run: run.init,
    epochs=lambda run: within(2, 120 / run.samples**0.5, 12),
    batch_size=lambda run: power_of_two(16, run.samples**0.5 / 2, 256),
    optimizer="adamw",
    lr=lambda run: 1e-3 if run.lora else 5e-5,
    weight_decay=0.01,
    warmup=0.1,
    schedule="linear",
    balance=False,
    learn_held_out=True,
    evaluations=lambda run: within(2, run.samples * run.epochs / 10_000, 15),
)
SCRATCH = Defaults(
    "scratch",
    "otherwise, and on the built-in sample",
    model="bert_tiny",
    vocabulary=8192,
    dropout=0.2,
    epochs=lambda run: 6 if run.data else 3,
    batch_size=lambda run: power_of_two(16, run.samples**0.5 / 2, 256),
    optimizer="muon",
    lr=1e-3,
    betas=(0.9, 0.98),
    weight_decay=0.1,
    warmup=0.1,
    average=0.99,
)
RECIPE = Recipe(TextClassifierSettings, __doc__, FINETUNE, SCRATCH)


def main(arguments: list[str] | None = None) -> None:
    flags = RECIPE.parse(arguments)
    splits = read_text_splits(flags)
    config = RECIPE.settings(flags, samples=len(splits.train))

    objective, data = text_classification_task(splits, config)
    fit(objective, data, make_optimizer(objective.model, config), config)


if __name__ == "__main__":
    run_program(main)
