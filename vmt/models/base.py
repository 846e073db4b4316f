"""What all families share: a config that is stored as JSON, and a model that carries its card."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt.base.card import Card, ImageInput, stated_fields, with_tuples
from vmt.base.errors import VmtError, choose, require
from vmt.base.hardware import autocast, pick_precision
from vmt.data.processor import Processor
from vmt.data.text import Tokenizer

FAMILIES: dict[str, type["Config"]] = {}
ABILITIES = {
    "classify": "`forward` gives a logit for each of the card's labels",
    "embed": "`encode_image` or `encode_text` gives unit vectors",
    "match": "it embeds pictures and text in one space, and `logits` compares them",
    "detect": "`forward` gives `Objects`",
    "fill_masks": "`forward` gives logits for each token of a masked text",
    "generate": "it is a `Writer`",
    "continue_text": "what it generates goes on from its prompt",
    "translate": "what it generates is a new text, given a source",
    "caption": "what it generates is about pictures",
    "answer": "it reads pictures within the turns of its chat template, and follows instructions about them",
}
"""What a model may state that it can do. Code that uses models asks this, and never which family one is."""


@dataclass(frozen=True, kw_only=True)
class Config:
    """A subclass that names its `family` can be saved and loaded, wherever it is defined."""

    family: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "family" in vars(cls):
            FAMILIES[cls.family] = cls

    def build(self) -> "Model":
        raise NotImplementedError

    def but(self, **changes: Any) -> Self:
        """A changed copy. A name such as `text.depth` reaches into a part's config."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        for name, value in sorted(with_tuples(changes).items()):
            outer, _, inner = name.partition(".")
            current = choose(f"{self.family} setting", outer, values)
            require(not inner or isinstance(current, Config), f"{outer} has no settings of its own")
            numeric = isinstance(current, int | float) and not inner
            require(not (numeric and isinstance(value, str)), f"{outer} must be a number, not {value!r}")
            values[outer] = current.but(**{inner: value}) if inner else value
        return replace(self, **values)

    def to_json(self) -> dict[str, Any]:
        values = {name: it.to_json() if isinstance(it, Config) else it for name, it in stated_fields(self).items()}
        return {"family": self.family, **values}

    @staticmethod
    def from_json(content: dict[str, Any]) -> "Config":
        values: dict[str, Any] = {
            name: Config.from_json(value) if isinstance(value, dict) and "family" in value else value
            for name, value in content.items()
        }
        return choose("model family", values.pop("family", ""), FAMILIES)().but(**values)


class EntryPoint(NamedTuple):
    """A method that can be exported, with names for the tensors that it takes and gives."""

    method: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class Model(nn.Module):
    """The base of all families: a torch module that carries its `config`, its `card` and any `tokenizer`."""

    abilities: ClassVar[tuple[str, ...]] = ()
    """Names from `ABILITIES`, or those that a task of your own asks for."""
    embedding_width = 0
    """The width of what `head` and the `encode_` methods see. `relabel` needs it."""
    head: nn.Module
    """Of a model that can classify."""
    tokenizer: Tokenizer | None = None
    overflows_fp16 = False
    labels_from_text = False
    """Whether its head was made from prompts, so that a half means nothing for its sigmoid scores."""
    packs_texts: bool = False
    """Whether `encode_text` skips padding and reads shared prefixes once, so that texts need no sorting by length."""
    source: str | Path | None = None
    """The hub id or folder that the weights came from; for an adapter, its base."""
    rounded: dict[str, Tensor] | None = None
    """Of a model optimized as `fastest`: the weights to save."""

    def __init__(self, config: Config, image: ImageInput | None = None, classes: int = 0) -> None:
        super().__init__()
        self.config = config
        numbers = [str(index) for index in range(classes)]
        self.card = Card(config.to_json(), image, labels=numbers, label_ids=numbers)

    def can(self, ability: str) -> bool:
        """Whether it has the ability as it is. To classify, it also needs labels."""
        return ability in self.abilities and (ability != "classify" or bool(self.card.labels))

    @property
    def inputs(self) -> tuple[str, ...]:
        """The kinds of input that it reads."""
        return self.card.inputs

    def entry_points(self) -> dict[str, EntryPoint]:
        """What export writes, by each file's name. By default, the model's classifier or else its embeddings."""
        reads = {kind: {"image": "pixels", "text": "ids"}.get(kind, kind) for kind in self.inputs}
        if self.can("classify"):
            return {"model": EntryPoint("forward", tuple(reads.values()), ("logits",))}
        entries = {kind: EntryPoint(f"encode_{kind}", (reads[kind],), ("vectors",)) for kind in reads}
        return {kind if len(reads) > 1 else "model": each for kind, each in entries.items() if self.can("embed")}

    def example_inputs(self, batch: int) -> dict[str, Tensor]:
        """Random inputs for the entry points, by name. For images, smooth noise."""
        require(
            "image" in self.inputs, f"to be exported, a {self.config.family} model needs `example_inputs` of its own"
        )
        blotches = F.interpolate(torch.rand(batch, 3, 12, 12), self.processor.image.size, mode="bilinear")
        return {"pixels": self.processor.normalize((255 * blotches).byte().permute(0, 2, 3, 1))}

    @property
    def processor(self) -> Processor:
        """The model's own preprocessing: `images(pictures)` and `texts(texts)` give its inputs."""
        return Processor(self.card, self.tokenizer, "image" in self.inputs)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def precision(self) -> torch.dtype:
        """The fastest type for this model's matmuls where it is."""
        return pick_precision(self.device, allow_fp16=not self.overflows_fp16)

    def autocast(self) -> torch.autocast:
        return autocast(self.device, self.precision)

    def update_card(self, **changes: Any) -> None:
        """Change the card, for instance its `image` preprocessing or its `labels` and `label_ids`."""
        self.card = replace(self.card, **changes)

    def encode_image(self, pixels: Tensor) -> Tensor:
        """(batch, 3, height, width) to (batch, width), in rows of unit length."""
        raise VmtError(f"a {self.config.family} model does not embed pictures")

    def encode_text(self, ids: Tensor) -> Tensor:
        """(batch, tokens) to (batch, width), in rows of unit length."""
        raise VmtError(f"a {self.config.family} model does not embed text")

    @property
    def towers(self) -> list["Model"]:
        """The parts that each run from an input to the output."""
        return [self]

    def part_for(self, inputs: str) -> Self:
        """A view that holds no more than what reads these inputs."""
        return self

    def new_head(self, classes: int) -> nn.Module:
        require(classes >= 0, f"num_classes cannot be {classes}")
        return nn.Linear(self.embedding_width, classes) if classes else nn.Identity()

    def rows_known(self, ids: list[str], names: list[str]) -> dict[int, int]:
        """Map each new class's row to its row in the present head. It is empty unless the head knows them all."""
        known = {class_id: row for row, class_id in enumerate(self.card.label_ids)}
        # Numbers for ids may be no more than the order of another data set's classes.
        if all(class_id in known and not class_id.isdigit() for class_id in ids):
            return {row: known[class_id] for row, class_id in enumerate(ids)}
        return {}

    def relabel(self, ids: list[str], names: list[str], multi_label: bool = False, extend: bool = False) -> None:
        """Give the model a head for these classes. It starts at zero, but for the classes that it knew.

        With `extend`, it keeps all its classes, and the others follow them.
        """
        if extend:
            every = dict(zip([*self.card.label_ids, *ids], [*self.card.labels, *names], strict=True))
            ids, names = list(every), list(every.values())
        old = self.head.state_dict()
        known = self.rows_known(ids, names) | {row: row for row in range(len(self.card.labels) * extend)}
        self.head = self.new_head(len(ids)).to(self.device)
        for name, values in self.head.state_dict().items():
            values.zero_()
            if known:
                values[list(known)] = old[name][list(known.values())]
        self.config = self.config.but(num_classes=len(ids))
        self.update_card(
            architecture=self.config.to_json(), labels=names, label_ids=ids, multi_label=multi_label, threshold=None
        )
        self.update_card(regression=False)


class ImageModel(Model):
    """An image tower, with a classifier head if it has labels."""

    abilities = ("classify", "embed")

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.card.inputs or ("image",)  # a checkpoint may lack its preprocessing

    def features(self, pixels: Tensor) -> Tensor:
        """(batch, 3, height, width) to (batch, embedding_width): what the head sees."""
        return self.tokens(pixels).mean(1)

    def feature_map(self, pixels: Tensor) -> Tensor:
        """(batch, embedding_width, rows, columns): the last and coarsest grid."""
        raise VmtError(f"a {self.config.family} model gives no grid of features")

    def feature_maps(self, pixels: Tensor) -> list[Tensor]:
        """The output of each stage or, in a ViT, of each block, as (batch, width, rows, columns) and with no norm."""
        raise VmtError(f"a {self.config.family} model gives no intermediate features")

    def tokens(self, pixels: Tensor) -> Tensor:
        """(batch, tokens, embedding_width), before pooling."""
        return self.feature_map(pixels).flatten(2).mT

    def forward(self, pixels: Tensor) -> Tensor:
        """Logits, or features if the model has no labels."""
        return self.head(self.features(pixels))

    def encode_image(self, pixels: Tensor) -> Tensor:
        return F.normalize(self.features(pixels).float(), dim=-1)

    def pooling_shares(self, patches: int, attention: dict[str, Tensor]) -> Tensor | None:
        """(tokens): how much each counts in `features`, given each module's attention. None means all count alike."""
        return None


def headless_tower(config: Config) -> ImageModel:
    """For a model that holds one of pictures."""
    tower = config.but(num_classes=0).build() if hasattr(config, "num_classes") else None
    if not isinstance(tower, ImageModel):
        raise VmtError(f"a {config.family} model cannot be an image tower")
    return tower
