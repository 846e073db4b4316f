"""The built-in sample, for a recipe that is given no data."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from vmt.base.files import cache_folder, partial_name


def digits() -> Path:
    """scikit-learn's 1,797 handwritten digits, written once as class folders of 8 x 8 pictures."""
    folder = cache_folder("samples") / "digits"
    if not folder.is_dir():
        from sklearn.datasets import load_digits

        sample, partial = load_digits(), partial_name(folder)
        for index, (ink, digit) in enumerate(zip(sample.images, sample.target, strict=True)):
            (partial / str(digit)).mkdir(parents=True, exist_ok=True)
            paper = (255 - ink * 255 / 16).astype(np.uint8)
            Image.fromarray(paper).save(partial / str(digit) / f"{index:04d}.png")
        try:
            partial.rename(folder)
        except OSError:  # another process was first
            shutil.rmtree(partial)
    return folder
