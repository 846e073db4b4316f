"""Pictures and text to vectors."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from vmt.apps.runner import Runner, each_text
from vmt.base.console import log
from vmt.base.errors import UnreadableFile, require
from vmt.base.files import PathLike
from vmt.data.io.images import Pictures
from vmt.infer.optimize import Mode
from vmt.infer.streams import Outcome
from vmt.models.base import Model

DEFAULT_MODEL = "google/siglip-base-patch16-224"


class Embedder:
    """Turns pictures or texts into vectors of unit length. With CLIP or SigLIP, both kinds share one space."""

    def __init__(
        self, model: PathLike | Model | Runner = DEFAULT_MODEL, mode: Mode = "balanced", device: str = "auto"
    ) -> None:
        self.runner = model if isinstance(model, Runner) else Runner(model, mode, device)
        self.width = self.runner.model.embedding_width
        require(self.width, f"{self.runner.name} gives no embeddings")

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
