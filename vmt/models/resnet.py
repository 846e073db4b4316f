"""The bottleneck ResNet, as a detector's backbone. It is here because importing torchvision's takes seconds."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt.base.card import IMAGENET_COLOURS, ImageInput
from vmt.models.base import Config, ImageModel
from vmt.nn.convolution import Convolution


@dataclass(frozen=True, kw_only=True)
class ResNetConfig(Config):
    family = "resnet"

    width: int = 64
    depths: tuple[int, ...] = (3, 4, 6, 3)
    image_size: int = 224
    num_classes: int = 1000

    def build(self) -> "ResNet":
        return ResNet(self)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.shortcut = Convolution(inputs, 4 * width, 1, stride, relu=False) if inputs != 4 * width else nn.Identity()
        self.narrow, self.mix = Convolution(inputs, width, 1), Convolution(width, width, 3, stride)
        self.widen = Convolution(width, 4 * width, 1, gain=0.2)  # or a new network's activations would grow

    def forward(self, x: Tensor) -> Tensor:
        return self.widen(self.mix(self.narrow(x)), self.shortcut(x))


class ResNet(ImageModel):
    def __init__(self, config: ResNetConfig) -> None:
        size = (config.image_size, config.image_size)
        super().__init__(config, ImageInput(size, size, **IMAGENET_COLOURS), config.num_classes)
        self.stem, self.stages = Convolution(3, config.width, 7, stride=2), nn.ModuleList()
        inputs = config.width
        for number, depth in enumerate(config.depths):
            width = config.width << number
            rest = (Bottleneck(4 * width, width, 1) for _ in range(depth - 1))
            self.stages.append(nn.Sequential(Bottleneck(inputs, width, 2 if number else 1), *rest))
            inputs = 4 * width
        self.embedding_width = inputs
        self.head = self.new_head(config.num_classes)

    def _through_stages(self, pixels: Tensor) -> Iterator[Tensor]:
        x = F.max_pool2d(self.stem(pixels), 3, 2, 1)
        return (x := stage(x) for stage in self.stages)

    def feature_maps(self, pixels: Tensor) -> list[Tensor]:
        return [x.to(torch.float32, copy=True) for x in self._through_stages(pixels)]

    def feature_map(self, pixels: Tensor) -> Tensor:
        return deque(self._through_stages(pixels), maxlen=1)[0].float()
