"""Pictures to the objects in them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import cast

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from vmt.apps.runner import Runner
from vmt.base.errors import UnreadableFile, require
from vmt.base.files import PathLike
from vmt.base.fonts import fonts_for
from vmt.base.threads import core_count, ordered_map
from vmt.data.io.images import Picture, Pictures, each_picture, name_of, read_image
from vmt.infer.optimize import Mode
from vmt.infer.streams import finite, map_streams
from vmt.models.base import Model
from vmt.models.detr import DETR
from vmt.tasks.detection.metrics import Size, found_rows

DEFAULT_MODEL = "facebook/detr-resnet-50"
_COLOURS = ("#d7263d", "#1b7f3b", "#1f5fbf", "#b35900", "#7b2cbf", "#007c80", "#b5179e", "#5c5c00")

Found = tuple[str, tuple[Size, Tensor] | UnreadableFile]


@dataclass(frozen=True, slots=True)
class Object:
    label: str
    score: float
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, in the pixels of the upright original."""


@dataclass(frozen=True, slots=True)
class Detection:
    """The objects that were found in one picture."""

    path: str
    objects: list[Object] = field(default_factory=list)
    """Best first."""
    error: str | None = None


class Detector:
    """Finds objects in pictures, and gives each one's label, score and box."""

    def __init__(self, model: PathLike | Model = DEFAULT_MODEL, mode: Mode = "balanced", device: str = "auto") -> None:
        self.runner = Runner(model, mode, device)
        require(self.runner.model.can("detect"), f"{self.runner.name} is not a detector; try {DEFAULT_MODEL}")
        self.labels = self.runner.model.card.labels

    def __call__(self, pictures: Pictures, threshold: float = 0.7) -> list[Detection]:
        """One result for each input, in order, with the objects whose score reaches `threshold`."""
        return list(self.stream(pictures, threshold))

    def stream(self, pictures: Pictures, threshold: float = 0.7) -> Iterator[Detection]:
        """Yield the same results one at a time, in constant memory."""
        require(0 <= threshold <= 1, f"the threshold must be from 0 to 1, not {threshold}")

        def result(name: str, found: tuple[Size, Tensor] | UnreadableFile) -> Detection:
            if isinstance(found, UnreadableFile):
                return Detection(name, error=str(found))
            (width, height), rows = found
            objects = [
                Object(self.labels[int(label)], score, (left * width, top * height, right * width, bottom * height))
                for score, label, left, top, right, bottom in rows[rows[:, 0] >= threshold].tolist()
            ]
            return Detection(name, objects)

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
            objects = model.unpadded(kind.normalize(kind.stack([image]).to(runner.device)))
            return name, (image.info["whole_size"], finite(found_rows(objects)[0]))

        if runner.device.type == "cpu":
            return map_streams(lambda picture: detect(decode(picture)), each_picture(pictures), runner.device)
        return map_streams(detect, ordered_map(decode, each_picture(pictures), core_count()), runner.device)


def draw(picture: Picture, objects: list[Object]) -> Image.Image:
    """The upright picture with a labelled frame around each object."""
    image = read_image(picture)
    unit = max(max(image.size) / 400, 1)
    pen = ImageDraw.Draw(image)
    labels = sorted({each.label for each in objects})
    for each in reversed(objects):
        colour, text = _COLOURS[labels.index(each.label) % len(_COLOURS)], f"{each.label} {each.score:.0%}"
        runs = _runs(text, round(10 * unit))
        pen.rectangle(each.box, outline=colour, width=round(1.5 * unit))
        width, height = sum(font.getlength(run) for run, font in runs) + 4 * unit, 13 * unit
        left, top = max(min(each.box[0], image.width - width), 0), max(each.box[1] - height, 0)
        pen.rectangle((left, top, left + width, top + height), colour)
        for run, font in runs:
            pen.text((left + 2 * unit, top + 10 * unit), run, "white", font, anchor="ls")
            left += font.getlength(run)
    return image


def _runs(text: str, size: int) -> list[tuple[str, ImageFont.FreeTypeFont | ImageFont.ImageFont]]:
    """The parts of a text with their fonts. Pillow takes one font at a time, and its own has little but ASCII."""
    if text.isascii():
        return [(text, ImageFont.load_default(size))]
    fonts = fonts_for("".join(each for each in text if not each.isascii()))
    paths = {each: font.path for font in reversed(fonts) for each in font.characters}
    runs = groupby(text, lambda each: paths.get(each, fonts[0].path))
    return [("".join(run), ImageFont.truetype(path, size)) for path, run in runs]
