"""open_clip's models. Each tower goes to the core if that covers it, and otherwise to open_clip's own."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from vmt.base.card import ImageInput, TextInput, sides
from vmt.base.errors import VmtError, choose, require
from vmt.hub.formats.layout import Field, Keys, Layout, Settings, Table, Unsupported, expect
from vmt.hub.formats.open_clip_tokenizer import other_repository, read_clip_tokenizer
from vmt.hub.formats.rules import FLAT, ROWS, TRANSPOSED, Rule, block_rules, convert, under
from vmt.hub.formats.timm.layout import native_reader
from vmt.hub.formats.transformers.clip import IMAGE_TOWER
from vmt.hub.formats.transformers.files.images import CLIP_COLOURS
from vmt.hub.source import Checkpoint
from vmt.hub.weights import Tensors, assemble
from vmt.models.base import Model
from vmt.models.clip import CLIPConfig
from vmt.models.open_clip_towers import OpenCLIPImageConfig, OpenCLIPTextConfig
from vmt.models.text_tower import TextTowerConfig
from vmt.models.vit import ViTConfig

_Side = Callable[[Tensors], tuple[Settings, Tensors]]
"""From a tower's tensors, to fields of our config and our tensors. Making one needs no weights."""

_MLP_RATIO = Field("mlp_ratio", lambda ratio, theirs: int(theirs["width"] * ratio) / theirs["width"])
_HEADS = Field("heads", lambda head_width, theirs: theirs["width"] // head_width)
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
    harmless=("hf_tokenizer_name", "tokenizer_kwargs", "proj_bias"),
)
_MODEL = Table(
    {name: name for name in ("embed_dim", "quick_gelu", "vision_cfg", "text_cfg", "multimodal_cfg")},
    defaults={"quick_gelu": False, "text_cfg": None, "multimodal_cfg": None},
    harmless=("custom_text", "init_logit_bias", "init_logit_scale", "nonscalar_logit_scale", "output_dict", "pad_id"),
)
_TIMM_KEYS = ("image_size", "timm_model_name", "timm_model_pretrained", "timm_pool", "timm_proj", "timm_model_kwargs")

_BLOCK = [
    *block_rules("attn.in_proj", "attn.out_proj", ("ln_1", "ln_2"), ("mlp.c_fc", "mlp.c_proj")),
    *map(Rule, ("ls_1.gamma", "ls_2.gamma"), ("attention.gate.weight", "mlp.gate.weight")),
]
_TEXT_RULES = [
    *under("transformer.resblocks.{}.", "text.stack.blocks.{}.", _BLOCK),
    Rule("token_embedding", "text.tokens"),
    Rule("positional_embedding", "text.stack.positions.table"),
    Rule("ln_final", "text.stack.norm"),
    *(Rule(f"text_projection.{leaf}", f"text_projection.{leaf}") for leaf in ("weight", "bias")),
    Rule("text_projection", "text_projection.weight", TRANSPOSED),
]
_IMAGE_RULES = [
    *under("transformer.resblocks.{}.", "image.stack.blocks.{}.", _BLOCK),
    Rule("conv1", "image.patches.project", FLAT),
    Rule("class_embedding", "image.prefix", ROWS),
    Rule("positional_embedding", "image.stack.positions.table"),
    Rule("ln_pre", "image.stack.input_norm"),
    Rule("ln_post", "image.stack.norm"),
    Rule("proj", "image_projection.weight", TRANSPOSED),
]
_CAPTIONING = ("text_decoder.", "map_viz2txt_kv")  # of CoCa and MaMMUT, whose two towers alone are read


class OpenCLIP(Layout):
    name, marker = "open_clip", "open_clip_config.json"

    def read(self, checkpoint: Checkpoint) -> Model:
        settings = checkpoint.json(self.marker)
        stated = _MODEL.read(settings["model_cfg"])
        vision, text = stated["vision_cfg"], stated["text_cfg"] or stated["multimodal_cfg"]
        if stated["multimodal_cfg"] and stated["text_cfg"] and "timm_model_name" in vision:
            raise Unsupported("multimodal_cfg beside a timm tower")
        image = _image_input(settings.get("preprocess_cfg") or {}, sides(vision.get("image_size", 224)))
        tokenizer, pad_id, end_id, clean = read_clip_tokenizer(checkpoint, text)
        towers = _image_side(stated, checkpoint), _text_side(stated, end_id, checkpoint)
        stored = {name: each for name, each in checkpoint.tensors.items() if not name.startswith(_CAPTIONING)}
        tensors: Tensors = {
            name: stored.pop(name).reshape(1) for name in ("logit_scale", "logit_bias") if name in stored
        }
        visual = {name.removeprefix("visual."): stored.pop(name) for name in list(stored) if name.startswith("visual.")}
        textual = {name.removeprefix("text."): each for name, each in stored.items()}
        fields: Settings = {"scoring": "sigmoid" if "logit_bias" in tensors else "softmax"}
        for side, theirs in zip(towers, (visual, textual), strict=True):
            own_fields, own_tensors = side(theirs)
            fields, tensors = fields | own_fields, tensors | own_tensors
        model = assemble(CLIPConfig(**fields, embedding_width=stated["embed_dim"]), tensors, checkpoint)
        model.update_card(image=image, text=TextInput(fields["text"].length, pad_id, clean))
        model.tokenizer = tokenizer
        return model


def _below(prefix: str, tensors: Tensors) -> Tensors:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def _wrapped(stated: Settings, settings: Settings) -> Settings:
    return {"settings": settings, "width": stated["embed_dim"], "quick_gelu": stated["quick_gelu"]}


def _image_side(stated: Settings, origin: object) -> _Side:
    vision: Settings = stated["vision_cfg"]
    size = sides(vision.get("image_size", 224))
    if vision.keys() <= {*_VISION.keys, "patch_dropout"} and isinstance(vision.get("layers", 12), int):
        activation = "quick_gelu" if stated["quick_gelu"] else "gelu"
        config = ViTConfig(**_VISION.read(vision), activation=activation).but(image_size=size)
        return lambda stored: ({"image": config}, convert(stored, _IMAGE_RULES, origin))
    arguments = (vision.get("timm_model_kwargs") or {}) | {"global_pool": vision.get("timm_pool", "avg")}
    plain = vision.keys() <= {*_TIMM_KEYS, "timm_drop", "timm_drop_path"} and vision.get("timm_proj", 1) in (
        None,
        "none",
    )
    if not (plain and (reader := native_reader(vision.get("timm_model_name", ""), arguments))):
        fields = {"image": OpenCLIPImageConfig(**_wrapped(stated, vision)), "project_images": False}
        return lambda stored: (fields, _below("image.body.network.", stored))

    def from_timm(stored: Tensors) -> tuple[Settings, Tensors]:
        tower, tensors = reader({name.removeprefix("trunk."): each for name, each in stored.items()}, size, origin)
        head = {
            f"image_projection.{leaf}": tensors.pop(f"head.{leaf}")
            for leaf in ("weight", "bias")
            if f"head.{leaf}" in tensors
        }
        own = {"image": tower.but(num_classes=0), "project_images": bool(head), "image_projection_bias": len(head) > 1}
        return own, _below("image.", tensors) | head

    return from_timm


def _text_side(stated: Settings, end_id: int, origin: object) -> _Side:
    text: Settings = stated["text_cfg"] or stated["multimodal_cfg"]
    if stated["text_cfg"] and (native := _native_text(text, stated["quick_gelu"], end_id)):
        fields: Settings = {"text": native, "text_projection_bias": text.get("proj_bias", False)}
        return lambda stored: (fields, convert(stored, _TEXT_RULES, origin))
    encoder: Any = text.get("hf_model_name") and _encoder_settings(text["hf_model_name"], origin)
    sizes = {"vocabulary": (encoder or text).get("vocab_size", 49408), "length": text.get("context_length", 77)}
    own: Settings = {"end_id": end_id, "encoder": encoder or None, "is_decoder": not stated["text_cfg"]}
    fields = {"text": OpenCLIPTextConfig(**_wrapped(stated, text), **sizes, **own), "project_texts": False}
    unused = "transformer.embeddings.position_ids"
    return lambda stored: (fields, _below("text.body.network.", {at: it for at, it in stored.items() if at != unused}))


def _native_text(text: Settings, quick_gelu: bool, end_id: int) -> TextTowerConfig | None:
    """The core has CLIP's kind, which is causal and pools at the end token, and SigLIP's, which pools last."""
    rest = dict(text)
    pool, causal = rest.pop("pool_type", "argmax"), not rest.pop("no_causal_mask", False)
    norm, act = rest.pop("norm_kwargs", None) or {"eps": 1e-5}, rest.pop("act_kwargs", None)
    at_end = (pool == "argmax" and end_id == text.get("vocab_size", 49408) - 1) or (pool, rest.pop("eos_id", 0)) == (
        "eos",
        end_id,
    )
    if (
        not (at_end if causal else pool == "last")
        or norm.keys() != {"eps"}
        or act not in (None, {"approximate": "tanh"})
    ):
        return None
    try:
        sizes = _TEXT.read(rest)
    except Unsupported:
        return None
    activation = "quick_gelu" if quick_gelu else "gelu_tanh" if act else "gelu"
    return TextTowerConfig(**sizes, activation=activation, norm_eps=norm["eps"], causal=causal, end_id=end_id)


def _encoder_settings(name: str, origin: object) -> Settings:
    try:
        settings = other_repository(name).json("config.json")
    except VmtError as error:
        raise VmtError(f"{origin} takes its text tower's settings from {name}, but: {error}") from None
    require(find_spec("transformers"), f"for the text tower of {origin}, open_clip needs `pip install transformers`")
    return settings


def _image_input(prepare: Settings, size: tuple[int, int]) -> ImageInput:
    expect(prepare, mode="RGB")
    mode, fill = prepare.get("resize_mode") or "shortest", prepare.get("fill_color") or 0
    keep_aspect = choose("resize_mode", mode, {"shortest": True, "longest": True, "squash": False})
    mean, std = (prepare.get(name) or usual for name, usual in CLIP_COLOURS.items())
    mean, std, fill = (tuple(each) if isinstance(each, list | tuple) else (each,) * 3 for each in (mean, std, fill))
    bilinear = prepare.get("interpolation") == "bilinear"
    colours: Settings = {
        "rounds_scale": size[0] != size[1],
        "mean": mean,
        "std": std,
        "fill": fill if mode == "longest" else None,
    }
    return ImageInput(size, size, keep_aspect, "bilinear" if bilinear else "bicubic", **colours)
