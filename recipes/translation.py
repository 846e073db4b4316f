"""Train an encoder-decoder to translate, or tune T5 or BART with --init."""

from dataclasses import dataclass
from typing import Literal

from vmt.base.console import run_program
from vmt.tasks.text.translation import TranslationSettings, read_corpus, suited_defaults, translation_task
from vmt.train.fit import fit
from vmt.train.optimizers import make_optimizer
from vmt.train.settings import parse


@dataclass(frozen=True, kw_only=True)
class Config(TranslationSettings):
    """Train on a folder of parallel text: train.en and train.de, and perhaps val.* and test.*.

    The optimizer shown is that of Vaswani et al. 2017, which --paper selects. By default Muon is
    used, which learns faster, and sizes follow the data; OUT/run.json lists what was used.
    """

    model: str = "transformer_base"
    """A preset to train from scratch (see `vmt models`)."""
    batch_size: int = 25_000
    """Tokens in one optimizer step."""
    vocabulary: int = 37_000
    """The most tokens of a new tokenizer, which both languages share."""
    lr: float = (512 * 4000) ** -0.5
    """Peak learning rate: here the paper's formula, at the end of its warm-up."""
    betas: tuple[float, float] = (0.9, 0.98)
    eps: float = 1e-9
    weight_decay: float = 0.0
    schedule: Literal["cosine", "inverse_sqrt"] = "inverse_sqrt"
    warmup: float = 4000
    """Steps of warm-up or, if below 1, their share of the run."""
    average: float = 0.999
    """Decay of a moving average over the checkpoints of all steps; 0 is none."""


def main(arguments: list[str] | None = None) -> None:
    config = parse(Config, arguments)
    corpus = read_corpus(config)
    config = parse(Config, arguments, **suited_defaults(config, corpus))

    objective, data = translation_task(corpus, config)
    fit(objective, data, make_optimizer(objective.model, config), config)


if __name__ == "__main__":
    run_program(main)
