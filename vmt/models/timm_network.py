"""Any architecture of timm's that the core does not cover, built by that library."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vmt.base.card import IMAGENET_COLOURS, ImageInput, sides
from vmt.base.errors import VmtError, require, some
from vmt.models.base import Config, ImageModel
from vmt.nn.foreign import Foreign, smooth_noise

_NOT_SETTINGS = ("pretrained", "checkpoint", "cache_dir", "features_only", "device", "dtype", "attn_backend")


def check_timm_request(name: str, arguments: Mapping[str, Any]) -> None:
    """A config must not make timm open files or repositories, which could hold pickles."""
    import timm

    known = ":" not in name and timm.is_model(name)
    require(known, f"timm {timm.__version__} has no architecture {name!r}; a newer timm may have it")
    refused = [key for key in arguments if key.startswith(_NOT_SETTINGS) and key != "pretrained_window_sizes"]
    require(not refused, f"vmt does not pass {some(refused)} on to timm")


@dataclass(frozen=True, kw_only=True)
class TimmConfig(Config):
    family = "timm"

    name: str = "convnext_atto"
    arguments: dict[str, Any] = field(default_factory=dict)
    """For `timm.create_model`."""
    image_size: int | tuple[int, int] = 224
    num_classes: int = 1000
    own_head: bool = False
    """Whether the network keeps its own classifier, as that is more than one linear layer."""

    def build(self) -> "TimmNetwork":
        return TimmNetwork(self)


class TimmNetwork(ImageModel):
    config: TimmConfig

    def __init__(self, config: TimmConfig) -> None:
        import timm

        size = sides(config.image_size)
        super().__init__(config, ImageInput(size, size, **IMAGENET_COLOURS), config.num_classes)
        self.size = size
        check_timm_request(config.name, config.arguments)
        own_classes = config.num_classes if config.own_head else 0
        try:
            network: Any = timm.create_model(config.name, **config.arguments | {"num_classes": own_classes})
        except (AssertionError, KeyError, TypeError, ValueError) as error:
            raise VmtError(f"timm cannot build {config.name} with {config.arguments}: {error!r}") from None
        self.body = Foreign(network, partial(smooth_noise, self.size))
        about = network.pretrained_cfg
        self.least_side = math.inf if about.get("fixed_input_size") else (about.get("min_input_size") or [64])[-1]
        self.embedding_width = getattr(network, "head_hidden_size", network.num_features)
        if config.arguments.get("global_pool") == "catavgmax" and self.embedding_width == network.num_features:
            self.embedding_width *= 2
        self.head = self.new_head(0 if own_classes else config.num_classes)

    def _run(self, pixels: Tensor, function: Callable[[Tensor], Any] | None = None) -> Any:
        """Pictures of a size that the network cannot take are scaled to its own."""
        if tuple(pixels.shape[2:]) == self.size:
            return self.body(pixels, function)
        if min(pixels.shape[2:]) >= self.least_side:
            with suppress(AssertionError):  # how timm says that its patches or windows do not divide a side
                return self.body(pixels, function)
        return self.body(F.interpolate(pixels, self.size, mode="bilinear", antialias=True), function)

    def features(self, pixels: Tensor) -> Tensor:
        network = self.body.network

        def before_head(x: Tensor) -> Tensor:
            return network.forward_head(network.forward_features(x), pre_logits=True)

        return self._run(pixels, before_head if self._has_own_head else None).float()

    @property
    def _has_own_head(self) -> bool:
        return self.config.own_head and bool(self.config.num_classes)

    def forward(self, pixels: Tensor) -> Tensor:
        return self._run(pixels).float() if self._has_own_head else super().forward(pixels)

    def feature_maps(self, pixels: Tensor) -> list[Tensor]:
        network = self.body.network
        require(hasattr(network, "forward_intermediates"), f"timm gives no intermediate features of {self.config.name}")
        maps = self._run(pixels, partial(network.forward_intermediates, intermediates_only=True))
        return [each.float() for each in maps]

    def feature_map(self, pixels: Tensor) -> Tensor:
        last = self.feature_maps(pixels)[-1]
        fits = last.ndim == 4 and last.shape[1] == self.embedding_width
        require(fits, f"the last grid of {self.config.name} is not what its head sees, so it cannot be a backbone here")
        return last

    def rows_known(self, ids: list[str], names: list[str]) -> dict[int, int]:
        return {} if self._has_own_head else super().rows_known(ids, names)

    def relabel(self, ids: list[str], names: list[str], multi_label: bool = False, extend: bool = False) -> None:
        if self._has_own_head:
            require(not extend, f"the classifier of {self.config.name} is not one linear layer, so it cannot grow")
            with torch.random.fork_rng([]):
                bare = TimmNetwork(self.config.but(own_head=False, num_classes=0)).to(self.device).train(self.training)
            bare.load_state_dict(self.state_dict(), strict=False)
            self.body, self.config, self.embedding_width = bare.body, bare.config, bare.embedding_width
            self.update_card(labels=[], label_ids=[])
        super().relabel(ids, names, multi_label, extend)
