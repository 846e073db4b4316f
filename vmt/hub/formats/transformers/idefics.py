"""Idefics 3 and SmolVLM: SigLIP's image tower, and a Llama that reads its tokens."""

from dataclasses import replace
from typing import Any

from vmt.base.errors import require
from vmt.hub.formats.layout import Settings, Table, expect
from vmt.hub.formats.rules import Rule, under
from vmt.hub.formats.transformers import llama
from vmt.hub.formats.transformers.base import LM_HEAD, TransformersLayout
from vmt.hub.formats.transformers.clip import VISION, vision_tower
from vmt.hub.formats.transformers.files.images import read_image_processor
from vmt.hub.formats.transformers.keys import SHOWN_VOCABULARY
from vmt.hub.source import Checkpoint
from vmt.models.vision_language import VisionLanguageConfig

_TOWER = {"hidden_size": 1152, "num_attention_heads": 16, "patch_size": 32, "layer_norm_eps": 1e-6}
_TOWER_FIXED = {"positions": "learned", "num_classes": 0}


class Idefics3(TransformersLayout):
    name, config, processor = "idefics3", VisionLanguageConfig, "Idefics3"
    endings_read = ("ForConditionalGeneration",)
    table = Table(
        vision_tower(_TOWER | {"hidden_act": "gelu_pytorch_tanh"}, _TOWER_FIXED)
        | {"image_token_id": "picture_id", "scale_factor": "shuffle"},
        defaults={"vision_config": None, "image_token_id": 128_257, "scale_factor": 2},
        shown=SHOWN_VOCABULARY,
    )
    body = (
        *under("model.", "", VISION),
        *under("model.text_model.", "", llama.BODY),
        Rule("model.connector.modality_projection.proj", "connector.0"),
        LM_HEAD,
    )

    def stated(self, settings: Settings) -> Settings:
        language = {"rms_norm_eps": 1e-5} if settings.get("text_config") is None else settings["text_config"]
        expect(language, model_type="llama")
        return llama.TABLE.read(language) | self.table.read(settings)

    def inputs(self, checkpoint: Checkpoint, model: Any) -> Settings:
        fields = super().inputs(checkpoint, model)
        require(fields["chat"], f"{checkpoint} has no chat template, so vmt cannot tell how to ask it about a picture")
        image = read_image_processor(checkpoint, self.processor)
        return fields | {"image": image and replace(image, keep_aspect=False)}


class SmolVLM(Idefics3):
    name, processor = "smolvlm", "SmolVLM"
