"""Pictures with boxes, as a source of batches."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn.utils.rnn import pad_sequence

from vmt.base.errors import UnreadableFile, VmtError
from vmt.data.augment import Augmentation
from vmt.data.augment.pipelines import albumentations, load_pipeline
from vmt.data.batches import Batch, Draw, Source
from vmt.data.boxed import BOX, CLASS, CROWD, Boxed
from vmt.data.io.images import read_image
from vmt.data.processor import Processor


class TrainingBoxes(Source):
    """Gives square `pixels`, `classes` (batch, objects) padded with -1, and `boxes` as corners from 0 to 1.

    Crowd regions are left out, and boxes are cut at the edge.
    """

    def __init__(self, data: Boxed, processor: Processor, settings: Augmentation) -> None:
        self.data, self.paths, self.processor = data, data.paths, processor
        library, side = albumentations(), processor.image.size[0]
        steps: list[Any] = list(load_pipeline(settings.albumentations).transforms) if settings.albumentations else []
        crop = library.RandomResizedCrop((side, side), scale=(settings.crop_scale, 1), ratio=(0.6, 1 / 0.6), p=0.5)
        steps += [
            crop,
            library.Resize(side, side, area_for_downscale="image"),
            library.HorizontalFlip(settings.flip / 2),
            *[library.VerticalFlip()] * settings.vertical_flip,
            *[library.Transpose()] * settings.transpose,
        ]
        boxes = library.BboxParams("albumentations", label_fields=["classes"], min_visibility=0.25)
        self.pipeline = library.Compose(steps, boxes)
        self.at_least = None if settings.albumentations else round(side / settings.crop_scale**0.5)

    def __len__(self) -> int:
        return len(self.data)

    def load(self, draw: Draw) -> tuple[Batch, list[str]]:
        samples, failures = [], []
        for index in draw.indices.tolist():
            try:
                samples.append(self._sample(index, draw.seed_of(index) % 2**32))
            except UnreadableFile as error:
                failures.append(str(error))
        if not samples:
            return {}, failures
        images, classes, boxes = map(list, zip(*samples, strict=True))
        return {
            "pixels": self.processor.pictures.stack(images),
            "classes": pad_sequence(classes, batch_first=True, padding_value=-1),
            "boxes": pad_sequence(boxes, batch_first=True),
        }, failures

    def _sample(self, index: int, seed: int) -> tuple[Image.Image, torch.Tensor, torch.Tensor]:
        picture, objects = np.array(read_image(self.data.paths[index], self.at_least)), self.data.of(index)
        boxes = objects[:, BOX].clip(0, 1).astype(np.float32)
        usable = (objects[:, CROWD] == 0) & (boxes[:, 2:] > boxes[:, :2]).all(1)
        self.pipeline.set_random_seed(seed)
        changed = self.pipeline(image=picture, bboxes=boxes[usable], classes=objects[usable, CLASS])
        if changed["image"].dtype != np.uint8:
            raise VmtError("--albumentations must give 8-bit pictures: remove Normalize and ToTensor")
        classes = torch.tensor(np.asarray(changed["classes"]), dtype=torch.long)
        return (
            Image.fromarray(changed["image"]),
            classes,
            torch.tensor(np.asarray(changed["bboxes"])).float().view(-1, 4),
        )


class WholePictures(Source):
    """Gives one picture at a time, as each has its own shape: `pixels`, `index`, and the original's `size`."""

    def __init__(self, data: Boxed, processor: Processor) -> None:
        self.data, self.paths, self.processor = data, data.paths, processor

    def __len__(self) -> int:
        return len(self.data)

    def plan(self, batch_size: int, order: np.random.Generator | None) -> Sequence[np.ndarray]:
        return super().plan(1, order)

    def load(self, draw: Draw) -> tuple[Batch, list[str]]:
        try:
            image = self.processor.pictures.read(self.data.paths[draw.indices[0]], quick=True)
        except UnreadableFile as error:
            return {}, [str(error)]
        size = torch.tensor([image.info["whole_size"]])
        return {
            "pixels": self.processor.pictures.stack([image]),
            "index": torch.from_numpy(draw.indices),
            "size": size,
        }, []
