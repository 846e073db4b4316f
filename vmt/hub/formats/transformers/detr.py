"""DETR, whose backbone is timm's ResNet."""

from vmt.base.errors import choose
from vmt.hub.formats.layout import Field, Settings, Table, Unsupported, expect
from vmt.hub.formats.rules import FLAT, Rule, under
from vmt.hub.formats.timm.resnet import RESNET, RESNET_DEPTHS
from vmt.hub.formats.transformers.bart import BLOCK, BOTH_STACKS
from vmt.hub.formats.transformers.base import TransformersLayout
from vmt.models.detr import DETRConfig
from vmt.models.resnet import ResNetConfig


def _backbone(own: Settings | None, theirs: Settings) -> ResNetConfig:
    expect(own or theirs, output_stride=None)
    if not (own or theirs).get("backbone"):
        raise Unsupported("a backbone that is not timm's ResNet")
    return ResNetConfig(depths=choose("backbone", (own or theirs)["backbone"], RESNET_DEPTHS))


class DETR(TransformersLayout):
    name, config, processor = "detr", DETRConfig, "Detr"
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
