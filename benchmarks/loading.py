"""Training pictures that one core delivers, beside timm's loader, with the augmentation of the ViT paper's set.

python -m benchmarks.loading IMAGENET_PHOTOS
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timm.data import create_dataset, create_transform
from timm.data.loader import fast_collate

import vmt
from benchmarks.timing import hardware, race
from vmt.base.hardware import reuse_freed_memory
from vmt.data.augment import Augmentation
from vmt.data.batches import Draw
from vmt.data.sources.pictures import Pictures
from vmt.data.strings import Strings

BATCH = 50
USUAL_SIDE = 500  # most of ImageNet's photos are 500 x 375, at a quality of about 95


def main(photos: Path, folder: Path) -> None:
    for number, path in enumerate(sorted(photos.glob("*/*"))[:300]):
        photo = vmt.read_image(path)
        size = [round(side * USUAL_SIDE / max(photo.size)) for side in photo.size]
        photo.resize((size[0], size[1]), Image.Resampling.BICUBIC).save(folder / f"{number}.jpg", quality=95)
    paths = Strings(map(str, sorted(folder.iterdir())))
    batches = np.arange(len(paths)).reshape(-1, BATCH)
    theirs = create_dataset("", str(folder))
    theirs.transform = create_transform(
        224, True, scale=(0.05, 1), auto_augment="rand-m10-n2-mstd0.5-inc1", use_prefetcher=True
    )
    settings, processor = Augmentation(crop_scale=0.05, randaugment=10), vmt.create("vit_ti16", depth=1).processor
    kept, files = Pictures(paths, processor, settings), Pictures(paths, processor, settings)
    assert files.crop
    files.crop.decoded.forget()

    def deliver(source: Pictures, augmented: bool) -> None:
        for indices in batches:
            batch = source.load(Draw(indices))[0]
            if augmented:
                source.on_device(batch, torch.device("cpu"))

    jobs = {
        "timm": lambda: [fast_collate([theirs[index] for index in indices]) for indices in batches],
        "vmt, a worker, from JPEG": lambda: deliver(files, False),
        "vmt, a worker, kept": lambda: deliver(kept, False),
        "vmt, all, from JPEG": lambda: deliver(files, True),
        "vmt, all, kept": lambda: deliver(kept, True),
    }
    race("one core", len(paths), "pictures", jobs, rounds=5)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(hardware())
    reuse_freed_memory()  # for both sides
    with tempfile.TemporaryDirectory() as made:
        main(Path(sys.argv[1]), Path(made))
