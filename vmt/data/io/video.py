"""Frames from a video file. Times are in seconds from its start."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from errno import EINVAL
from fractions import Fraction
from itertools import takewhile
from typing import Any

from PIL import Image

from vmt.base.console import log
from vmt.base.errors import UnreadableFile
from vmt.base.files import PathLike
from vmt.data.io.images import as_file
from vmt.data.io.walk import VIDEO_SUFFIXES

_CONTAINERS = "mov,matroska,avi,mpeg,mpegts,mpegvideo,asf,ogg,flv"  # no playlists, which open other files and URLs
_LONGEST_SIDE, _CLIP_SIDE = 1280, 854


def is_video(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.fsdecode(source).lower().endswith(VIDEO_SUFFIXES)


class _Video:
    def __init__(self, container: Any) -> None:
        if not container.streams.video:
            raise ValueError("the file has no video track")
        self.container, self.stream = container, container.streams.video[0]
        self.stream.codec_context.thread_type = "AUTO"
        self._first = self.stream.start_time or 0

    @property
    def length(self) -> float:
        """0 for a recording that does not state it."""
        return float((self.stream.duration or 0) * self.stream.time_base or (self.container.duration or 0) / 1e6)

    def frames(self) -> Iterator[tuple[float, Any]]:
        for number, frame in enumerate(self.container.decode(self.stream)):
            stated, frame.opaque = frame.pts is not None, float(self.stream.sample_aspect_ratio or 1)
            yield max(float((frame.pts - self._first) * self.stream.time_base), 0) if stated else number / 25, frame

    def frames_from(self, time: float) -> Iterator[tuple[float, Any]]:
        """From the frame that shows at this time. Some formats seek to the key frame after it, so it may go back."""
        for back in (0, 2, 12, time + 1):
            self.container.seek(self._first + int(max(time - back, 0) / self.stream.time_base), stream=self.stream)
            frames = self.frames()
            if (shown := next(frames, None)) and (shown[0] <= time + 1e-3 or back > time):
                break
        for coming in frames:
            if shown and coming[0] > time + 1e-3:
                yield shown
            shown = coming
        yield from [shown] if shown else ()


@contextmanager
def _opened(path: PathLike) -> Iterator[_Video]:
    import av

    try:
        with (
            as_file(path) as file,
            av.open(file, "r", options={"format_whitelist": _CONTAINERS}) as container,
        ):
            yield _Video(container)
    except (av.FFmpegError, OSError, ValueError) as error:
        damaged = (
            "not a video in a known format, or a damaged one"
            if isinstance(error, av.FFmpegError) or getattr(error, "errno", 0) == EINVAL
            else None
        )
        raise UnreadableFile(os.fsdecode(path), damaged or getattr(error, "strerror", None) or str(error)) from None


def upright(frame: Any, longest: int = _LONGEST_SIDE) -> Image.Image:
    """A frame from this module as a player shows it. Its `opaque` is the width of a pixel over its height."""
    shown = frame.width * frame.opaque, frame.height
    width, height = (max(round(side * min(longest / max(shown), 1)), 1) for side in shown)
    return frame.to_image(width=width, height=height, interpolation="AREA").rotate(frame.rotation, expand=True)


def spread_frames(path: PathLike, count: int) -> list[Image.Image]:
    """Up to `count` frames, one from the middle of each equal part of the video."""
    with _opened(path) as video:
        length = video.length or max((time for time, _ in video.frames()), default=0)
        found = (next(video.frames_from(length * (part + 0.5) / count), None) for part in range(count))
        if not (frames := dict(filter(None, found))):
            raise ValueError("the video has no frames")
        return list(map(upright, frames.values()))


def start_of(path: PathLike) -> float:
    """Where its own timestamps start."""
    with _opened(path) as video:
        return max(float((video.stream.start_time or 0) * video.stream.time_base), 0)


def frame_at(path: PathLike, time: float) -> Image.Image:
    with _opened(path) as video:
        for _, frame in video.frames_from(time):
            return upright(frame)
        raise ValueError("the video has no frames")


def sampled_frames(path: PathLike, seconds: float) -> Iterator[tuple[float, Any]]:
    """PyAV's frames, at least `seconds` apart, with their times."""
    with _opened(path) as video:
        due = time = 0.0
        try:
            for time, frame in video.frames():
                if time >= due - 1e-3:
                    due = time + seconds
                    yield time, frame
        except ValueError:  # PyAV's error for data that cannot be decoded
            if not due:
                raise
        if time < 0.9 * video.length - 1 - start_of(path):
            log.warning(f"{os.fsdecode(path)}: only {time:.0f} of its {video.length:.0f} seconds can be read")


def clip_of(path: PathLike, start: float, seconds: float) -> bytes:
    """A part as a small MP4 file that any browser plays, with no sound and no metadata."""
    import av

    with _opened(path) as video, av.open(made := io.BytesIO(), "w", format="mp4") as clip:
        stream: Any = clip.add_stream("libx264", 30, {"preset": "ultrafast", "crf": "26"}, pix_fmt="yuv420p")
        last = -1
        for time, frame in takewhile(lambda it: it[0] < start + seconds, video.frames_from(start)):
            if (tick := max(round(30 * (time - start)), 0)) > last:
                image = upright(frame, _CLIP_SIDE)
                if last < 0:
                    stream.width, stream.height = (max(side // 2 * 2, 2) for side in image.size)
                (frame := av.VideoFrame.from_image(image)).pts = last = tick
                frame.time_base = Fraction(1, 30)
                clip.mux(stream.encode(frame))
        clip.mux(stream.encode())
    return made.getvalue()
