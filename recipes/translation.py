"""Train an encoder-decoder to translate, or fine-tune T5 or BART with --init.

The data is a folder of parallel text: train.en and train.de, and perhaps val.* and test.*. The batch size counts
tokens, and both languages share one tokenizer.
"""

from vmt.base.console import run_program
from vmt.tasks.text.translation import TranslationSettings, read_corpus, translation_task
from vmt.train.fit import fit
from vmt.train.optimizers import make_optimizer
from vmt.train.recipe import Defaults, Recipe, power_of_two, within

PAPER = Defaults(
    "paper",
    "with --paper: the optimizer of Vaswani et al. 2017, at sizes that follow the data",
    when=lambda run: run.paper,
    model=lambda run: "transformer_tiny" if run.samples < 300_000 else "transformer_base",
    vocabulary=lambda run: within(512, int(40 * run.samples**0.5), 37_000),
    dropout=lambda run: 0.2 if run.data and run.samples < 1_000_000 else 0.1,
    epochs=lambda run: within(10, 5000 / run.samples**0.5, 60) if run.data else 8,
    batch_size=lambda run: power_of_two(256, 12 * run.samples**0.5, 32_768),
    optimizer="adamw",
    lr=(512 * 4000) ** -0.5,  # the paper's formula, at the end of its warm-up
    betas=(0.9, 0.98),
    eps=1e-9,
    weight_decay=0.0,
    schedule="inverse_sqrt",
    warmup=4000,
    average=0.999,
)
FINETUNE = Defaults(
    "fine-tune",
    "with --init",
    when=lambda run: run.init,
    epochs=3,
    batch_size=1024,
    optimizer="adamw",
    lr=lambda run: 2e-3 if run.lora else 1e-4,
    betas=(0.9, 0.98),
    weight_decay=0.0,
    warmup=0.05,
)
SCRATCH = Defaults(
    "scratch",
    "otherwise, and on the built-in sample",
    model=lambda run: "transformer_tiny" if run.samples < 300_000 else "transformer_base",
    vocabulary=lambda run: within(512, int(40 * run.samples**0.5), 37_000),
    dropout=lambda run: 0.2 if run.data and run.samples < 1_000_000 else 0.1,
    epochs=lambda run: within(10, 5000 / run.samples**0.5, 60) if run.data else 8,
    batch_size=lambda run: power_of_two(256, 12 * run.samples**0.5, 32_768),
    optimizer="muon",
    lr=4e-3,
    betas=(0.9, 0.98),
    weight_decay=0.1,
    warmup=0.05,
    average=0.995,
)
RECIPE = Recipe(TranslationSettings, __doc__, PAPER, FINETUNE, SCRATCH)


def main(arguments: list[str] | None = None) -> None:
    flags = RECIPE.parse(arguments)
    corpus = read_corpus(flags)
    config = RECIPE.settings(flags, samples=len(corpus.train))

    objective, data = translation_task(corpus, config)
    fit(objective, data, make_optimizer(objective.model, config), config)


if __name__ == "__main__":
    run_program(main)
