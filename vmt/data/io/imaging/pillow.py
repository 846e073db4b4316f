"""A second instance of Pillow's Python modules, with vmt's own settings.

Pillow keeps its limits and `LOAD_TRUNCATED_IMAGES` in module globals, which its decoders read as they go.
Changing those even for one read would change them for the caller's other threads. So its modules are imported
again under another name. Both instances share the compiled core, and so pass pixels without a copy.
"""

import sys
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import PIL.Image

MAX_PIXELS = 300_000_000
_PACKAGE = "_vmt_pillow"


def _own(name: str) -> Any:
    module = import_module(f"{_PACKAGE}.{name}")
    # Pillow warns of metadata that it skips, and a filter against that would be global too.
    vars(module)["warnings"] = SimpleNamespace(warn=lambda *_, **__: None)
    return module


_package = sys.modules.setdefault(_PACKAGE, ModuleType(_PACKAGE))
vars(_package).update(
    __path__=PIL.__path__,
    __version__=PIL.__version__,
    _plugins=[],
    _imaging=PIL.Image.core,
    UnidentifiedImageError=PIL.UnidentifiedImageError,
)

if TYPE_CHECKING:
    from PIL import Image, ImageCms, JpegImagePlugin, TiffImagePlugin
else:
    Image, ImageCms, JpegImagePlugin, TiffImagePlugin = map(
        _own, ("Image", "ImageCms", "JpegImagePlugin", "TiffImagePlugin")
    )
for _plugin in ("Png", "WebP", "Avif", "Gif", "Bmp", "Ppm", "Jpeg2K"):
    _own(f"{_plugin}ImagePlugin")

Image.MAX_IMAGE_PIXELS = 2 * MAX_PIXELS  # its AVIF decoder stops at half of this; `check_size` is the real limit


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is above the limit of {MAX_PIXELS // 10**6} megapixels")


def from_callers(image: PIL.Image.Image) -> Image.Image:
    """The same pixels and palette, not copied, in vmt's instance."""
    image.load()
    own = Image.Image()._new(image.im)
    own.palette = image.palette and image.palette.copy()
    if "transparency" in image.info:
        own.info["transparency"] = image.info["transparency"]
    return own


def to_callers(image: Image.Image) -> PIL.Image.Image:
    """The same pixels, not copied, as a plain image with an empty `info`."""
    return PIL.Image.Image()._new(image.im)


__all__ = ["Image", "ImageCms", "JpegImagePlugin", "TiffImagePlugin"]
