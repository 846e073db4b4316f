"""Figures. They are drawn without pyplot, so they need no display and share no state."""

import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vmt.base.console import printable
from vmt.base.files import replacing


@contextmanager
def figure(path: Path, rows: int, columns: int, panel: tuple[float, float]) -> Iterator[list[Any]]:
    """Yield the axes of a grid of panels, each of this width and height in inches, then save it."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    # Users' labels are text, even with dollar signs in them.
    style: Any = {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
    with rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        drawing = Figure((columns * panel[0], rows * panel[1]), dpi=110, layout="compressed")
        yield list(drawing.subplots(rows, columns, squeeze=False).flat)
        with replacing(path) as partial:
            drawing.savefig(partial, bbox_inches="tight")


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
