"""Pictures and text to vectors."""

import copy
import os
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from vmt.apps.runner import Runner, each_text
from vmt.base.console import log
from vmt.base.errors import UnreadableFile, choose, require
from vmt.base.files import PathLike, state_of
from vmt.data.io.images import Pictures, each_picture
from vmt.infer.optimize import Mode
from vmt.infer.streams import Outcome
from vmt.models.base import Model

DEFAULT_MODEL = "google/siglip-base-patch16-224"
"""It stays, so that stored vectors go on matching new ones."""
MATCHING_MODEL = "google/siglip2-base-patch16-224"
"""The default for zero-shot classification and for new indexes."""
_MOST_REMEMBERED = 100_000


class Embedder:
    """Turns pictures or texts into vectors of unit length. With CLIP or SigLIP, both kinds share one space.

    It is also a scikit-learn transformer, of pictures or, if the model reads nothing else, of texts.
    """

    _output = "default"

    def __init__(
        self, model: PathLike | Model | Runner = DEFAULT_MODEL, mode: Mode = "balanced", device: str = "auto"
    ) -> None:
        self.runner = Runner.of(model, mode, device)
        self.width = self.runner.model.embedding_width
        require(self.width, f"{self.runner.name} gives no embeddings")
        self.model, self.mode, self.device = model, mode, device
        self._known: dict[str, np.ndarray] = {}

    def images(self, pictures: Pictures, *, keep_going: bool = False) -> Tensor:
        """Give a tensor of (inputs, width).

        An unreadable picture raises. With `keep_going`, it is logged by name and gets a row of NaN.
        """
        rows = []
        for _, row in self.stream(pictures):
            if isinstance(row, UnreadableFile):
                if not keep_going:
                    raise row
                log.warning(str(row))
                row = torch.full((self.width,), torch.nan)
            rows.append(row)
        return torch.stack(rows) if rows else torch.empty(0, self.width)

    def stream(self, pictures: Pictures) -> Iterator[Outcome]:
        """Yield each picture's name with its vector or its error, in order and in constant memory."""
        return self.runner.over_files(self.runner.for_files.encode_image, pictures)

    def texts(self, texts: str | Sequence[str]) -> Tensor:
        """Give a tensor of (inputs, width). A text that is too long for the model is cut, and that is logged."""
        texts = list(each_text(texts))
        vectors = torch.empty(len(texts), self.width)
        for rows, batch in self.text_batches(texts):
            vectors[rows] = batch
        return vectors

    def text_batches(self, texts: Sequence[str]) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the same rows a batch at a time, each batch with its indices into `texts`."""
        ids = self.runner.model.processor.encode(texts)
        return self.runner.over_texts(self.runner.for_texts.encode_text, ids)

    def transform(self, inputs: Any) -> Any:
        """Give an array of (inputs, width), for a list, an array, a Series or a table's single column.

        It remembers the vectors of up to 100,000 unchanged files, so cross-validation embeds each only once.
        """
        vectors = self._vectors(inputs)
        if self._output != "pandas":
            return vectors
        index = inputs.index if hasattr(inputs, "iloc") else None
        return import_module("pandas").DataFrame(vectors, index, self.get_feature_names_out())

    def _vectors(self, inputs: Any) -> np.ndarray:
        if getattr(inputs, "ndim", 0) == 2 and (table := np.asarray(inputs)).dtype.kind in "OU":
            require(table.shape[1] == 1, f"an embedder takes one column, of paths or texts, not {table.shape[1]}")
            inputs = table[:, 0]
        if self.runner.model.inputs == ("text",):
            return self.texts(inputs).numpy()
        pictures: list[Any]
        pictures, vectors = list(each_picture(inputs)), dict[int, np.ndarray]()
        files = (isinstance(each, str | os.PathLike) and os.path.isfile(each) for each in pictures)
        keys = [is_file and state_of(Path(each).absolute()) for each, is_file in zip(pictures, files, strict=True)]
        new = [row for row, key in enumerate(keys) if key not in self._known]
        for row, vector in zip(new, self.images([pictures[row] for row in new]).numpy(), strict=True):
            vectors[row] = vector
            if (key := keys[row]) and len(self._known) < _MOST_REMEMBERED:
                self._known[key] = vector
        rows = [vectors[row] if row in vectors else self._known[str(key)] for row, key in enumerate(keys)]
        return np.array(rows, np.float32).reshape(-1, self.width)

    def set_output(self, *, transform: str | None = None) -> Self:
        require(
            transform in (None, "default", "pandas"), f"an embedder gives arrays or pandas' tables, not {transform}"
        )
        self._output = transform or self._output
        return self

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array([f"embedding{column}" for column in range(self.width)], object)

    def fit(self, inputs: Any = None, targets: Any = None) -> Self:
        """There is nothing to learn, so no fold's data can leak into another's."""
        return self

    def fit_transform(self, inputs: Any, targets: Any = None) -> Any:
        return self.transform(inputs)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"model": self.model, "mode": self.mode, "device": self.device}

    def set_params(self, **changes: Any) -> Self:
        for name in changes:
            choose("parameter", name, self.get_params())
        if changes:
            vars(self).update(vars(Embedder(**self.get_params() | changes)))
        return self

    def __sklearn_clone__(self) -> Self:
        return copy.copy(self)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags, TransformerTags

        return Tags(None, TargetTags(False), TransformerTags(), requires_fit=False)
