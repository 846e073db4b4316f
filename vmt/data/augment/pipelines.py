"""Users' own pipelines, as saved by albumentations."""

import io
import os
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vmt.base.errors import VmtError
from vmt.data.io.text import read_text


def albumentations() -> Any:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it calls home
    return import_module("albumentations")


def load_pipeline(path: Path) -> Any:
    file: Any = io.StringIO(read_text(path))
    try:
        pipeline = albumentations().load(file, data_format="json" if path.suffix.lower() == ".json" else "yaml")
    except Exception as error:
        raise VmtError(f"{path} is not a pipeline saved by albumentations: {error!r}") from None
    return albumentations().Compose([pipeline])


class Pipeline:
    """Changes (height, width, 3) in bytes. The result depends on the picture and the seed alone."""

    def __init__(self, path: Path) -> None:
        self.path, self._steps = path, load_pipeline(path)

    def __call__(self, pixels: np.ndarray, seed: int) -> np.ndarray:
        self._steps.set_random_seed(seed)  # left alone, every worker would repeat the same draws
        try:
            changed = self._steps(image=np.array(pixels))["image"]
        except Exception as error:
            raise VmtError(f"{self.path} failed on a picture of {pixels.shape[1::-1]}: {error}") from None
        if not isinstance(changed, np.ndarray) or changed.dtype != np.uint8:
            raise VmtError(f"{self.path} must give 8-bit pictures: remove Normalize and ToTensor")
        return np.array(Image.fromarray(changed).convert("RGB"))
