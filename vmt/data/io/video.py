"""Frames from a video file."""

import os
from collections.abc import Iterator
from typing import Any

from PIL import Image

from vmt.base.errors import UnreadableFile
from vmt.base.files import PathLike
from vmt.data.io.images import as_file

SUFFIXES = (".mp4", ".m4v", ".mov", ".webm", ".mkv", ".avi", ".mpg", ".mpeg", ".mts", ".m2ts", ".wmv", ".3gp", ".ogv")
_CONTAINERS = (
    "mov,matroska,avi,mpeg,mpegts,mpegvideo,asf,ogg,flv"  # no playlists, which would open other files and URLs
)
_LONGEST_SIDE = 1024


def is_video(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.fsdecode(source).lower().endswith(SUFFIXES)


def spread_frames(path: PathLike, count: int) -> list[Image.Image]:
    """Up to `count` upright frames, evenly spaced over the video's length."""
    import av

    try:
        with as_file(path) as file, av.open(file, "r", options={"format_whitelist": _CONTAINERS}) as video:
            if not video.streams.video:
                raise ValueError("the file has no video track")
            stream = video.streams.video[0]
            stream.codec_context.thread_type = "AUTO"
            sought = list(_sought(video, stream, count)) if video.duration else []
            if video.duration and not sought:
                video.seek(0)
            frames = [_upright(frame) for frame in sought or _thinned(video.decode(stream), count)]
    except (av.FFmpegError, OSError, ValueError) as error:
        damaged = "not a video in a known format, or a damaged one" if isinstance(error, av.FFmpegError) else None
        raise UnreadableFile(os.fsdecode(path), damaged or getattr(error, "strerror", None) or str(error)) from None
    if not frames:
        raise UnreadableFile(os.fsdecode(path), "the video has no frames")
    return frames


def _sought(video: Any, stream: Any, count: int) -> Iterator[Any]:
    """The frame at the middle of each equal part, reached from the key frame before it."""
    length, last = stream.duration or video.duration / 1e6 / stream.time_base, None
    for part in range(count):
        wanted = (stream.start_time or 0) + int(length * (part + 0.5) / count)
        video.seek(wanted, stream=stream)
        frame = next((each for each in video.decode(stream) if (each.pts or 0) + (each.duration or 1) > wanted), None)
        if frame is not None and frame.pts != last:
            last = frame.pts
            yield frame


def _thinned(frames: Iterator[Any], count: int) -> list[Any]:
    """For a recording that does not state its length. It holds at most four times `count` frames."""
    kept, stride = [], 1
    for number, frame in enumerate(frames):
        if number % stride == 0:
            kept.append(frame)
        if len(kept) == 4 * count:
            kept, stride = kept[::2], 2 * stride
    return kept if len(kept) <= count else [kept[int((part + 0.5) * len(kept) / count)] for part in range(count)]


def _upright(frame: Any) -> Image.Image:
    image = frame.to_image()
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE), Image.Resampling.LANCZOS)
    return image.rotate(frame.rotation, expand=True)
