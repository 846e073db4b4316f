"""Pictures and text to vectors."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from vmt.apps.runner import Pictures, Runner
from vmt.base.console import log, track
from vmt.base.errors import UnreadableFile
from vmt.base.files import PathLike
from vmt.infer.optimize import Mode
from vmt.infer.streams import Outcome, map_streams
from vmt.models.base import Model
from vmt.models.clip import CLIP

DEFAULT_MODEL = "google/siglip-base-patch16-224"
_TOKENS_AT_ONCE = 4096


class Embedder:
    def __init__(
        self, model: PathLike | Model = DEFAULT_MODEL, mode: Mode = "balanced", device: str = "auto"
    ) -> None:
        self.runner = Runner(model, mode, device)
        self.width = self.runner.model.embedding_width

    def images(self, pictures: Pictures) -> Tensor:
        """(inputs, width) in rows of unit length. An unreadable file is logged by name, and gets zeros."""
        rows = []
        for _, row in self.stream(pictures):
            if isinstance(row, UnreadableFile):
                log.warning(str(row))
            rows.append(torch.zeros(self.width) if isinstance(row, UnreadableFile) else row)
        return torch.stack(rows) if rows else torch.empty(0, self.width)

    def stream(self, pictures: Pictures) -> Iterator[Outcome]:
        """Each input's name with its vector or its error, in order and in constant memory."""
        return self.runner.over_pictures(self.runner.for_images.encode_image, pictures)

    def texts(self, texts: str | Sequence[str]) -> Tensor:
        """(inputs, width) in rows of unit length."""
        return torch.cat(
            [torch.empty(0, self.width), *self.text_batches([texts] if isinstance(texts, str) else texts)]
        )

    def text_batches(self, texts: Sequence[str]) -> Iterator[Tensor]:
        """The same rows, a batch at a time."""
        processor, device = self.runner.model.processor, self.runner.device
        ids, spec, model = processor.encode(texts), processor.text, self.runner.for_texts
        skips_padding = isinstance(model, CLIP) and model.config.text.causal
        tokens = int(ids.lengths.sum()) // max(len(ids), 1) if skips_padding else 4 * spec.length
        size = max(1, _TOKENS_AT_ONCE * (1 if device.type == "cpu" else 16) // max(tokens, 1))

        def encode(rows: Tensor) -> Tensor:
            return model.encode_text(ids.padded(rows, spec.pad_id, spec.length).to(device)).cpu()

        batches = torch.arange(len(ids)).split(size) if len(ids) else ()
        done = map_streams(encode, batches, device)
        return track(done, "encoding text", "batches", len(batches)) if len(batches) > 4 else done
