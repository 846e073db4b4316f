"""The flags, data and defaults of translation."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from vmt.base.card import Generation
from vmt.base.console import log
from vmt.base.errors import require
from vmt.data.batches import Data
from vmt.data.formats.corpora import Parallel, find_parallel
from vmt.data.sources.texts import SentencePairs
from vmt.data.splits import Splits, hold_out_texts
from vmt.data.text import Sequences
from vmt.data.text_samples import number_pairs
from vmt.models.encoder_decoder import EncoderDecoder
from vmt.tasks.text.objectives import Translation
from vmt.tasks.text.setup import MUON, TextSettings, teacher_for, text_model
from vmt.train.settings import power_of_two


@dataclass(frozen=True, kw_only=True)
class TranslationSettings(TextSettings):
    source: str = "en"
    """The suffix of the files to translate from."""
    target: str = "de"
    smoothing: float = 0.1
    """Label smoothing."""
    beams: int = 5
    """For the final BLEU, and as the model's default."""
    paper: bool = False
    """Use the optimizer of Vaswani et al. 2017, as shown here, whatever the data."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check(0 <= self.smoothing < 1, "smoothing", "at least 0 and below 1")
        self.check(self.source != self.target, "target", "other than --source")


@dataclass(frozen=True)
class Corpus(Splits[Parallel]):
    test: Parallel | None = None


def read_corpus(config: TranslationSettings) -> Corpus:
    if config.data is None:
        log.info("no --data, so training on the built-in sample: synthetic lists of numbers, English to German")
    read = partial(find_parallel, source=config.source, target=config.target, hints=config.hints)
    found = read(config.data) if config.data else {"train": number_pairs()}
    require("train" in found, f"{config.data} has no train.{config.source}")
    if config.val:
        given = read(config.val)
        found["val"] = given.get("val") or next(iter(given.values()))
    train, held_out = found["train"], "val" not in found
    if held_out:
        kept, held = hold_out_texts(train.sources, np.zeros(len(train), int), config.seed, min(0.05, 2000 / len(train)))
        train, found["val"] = train.take(kept), train.take(held)
    corpus = Corpus(train, found["val"], held_out, found.get("test"))
    log.info(corpus.summary("pairs"))
    return corpus


def suited_defaults(config: TranslationSettings, corpus: Corpus) -> dict[str, Any]:
    count = len(corpus.train)
    sized = {
        "model": "transformer_tiny" if count < 300_000 else "transformer_base",
        "epochs": 8 if config.data is None else int(np.clip(round(5000 / count**0.5), 10, 60)),
        "batch_size": power_of_two(12 * count**0.5, 256, 32_768),
        "vocabulary": int(np.clip(40 * count**0.5, 512, 37_000)),
        "dropout": 0.2 if config.data and count < 1_000_000 else 0.1,
    }
    if config.paper:
        return sized
    usual = sized | {"schedule": "cosine", "warmup": 0.05, "eps": 1e-8}
    if config.init:
        return usual | {"lr": 1e-4, "epochs": 3, "batch_size": 1024, "average": 0.0}
    return usual | MUON


def translation_task(corpus: Corpus, config: TranslationSettings) -> tuple[Translation, Data]:
    train = corpus.train
    model = text_model(EncoderDecoder, config, chain(train.sources, train.targets), wrap="end")
    model.update_card(generation=replace(model.card.generation or Generation(), beams=config.beams))
    processor = model.processor

    def source_of(pairs: Parallel) -> SentencePairs:
        """A pair that is too long is left out, as its cut halves would no longer match."""
        sides = [Sequences(processor.require_tokenizer().encode_all(side)) for side in (pairs.sources, pairs.targets)]
        fits = np.flatnonzero(np.maximum(*(side.lengths.numpy() for side in sides)) <= model.config.length)
        require(len(fits), f"every pair is longer than the model's {model.config.length} tokens; see --set length=N")
        if len(fits) < len(pairs):
            log.warning(
                f"left out {len(pairs) - len(fits):,} pairs longer than the model's {model.config.length} tokens"
            )
            sides = [Sequences(side[index] for index in fits.tolist()) for side in sides]
        return SentencePairs(sides[0], sides[1], model.config.pad_id)

    data = corpus.as_data(source_of(train), source_of(corpus.val), config.batch_size)
    objective = Translation(model, config.smoothing, corpus.val, corpus.test)
    objective.teacher = teacher_for(config)
    return objective, data
