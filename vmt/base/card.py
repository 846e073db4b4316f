"""The model card: all that is needed, beside the weights, to use a model rightly."""

from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, Literal, Self

from vmt.base.errors import VmtError, check_format, require

FORMAT = 2
IMAGENET_COLOURS: dict[str, Any] = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def later[T](default: T) -> T:
    """A field that came after a release. At its default it is not written, so that cards and indexes stay the same."""
    return field(default=default, metadata={"omit_default": True})


def stated_fields(settings: Any) -> dict[str, Any]:
    """The fields of a dataclass that are written."""
    values = ((each, getattr(settings, each.name)) for each in fields(settings))
    return {each.name: it for each, it in values if not (each.metadata.get("omit_default") and it == each.default)}


@dataclass(frozen=True)
class ImageInput:
    """How a picture becomes the model's input: resize, crop the centre, normalize."""

    size: tuple[int, int] = (224, 224)
    """Height and width after cropping."""
    resize: tuple[int, int] = (224, 224)
    """Height and width that the picture is scaled to cover or, without `keep_aspect`, to fill."""
    keep_aspect: bool = True
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"] = "bicubic"
    crop_rounding: Literal["even", "down"] = "even"
    """Where an odd margin's spare pixel goes. Libraries differ, and outputs show it."""
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.5, 0.5, 0.5)
    longest: int | None = None
    """If set, nothing is cropped: the shorter side becomes `size`, unless the longer would then pass this."""
    fill: tuple[int, ...] | None = later(None)
    """If set, the picture is scaled to fit inside `resize`, and this colour fills the rest."""
    rounds_scale: bool = later(False)
    """Whether the scaled sides are rounded to the nearest pixel, and not down."""
    patches: tuple[int, int] | None = later(None)
    """A patch's side, and the most patches. If set, the picture keeps its shape, and is as large as those allow."""
    scaled_side: int | None = later(None)
    """For a model that answers questions: the length that the longer side is scaled to first."""
    tiled: bool = later(False)
    """Whether the scaled picture is cut into tiles of `size`, which are followed by the whole of it."""

    def whole(self, shorter: int, longest: int | None = None) -> Self:
        """The same colours, for a model that sees all of a picture in its own shape."""
        square = sides(shorter)
        longest = longest or shorter * 5 // 3
        return replace(self.fixed(), size=square, resize=square, interpolation="bilinear", longest=longest, fill=None)

    def fixed(self) -> Self:
        """The same, but with one input of `size` for every picture, as a training batch needs."""
        return replace(self, patches=None, scaled_side=None, tiled=False)

    def squeezed(self) -> Self:
        """The same, but with all of a picture squeezed to the input's shape, and none cropped."""
        return replace(self.fixed(), resize=self.size, keep_aspect=False, fill=None)

    def at(self, size: int) -> Self:
        """The same preprocessing for square input of another size."""
        resize = round(size * self.resize[0] / self.size[0])
        return replace(self, size=(size, size), resize=(resize, resize))


@dataclass(frozen=True)
class TextInput:
    """How text becomes ids, beside what the tokenizer says."""

    length: int
    pad_id: int = 0
    clean: Literal["none", "lower", "mend", "repair", "bare", "canonical"] = "none"
    """`mend` mends encodings and HTML entities, `lower` lowers the case, and `repair` does both.

    `bare` lowers it and strips ASCII punctuation. `canonical` mends first, and reads an underscore as a space.
    """
    padding: Literal["full", "longest"] = "full"
    """Whether a batch is padded to `length`, or only to its longest text."""


@dataclass(frozen=True)
class Generation:
    """How a checkpoint asks to be decoded."""

    end_ids: tuple[int, ...] = ()
    empty_prompt_id: int | None = None
    forced_first_id: int | None = None
    forced_last_id: int | None = None
    min_tokens: int = 0
    max_tokens: int | None = None
    no_repeat: int = 0
    """No run of this many tokens comes twice; 0 allows any."""
    repetition_penalty: float = 1.0
    beams: int = 1
    length_penalty: float = 1.0
    """A finished beam's log-probability is divided by its length to this power."""
    early_stopping: bool | Literal["never"] = False
    """Stop once `beams` texts are finished, rather than once no running one looks better or, with `never`, can be."""
    min_length: int = later(0)
    max_length: int | None = later(None)
    """These two count the prompt as well."""
    sampling: tuple[float, int | None, float] | None = later(None)
    """If it asks for sampling: the temperature, top-k and top-p."""

    def __post_init__(self) -> None:
        require(0 < self.beams <= 256, f"beams must be from 1 to 256, not {self.beams}")
        require(self.max_tokens is None or self.max_tokens > 0, f"max_tokens must be positive, not {self.max_tokens}")
        require(self.repetition_penalty > 0, f"repetition_penalty must be positive, not {self.repetition_penalty}")


@dataclass(frozen=True)
class Chat:
    """How a conversation becomes text."""

    template: str
    """In Jinja."""
    tokens: dict[str, str]
    """The template's variables, such as `bos_token`."""


@dataclass(frozen=True)
class Base:
    """The model that an adapter changes."""

    source: str
    """A hub id, or a folder relative to the adapter's."""
    is_folder: bool
    digest: str
    """Of the weights that the adapter takes from it."""


@dataclass(frozen=True)
class Card:
    architecture: dict[str, Any] = field(default_factory=dict)
    image: ImageInput | None = None
    text: TextInput | None = None
    generation: Generation | None = None
    other_inputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For a kind of input other than pictures and text: its name, and the settings of its `InputKind`."""
    labels: list[str] = field(default_factory=list)
    """A name for each output. Names may repeat: ImageNet has two cranes."""
    label_ids: list[str] = field(default_factory=list)
    """A unique id for each output."""
    multi_label: bool = False
    """Whether each label is scored on its own, by a sigmoid."""
    threshold: float | None = None
    """If set, a label is given only where the sigmoid of its logit reaches this, and an object where its score does."""
    merged_share: float | None = None
    """Set in the mode `fastest`: the share of a picture's tokens that each merging removes."""
    base: Base | None = None
    """Set where the weights are an adapter."""
    chat: Chat | None = later(None)
    regression: bool = later(False)
    """Whether the outputs are values to be read as they are, and not logits."""

    def __post_init__(self) -> None:
        unique = len(self.labels) == len(self.label_ids) == len(set(self.label_ids))
        require(unique, "each label needs an id of its own")

    @property
    def inputs(self) -> tuple[str, ...]:
        """The kinds of input that it says how to prepare."""
        return (*(name for name in ("image", "text") if getattr(self, name)), *self.other_inputs)

    def to_json(self) -> dict[str, Any]:
        parts = stated_fields(self).items()
        content: dict[str, Any] = {
            "format": FORMAT,
            **{name: stated_fields(it) if is_dataclass(it) else it for name, it in parts},
        }
        ids = content.pop("label_ids")
        content["labels"] = [{"id": id_, "name": name} for id_, name in zip(ids, self.labels, strict=True)]
        return content

    @classmethod
    def from_json(cls, content: Any, origin: object) -> Self:
        check_format(origin, content.get("format") if isinstance(content, dict) else None, FORMAT)
        try:
            image, text, generation = content["image"], content["text"], content["generation"]
            return cls(
                architecture=content["architecture"],
                image=image and ImageInput(**with_tuples(image)),
                text=text and TextInput(**text),
                generation=generation and Generation(**with_tuples(generation)),
                other_inputs=content.get("other_inputs", {}),
                labels=[label["name"] for label in content["labels"]],
                label_ids=[label["id"] for label in content["labels"]],
                multi_label=content["multi_label"],
                threshold=content["threshold"],
                merged_share=content["merged_share"],
                base=Base(**content["base"]) if content["base"] else None,
                chat=Chat(**content["chat"]) if content.get("chat") else None,
                regression=content.get("regression", False),
            )
        except (KeyError, TypeError) as error:
            raise VmtError(f"{origin} is damaged: {error!r}") from None


def with_tuples(content: dict[str, Any]) -> dict[str, Any]:
    """JSON has only lists, where frozen dataclasses hold tuples."""
    return {key: tuple(value) if isinstance(value, list) else value for key, value in content.items()}


def sides(size: int | tuple[int, int]) -> tuple[int, int]:
    """Height and width, from those or from the side of a square."""
    return (size, size) if isinstance(size, int) else (size[0], size[1])
