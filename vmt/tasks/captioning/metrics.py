"""BLEU against several references."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from vmt.data.captioned import ANSWER, Captioned


def references(data: Captioned) -> dict[tuple[int, str], list[str]]:
    """The texts that are right for each picture and prompt. A caption's prompt is empty."""
    found: dict[tuple[int, str], list[str]] = {}
    for picture, caption in data.pairs.tolist():
        question, _, answer = data.captions[caption].rpartition(ANSWER)
        found.setdefault((picture, question), []).append(answer)
    return found


def caption_scores(texts: Sequence[str], right: Sequence[Sequence[str]]) -> dict[str, float]:
    """sacrebleu's BLEU-4, and the share of exact matches, without case or punctuation as is usual for captions."""
    from sacrebleu import BLEU

    def bare(text: str) -> str:
        return " ".join(re.findall(r"\w+(?:['-]\w+)*", text.lower()))

    texts, right = list(map(bare, texts)), [list(map(bare, each)) for each in right]
    bleu = BLEU(tokenize="none", force=True).corpus_score(texts, list(zip_longest(*right))).score
    return {"bleu": bleu, "exact": sum(text in each for text, each in zip(texts, right, strict=True)) / len(texts)}
