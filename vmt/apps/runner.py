"""A model made ready to run: loaded, on its device, and optimized."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from vmt.base.console import track
from vmt.base.errors import WrongType, require
from vmt.base.files import PathLike, remembered
from vmt.base.hardware import pick_device, reuse_freed_memory
from vmt.base.transfers import upload
from vmt.data.text import Sequences
from vmt.hub.identity import files_state, fingerprint
from vmt.hub.loading import locate, read_checkpoint
from vmt.infer.optimize import Mode, for_inference, precision_of, unpacked
from vmt.infer.streams import Outcome, finite, map_inputs, map_streams
from vmt.models.base import Model
from vmt.passes.linear import is_packed

_TOKENS_AT_ONCE = 4096


class Runner:
    """Loads a model, and runs it over many inputs with every core busy. All the applications are built on it."""

    def __init__(self, model: PathLike | Model, mode: Mode = "balanced", device: str = "auto") -> None:
        reuse_freed_memory()
        self.mode, self.device = mode, pick_device(device)
        self.name, self._files_state = "the model", None
        self.folder: Path | None = None
        if not isinstance(model, Model):
            checkpoint = locate(model)
            self.name, model = str(model), read_checkpoint(checkpoint)
            self.folder, self._files_state = checkpoint.folder.resolve(), files_state(checkpoint)
        elif is_packed(model) and model.device != self.device:
            if model.rounded:
                model, self.mode = unpacked(model), "fastest"
            else:
                require(device == "auto", f"this model was optimized for {model.device}; give the plain one")
                self.device = model.device
        self.model, self.precision = model, precision_of(mode, self.device)
        if model.card.merged_share is not None and mode == "balanced":  # it was saved to run that way
            self.mode = "fastest"

    @classmethod
    def of(cls, model: "PathLike | Model | Runner", mode: Mode, device: str) -> "Runner":
        """Applications may share one, with its own mode and device."""
        return model if isinstance(model, Runner) else cls(model, mode, device)

    def __getstate__(self) -> dict[str, Any]:
        """Packed weights cannot be copied, so a copy optimizes the plain model again when it is first used."""
        require(not is_packed(self.model), "to be pickled, an application needs the plain model, not an optimized one")
        return {name: value for name, value in vars(self).items() if name not in ("for_files", "for_texts")}

    def __deepcopy__(self, memo: dict[int, Any]) -> "Runner":
        """Nothing changes a model while it runs, so copies share it."""
        return self

    @cached_property
    def for_files(self) -> Model:
        """The part of the model that reads files, optimized on first use. Other parts' weights are never read."""
        return self._optimized(self.model.processor.reader.name)

    @cached_property
    def for_texts(self) -> Model:
        """The same for the part that reads text."""
        return self._optimized("text")

    def _optimized(self, inputs: str) -> Model:
        part = self.model.part_for(inputs)
        return part if is_packed(part) else for_inference(part, self.mode, self.device, share=bool(self.folder))

    @property
    def cache_key(self) -> str:
        """Changes whenever the model does. Where it can, it reads no weights."""
        return self._files_state or self.fingerprint

    @cached_property
    def fingerprint(self) -> str:
        require(not is_packed(self.model), "give the model as it was loaded, and a mode, not an optimized one")
        compute = partial(fingerprint, self.model)
        return remembered("fingerprints", self._files_state, compute) if self._files_state else compute()

    def over_texts(self, function: Callable[[Tensor], Tensor], ids: Sequences) -> Iterator[tuple[Tensor, Tensor]]:
        """Apply `function`, which takes padded ids, to batches: yields their indices and their rows."""
        processor, model = self.model.processor, self.model
        if model.packs_texts:
            order, costs = torch.arange(len(ids)), ids.lengths
        elif processor.text.padding == "full":
            order, costs = torch.arange(len(ids)), torch.full_like(ids.lengths, 4 * processor.text.length)
        else:
            order = ids.lengths.argsort(stable=True)
            costs = 4 * ids.lengths[order]
        room = _TOKENS_AT_ONCE * (1 if self.device.type == "cpu" else 16)
        batches = order.split((costs.cumsum(0) // room).unique(return_counts=True)[1].tolist())
        done = map_streams(
            lambda rows: (rows, finite(function(upload(processor.pad(ids, rows), self.device)))), batches, self.device
        )
        return track(done, "encoding text", "batches", len(batches)) if len(batches) > 4 else done

    def over_files(self, function: Callable[[Tensor], Tensor], given: Any) -> Iterator[Outcome]:
        """Apply `function` to batches of the model's kind of input: yields each one's name, and its row or error."""
        kind = self.model.processor.reader
        return map_inputs(function, kind.each(given), kind, self.for_files, quick=self.mode != "exact")


def each_text(texts: object) -> Iterator[str]:
    """One text, or each of several. Anything else is refused, as bytes would count as a text for each number."""
    several = isinstance(texts, Iterable) and not isinstance(texts, str | bytes | bytearray | Mapping)
    for text in cast(Iterable[object], texts) if several and not hasattr(texts, "columns") else [texts]:
        if not isinstance(text, str):
            raise WrongType(f"a text must be a str, not {type(text).__name__}")
        yield text
