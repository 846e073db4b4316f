"""Any tower of open_clip's that the core does not cover, built by that library. Each ends with its projection."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt.base.card import ImageInput, sides
from vmt.base.errors import VmtError, require
from vmt.models.base import Config, ImageModel, Model
from vmt.models.timm_network import check_timm_request
from vmt.nn.foreign import Foreign, pooled_of, smooth_noise


@dataclass(frozen=True, kw_only=True)
class _TowerConfig(Config):
    settings: dict[str, Any] = field(default_factory=dict)
    """Its `vision_cfg` or `text_cfg`."""
    width: int = 512
    quick_gelu: bool = False

    def network(self, make: Callable[..., nn.Module], **changes: Any) -> nn.Module:
        try:
            return make(self.width, self.settings | changes, self.quick_gelu)
        except (AssertionError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise VmtError(f"open_clip cannot build this model's tower: {error}") from None


@dataclass(frozen=True, kw_only=True)
class OpenCLIPImageConfig(_TowerConfig):
    family = "open_clip_image"

    num_classes: int = 0

    @property
    def image_size(self) -> tuple[int, int]:
        return sides(self.settings.get("image_size", 224))

    def build(self) -> "OpenCLIPImage":
        return OpenCLIPImage(self)


@dataclass(frozen=True, kw_only=True)
class OpenCLIPTextConfig(_TowerConfig):
    family = "open_clip_text"

    vocabulary: int = 49408
    length: int = 77
    end_id: int = 49407
    encoder: dict[str, Any] | None = None
    """The config.json of a tower that open_clip takes from transformers, so that loading needs no network."""
    is_decoder: bool = False
    """Whether it is MaMMUT's one decoder, with `settings` from `multimodal_cfg`."""

    def build(self) -> "OpenCLIPText":
        return OpenCLIPText(self)


class OpenCLIPImage(ImageModel):
    config: OpenCLIPImageConfig

    def __init__(self, config: OpenCLIPImageConfig) -> None:
        from open_clip.model import _build_vision_tower

        super().__init__(config, ImageInput(config.image_size, config.image_size), config.num_classes)
        if name := config.settings.get("timm_model_name"):
            check_timm_request(name, config.settings.get("timm_model_kwargs") or {})
        network = config.network(_build_vision_tower, timm_model_pretrained=False)
        self.body, self.embedding_width = Foreign(network, partial(smooth_noise, config.image_size)), config.width
        self.head = self.new_head(config.num_classes)

    def _fitted(self, pixels: Tensor) -> Tensor:
        size = self.config.image_size
        return (
            pixels if tuple(pixels.shape[2:]) == size else F.interpolate(pixels, size, mode="bilinear", antialias=True)
        )

    def features(self, pixels: Tensor) -> Tensor:
        return pooled_of(self.body(self._fitted(pixels))).float()

    def feature_maps(self, pixels: Tensor) -> list[Tensor]:
        method = partial(self.body.network.forward_intermediates, intermediates_only=True)
        return [each.float() for each in self.body(self._fitted(pixels), method)["image_intermediates"]]


class OpenCLIPText(Model):
    config: OpenCLIPTextConfig

    def __init__(self, config: OpenCLIPTextConfig) -> None:
        from open_clip.model import _build_text_tower

        super().__init__(config)
        self.embedding_width = config.width
        if config.is_decoder:
            from open_clip.mammut_model import _build_multimodal_decoder_tower

            network = config.network(_build_multimodal_decoder_tower)
        elif config.encoder:
            asked = config.encoder | (config.settings.get("hf_model_config") or {})
            require("auto_map" not in asked, "this model's text tower is downloaded code, which vmt does not run")
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "config.json").write_text(json.dumps(config.encoder))
                network = config.network(_build_text_tower, hf_model_name=folder, hf_model_pretrained=False)
        else:
            network = config.network(_build_text_tower, hf_model_name=None)
        if config.is_decoder:
            network.forward = partial(network.forward, mode="contrastive")
        self.body = Foreign(network, partial(_some_ids, config))

    def forward(self, ids: Tensor) -> Tensor:
        """(batch, tokens) to (batch, width)."""
        return pooled_of(self.body(ids)).float()


def _some_ids(config: OpenCLIPTextConfig) -> Tensor:
    ids = torch.randint(4, config.vocabulary - 1, (2, config.length), generator=torch.Generator().manual_seed(0))
    return ids.index_fill(1, torch.tensor([config.length - 1]), config.end_id)
