"""Translation: its flags, data and starting model."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from vmt.base.card import Generation
from vmt.base.console import log
from vmt.base.errors import require
from vmt.base.ranges import BelowOne
from vmt.data.batches import Data
from vmt.data.formats.corpora import ParallelCorpus, find_parallel
from vmt.data.sources.texts import SentencePairs
from vmt.data.splits import Splits, hold_out_texts
from vmt.data.text import Sequences
from vmt.data.text_samples import number_pairs
from vmt.tasks.text.objectives import Translation
from vmt.tasks.text.training import TextSettings, teacher_for, text_model


@dataclass(frozen=True, kw_only=True)
class TranslationSettings(TextSettings):
    before_data = (*TextSettings.before_data, "source", "target", "paper")

    source: str = "en"
    """The suffix of the files to translate from."""
    target: str = "de"
    """The suffix of the files to translate into."""
    smoothing: BelowOne = 0.1
    """Label smoothing."""
    beams: int = 5
    """For the final BLEU, and as the model's default."""
    paper: bool = False
    """Use the optimizer of Vaswani et al. 2017, whatever the data."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check(self.source != self.target, "target", "other than --source")


@dataclass(frozen=True)
class Corpus(Splits[ParallelCorpus]):
    test: ParallelCorpus | None = None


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


def translation_task(corpus: Corpus, config: TranslationSettings) -> tuple[Translation, Data]:
    train = corpus.train
    model = text_model("translate", config, chain(train.sources, train.targets), wrap="end")
    model.update_card(generation=replace(model.card.generation or Generation(), beams=config.beams))
    processor = model.processor

    def source_of(pairs: ParallelCorpus) -> SentencePairs:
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
