"""Text and pictures as the token ids that a captioner reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from vmt.base.errors import require
from vmt.data.chat import PICTURE, render_turn
from vmt.data.inputs.tiles import TileGrid
from vmt.models.flamingo import Flamingo
from vmt.models.vision_language import VisionLanguage

Seeing = Flamingo | VisionLanguage
_AROUND, _WHOLE = "<fake_token_around_image>", "<global-img>"


@dataclass(frozen=True)
class Seen:
    """What a model made of one picture."""

    vectors: Tensor
    """(tiles, tokens, width)"""
    grid: TileGrid = (0, 0)


Parts = Sequence[str | Seen]


def request_for(model: Seeing, question: str) -> str:
    """With no question, a model that follows instructions is asked for a caption."""
    return question.strip() or (cast(VisionLanguage, model).config.caption_request if model.can("answer") else "")


def prompt_ids(model: Seeing, parts: Parts, answer: str | None = None) -> list[int]:
    """What the model continues from or, with an `answer`, that and all that it should write, up to its end token."""
    if model.can("answer"):
        return _as_turn(model, parts, answer)
    texts, end = [""], model.config.picture_id
    for part in parts:
        texts[-1:] = [texts[-1] + part] if isinstance(part, str) else [texts[-1], ""]
    texts = [*map(str.strip, texts), " " * bool(texts[-1].strip()) + (answer or "")]
    first, *rest, written = model.processor.require_tokenizer().encode(texts, wrapped=False)
    ids = [*first, *(token for each in rest for token in (end, *each))]
    return ids if answer is None else [*ids, *written, end]


def _as_turn(model: Seeing, parts: Parts, answer: str | None) -> list[int]:
    tokenizer, chat, rules = model.processor.require_tokenizer(), model.card.chat, model.card.generation
    assert chat and rules
    mark = tokenizer.parsed.id_to_token(model.config.picture_id) or ""
    turn = render_turn(chat, tokenizer, [part if isinstance(part, str) else PICTURE for part in parts], answer)
    (first, *rest), pictures = turn.split(mark), [part for part in parts if isinstance(part, Seen)]
    require(len(rest) == len(pictures), f"the model's chat template does not mark each picture with {mark}")
    spelled = ("".join(_spelled(seen, mark)) + after for seen, after in zip(pictures, rest, strict=True))
    ids = tokenizer.encode_marked(first + "".join(spelled))
    ends = [at for at, token in enumerate(ids) if token in rules.end_ids]
    return ids[: ends[-1] + 1] if ends and answer is not None else ids


def _spelled(seen: Seen, mark: str) -> Iterator[str]:
    """Each tile is announced by its place, and the whole picture comes last."""
    (rows, columns), tokens = seen.grid, mark * seen.vectors.shape[1]
    for row in range(rows):
        yield "".join(f"{_AROUND}<row_{row + 1}_col_{column + 1}>{tokens}" for column in range(columns)) + "\n"
    yield "\n" * bool(rows) + _AROUND + _WHOLE + tokens + _AROUND


def seen_in(prompts: Sequence[Parts]) -> dict[str, Tensor]:
    """The `extras` of generation: each prompt's tiles, padded to (prompts, tiles, tokens, width)."""
    rows = [torch.cat([part.vectors for part in parts if isinstance(part, Seen)]) for parts in prompts]
    most = max(map(len, rows))
    return {"seen": torch.stack([F.pad(row, (0, 0, 0, 0, 0, most - len(row))) for row in rows])}
