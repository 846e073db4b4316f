"""Tune BERT or DistilBERT to classify text with --init, or train a small encoder from scratch."""

from dataclasses import dataclass

from vmt.base.console import run_program
from vmt.tasks.classification.texts import read_text_splits, suited_defaults, text_classification_task
from vmt.tasks.text.setup import TextSettings
from vmt.train.fit import fit
from vmt.train.optimizers import make_optimizer
from vmt.train.settings import parse


@dataclass(frozen=True, kw_only=True)
class Config(TextSettings):
    """Train on a table of text and label, or a folder with train.tsv and dev.tsv.

    The defaults shown are for --init, such as distilbert/distilbert-base-uncased. Batch and epochs
    follow the data's size; OUT/run.json lists what was used.
    """

    model: str = "bert_tiny"
    """A preset to train from scratch (see `vmt models`)."""
    epochs: int = 2
    batch_size: int = 32
    lr: float = 5e-5
    weight_decay: float = 0.01
    average: float = 0.98


def main(arguments: list[str] | None = None) -> None:
    config = parse(Config, arguments)
    splits = read_text_splits(config)
    config = parse(Config, arguments, **suited_defaults(config, splits))

    objective, data = text_classification_task(splits, config)
    fit(objective, data, make_optimizer(objective.model, config), config)


if __name__ == "__main__":
    run_program(main)
