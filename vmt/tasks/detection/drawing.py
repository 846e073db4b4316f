"""Objects in a picture's own pixels, and drawings of them."""

from dataclasses import dataclass
from itertools import groupby

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from vmt.base.fonts import fonts_for
from vmt.data.io.images import Picture, read_image, scaled_to
from vmt.tasks.detection.metrics import Size

_COLOURS = ("#d7263d", "#1b7f3b", "#1f5fbf", "#b35900", "#7b2cbf", "#007c80", "#b5179e", "#5c5c00")


@dataclass(frozen=True, slots=True)
class Object:
    label: str
    score: float
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, in the pixels of the upright original."""


def objects_in(size: Size, rows: Tensor, labels: list[str], threshold: float) -> list[Object]:
    """Those of a picture's `found_rows` whose score reaches `threshold`."""
    width, height = size
    return [
        Object(labels[int(label)], score, (left * width, top * height, right * width, bottom * height))
        for score, label, left, top, right, bottom in rows[rows[:, 0] >= threshold].tolist()
    ]


def draw(picture: Picture, objects: list[Object], side: int | None = None) -> Image.Image:
    """The upright picture with a labelled frame around each object. With `side`, its longer side is that."""
    image = read_image(picture, at_least=side)
    width = image.info.get("whole_size", image.size)[0]
    image = scaled_to(image, side) if side else image
    unit, scale = max(max(image.size) / 400, 1), image.width / width
    pen = ImageDraw.Draw(image)
    labels = sorted({each.label for each in objects})
    for each in reversed(objects):
        colour, text = _COLOURS[labels.index(each.label) % len(_COLOURS)], f"{each.label} {each.score:.0%}"
        runs = _runs(text, round(10 * unit))
        box = [at * scale for at in each.box]
        pen.rectangle(box, outline=colour, width=round(1.5 * unit))
        width, height = sum(font.getlength(run) for run, font in runs) + 4 * unit, 13 * unit
        left, top = max(min(box[0], image.width - width), 0), max(box[1] - height, 0)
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
