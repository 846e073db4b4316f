"""Reading and writing, as they follow from the declaration of one of transformers' layouts."""

from collections.abc import Iterator, Sequence
from typing import Any

from vmt.base.card import Card, TextInput
from vmt.base.errors import require, some
from vmt.hub.formats.layout import Layout, Settings, Table, Unsupported, naming
from vmt.hub.formats.rules import Rule, convert, revert, under
from vmt.hub.formats.transformers.files.generation import read_generation
from vmt.hub.formats.transformers.files.images import read_image_processor
from vmt.hub.formats.transformers.files.labels import read_labels
from vmt.hub.formats.transformers.files.sentences import SentenceModules
from vmt.hub.formats.transformers.files.tokenizer import read_chat, read_text_tokenizer
from vmt.hub.formats.transformers.files.writing import card_settings
from vmt.hub.source import Checkpoint
from vmt.hub.weights import Tensors, assemble, skeleton
from vmt.models.base import Config, Model

# Kernels and positions that are written as others with the same outputs.
_WRITTEN_AS = {"plain": "fused", "sinusoidal": "learned", "learned_antialiased": "learned"}
# A tower's head is left off, `overflows_fp16` only advises a device, and a near epsilon may do.
_NOT_COMPARED = ("num_classes", "overflows_fp16", "norm_eps")
_OTHER_CODE = ("auto_map", "quantization_config", "pruned_heads", "add_cross_attention", "per_layer_config")
_LM_WEIGHT = "tokens.readout.weight"
LM_HEAD = Rule("lm_head.weight", _LM_WEIGHT)


class TransformersLayout(Layout):
    """`name` is the `model_type`."""

    processor, tokenizer = "ViT", ""
    """The classes that prepare its inputs, where its files name none."""
    config: type[Config]
    table: Table
    body: Sequence[Rule]
    head: Sequence[Rule] = ()
    prefix = ""
    """Under which a model with a head keeps the body's tensors."""
    stem = ""
    """How the names of their classes start. A layout without one is only read."""
    ending = "Model"
    """How the name of the class that is written ends, unless the model has labels."""
    endings_read: tuple[str, ...] = ("",)
    """Classes whose names end otherwise have heads that vmt lacks. By default, the tensors alone decide."""

    def architecture(self, config: Any) -> str:
        return self.stem + ("ForImageClassification" if getattr(config, "num_classes", 0) else self.ending)

    def rules(self, settings: Settings) -> list[Rule]:
        """Either form of the body is read. The one that is written comes first."""
        nested, bare = under(self.prefix, "", self.body), settings.get("architectures") == [f"{self.stem}Model"]
        return [*self.body, *nested, *self.head] if bare else [*nested, *self.body, *self.head]

    def read_tensors(self, stored: Tensors, settings: Settings, origin: object) -> Tensors:
        tensors = convert(stored, self.rules(settings), origin)
        if _LM_WEIGHT in tensors and tensors[_LM_WEIGHT].equal(tensors["tokens.weight"]):
            del tensors[_LM_WEIGHT]  # it is tied
        return tensors

    def inputs(self, checkpoint: Checkpoint, model: Any) -> Settings:
        """The fields of the card that say how to use the model."""
        if "text" not in model.inputs:
            return {"image": read_image_processor(checkpoint, self.processor)}
        model.tokenizer = read_text_tokenizer(checkpoint, self.tokenizer)
        text = TextInput(model.config.length, model.config.pad_id, padding="longest")
        if not model.can("generate"):
            return {"text": text}
        chat = read_chat(checkpoint) if model.can("continue_text") else None
        return {"text": text, "generation": read_generation(checkpoint, model), "chat": chat}

    def stated(self, settings: Settings) -> Settings:
        """The fields of our config that config.json gives."""
        return self.table.read(settings)

    def further_modules(self, checkpoint: Checkpoint) -> SentenceModules:
        if checkpoint.has("modules.json"):
            raise Unsupported(f"sentence-transformers' pooling on a {self.name} model")
        return SentenceModules()

    def adapt(self, config: Any, tensors: Tensors) -> tuple[Any, Tensors]:
        """For writing: a model with the same outputs that is nearer to theirs."""
        return config, tensors

    def recognises(self, checkpoint: Checkpoint) -> bool:
        return checkpoint.model_type == self.name

    def read(self, checkpoint: Checkpoint) -> Model:
        settings = checkpoint.json("config.json")
        for kind in settings.get("architectures") or ():
            require(kind.endswith(self.endings_read), f"{checkpoint} is a {kind}, whose head vmt does not implement")
        for name in _OTHER_CODE:
            if settings.get(name):
                raise Unsupported(name)
        further = self.further_modules(checkpoint)
        stated = self.stated(settings) | further.fields
        if not checkpoint.weights_are_here:  # so that the other files can refuse it before they are downloaded
            self.inputs(checkpoint, skeleton(self.config(**stated)))
        tensors = self.read_tensors(checkpoint.tensors, settings, checkpoint) | further.tensors
        shown = {name: show(tensors) for name, show in self.table.shown.items()}
        model = assemble(self.config(**stated | shown), tensors, checkpoint)
        model.update_card(**self.inputs(checkpoint, model), **read_labels(settings, len(model.card.labels)))
        return model

    def represent(self, config: Config, card: Card, tensors: Tensors) -> tuple[Settings, Tensors]:
        """Their settings and tensors. It refuses unless the config survives a round trip and each tensor has a rule."""
        config, tensors = self.adapt(config, tensors)
        settings = {"model_type": self.name, "architectures": [self.architecture(config)], **self.table.write(config)}
        settings |= card_settings(card, config)
        with naming("its config"):
            again = self.config(**self.stated(settings))
        shown = self.table.shown.keys() - self.table.fixed.keys()
        lost = dict.fromkeys(_lost(config, again, self.table.fixed, [*shown, *_NOT_COMPARED]))
        require(not lost, some(lost))
        return settings, revert(tensors, self.rules(settings))


def _lost(config: Config, again: Config, fixed: Settings, skipped: list[str]) -> Iterator[str]:
    """The choices, and the numbers that the layout fixes, that differ.

    Other numbers have several spellings, such as None for the usual one. `export` compares outputs for those.
    """
    for name, value in vars(config).items():
        back = getattr(again, name)
        if isinstance(value, Config):
            yield from _lost(value, back, {}, skipped)
        elif name in skipped or _WRITTEN_AS.get(value, value) == back:
            continue
        elif isinstance(value, str):
            yield f"no {value} {name}"
        elif isinstance(value, bool) or name in fixed:
            yield f"no place for {name}={value}"
