"""Vision and multimodal Transformers on one small core."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vmt.apps.captioning.captioner import Captioner as Captioner
    from vmt.apps.classifier import Classifier as Classifier
    from vmt.apps.detector import Detector as Detector
    from vmt.apps.embedder import Embedder as Embedder
    from vmt.apps.evaluation import evaluate as evaluate
    from vmt.apps.generator import Generator as Generator
    from vmt.apps.search.index import Index as Index
    from vmt.apps.training import finetune as finetune
    from vmt.apps.zero_shot import ZeroShotClassifier as ZeroShotClassifier
    from vmt.base.errors import VmtError as VmtError
    from vmt.data.io.images import read_image as read_image
    from vmt.hub.saving import save as save
    from vmt.infer.export import export as export
    from vmt.infer.optimize import load as load
    from vmt.infer.optimize import optimize as optimize
    from vmt.models import create as create
    from vmt.passes.lora import add_adapters as add_adapters
    from vmt.passes.lora import merge_adapters as merge_adapters

# Names are imported on first use, so that `vmt --help` does not wait for torch.
_HOMES = {
    "Captioner": "apps.captioning.captioner",
    "Classifier": "apps.classifier",
    "Detector": "apps.detector",
    "Embedder": "apps.embedder",
    "Generator": "apps.generator",
    "Index": "apps.search.index",
    "VmtError": "base.errors",
    "ZeroShotClassifier": "apps.zero_shot",
    "add_adapters": "passes.lora",
    "create": "models",
    "evaluate": "apps.evaluation",
    "export": "infer.export",
    "finetune": "apps.training",
    "load": "infer.optimize",
    "merge_adapters": "passes.lora",
    "optimize": "infer.optimize",
    "read_image": "data.io.images",
    "save": "hub.saving",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vmt' has no attribute {name!r}")
    return getattr(import_module(f"vmt.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
