"""The other libraries: their documented calls, and their models at their best."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn

from benchmarks.features.process import CLIP, SWIN, VIT_S
from vmt.base.files import cache_folder
from vmt.base.hardware import autocast, pick_precision
from vmt.base.threads import chunks

MODELS = {"vit": VIT_S, "swin": SWIN, "clip": CLIP, "siglip": "google/siglip-base-patch16-224"}
BATCH = 16
# timm's version of a model from transformers, which is the faster to compile. Its weights are random.
_IN_TIMM = {"swin": "swin_tiny_patch4_window7_224", "siglip": "vit_base_patch16_siglip_224"}


class _Output(nn.Module):
    def __init__(self, model: nn.Module, name: str) -> None:
        super().__init__()
        self.model, self.name = model, name

    def forward(self, pixels: Tensor) -> Tensor:
        return getattr(self.model(pixels), self.name)


@dataclass
class Peer:
    library: str
    model: nn.Module
    """Pixels to logits or embeddings."""
    prepare: Callable[[Image.Image], Tensor]

    def from_files(self, paths: list[str]) -> Tensor:
        batches = ([self.prepare(Image.open(path).convert("RGB")) for path in part] for part in chunks(paths, BATCH))
        with torch.inference_mode():
            return torch.cat([self.model(torch.stack(batch)) for batch in batches])


def peer_of(kind: str) -> Peer:
    name = MODELS[kind]
    if kind == "vit":
        import timm

        vit = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
        return Peer("timm", vit, timm.data.create_transform(**timm.data.resolve_model_data_config(vit)))
    if kind == "clip":
        import open_clip

        clip, _, prepare = open_clip.create_model_and_transforms(f"hf-hub:{name}")
        return Peer("open_clip", clip.visual.eval(), prepare)
    import transformers

    processor = transformers.AutoImageProcessor.from_pretrained(name)
    if kind == "swin":
        model = _Output(transformers.AutoModelForImageClassification.from_pretrained(name), "logits")
    else:
        model = _Output(transformers.AutoModel.from_pretrained(name).vision_model, "pooler_output")
    return Peer("transformers", model.eval(), lambda image: processor(image).pixel_values[0])


def fastest_attention(device: torch.device) -> None:
    """For timm's models made from now on. In bf16 on a CPU, its fused attention trains at half the speed."""
    import timm

    timm.layers.set_fused_attn(not (device.type == "cpu" and pick_precision(device) == torch.bfloat16))


def compiled(model: nn.Module, device: torch.device) -> Callable[[Tensor], Tensor]:
    """With its weights frozen and packed, in the device's best precision, and on CUDA as a graph."""
    function = torch.compile(model, dynamic=False, options={"freezing": True, "triton.cudagraphs": True})

    def run(pixels: Tensor) -> Tensor:
        with torch.no_grad(), autocast(device, pick_precision(device)):
            return function(pixels)

    return run


def best_to_compile(kind: str, peer: Peer) -> nn.Module:
    import timm

    return timm.create_model(_IN_TIMM[kind]).eval() if kind in _IN_TIMM else peer.model


def with_openvino(kind: str, peer: Peer, calibration: Tensor | None = None) -> Callable[[Tensor], Tensor]:
    """In the CPU's best precision or, given `calibration`, in int8 by NNCF. Converted models are cached."""
    import nncf
    import openvino

    def stored(name: str) -> Path:
        return cache_folder("benchmarks") / f"{kind}-{name}.xml"

    core = openvino.Core()
    if not stored("float").exists():
        example = torch.zeros(2, 3, 224, 224)
        converted = openvino.convert_model(peer.model, example_input=example, input=[-1, 3, 224, 224])
        openvino.save_model(converted, stored("float"), compress_to_fp16=False)
    if calibration is not None and not stored("int8").exists():
        pictures = nncf.Dataset([each.numpy() for each in calibration.split(1)])
        settings = {"model_type": nncf.ModelType.TRANSFORMER, "subset_size": len(calibration)}
        openvino.save_model(nncf.quantize(core.read_model(stored("float")), pictures, **settings), stored("int8"))
    model = core.read_model(stored("float" if calibration is None else "int8"))
    model.reshape([BATCH, 3, 224, 224])
    precision = "bf16" if pick_precision(torch.device("cpu")) == torch.bfloat16 else "f32"
    runtime = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": precision})
    return lambda pixels: torch.from_numpy(runtime(pixels.numpy())[0])
