"""What the tasks that train an image tower share."""

from dataclasses import dataclass

from vmt.base.ranges import BelowOne, ImageSize, Share
from vmt.data.augment import Augmentation
from vmt.models.base import ImageModel, Model
from vmt.nn.stack import Residual
from vmt.train.settings import Settings


@dataclass(frozen=True, kw_only=True)
class FramingSettings(Augmentation, Settings):
    image_size: ImageSize = None
    """Side of the model's input; by default the preset's or the starting weights'."""
    whole_pictures: bool = False
    """The model sees all of each picture, squeezed to its input's shape, in training and in use; and not its centre."""


@dataclass(frozen=True, kw_only=True)
class PictureSettings(FramingSettings):
    start_size: Share = 1.0
    """Pictures start at this share of their side, and grow to all of it."""
    drop_path: BelowOne = 0.0
    """Stochastic depth."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check(0 <= self.randaugment <= 10, "randaugment", "from 0 to 10")


def set_drop_path(model: ImageModel, rate: float) -> None:
    residuals = [module for module in model.modules() if isinstance(module, Residual)]
    for index, residual in enumerate(residuals):
        residual.drop_path = residual.drop_path or rate * (index // 2) / max(len(residuals) // 2 - 1, 1)


def set_input(model: Model, settings: FramingSettings) -> None:
    """Store in the card the size and the framing that the model is trained with."""
    image = model.processor.image.fixed()
    image = image.at(settings.image_size) if settings.image_size else image
    model.update_card(image=image.squeezed() if settings.whole_pictures or image.fill else image)
