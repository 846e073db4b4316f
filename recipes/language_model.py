"""Train a language model, causal or --masked, or fine-tune GPT-2 or BERT with --init.

The data is a text file, or a folder of them, and a sample is a window of --length tokens. For long windows, see
--set kernel=NAME.
"""

from vmt.base.console import run_program
from vmt.tasks.text.language import LanguageSettings, language_task, read_texts
from vmt.train.fit import fit
from vmt.train.optimizers import make_optimizer
from vmt.train.recipe import Defaults, Recipe, within

FINETUNE = Defaults(
    "fine-tune",
    "with --init",
    when=lambda run: run.init,
    length=256,
    epochs=2,
    batch_size=8,
    optimizer="adamw",
    lr=lambda run: 1e-3 if run.lora else 5e-5,
    betas=(0.9, 0.95),
    weight_decay=0.1,
    warmup=0.05,
)
TINY = Defaults(
    "tiny",
    "from scratch, on less than 20 MB of text or on the built-in sample",
    when=lambda run: run.characters < 2e7,
    model=lambda run: "bert_tiny" if run.masked else "gpt_tiny",
    vocabulary=1024,
    length=128,
    dropout=0.1,
    epochs=lambda run: within(4, 1e4 / run.characters**0.5, 20) if run.data else 4,
    batch_size=16,
    optimizer="muon",
    lr=4e-3,
    betas=(0.9, 0.98),
    weight_decay=0.1,
    warmup=0.05,
    average=0.995,
)
SMALL = Defaults(
    "small",
    "on less than a gigabyte",
    when=lambda run: run.characters < 1e9,
    model=lambda run: "bert_small" if run.masked else "gpt_small",
    vocabulary=8192,
    length=512,
    dropout=0.0,
    epochs=4,
    batch_size=32,
    optimizer="muon",
    lr=4e-3,
    betas=(0.9, 0.98),
    weight_decay=0.1,
    warmup=0.05,
    average=0.995,
)
BASE = Defaults(
    "base",
    "otherwise",
    model=lambda run: "bert_base" if run.masked else "gpt_base",
    vocabulary=32_768,
    length=1024,
    dropout=0.0,
    epochs=1,
    batch_size=256,
    optimizer="muon",
    lr=2e-3,
    betas=(0.9, 0.95),
    weight_decay=0.1,
    warmup=0.05,
)
RECIPE = Recipe(LanguageSettings, __doc__, FINETUNE, TINY, SMALL, BASE)


def main(arguments: list[str] | None = None) -> None:
    flags = RECIPE.parse(arguments)
    texts = read_texts(flags)
    config = RECIPE.settings(flags, characters=len(texts[0]))

    objective, data = language_task(texts, config)
    fit(objective, data, make_optimizer(objective.model, config), config)


if __name__ == "__main__":
    run_program(main)
