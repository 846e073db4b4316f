"""The objective of matching pictures with their captions."""

import copy
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import cast

import torch
from torch import Tensor

from vmt.base.hardware import seed_device
from vmt.data.batches import Batch
from vmt.data.sources.pictures import CaptionedPictures
from vmt.models.base import Model
from vmt.models.clip import CLIP
from vmt.ops.contrastive import sigmoid_loss, softmax_loss
from vmt.tasks.contrastive.metrics import recall
from vmt.train.objective import Metrics, Objective

_LARGEST_SCALE = math.log(100)


class Contrastive(Objective):
    """The loss that the model's `scoring` names.

    With `keep` above 0, what is evaluated and saved as best is a blend that holds this share of the
    starting weights. It keeps much of what the model knew, and most of what it gains (Wortsman et al. 2022).
    """

    model: CLIP
    collects = True

    def __init__(self, model: CLIP, val: CaptionedPictures | None = None, keep: float = 0.0) -> None:
        super().__init__(model)
        self.val, self.keep = val, keep
        trained = ((name, each) for name, each in model.named_parameters() if each.requires_grad)
        self.start = {name: each.detach().cpu().clone() for name, each in trained} if keep else {}

    def embed(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """(batch, width) of pictures, and (batch * each, width) of captions."""
        images = self.model.encode_image(self.model.processor.normalize(batch["pixels"]))
        return images, self.model.encode_text(batch["ids"].flatten(0, 1))

    def compare(self, images: Tensor, texts: Tensor, batch: Batch) -> Metrics:
        captions, index = batch["captions"], batch["index"]
        matches = (captions[:, :, None] == captions.flatten()).any(1)
        matches |= index[:, None] == index.repeat_interleave(captions.shape[1])
        logits = self.model.logits(images, texts)
        if self.model.config.scoring == "sigmoid":
            return {"loss": sigmoid_loss(logits, matches)}
        excess = (self.model.logit_scale - _LARGEST_SCALE).clamp(min=0)  # left free, the scale runs away
        return {"loss": softmax_loss(logits / excess.exp(), matches)}

    def loss(self, batch: Batch) -> Metrics:
        return self.compare(*self.embed(batch), batch)

    def backward(self, batch: Batch, rows: int, scale: Callable[[Tensor], Tensor]) -> Metrics:
        """The whole batch's gradient, with one part's activations in memory at a time (Gao et al. 2021).

        All parts but the last are embedded twice: to learn what the loss wants of their embeddings,
        then, with the same random draws, to pass that on to the weights.
        """
        team = self.team
        *early, last = team.split(batch, rows)
        seed = int(torch.randint(1 << 62, ())) if early else 0

        def embed(part: Batch, number: int) -> tuple[Tensor, Tensor]:
            if early:
                seed_device(self.model.device, seed + number)
            with self.model.autocast():
                return self.embed(part)

        def whole_loss() -> Metrics:
            images, texts = map(torch.cat, zip(*held, embed(last, len(early)), strict=True))
            texts = team.whole_batch(texts.unflatten(0, (len(images), -1))).flatten(0, 1)
            ids = {name: team.whole_batch(batch[name]) for name in ("captions", "index")}
            return self.compare(team.whole_batch(images), texts, ids)

        def replay(number: int) -> Tensor:
            pairs = zip(embed(early[number], number), held[number], strict=True)
            return torch.stack([(new * cast(Tensor, old.grad)).sum() for new, old in pairs]).sum()

        with torch.no_grad():
            found = [team.run(partial(embed, part, number), last=False) for number, part in enumerate(early)]
        held = [[each.requires_grad_() for each in pair] for pair in found]
        metrics = team.run(whole_loss, last=not early)
        scale(metrics["loss"]).backward()
        for number in range(len(early)):
            team.run(partial(replay, number), last=number == len(early) - 1).backward()
        return {name: value.detach() for name, value in metrics.items()}

    def as_delivered(self, model: Model) -> Model:
        if not self.keep:
            return model
        blended = copy.deepcopy(model)
        for name, start in self.start.items():
            blended.get_parameter(name).data.lerp_(start.to(model.device), self.keep)
        return blended

    def evaluate(self, model: Model, batches: Iterable[Batch]) -> dict[str, float]:
        assert self.val is not None, "evaluation needs the validation captions"
        data = self.val.data
        images = torch.zeros(len(data), model.embedding_width)
        read = torch.zeros(len(data), dtype=torch.bool)
        for index, rows in self.team.collect(
            (batch["index"].cpu(), model.encode_image(model.processor.normalize(batch["pixels"])).cpu())
            for batch in batches
        ):
            images[index], read[index] = rows, True
        parts = (model.processor.pad(self.val.ids, part) for part in torch.arange(len(self.val.ids)).split(128))
        texts = torch.cat([model.encode_text(ids.to(model.device)).cpu() for ids in parts])
        found = recall(images, texts, self.val.pairs, read)
        scores = {f"{way}_r{top}": value for way, values in found.items() for top, value in values.items()}
        finite = images.isfinite().all() and texts.isfinite().all()
        return scores | {"score": sum(scores.values()) / len(scores) if finite else math.nan}
