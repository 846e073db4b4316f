"""The objective of writing about pictures."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from vmt.base.card import Generation
from vmt.base.console import log
from vmt.base.outputs import write_csv
from vmt.data.batches import Batch, Source
from vmt.data.sources.describing import DescribedPictures
from vmt.infer.optimize import optimize
from vmt.infer.writing import write_all
from vmt.models.base import Model
from vmt.ops.prefixes import branching
from vmt.tasks.captioning.metrics import caption_scores, references
from vmt.tasks.captioning.prompts import Parts, Seeing, Seen, prompt_ids, request_for, seen_in
from vmt.tasks.text.objectives import TokenPrediction

_MOST_REPORTED = 2000


class Captioning(TokenPrediction):
    """`best/` goes by the loss. The report writes about the validation pictures, and scores that."""

    shared = 0
    """How many tokens all texts start with. A picture's texts then go through as branches of one row."""

    def seen(self, model: Any, batch: Batch) -> Tensor:
        """(batch, 1, tokens, width)"""
        if "features" not in batch:
            pixels = model.processor.normalize(batch["pixels"])
            return model.look(pixels if model.can("answer") else pixels[:, None])[:, None]
        features = batch["features"][:, None].float()
        return features if model.can("answer") else model.resampler(features)[:, None]

    def hidden(self, model: Any, batch: Batch) -> Tensor:
        ids, seen, shared = batch["ids"], self.seen(model, batch), self.shared
        if not shared or ids.shape[1] * ids.shape[2] > model.config.length:
            rows = ids.flatten(0, 1)
            ctx = model.context(rows, seen.repeat_interleave(ids.shape[1], 0))
            return model.decode(rows, ctx).unflatten(0, ids.shape[:2])
        rows = torch.cat((ids[:, 0, :shared], ids[:, :, shared:].flatten(1)), 1)
        visible, positions = branching(shared, ids.shape[1], ids.shape[2] - shared, ids.device)
        hidden = model.decode(rows, model.context(rows, seen).but(causal=False, visible=visible, positions=positions))
        return F.pad(hidden[:, shared:].unflatten(1, (ids.shape[1], -1)), (0, 0, shared, 0))

    def evaluate(self, model: Model, batches: Iterable[Batch]) -> dict[str, float]:
        total, count = self.totals(model, batches)
        return {"loss": total / count, "score": -total / count}

    def report(self, model: Model, batches: Iterable[Batch], source: Source, out: Path) -> dict[str, float]:
        data, writer = cast(DescribedPictures, source).data, cast(Seeing, model)
        seen: dict[int, Tensor] = {}
        for batch in batches:
            seen |= dict(zip(batch["index"].tolist(), self.seen(writer, batch), strict=True))
            if len(seen) >= _MOST_REPORTED:
                break
        right = {key: texts for key, texts in references(data).items() if key[0] in seen}
        with torch.autocast(model.device.type, enabled=False):
            jobs: list[Parts] = [[Seen(seen[at]), request_for(writer, question)] for at, question in right]
            prompts, rules = [prompt_ids(writer, job) for job in jobs], model.card.generation or Generation()
            written = write_all(optimize(writer), prompts, rules, extras=seen_in(jobs))
        texts = [model.processor.require_tokenizer().decode(ids).strip() for ids in written]
        rows = ((data.paths[picture], question, text) for (picture, question), text in zip(right, texts, strict=True))
        write_csv(out / "val-captions.csv", ("path", "prompt", "text"), rows)
        scores = caption_scores(texts, list(right.values()))
        log.info(f"on the validation pictures: BLEU-4 {scores['bleu']:.1f}, {scores['exact']:.1%} exact")
        return {f"final_{name}": value for name, value in scores.items()}
