"""Encoding pictures and videos for a model that writes about them."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, cast

import torch
from PIL import Image

from vmt.apps.runner import Runner
from vmt.base.card import ImageInput
from vmt.base.errors import UnreadableFile, require
from vmt.base.threads import chunks, core_count, ordered_map
from vmt.base.transfers import upload
from vmt.data.inputs.tiles import TileGrid, cut_tiles
from vmt.data.io.images import Picture, Pictures, each_picture, name_of, read_image
from vmt.data.io.video import is_video, spread_frames
from vmt.infer.streams import map_streams
from vmt.tasks.captioning.prompts import Seeing, Seen

Sighting = tuple[str, list[Seen] | UnreadableFile]
"""An input's name, with one `Seen` for a picture or one for each frame of a video, or the reason that it has none."""

FRAMES = 8
_MOST_TILES_ACROSS = 6  # the vocabulary has no tokens for further places
_REMEMBERED_BYTES = 256 << 20


class Sight:
    """For a model that resamples a picture, or all the frames of a video, to a few vectors."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner

    @property
    def model(self) -> Seeing:
        return cast(Seeing, self.runner.for_files)

    def groups(self, pictures: Pictures) -> Iterator[list[Sighting]]:
        """As many at a time as are worth writing about together."""
        return chunks(self._each(pictures), 64)

    def _each(self, pictures: Pictures) -> Iterator[Sighting]:
        for name, row in self.runner.over_files(lambda pixels: self.model.look(pixels[:, None]), pictures):
            if is_video(name):
                try:
                    yield name, self.of_frames(spread_frames(name, FRAMES))
                except UnreadableFile as error:
                    yield name, error
            else:
                yield name, row if isinstance(row, UnreadableFile) else [Seen(row[None])]

    @torch.inference_mode()
    def of_frames(self, frames: Sequence[Picture]) -> list[Seen]:
        return [Seen(self.model.look(self.model.processor.images(frames).to(self.runner.device)[None]).cpu())]


class TiledSight(Sight):
    """For a model that reads a picture in tiles. It remembers the latest, so a further question costs no encoding."""

    def __init__(self, runner: Runner, image_size: int | None = None) -> None:
        super().__init__(runner)
        self.spec = runner.model.processor.image
        if image_size is not None:
            most = _MOST_TILES_ACROSS * self.spec.size[0]
            require(0 < image_size <= most, f"the image size must be from 1 to {most}, not {image_size}")
            whole = image_size <= self.spec.size[0]
            self.spec = self.spec.fixed() if whole else replace(self.spec, scaled_side=image_size, tiled=True)
        self._known: OrderedDict[bytes, Seen] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return TiledSight, (self.runner,), {"spec": self.spec}

    def groups(self, pictures: Pictures) -> Iterator[list[Sighting]]:
        count = (1 if self.spec.tiled else 16) * (1 if self.runner.device.type == "cpu" else 16)
        for group in chunks(each_picture(pictures), count):
            read = list(ordered_map(self._read, group, core_count()))
            seen = iter(self._encode([each for it in read if isinstance(it, list) for each in it]))
            yield [
                (name_of(picture), list(islice(seen, len(it))) if isinstance(it, list) else it)
                for picture, it in zip(group, read, strict=True)
            ]

    def of_frames(self, frames: Sequence[Picture]) -> list[Seen]:
        return self._encode([self._cut(frame, self.spec.fixed()) for frame in frames])

    def _read(self, picture: Any) -> list[tuple[bytes, list[Image.Image], TileGrid]] | UnreadableFile:
        try:
            if is_video(picture):
                return [self._cut(frame, self.spec.fixed()) for frame in spread_frames(picture, FRAMES)]
            return [self._cut(picture, self.spec)]
        except UnreadableFile as error:
            return error.with_traceback(None)

    def _cut(self, picture: Picture, spec: ImageInput) -> tuple[bytes, list[Image.Image], TileGrid]:
        """The tiles' digest, the tiles, and their grid."""
        least = None if self.runner.mode == "exact" else (spec.scaled_side or spec.size[0]) * 3 // 2
        tiles, grid = cut_tiles(read_image(picture, least), spec)
        return hashlib.sha256(b"".join([bytes(grid), *(tile.tobytes() for tile in tiles)])).digest(), tiles, grid

    def _encode(self, pictures: list[tuple[bytes, list[Image.Image], TileGrid]]) -> list[Seen]:
        model, device, kind = self.model, self.runner.device, self.model.processor.pictures

        def look(tiles: list[Image.Image]) -> torch.Tensor:
            return model.look(kind.normalize(upload(kind.stack(tiles), device)))

        with self._lock:
            new = {key: (tiles, grid) for key, tiles, grid in pictures if key not in self._known}
            batches = chunks([tile for tiles, _ in new.values() for tile in tiles], 1 if device.type == "cpu" else 64)
            rows = (row for batch in map_streams(look, batches, device) for row in batch.cpu())
            for key, (tiles, grid) in new.items():
                self._known[key] = Seen(torch.stack(list(islice(rows, len(tiles)))), grid)
            found = [self._known[key] for key, *_ in pictures]
            for key, *_ in pictures:
                self._known.move_to_end(key)
            spare = sum(each.vectors.nbytes for each in self._known.values()) - _REMEMBERED_BYTES
            while spare > 0:
                spare -= self._known.popitem(last=False)[1].vectors.nbytes
        return found
