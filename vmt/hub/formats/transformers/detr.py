"""DETR, whose backbone is timm's ResNet."""

from typing import Any

from vmt.base.card import IMAGENET_COLOURS, ImageInput
from vmt.base.errors import choose
from vmt.hub.formats.layout import Field, Settings, Table, expect
from vmt.hub.formats.rules import FLAT, Rule, under
from vmt.hub.formats.timm import RESNET, RESNET_DEPTHS
from vmt.hub.formats.transformers.bart import BLOCK, BOTH_STACKS
from vmt.hub.formats.transformers.base import TransformersLayout
from vmt.hub.source import Checkpoint
from vmt.models.detr import DETRConfig
from vmt.models.resnet import ResNetConfig


def _backbone(own: Settings | None, theirs: Settings) -> ResNetConfig:
    expect(own or theirs, output_stride=None)
    return ResNetConfig(depths=choose("backbone", (own or theirs)["backbone"], RESNET_DEPTHS))


class DETR(TransformersLayout):
    name, config = "detr", DETRConfig
    table = Table(
        BOTH_STACKS | {"num_queries": "queries", "backbone_config": Field("backbone", _backbone)},
        defaults={"backbone_config": None},
        implemented={"dilation": False, "position_embedding_type": "sine", "num_channels": 3},
        shown={"num_classes": lambda tensors: len(tensors["head.weight"]) - 1},  # the last row is for no object
    )
    body = (
        *under("model.backbone.conv_encoder.model.", "backbone.", RESNET),
        *under("model.encoder.layers.{}.", "encoder.blocks.{}.", BLOCK),
        *under("model.decoder.layers.{}.", "decoder.blocks.{}.", BLOCK),
        Rule("model.input_projection", "project", FLAT),
        Rule("model.query_position_embeddings.weight", "queries"),
        Rule("model.decoder.layernorm", "norm"),
        Rule("class_labels_classifier", "head"),
        *(Rule(f"bbox_predictor.layers.{layer}", f"head_for_boxes.{2 * layer}") for layer in range(3)),
    )

    def inputs(self, checkpoint: Checkpoint, model: Any) -> Settings:
        prepare = checkpoint.json("preprocessor_config.json")
        expect(prepare, do_resize=True, do_normalize=True, resample=2)
        size = prepare["size"]
        shorter, longer = (size["shortest_edge"], size["longest_edge"]) if isinstance(size, dict) else (size, None)
        mean, std = (tuple(prepare.get(f"image_{name}", usual)) for name, usual in IMAGENET_COLOURS.items())
        return {"image": ImageInput(mean=mean, std=std).whole(shorter, longer or prepare.get("max_size"))}
