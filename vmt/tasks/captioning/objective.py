"""The objective of writing about pictures."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from vmt.base.card import Generation
from vmt.base.console import log
from vmt.base.outputs import write_csv
from vmt.data.batches import Batch, Source
from vmt.data.sources.describing import DescribedPictures
from vmt.infer.optimize import optimize
from vmt.infer.writing import write_all
from vmt.models.base import Model
from vmt.models.flamingo import Flamingo
from vmt.tasks.captioning.metrics import caption_scores, prompt_ids, references
from vmt.tasks.text.objectives import TokenPrediction

_MOST_REPORTED = 2000


class Captioning(TokenPrediction):
    """`best/` goes by the loss. The report writes about the validation pictures, and scores that."""

    def seen(self, model: Flamingo, batch: Batch) -> Tensor:
        """(batch, 1, latents, width)"""
        if "features" in batch:
            return model.resampler(batch["features"][:, None].float())[:, None]
        return model.look(model.processor.normalize(batch["pixels"])[:, None])[:, None]

    def hidden(self, model: Any, batch: Batch) -> Tensor:
        ids = batch["ids"].flatten(0, 1)
        seen = self.seen(model, batch).repeat_interleave(batch["ids"].shape[1], 0)
        return model.decode(ids, model.context(ids, seen)).unflatten(0, batch["ids"].shape[:2])

    def evaluate(self, model: Model, batches: Iterable[Batch]) -> dict[str, float]:
        total, count = self.totals(model, batches)
        return {"loss": total / count, "score": -total / count}

    def report(self, model: Model, batches: Iterable[Batch], source: Source, out: Path) -> dict[str, float]:
        data, writer = cast(DescribedPictures, source).data, cast(Flamingo, model)
        seen: dict[int, Tensor] = {}
        for batch in batches:
            seen |= dict(zip(batch["index"].tolist(), self.seen(writer, batch), strict=True))
            if len(seen) >= _MOST_REPORTED:
                break
        right = {key: texts for key, texts in references(data).items() if key[0] in seen}
        with torch.autocast(model.device.type, enabled=False):
            prompts = [prompt_ids(writer, ["", question]) for _, question in right]
            extras = {"seen": torch.stack([seen[picture] for picture, _ in right])}
            written = write_all(optimize(writer), prompts, model.card.generation or Generation(), extras=extras)
        texts = [model.processor.require_tokenizer().decode(ids).strip() for ids in written]
        rows = ((data.paths[picture], question, text) for (picture, question), text in zip(right, texts, strict=True))
        write_csv(out / "val-captions.csv", ("path", "prompt", "text"), rows)
        scores = caption_scores(texts, list(right.values()))
        log.info(f"on the validation pictures: BLEU-4 {scores['bleu']:.1f}, {scores['exact']:.1%} exact")
        return {f"final_{name}": value for name, value in scores.items()}
