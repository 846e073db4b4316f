"""timm's bottleneck ResNets, with their BatchNorm frozen."""

from vmt.hub.formats.layout import Settings
from vmt.hub.formats.rules import Rule, convert, drop, under
from vmt.hub.weights import Tensors
from vmt.models.resnet import ResNetConfig


def _convolution(convolution: str, norm: str, ours: str) -> list[Rule]:
    numbers = map(Rule, ("weight", "bias", "running_mean", "running_var"), ("scale", "shift", "mean", "variance"))
    frozen = [*numbers, drop("num_batches_tracked", "the norm is frozen")]
    return [Rule(f"{convolution}.weight", f"{ours}.weight"), *under(f"{norm}.", f"{ours}.", frozen)]


_BOTTLENECK = [
    *_convolution("conv1", "bn1", "narrow"),
    *_convolution("conv2", "bn2", "mix"),
    *_convolution("conv3", "bn3", "widen"),
    *_convolution("downsample.0", "downsample.1", "shortcut"),
]
RESNET = [
    *_convolution("conv1", "bn1", "stem"),
    *(rule for stage in range(4) for rule in under(f"layer{stage + 1}.{{}}.", f"stages.{stage}.{{}}.", _BOTTLENECK)),
    Rule("fc", "head"),
]
RESNET_DEPTHS = {"resnet50": (3, 4, 6, 3), "resnet101": (3, 4, 23, 3), "resnet152": (3, 8, 36, 3)}


def recognise(name: str, arguments: Settings) -> Settings | None:
    """None if the core does not cover this architecture with these arguments."""
    usual = arguments.keys() <= {"num_classes", "drop_rate", "drop_path_rate", "global_pool"}
    covered = usual and name in RESNET_DEPTHS and arguments.get("global_pool", "avg") == "avg"
    return {"depths": RESNET_DEPTHS[name]} if covered else None


def read(known: Settings, stored: Tensors, size: tuple[int, int], origin: object) -> tuple[ResNetConfig, Tensors]:
    return ResNetConfig(**known), convert(stored, RESNET, origin)
