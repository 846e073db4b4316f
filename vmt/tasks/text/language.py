"""Language modelling: its flags, data and starting model."""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch

from vmt.base.console import log
from vmt.base.errors import require
from vmt.data.batches import Data
from vmt.data.formats.corpora import read_running_text
from vmt.data.sources.texts import MaskedWindows, TextWindows
from vmt.data.text import paragraphs
from vmt.data.text_samples import python_reference
from vmt.tasks.text.objectives import LanguageModelling
from vmt.tasks.text.training import TextSettings, teacher_for, text_model


@dataclass(frozen=True, kw_only=True)
class LanguageSettings(TextSettings):
    before_data = (*TextSettings.before_data, "masked")

    masked: bool = False
    """Train an encoder to fill in masked tokens, rather than a decoder to predict the next."""
    length: int = 1024
    """Tokens in a training window."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check(self.length >= 8, "length", "at least 8")


def read_texts(config: LanguageSettings) -> tuple[str, str]:
    """Text to train and to validate on. Without --val, the last tenth is held out."""
    if config.data is None:
        log.info("no --data, so training on the built-in sample: Python's language reference")
    text = read_running_text(config.data, config.hints) if config.data else python_reference()
    cut = len(text) - min(len(text) // 10, 5_000_000)
    train, val = (text, read_running_text(config.val, config.hints)) if config.val else (text[:cut], text[cut:])
    log.info(f"{len(train):,} characters to train on, {len(val):,} to validate on")
    return train, val


def language_task(texts: tuple[str, str], config: LanguageSettings) -> tuple[LanguageModelling, Data]:
    ability, wrap = ("fill_masks", "both") if config.masked else ("continue_text", "none")
    model = text_model(ability, config, paragraphs(texts[0]), wrap, length=config.length)
    require(model.can(ability), f"{config.init} has no head for masked tokens")
    tokenizer, length = model.processor.require_tokenizer(), min(config.length, model.config.length)

    def windows(text: str, training: bool) -> TextWindows:
        parts = tokenizer.encode_all(paragraphs(text), wrapped=False)
        tokens = torch.from_numpy(np.fromiter((token for part in parts for token in part), np.int32))
        require(len(tokens) > 8, f"{config.data} is too short to train and validate on")
        if config.masked:
            return MaskedWindows(
                tokens, length, training, tokenizer.mask_id, model.config.pad_id, tokenizer.encode([""])[0]
            )
        return TextWindows(tokens, length, training)

    digests = [hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts]
    facts = dict(zip(("training data", "validation data"), digests, strict=True))
    objective = LanguageModelling(model, len(texts[1]))
    objective.teacher = teacher_for(config)
    return objective, Data(windows(texts[0], True), windows(texts[1], False), config.batch_size, facts)
