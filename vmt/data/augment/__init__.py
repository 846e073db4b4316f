"""Random changes to training pictures. Workers decode and crop; the rest is done to whole batches on the device."""

from dataclasses import dataclass
from pathlib import Path

from vmt.base.ranges import BelowOne, NotNegative, Share


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    crop_scale: Share = 0.08
    """The smallest share of a picture's area that a random crop keeps."""
    flip: bool = True
    """Mirror half of the pictures. Turn it off where left and right matter, as in text."""
    vertical_flip: bool = False
    """Flip half of the pictures from top to bottom, for data that has no upright, such as textures."""
    transpose: bool = False
    """Swap the rows and columns of half of the pictures. With both flips, that gives all the quarter turns."""
    zoom_out: NotNegative[float] = 0.0
    """The most that a picture's frame is widened along each axis, as a share. Unlike a crop, it hides nothing."""
    randaugment: float = 0.0
    """RandAugment's magnitude, up to 10, for two operations a picture. 0 is off."""
    erase: float = 0.0
    """The chance that a random rectangle is filled with noise."""
    albumentations: Path | None = None
    """A pipeline saved by albumentations (JSON or YAML), applied before the crop."""
    plain_share: BelowOne = 0.0
    """The run's last share, in which pictures are neither flipped nor zoomed, as they will not be in use."""
