"""open_clip's CLIP."""

from vmt.base.card import ImageInput, TextInput, sides
from vmt.hub.formats.layout import Field, Keys, Layout, Table, expect
from vmt.hub.formats.rules import FLAT, ROWS, TRANSPOSED, Rule, block_rules, convert, under
from vmt.hub.formats.transformers.clip import IMAGE_TOWER, MEAN, SCALAR, STD
from vmt.hub.source import Checkpoint
from vmt.hub.weights import assemble
from vmt.models.base import Model
from vmt.models.clip import CLIPConfig
from vmt.models.text_tower import TextTowerConfig
from vmt.models.vit import ViTConfig

_MLP_RATIO = Field("mlp_ratio", lambda ratio, theirs: int(theirs["width"] * ratio) / theirs["width"])
_HEADS = Field("heads", lambda head_width, theirs: theirs["width"] // head_width)
_ACTIVATION = Field("activation", lambda quick, _: "quick_gelu" if quick else "gelu")
_LAYERS: Keys = {"width": "width", "layers": "depth", "mlp_ratio": _MLP_RATIO, "ls_init_value": "layer_scale"}
_DEFAULTS = {"layers": 12, "mlp_ratio": 4, "ls_init_value": None}
_VISION = Table(
    _LAYERS | {"head_width": _HEADS, "image_size": "image_size", "patch_size": "patch_size"},
    defaults=_DEFAULTS | {"width": 768, "head_width": 64, "image_size": 224, "patch_size": 16},
    fixed=IMAGE_TOWER | {"norm_eps": 1e-5},
    harmless=("patch_dropout",),
)
_TEXT = Table(
    _LAYERS | {"heads": "heads", "context_length": "length", "vocab_size": "vocabulary"},
    defaults=_DEFAULTS | {"width": 512, "heads": 8, "context_length": 77, "vocab_size": 49408},
    fixed={"norm_eps": 1e-5},
    harmless=(),
)
_MODEL = Table(
    {"embed_dim": "embedding_width", "quick_gelu": _ACTIVATION, "vision_cfg": "image", "text_cfg": "text"},
    defaults={"quick_gelu": False},
    harmless=("custom_text", "init_logit_bias", "init_logit_scale"),
)

_BLOCK = [
    *block_rules("attn.in_proj", "attn.out_proj", ("ln_1", "ln_2"), ("mlp.c_fc", "mlp.c_proj")),
    *map(Rule, ("ls_1.gamma", "ls_2.gamma"), ("attention.gate.weight", "mlp.gate.weight")),
]
_TEXT_RULES = [
    *under("transformer.resblocks.{}.", "text.stack.blocks.{}.", _BLOCK),
    Rule("token_embedding", "text.tokens"),
    Rule("positional_embedding", "text.stack.positions.table"),
    Rule("ln_final", "text.stack.norm"),
    Rule("text_projection", "text_projection.weight", TRANSPOSED),
]
_RULES = [
    *under("visual.transformer.resblocks.{}.", "image.stack.blocks.{}.", _BLOCK),
    Rule("visual.conv1", "image.patches.project", FLAT),
    Rule("visual.class_embedding", "image.prefix", ROWS),
    Rule("visual.positional_embedding", "image.stack.positions.table"),
    Rule("visual.ln_pre", "image.stack.input_norm"),
    Rule("visual.ln_post", "image.stack.norm"),
    Rule("visual.proj", "image_projection.weight", TRANSPOSED),
    *_TEXT_RULES,
    *under("text.", "", _TEXT_RULES),
    *(Rule(name, name, SCALAR) for name in ("logit_scale", "logit_bias")),
]


class OpenCLIP(Layout):
    name, files = "open_clip", ("open_clip_config.json",)

    def read(self, checkpoint: Checkpoint) -> Model:
        settings = checkpoint.json("open_clip_config.json")
        stated, prepare = _MODEL.read(settings["model_cfg"]), settings.get("preprocess_cfg", {})
        vision, text = _VISION.read(stated["image"]), _TEXT.read(stated["text"])
        size, squash = sides(vision.pop("image_size")), prepare.get("resize_mode") == "squash"
        expect(prepare, resize_mode="squash" if squash else "shortest")
        tensors = convert(checkpoint.tensors, _RULES, checkpoint)
        config = CLIPConfig(
            image=ViTConfig(**vision, activation=stated["activation"], image_size=size),
            text=TextTowerConfig(**text, activation=stated["activation"], end_id=text["vocabulary"] - 1),
            embedding_width=stated["embedding_width"],
            scoring="sigmoid" if "logit_bias" in tensors else "softmax",
        )
        model, bilinear = assemble(config, tensors, checkpoint), prepare.get("interpolation") == "bilinear"
        mean, std = tuple(prepare.get("mean", MEAN)), tuple(prepare.get("std", STD))
        image = ImageInput(size, size, not squash, "bilinear" if bilinear else "bicubic", mean=mean, std=std)
        model.update_card(image=image, text=TextInput(config.text.length, pad_id=0, clean="repair"))
        return model
