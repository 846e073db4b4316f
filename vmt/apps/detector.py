"""Pictures to the objects in them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import cast

from PIL import Image
from torch import Tensor

from vmt.apps.results import Results
from vmt.apps.runner import Runner
from vmt.base.errors import UnreadableFile, require
from vmt.base.files import PathLike
from vmt.base.threads import core_count, ordered_map
from vmt.base.transfers import upload
from vmt.data.io.images import Picture, Pictures, each_picture, name_of
from vmt.infer.optimize import Mode
from vmt.infer.streams import finite, map_streams
from vmt.models.base import Model
from vmt.models.detr import DETR
from vmt.tasks.detection.drawing import Object, draw, objects_in
from vmt.tasks.detection.metrics import Size, found_rows
from vmt.tasks.detection.report import threshold_of

__all__ = ["DEFAULT_MODEL", "Detection", "Detector", "Object"]
DEFAULT_MODEL = "facebook/detr-resnet-50"

Found = tuple[str, tuple[Size, Tensor] | UnreadableFile]


@dataclass(frozen=True, slots=True)
class Detection:
    """The objects that were found in one picture."""

    path: str
    objects: list[Object] = field(default_factory=list)
    """Best first."""
    error: str | None = None

    def rows(self) -> list[dict[str, object]]:
        sides = ("left", "top", "right", "bottom")
        found = [{"label": it.label, "score": it.score, **dict(zip(sides, it.box, strict=True))} for it in self.objects]
        nothing = dict.fromkeys(("label", "score", *sides))
        return [{"path": self.path, **each, "error": self.error} for each in found or [nothing]]

    def as_json(self) -> dict[str, object]:
        return {"objects": [{"label": each.label, "score": each.score, "box": each.box} for each in self.objects]}

    def shown(self, picture: Picture) -> tuple[Image.Image, str]:
        return draw(picture, self.objects, 400), f"{len(self.objects)} found"


class Detector:
    """Finds objects in pictures, and gives each one's label, score and box."""

    def __init__(
        self, model: PathLike | Model | Runner = DEFAULT_MODEL, mode: Mode = "balanced", device: str = "auto"
    ) -> None:
        self.runner = Runner.of(model, mode, device)
        require(self.runner.model.can("detect"), f"{self.runner.name} is not a detector; try {DEFAULT_MODEL}")
        self.labels = self.runner.model.card.labels

    def __call__(self, pictures: Pictures, threshold: float | None = None) -> Results[Detection]:
        """One result for each input, in order, with the objects whose score reaches `threshold`.

        By default that is the threshold which the model's run has stored, or else 0.7.
        """
        return Results.of(self.stream(pictures, threshold), pictures)

    def stream(self, pictures: Pictures, threshold: float | None = None) -> Iterator[Detection]:
        """Yield the same results one at a time, in constant memory."""
        threshold = threshold_of(self.runner.model.card) if threshold is None else threshold
        require(0 <= threshold <= 1, f"the threshold must be from 0 to 1, not {threshold}")

        def result(name: str, found: tuple[Size, Tensor] | UnreadableFile) -> Detection:
            if isinstance(found, UnreadableFile):
                return Detection(name, error=str(found))
            return Detection(name, objects_in(*found, self.labels, threshold))

        return (result(*each) for each in self.rows(pictures))

    def rows(self, pictures: Pictures) -> Iterator[Found]:
        """Each input's name, with its size and every query's row. Each picture runs alone, at its own shape."""
        runner, model = self.runner, cast(DETR, self.runner.for_files)
        kind = model.processor.pictures

        def decode(picture: Picture) -> tuple[str, Image.Image | UnreadableFile]:
            return name_of(picture), kind.try_to_read(picture, runner.mode != "exact")

        def detect(decoded: tuple[str, Image.Image | UnreadableFile]) -> Found:
            name, image = decoded
            if isinstance(image, UnreadableFile):
                return name, image
            objects = model.unpadded(kind.normalize(upload(kind.stack([image]), runner.device)))
            return name, (image.info["whole_size"], finite(found_rows(objects)[0]))

        if runner.device.type == "cpu":
            return map_streams(lambda picture: detect(decode(picture)), each_picture(pictures), runner.device)
        return map_streams(detect, ordered_map(decode, each_picture(pictures), core_count()), runner.device)
