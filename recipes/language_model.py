"""Train a language model, causal or --masked, or tune GPT-2 or BERT with --init."""

from dataclasses import dataclass
from typing import Literal

from vmt.base.console import run_program
from vmt.tasks.text.language import LanguageSettings, language_task, read_texts, suited_defaults
from vmt.train.fit import fit
from vmt.train.optimizers import make_optimizer
from vmt.train.settings import parse


@dataclass(frozen=True, kw_only=True)
class Config(LanguageSettings):
    """Train on a text file, or a folder of them. For long sequences, see --length and --set kernel=NAME.

    The defaults shown are for a gigabyte of text or more. On less, or with --init, they follow the
    data's size; OUT/run.json lists what was used.
    """

    model: str = "gpt_base"
    """A preset to train from scratch (see `vmt models`)."""
    epochs: int = 1
    batch_size: int = 256
    """Windows in one optimizer step."""
    optimizer: Literal["adamw", "muon"] = "muon"
    lr: float = 2e-3
    betas: tuple[float, float] = (0.9, 0.95)
    weight_decay: float = 0.1
    warmup: float = 0.05
    """Steps of warm-up or, if below 1, their share of the run."""
    vocabulary: int = 32_768
    dropout: float = 0.0


def main(arguments: list[str] | None = None) -> None:
    config = parse(Config, arguments)
    texts = read_texts(config)
    config = parse(Config, arguments, **suited_defaults(config, len(texts[0])))

    objective, data = language_task(texts, config)
    fit(objective, data, make_optimizer(objective.model, config), config)


if __name__ == "__main__":
    run_program(main)
