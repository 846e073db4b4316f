"""The objectives that predict tokens: translation, and causal and masked language modelling."""

import json
import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from vmt.base.card import Generation
from vmt.base.console import log
from vmt.base.files import read_json
from vmt.base.outputs import write_report
from vmt.data.batches import Batch, Source
from vmt.data.formats.corpora import ParallelCorpus
from vmt.infer.optimize import optimize
from vmt.infer.writing import write_all
from vmt.models.base import Model
from vmt.models.decoder import Decoder
from vmt.models.encoder import Encoder
from vmt.models.encoder_decoder import EncoderDecoder
from vmt.models.text import TextModel
from vmt.nn.context import Context
from vmt.ops.teaching import soft_loss
from vmt.ops.token_loss import target_rows
from vmt.train.objective import Metrics, Objective


class TokenPrediction(Objective):
    """The loss is a mean over target tokens, however they fall into the parts of a batch."""

    model: TextModel
    targets = "targets"
    smoothing = 0.0
    collects = True
    teacher: TextModel | None = None
    """A model with the same tokens, whose predictions count as much as the targets."""

    def hidden(self, model: Any, batch: Batch) -> Tensor:
        """(batch, tokens, width): what each target is predicted from."""
        raise NotImplementedError

    def weight(self, batch: Batch) -> Tensor:
        return (batch[self.targets] >= 0).sum().clamp(min=1)

    def loss(self, batch: Batch) -> Metrics:
        hidden, targets = self.hidden(self.model, batch), batch[self.targets]
        loss = self.model.tokens.loss(hidden, targets, self.smoothing) / self.weight(batch)
        if self.teacher is None:
            return {"loss": loss}
        taught, _ = target_rows(self.hidden(self.teacher, batch), targets)
        hidden, targets = target_rows(hidden, targets)
        logits = self.model.tokens.logits(hidden), self.teacher.tokens.logits(taught)
        return {"loss": (loss + soft_loss(*logits, counted=targets >= 0)) / 2}

    def totals(self, model: Any, batches: Iterable[Batch]) -> tuple[float, int]:
        """The summed loss in nats, without smoothing, and the number of targets."""
        parts = self.team.collect(
            (float(model.tokens.loss(self.hidden(model, batch), batch[self.targets])), int(self.weight(batch)))
            for batch in batches
        )
        return sum(loss for loss, _ in parts), sum(count for _, count in parts)


class LanguageModelling(TokenPrediction):
    """Causal for a decoder, masked for an encoder. `characters` is the length of the validation text."""

    def __init__(self, model: Decoder | Encoder, characters: int) -> None:
        super().__init__(model)
        self.characters = characters

    def hidden(self, model: Any, batch: Batch) -> Tensor:
        if model.can("continue_text"):
            return model.decode(batch["ids"], Context(causal=True))
        return model.fill(model.hidden(batch["ids"]))

    def evaluate(self, model: Model, batches: Iterable[Batch]) -> dict[str, float]:
        total, count = self.totals(model, batches)
        scores = {"loss": total / count, "score": -total / count}
        if model.can("continue_text"):
            scores["bits_per_character"] = total / math.log(2) / self.characters
        return scores


class Translation(TokenPrediction):
    """`best/` goes by greedy BLEU on `val`. The report adds beam search, and `test` if there is one."""

    targets = "target"
    _MOST_FOR_BLEU = 3000

    def __init__(
        self, model: EncoderDecoder, smoothing: float, val: ParallelCorpus, test: ParallelCorpus | None = None
    ) -> None:
        super().__init__(model)
        self.smoothing, self.splits = smoothing, {"val": val} | ({"test": test} if test else {})

    def hidden(self, model: Any, batch: Batch) -> Tensor:
        earlier = F.pad(batch["target"][:, :-1].clamp(min=0), (1, 0), value=model.config.start_id)
        return model.decode(earlier, model.encode(batch["source"]))

    def evaluate(self, model: Model, batches: Iterable[Batch]) -> dict[str, float]:
        total, count = self.totals(model, batches)
        if not math.isfinite(total):
            return {"loss": total, "score": math.nan}
        val = self.splits["val"]
        val = val.take(torch.arange(min(len(val), self._MOST_FOR_BLEU)).numpy())
        bleu = _bleu(_translate(model, val, quick=True), val, lowercase=True)["score"]
        return {"loss": total / count, "bleu": bleu, "score": bleu - 1e-3 * total / count}

    def report(self, model: Model, batches: Iterable[Batch], source: Source, out: Path) -> dict[str, float]:
        found = {}
        for name, pairs in self.splits.items():
            texts = _translate(model, pairs, quick=False)
            write_report(out / f"{name}-translated.txt", "".join(f"{text}\n" for text in texts).encode())
            found[name] = {"lowercased": _bleu(texts, pairs, True), "cased": _bleu(texts, pairs, False)}
            for each in found[name].values():
                log.info(f"{name}, by beam search: BLEU {each['score']:.2f} ({each['signature']})")
        write_report(out / "bleu.json", (json.dumps(found, indent=1) + "\n").encode(), _is_bleu_report)
        return {f"{name}_beam_bleu": each["lowercased"]["score"] for name, each in found.items()}


def _is_bleu_report(path: Path) -> bool:
    return read_json(path)["val"].keys() == {"lowercased", "cased"}


def _translate(model: Model, pairs: ParallelCorpus, quick: bool) -> list[str]:
    processor, rules = model.processor, model.card.generation or Generation()
    prompts = list(processor.encode(pairs.sources))
    if quick:  # an untrained model rambles on to any limit
        rules = replace(rules, beams=1, max_tokens=int(1.2 * processor.encode(pairs.targets).lengths.max()))
    with torch.autocast(model.device.type, enabled=False):
        written = write_all(optimize(cast(EncoderDecoder, model)), prompts, rules)
    return [" ".join(processor.require_tokenizer().decode(ids).split()) for ids in written]


def _bleu(texts: list[str], pairs: ParallelCorpus, lowercase: bool) -> dict[str, Any]:
    from sacrebleu import BLEU

    metric = BLEU(lowercase=lowercase, force=True)
    return {"score": metric.corpus_score(texts, [list(pairs.targets)]).score, "signature": str(metric.get_signature())}
