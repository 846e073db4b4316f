"""Figures. They are drawn without pyplot, so they need no display and share no state."""

import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vmt.base.console import printable
from vmt.base.fonts import fonts_for
from vmt.base.outputs import replacing

_DPI, _MARK = 110, "vmt"


@contextmanager
def figure(path: Path, rows: int, columns: int, panel: tuple[float, float]) -> Iterator[list[Any]]:
    """Yield the axes of a grid of panels, each of this width and height in inches, then save it."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.text import Text

    # Users' labels are text, even with dollar signs in them.
    style: Any = {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
    with rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # `fonts_for` has said so
        drawing = Figure((columns * panel[0], rows * panel[1]), dpi=_DPI, layout="compressed")
        yield list(drawing.subplots(rows, columns, squeeze=False).flat)
        texts = drawing.findobj(Text)
        families = [font.family for font in fonts_for("".join(text.get_text() for text in texts))]
        for text in texts:
            text.set_fontfamily(families)
        suffix = path.suffix.lower()
        mark: Any = {"metadata": {"Creator": _MARK}} if suffix != ".jpg" else {"pil_kwargs": {"comment": _MARK}}
        with replacing(path, is_figure) as partial:
            drawing.savefig(partial, bbox_inches="tight", **mark)


def is_figure(path: Path) -> bool:
    """By the mark that `figure` leaves. Release 0.3.0 left none, but its bitmaps have an unusual resolution."""
    if path.suffix.lower() in (".svg", ".pdf"):
        marks = f"<dc:title>{_MARK}</dc:title>", f"/Creator ({_MARK})"
        return any(mark.encode() in path.read_bytes() for mark in marks)
    from PIL import Image

    with Image.open(path, formats=("PNG", "JPEG")) as image:
        about = image.info
        if about.get("Creator") == _MARK or about.get("comment") == _MARK.encode():
            return True
        drawn = "Matplotlib" in about.get("Software", "") if image.format == "PNG" else "exif" not in about
        if not (drawn and round(about.get("dpi", [0])[0]) == _DPI):
            return False
        return image.convert("L").crop((0, 0, image.width, 4)).getextrema()[0] > 240  # type: ignore[operator]


def short(text: str, width: int = 24) -> str:
    text = printable(text)
    return text if len(text) <= width else text[: width - 1] + "…"


def contact_sheet(
    path: Path, pictures: Sequence[tuple[Any, str]], title: str, columns: int = 6, panel: float = 2.1
) -> None:
    """Pictures, each above its caption."""
    columns = max(1, min(columns, len(pictures)))
    with figure(path, max(1, math.ceil(len(pictures) / columns)), columns, (panel, panel + 0.3)) as axes:
        axes[0].figure.suptitle(textwrap.fill(printable(title), int(10 * panel * columns)))
        for axis in axes:
            axis.set(xticks=[], yticks=[], frame_on=False)
        for axis, (picture, caption) in zip(axes, pictures, strict=False):
            axis.imshow(picture)
            axis.set_xlabel(caption, fontsize=8)
