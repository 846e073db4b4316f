"""DETR: an encoder over a backbone's grid, and a decoder whose queries each find one object."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from vmt.data.labelled import match_classes
from vmt.models.base import Config, EntryPoint, Model, headless_tower
from vmt.models.resnet import ResNetConfig
from vmt.models.swin import PRESETS as SWINS
from vmt.nn.context import Context
from vmt.nn.layers import Layers, initialize
from vmt.ops.positions import extent_sinusoids


@dataclass(frozen=True, kw_only=True)
class DETRConfig(Layers, Config):
    family = "detr"

    backbone: Config = ResNetConfig()  # noqa: RUF009 (it is frozen)
    """A ResNet or a Swin; its head is left off."""
    width: int = 256
    depth: int = 6
    decoder_depth: int = 6
    heads: int = 8
    mlp_ratio: float = 8
    activation: str = "relu"
    norm_eps: float = 1e-5
    post_norm: bool = True
    dropout: float = 0.1
    queries: int = 100
    """The most objects in a picture."""
    num_classes: int = 91
    image_size: int = 800
    """The shorter side of a picture."""

    def build(self) -> "DETR":
        return DETR(self)


_MICRO = {"width": 64, "depth": 1, "decoder_depth": 2, "heads": 4, "mlp_ratio": 2, "queries": 8, "image_size": 64}
PRESETS = {
    "detr_micro": DETRConfig(backbone=ResNetConfig(width=16, depths=(1, 1))).but(**_MICRO, post_norm=False, dropout=0),
    "detr_r50": DETRConfig(),
    "detr_swin_t": DETRConfig(backbone=SWINS["swin_t"]),
}


class Objects(NamedTuple):
    logits: Tensor
    """(..., queries, classes + 1). The last class is no object."""
    boxes: Tensor
    """(..., queries, 4): centre x and y, width and height, as shares of the picture."""


class DETR(Model):
    config: DETRConfig
    abilities = ("detect",)

    def __init__(self, config: DETRConfig) -> None:
        super().__init__(config, classes=config.num_classes)
        backbone, width = headless_tower(config.backbone), config.width
        self.backbone, self.project = backbone, nn.Linear(backbone.embedding_width, width)
        self.encoder = config.make_stack(None)
        self.queries = nn.Parameter(nn.init.normal_(torch.empty(config.queries, width)))
        self.decoder = replace(config, depth=config.decoder_depth).make_stack(None, width, final_norm=False)
        self.norm, self.head = config.make_norm(), self.new_head(config.num_classes)
        hidden = (layer for _ in range(2) for layer in (nn.Linear(width, width), nn.ReLU()))
        self.head_for_boxes = nn.Sequential(*hidden, nn.Linear(width, 4))
        for part in (self.project, self.encoder, self.decoder):
            initialize(part)
        self.update_card(image=backbone.processor.image.whole(config.image_size))

    def entry_points(self) -> dict[str, EntryPoint]:
        return {"model": EntryPoint("unpadded", ("pixels",), ("logits", "boxes"))}

    def new_head(self, classes: int) -> nn.Module:
        return nn.Linear(self.config.width, classes + 1)

    def rows_known(self, ids: list[str], names: list[str]) -> dict[int, int]:
        found = match_classes(names, self.card.labels, self.card.labels)
        known = {row: old[0] for row, old in enumerate(found) if len(old) == 1 and not names[row].isdigit()}
        return known and known | {len(ids): len(self.card.labels)}  # alone, no object would outweigh all else

    def keep_queries(self, rows: Tensor) -> None:
        self.queries = nn.Parameter(self.queries.detach()[rows], self.queries.requires_grad)
        self.config = self.config.but(queries=len(rows))
        self.update_card(architecture=self.config.to_json())

    def forward(self, pixels: Tensor) -> Objects:
        """Rows and columns of zeros below and right of a picture are padding, and change nothing."""
        return self._objects(self._decoded(*self._padded_tokens(pixels))[-1])

    def unpadded(self, pixels: Tensor) -> Objects:
        """The same, for pictures of one shape."""
        return self._objects(self._decoded(*self._tokens(pixels))[-1])

    def each_layer(self, pixels: Tensor) -> tuple[Objects, Tensor]:
        """For training on pictures of one shape.

        What each layer of the decoder finds, along a first dimension; and the head's logits for the encoder's tokens.
        """
        memory, *layers = self._decoded(*self._tokens(pixels))
        return self._objects(torch.stack(layers)), self.head(memory).float()

    def _objects(self, x: Tensor) -> Objects:
        with torch.autocast(x.device.type, enabled=False):  # half precision would be off by pixels
            x = self.norm(x)
            return Objects(self.head(x), self.head_for_boxes(x).sigmoid())

    def _decoded(self, x: Tensor, about: Context) -> list[Tensor]:
        """The encoder's output, then that of each layer of the decoder."""
        memory = self.encoder(x, about)
        ctx = Context(anchors=self.queries[None], memory=(memory, about))
        outputs = [x.new_zeros(x.shape[0], *self.queries.shape)]
        for block in self.decoder.blocks:
            outputs.append(block(outputs[-1], ctx))
        return [memory, *outputs[1:]]

    def _tokens(self, pixels: Tensor) -> tuple[Tensor, Context]:
        planes = self.backbone.feature_map(pixels)
        anchors = extent_sinusoids((planes.shape[2], planes.shape[3]), self.config.width, pixels.device)
        return self.project(planes.flatten(2).mT).float(), Context(anchors=anchors[None])

    def _padded_tokens(self, pixels: Tensor) -> tuple[Tensor, Context]:
        """The backbone sees each picture alone, as convolutions would carry the padding in."""
        if pixels[:, :, -1, -1].any(1).all():
            return self._tokens(pixels)
        alone = [self._tokens(_cropped(picture)[None]) for picture in pixels]
        tokens = pad_sequence([x[0] for x, _ in alone], batch_first=True)
        anchors = pad_sequence([about.anchors[0] for _, about in alone if about.anchors is not None], batch_first=True)
        padding_mask = pad_sequence([x.new_ones(x.shape[1], dtype=torch.bool) for x, _ in alone], batch_first=True)
        return tokens, Context(padding_mask=padding_mask, anchors=anchors)


def _cropped(picture: Tensor) -> Tensor:
    if not picture.any():
        return picture
    used = picture.any(0)
    return picture[:, : used.any(1).nonzero().max() + 1, : used.any(0).nonzero().max() + 1]
