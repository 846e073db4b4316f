"""A list of results that turns into a DataFrame, and shows as pictures in a notebook."""

import base64
import html
import io
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol

from vmt.base.errors import VmtError

if TYPE_CHECKING:
    from PIL import Image

_MOST_SHOWN = 24


class _Result(Protocol):
    @property
    def path(self) -> str: ...

    def rows(self) -> list[dict[str, object]]:
        """Its rows in a table."""

    def shown(self, picture: Any) -> "tuple[Image.Image | None, str]":
        """A small drawing of its picture, if it has one, and a caption."""


class Results[R: _Result](list[R]):
    """A list of results. In a notebook, it shows the first 24 as pictures with their answers."""

    _in_memory: Sequence[tuple[R, object]] = ()

    @classmethod
    def of(cls, results: Iterable[R], given: Any = ()) -> "Results[R]":
        """`given` is the inputs, of which those that will be shown are kept if they have no file."""
        from vmt.data.io.images import each_picture

        found = cls(results)
        with suppress(VmtError):  # they are texts, or another kind of input
            if hasattr(inputs := each_picture(given), "__len__"):
                pairs = zip(found[:_MOST_SHOWN], inputs, strict=False)
                found._in_memory = [pair for pair in pairs if not isinstance(pair[1], str | os.PathLike)]
        return found

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each input or, for a detector, for each object. It needs pandas."""
        try:
            import pandas
        except ImportError:
            raise VmtError("to_pandas needs `pip install pandas`") from None

        def valid(cell: object) -> object:  # a file's name need not be text
            return cell.encode(errors="backslashreplace").decode() if isinstance(cell, str) else cell

        rows = (row for result in self for row in result.rows())
        return pandas.DataFrame([{name: valid(cell) for name, cell in row.items()} for row in rows])

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return super().__getitem__(index)
        part = Results(super().__getitem__(index))
        part._in_memory = self._in_memory
        return part

    def __reduce__(self) -> tuple[Any, ...]:
        return Results, (list(self),)

    def _repr_html_(self) -> str:
        cards = "".join(map(self._card, self[:_MOST_SHOWN]))
        rest = f"<p>and {len(self) - _MOST_SHOWN:,} more</p>" if len(self) > _MOST_SHOWN else ""
        return f'<div style="display:flex;flex-wrap:wrap;gap:12px">{cards or "no results"}</div>{rest}'

    def _card(self, result: R) -> str:
        picture = next((given for owner, given in self._in_memory if owner is result), result.path)
        image, caption = None, getattr(result, "error", None) or ""
        with suppress(VmtError):
            image, caption = (None, caption) if caption else result.shown(picture)
        tag, width = "", max(image.width, 160) if image else 224
        if image:
            image.save(file := io.BytesIO(), "JPEG", quality=85)
            tag = f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}">'
        text, name = (html.escape(each.encode(errors="replace").decode()) for each in (caption, result.path))
        # The classes keep a notebook from reading dollar signs as mathematics.
        return (
            f'<figure class="tex2jax_ignore mathjax_ignore" style="margin:0;width:{width}px;overflow-wrap:anywhere">'
            f'{tag}<figcaption style="white-space:pre-line">{text}\n<small>{name}</small></figcaption></figure>'
        )


def preview(picture: Any) -> "Image.Image | None":
    """None for what is not a picture that can be read, such as a text."""
    from vmt.data.io.images import read_image, scaled_to

    with suppress(VmtError):
        return scaled_to(read_image(picture, at_least=224), 224)
    return None
