"""What the text recipes share: flags, and a model with its tokenizer."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch

from vmt.base.card import Generation, TextInput
from vmt.base.errors import require
from vmt.base.hardware import pick_device
from vmt.data.text import END_ID, train_tokenizer
from vmt.data.word_vectors import start_from_vectors
from vmt.hub.loading import load
from vmt.models.text import TextModel, Writer
from vmt.passes.shrinking import first_blocks
from vmt.train.settings import Settings
from vmt.train.starting import starting_model


@dataclass(frozen=True, kw_only=True)
class TextSettings(Settings):
    vocabulary: int = 8192
    """The most tokens of a new tokenizer."""
    dropout: float = 0.1
    """For a preset. Starting weights keep their own."""
    embeddings: Path | None = None
    """Word vectors in GloVe's format, for a new model's embeddings to start from."""

    distill: float = 0.0
    """Train a student that has this share of --init's blocks, with --init as its teacher; 0 is none."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check(self.vocabulary >= 260, "vocabulary", "at least 260, for the bytes and special tokens")
        require(not (self.init and self.embeddings), "--embeddings cannot go with --init")
        require(not self.distill or (self.init and not self.lora), "--distill needs --init, and cannot go with --lora")

    @property
    def unused(self) -> tuple[str, ...]:
        return ("model", "vocabulary", "dropout") if self.init else ()


def text_model(ability: str, config: TextSettings, texts: Iterable[str], wrap: str, **changes: Any) -> Any:
    """A model with this ability: `--init`, or a preset with a tokenizer trained on `texts`, wrapped as `wrap` says."""
    tokenizer = None if config.init else train_tokenizer(texts, config.vocabulary, wrap)
    changes |= {"vocabulary": tokenizer and tokenizer.size, "dropout": config.dropout}
    model = cast(TextModel, starting_model(config, **changes))
    fits = ability in model.abilities and "text" in model.inputs
    require(fits, f"{config.init or config.model} is of the family {model.config.family!r}, which does not fit here")
    if model.can("generate") and model.config.mixer != "attention":
        _check_causal(cast(Writer, model))
    if config.distill:
        return first_blocks(model, config.distill)
    if tokenizer:
        require(model.config.vocabulary >= tokenizer.size, "use --vocabulary to set the vocabulary's size")
        model.tokenizer = tokenizer
        generation = Generation(end_ids=(END_ID,)) if model.can("generate") else None
        model.update_card(text=TextInput(model.config.length, padding="longest"), generation=generation)
        if config.embeddings:
            start_from_vectors(model.tokens.weight, tokenizer, config.embeddings, config.hints.encoding)
    return model


@torch.no_grad()
def _check_causal(model: Writer) -> None:
    """A mixer that sees later tokens would copy its targets, and report an excellent loss."""
    ids, training = torch.tensor([[3, 4, 5, 6], [3, 4, 5, 7]]), model.training
    first, second = model.eval().decode(ids, model.begin({"ids": ids[:1].expand(2, -1)})[1])[:, :-1]
    model.train(training)
    causal = torch.allclose(first, second, atol=1e-4)
    require(causal, f"the mixer {model.config.mixer!r} sees later tokens, which it must not where `ctx.causal` is set")


def teacher_for(config: TextSettings) -> TextModel | None:
    if not (config.distill and config.init):
        return None
    return cast(TextModel, load(config.init).requires_grad_(False).to(pick_device(config.device)))
