"""Pictures, or texts, to labels."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

from PIL import Image
from torch import Tensor

from vmt.apps.results import Results, preview
from vmt.apps.runner import Runner, each_text
from vmt.base.card import Card
from vmt.base.errors import UnreadableFile, require
from vmt.base.files import PathLike
from vmt.base.threads import chunks
from vmt.data.io.images import Picture, Pictures
from vmt.data.text import Sequences, too_long
from vmt.infer.optimize import Mode
from vmt.infer.streams import Outcome
from vmt.models.base import Model

DEFAULT_MODEL = "timm/vit_small_patch16_224.augreg_in21k_ft_in1k"
NONE, UNSURE = "none of these", "unsure"


@dataclass(frozen=True, slots=True)
class Label:
    """A class's name, its probability from 0 to 1, and its unique id."""

    label: str
    score: float
    id: str


@dataclass(frozen=True, slots=True)
class Result:
    """What a classifier says of one input."""

    path: str
    """The file's path or, for a model of text, the text."""
    labels: list[Label] = field(default_factory=list)
    """Best first."""
    error: str | None = None
    fit: float | None = None
    """From a zero-shot classifier with one label a picture: how well the best label fits at all, from 0 to 1."""

    def rows(self) -> list[dict[str, object]]:
        row: dict[str, object] = {"path": self.path, "label": None, "score": None}
        for rank, each in enumerate(self.labels, 1):
            suffix = f"_{rank}" if rank > 1 else ""
            row |= {f"label{suffix}": each.label, f"score{suffix}": each.score}
        return [row | ({} if self.fit is None else {"fit": self.fit}) | {"error": self.error}]

    def as_json(self) -> dict[str, object]:
        fit = {} if self.fit is None else {"fit": self.fit}
        return {"labels": [{"label": each.label, "score": each.score} for each in self.labels], **fit}

    def shown(self, picture: Picture) -> tuple[Image.Image | None, str]:
        return preview(picture), "\n".join(f"{each.score:.0%} {each.label}" for each in self.labels[:3]) or UNSURE


class Classifier:
    """Labels pictures with a classifier, or texts if the model reads text.

    `model` is a model folder, a hub id or a loaded model. `mode` is `exact`, `balanced` or `fastest`, and says how
    much accuracy may be traded for speed. `device` is `auto`, or a torch device such as `cpu` or `cuda:1`. The other
    applications take the same three arguments.
    """

    def __init__(
        self, model: PathLike | Model | Runner = DEFAULT_MODEL, mode: Mode = "balanced", device: str = "auto"
    ) -> None:
        self.runner = Runner.of(model, mode, device)
        require(not self.runner.model.can("detect"), f"{self.runner.name} finds objects; see `vmt detect`")
        self.card: Card = self.runner.model.card
        pictures = "image" in self.runner.model.inputs
        advice = "`vmt zero-shot`, or `vmt train finetune" if pictures else "`vmt train text_classification"
        require(self.card.labels, f"{self.runner.name} has no labels; see {advice} --init`")
        values = "`model = vmt.load(NAME)` and `model(inputs)` give its values"
        require(not self.card.regression, f"{self.runner.name} is a regression model, which has no classes; {values}")
        self.gives_fit = self.runner.model.labels_from_text and not self.card.multi_label

    def __call__(self, pictures: Pictures, top: int = 5, min_score: float = 0.0) -> Results[Result]:
        """Give one result for each input, in order, with its `top` best labels. An unreadable file's has an `error`.

        Labels that score below `min_score` are left out, so a result may have none.
        """
        return Results.of(self.stream(pictures, top, min_score), pictures)

    def stream(self, pictures: Pictures, top: int = 5, min_score: float = 0.0) -> Iterator[Result]:
        """Yield the same results one at a time, in constant memory."""
        require(top > 0, f"top must be positive, not {top}")
        require(0 <= min_score <= 1, f"the least score must be from 0 to 1, such as 0.9 for 90 %, not {min_score}")
        return (self.result(name, row, top, min_score) for name, row in self.logits(pictures))

    def logits(self, pictures: Pictures) -> Iterator[Outcome]:
        """Yield each input's name, with a logit for each of the card's labels or with its `UnreadableFile`."""
        if self.runner.model.inputs != ("text",):
            return self.runner.over_files(self.runner.for_files, pictures)
        return chain.from_iterable(map(self._text_logits, chunks(each_text(pictures), 4096)))

    def _text_logits(self, texts: list[str]) -> list[Outcome]:
        processor = self.runner.model.processor
        ids, most = processor.require_tokenizer().encode(texts), processor.text.length
        fitting = [index for index, each in enumerate(ids) if len(each) <= most]
        found: dict[int, Tensor] = {}
        for rows, logits in self.runner.over_texts(self.runner.for_texts, Sequences(ids[index] for index in fitting)):
            found |= {fitting[row]: each for row, each in zip(rows.tolist(), logits, strict=True)}

        def refusal(index: int) -> UnreadableFile:
            return UnreadableFile(f"{texts[index][:40]!r}…", too_long(len(ids[index]), most))

        return [(text, found[index] if index in found else refusal(index)) for index, text in enumerate(texts)]

    def result(self, name: str, logits: Tensor | UnreadableFile, top: int, min_score: float = 0.0) -> Result:
        if isinstance(logits, UnreadableFile):
            return Result(name, error=str(logits))
        labels = [each for each in best_labels(self.card, logits, top) if each.score >= min_score]
        return Result(name, labels, fit=logits.max().sigmoid().item() if self.gives_fit else None)


def best_labels(card: Card, logits: Tensor, top: int) -> list[Label]:
    scores = logits.sigmoid() if card.multi_label else logits.softmax(0)
    best = logits.topk(min(top, len(logits))).indices
    if card.threshold is not None:
        best = best[logits[best].sigmoid() >= card.threshold]
        if not len(best):
            return [Label(NONE, 1 - logits.max().sigmoid().item(), NONE)]
    pairs = zip(best.tolist(), scores[best].tolist(), strict=True)
    return [Label(card.labels[index], score, card.label_ids[index]) for index, score in pairs]
