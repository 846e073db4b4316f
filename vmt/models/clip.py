"""The two-tower model of pictures and text: CLIP, SigLIP, and any pairing of our towers."""

import copy
import math
from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt.base.card import later
from vmt.base.errors import VmtError, require
from vmt.models.base import Config, ImageModel, Model, headless_tower
from vmt.models.open_clip_towers import OpenCLIPTextConfig
from vmt.models.text import example_ids
from vmt.models.text_tower import TextTowerConfig
from vmt.models.vit import PRESETS as VITS
from vmt.models.vit import ViTConfig


@dataclass(frozen=True, kw_only=True)
class CLIPConfig(Config):
    family = "clip"

    image: Config = VITS["vit_b32"]
    """Any model of pictures; its head is left off."""
    text: TextTowerConfig | OpenCLIPTextConfig = TextTowerConfig(width=512, heads=8)  # noqa: RUF009 (it is frozen)
    embedding_width: int = 512
    project_images: bool = True
    image_projection_bias: bool = later(False)
    project_texts: bool = later(True)
    text_projection_bias: bool = False
    scoring: Literal["softmax", "sigmoid"] = "softmax"
    """Which loss the model is trained with. The sigmoid one has a bias."""

    def build(self) -> "CLIP":
        return CLIP(self)


@dataclass(frozen=True, kw_only=True)
class MatcherConfig(Config):
    family = "matcher"

    image: Config = VITS["vit_b32"]
    embedding_width: int = 512
    project_images: bool = True
    image_projection_bias: bool = later(False)
    num_classes: int = 0

    def build(self) -> "Matcher":
        return Matcher(self)


def _as_published(patch_size: int) -> CLIPConfig:
    image = ViTConfig(width=768, heads=12, patch_size=patch_size, patch_bias=False, pool="token", input_norm=True)
    return CLIPConfig(image=image.but(positions="learned"))


_SMALL_TEXT = TextTowerConfig(width=128, depth=2, heads=2, vocabulary=8192, length=64)
PRESETS = {
    "clip_micro": CLIPConfig(image=VITS["vit_micro"], text=_SMALL_TEXT.but(width=64, mlp_ratio=2), embedding_width=64),
    "clip_tiny": CLIPConfig(
        image=ViTConfig(width=128, depth=2, heads=2, image_size=64, patch_size=8),
        text=_SMALL_TEXT.but(positions="rotary", dropout=0.1),
        embedding_width=128,
    ),
    "clip_b32": _as_published(32),
    "clip_b16": _as_published(16),
}


def _unit(rows: Tensor) -> Tensor:
    return F.normalize(rows.float(), dim=-1)


def _image_side(config: CLIPConfig | MatcherConfig) -> tuple[ImageModel, nn.Module]:
    tower = headless_tower(config.image)
    if config.project_images:
        return tower, nn.Linear(tower.embedding_width, config.embedding_width, config.image_projection_bias)
    require(tower.embedding_width == config.embedding_width, "without a projection, the widths must be equal")
    return tower, nn.Identity()


class CLIP(Model):
    config: CLIPConfig
    abilities = ("embed", "match")

    def __init__(self, config: CLIPConfig) -> None:
        super().__init__(config)
        require(config.scoring in ("softmax", "sigmoid"), f"unknown scoring {config.scoring!r}")
        self.embedding_width = config.embedding_width
        self.image, self.image_projection = _image_side(config)
        self.text = config.text.build()
        self.packs_texts = self.text.packs_texts
        sizes = self.text.embedding_width, config.embedding_width, config.text_projection_bias
        self.text_projection = nn.Linear(*sizes) if config.project_texts else nn.Identity()
        sigmoid = config.scoring == "sigmoid"
        # Not scalars, which FSDP2 rejects.
        self.logit_scale = nn.Parameter(torch.full((1,), math.log(10 if sigmoid else 1 / 0.07)))
        self.logit_bias = nn.Parameter(torch.full((1,), -5.0)) if sigmoid else None
        self.update_card(image=self.image.card.image)

    @property
    def inputs(self) -> tuple[str, ...]:
        return ("image", "text")

    @property
    def towers(self) -> list[Model]:
        return [self.image, self.text]

    def example_inputs(self, batch: int) -> dict[str, Tensor]:
        text = self.config.text
        ids = example_ids(self, text.vocabulary, batch, text.length)
        ids[0, text.length // 2 - 1] = ids[1:, -1] = text.end_id
        return super().example_inputs(batch) | {"ids": ids}

    def encode_image(self, pixels: Tensor) -> Tensor:
        return _unit(self.image_projection(self.image.features(pixels)))

    def feature_maps(self, pixels: Tensor) -> list[Tensor]:
        return self.image.feature_maps(pixels)

    def encode_text(self, ids: Tensor) -> Tensor:
        return _unit(self.text_projection(self.text(ids)))

    def logits(self, images: Tensor, texts: Tensor) -> Tensor:
        """(pictures, texts), from their embeddings."""
        with torch.autocast(images.device.type, enabled=False):  # the scale would magnify any rounding
            scaled = images @ texts.T * self.logit_scale.exp()
        return scaled if self.logit_bias is None else scaled + self.logit_bias

    def forward(self, pixels: Tensor, ids: Tensor) -> Tensor:
        return self.logits(self.encode_image(pixels), self.encode_text(ids))

    def part_for(self, inputs: str) -> Self:
        part = copy.copy(self)
        part._modules = {name: module for name, module in self._modules.items() if name.startswith(inputs)}
        return part

    def with_head(self, weight: Tensor, bias: Tensor) -> "Matcher":
        """The image side, sharing its weights, under a head of (classes, embedding_width)."""
        config = self.config
        shared = {
            name: getattr(config, name) for name in ("embedding_width", "project_images", "image_projection_bias")
        }
        matcher = MatcherConfig(image=config.image, num_classes=len(weight)).but(**shared)
        with torch.random.fork_rng([]):  # its starting weights are replaced, and must cost the caller no draws
            classifier = Matcher(matcher, (self.image, self.image_projection)).to(self.device)
        classifier.head.load_state_dict({"weight": weight, "bias": bias})
        classifier.card = replace(classifier.card, image=self.card.image)
        classifier.source = self.source
        return classifier


class Matcher(ImageModel):
    """A linear head on an image tower's unit embedding: a zero-shot classifier without its text tower."""

    labels_from_text = True

    def __init__(self, config: MatcherConfig, image_side: tuple[ImageModel, nn.Module] | None = None) -> None:
        super().__init__(config, classes=config.num_classes)
        self.embedding_width = config.embedding_width
        self.image, self.image_projection = image_side or _image_side(config)
        self.head = self.new_head(config.num_classes)
        self.update_card(image=self.image.card.image)

    def features(self, pixels: Tensor) -> Tensor:
        return _unit(self.image_projection(self.image.features(pixels)))

    def feature_maps(self, pixels: Tensor) -> list[Tensor]:
        return self.image.feature_maps(pixels)


def image_tower(model: Model) -> ImageModel:
    """The part of `model` that reads pictures, with the whole's preprocessing."""
    tower = model.image if isinstance(model, CLIP | Matcher) else model
    if not isinstance(tower, ImageModel):
        raise VmtError(f"a {model.config.family} model does not take pictures")
    tower.update_card(image=model.card.image)
    tower.source = model.source
    return tower
