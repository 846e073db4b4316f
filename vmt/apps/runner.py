"""A model made ready to run: loaded, on its device, and optimized."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Literal

from PIL import Image
from torch import Tensor

from vmt.base.errors import require
from vmt.base.files import PathLike
from vmt.base.hardware import pick_device
from vmt.data.images import Picture
from vmt.data.walk import expand
from vmt.hub.identity import files_state, fingerprint, remembered_fingerprint
from vmt.hub.loading import locate, read_checkpoint
from vmt.infer.optimize import Mode, optimize, precision_of
from vmt.infer.streams import Outcome, map_pictures
from vmt.models.base import Model
from vmt.passes.linear import is_packed

Pictures = Picture | Iterable[Picture]
"""Files and PIL images; or a single one; or a single folder, for the pictures in it."""


class Runner:
    def __init__(self, model: PathLike | Model, mode: Mode, device: str) -> None:
        self.mode, self.device = mode, pick_device(device)
        self.precision = precision_of(mode, self.device)
        self.name, self._files_state = "the model", None
        self.folder: Path | None = None
        if not isinstance(model, Model):
            checkpoint = locate(model)
            self.name, self._files_state = str(model), files_state(checkpoint)
            model, self.folder = read_checkpoint(checkpoint), checkpoint.folder.resolve()
        self.model = model
        if is_packed(model):
            self.device = model.device

    # Each tower is optimized when it is first used, so the other's weights are never read.
    @cached_property
    def for_images(self) -> Model:
        return self._optimized("image")

    @cached_property
    def for_texts(self) -> Model:
        return self._optimized("text")

    def _optimized(self, inputs: Literal["image", "text"]) -> Model:
        part = self.model.part_for(inputs)
        return part if is_packed(part) else optimize(part, self.mode, device=self.device)

    @cached_property
    def fingerprint(self) -> str:
        require(
            not is_packed(self.model), "give the model as it was loaded, and a mode, not an optimized one"
        )
        return (
            remembered_fingerprint(self._files_state, self.model)
            if self._files_state
            else fingerprint(self.model)
        )

    def over_pictures(self, function: Callable[[Tensor], Tensor], pictures: Pictures) -> Iterator[Outcome]:
        if isinstance(pictures, str | os.PathLike):
            pictures = expand([pictures])
        elif isinstance(pictures, Image.Image):
            pictures = [pictures]
        return map_pictures(function, pictures, self.model.processor, self.device, quick=self.mode != "exact")
