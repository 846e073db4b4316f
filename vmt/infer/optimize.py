"""`optimize`: the passes that make each mode."""

from typing import Literal

import torch
from torch import Tensor

from vmt.base.errors import choose, require
from vmt.base.files import PathLike
from vmt.base.hardware import pick_device, pick_precision
from vmt.hub import loading
from vmt.hub.weights import assemble, round_tensors, unround_tensors
from vmt.infer import onednn
from vmt.models.base import Model
from vmt.nn.foreign import Foreign
from vmt.passes.fuse import fold_batch_norms, fold_layer_scale, fuse_projections, keep_window_biases
from vmt.passes.linear import is_packed, pack_blocks, pack_linears
from vmt.passes.lm_head import pack_lm_heads
from vmt.passes.lora import merge_adapters
from vmt.passes.merging import merge_tokens
from vmt.passes.rewrite import twin
from vmt.passes.slicing import slice_stacks

Mode = Literal["exact", "balanced", "fastest"]

BACKENDS = {"cpu": onednn}
"""By type of device: what has `has_int8()`, and `lower(model)` for after the portable rewrites."""

_MERGED_SHARES = (0.15, 0.07, 0.0)  # at 0.2, SigLIP loses 1.4 points
_LEAST_COSINE, _MOST_CALIBRATED = 0.975, 64


def precision_of(mode: str, device: torch.device, allow_fp16: bool = True) -> torch.dtype:
    lower = choose("mode", mode, {"exact": False, "balanced": True, "fastest": True})
    return pick_precision(device, allow_fp16) if lower else torch.float32


def load(source: PathLike) -> Model:
    """The model in a folder or under a hub id: fp32, in eval mode, on the CPU.

    One that was saved in the mode `fastest` comes back in that mode.
    """
    model = loading.load(source)
    return model if model.card.merged_share is None else optimize(model, "fastest")


@torch.no_grad()
def optimize[M: Model](
    model: M, mode: Mode = "balanced", calibration: Tensor | None = None, device: str | torch.device | None = None
) -> M:
    """A faster model with the same methods, for inference only. `model` is unchanged.

    It runs on `device`, by default where `model` is. In the mode `fastest` it can be saved, and given some
    pixels as `calibration`, it merges fewer tokens if merging changes their embeddings too much.
    """
    fast = for_inference(model, mode, device)
    if mode == "fastest":
        if calibration is not None and len(calibration) and model.card.image and model.embedding_width:
            pixels = calibration[:_MOST_CALIBRATED].to(fast.device)
            expected = for_inference(model, "balanced", fast.device).encode_image(pixels)
            for share in _MERGED_SHARES:
                _merge(fast, share)
                if (fast.encode_image(pixels) * expected).sum(1).mean() >= _LEAST_COSINE:
                    break
        tensors = plain_twin(model).state_dict()
        wrapped = any(isinstance(each, Foreign) for each in model.modules())  # it runs without int8, and is saved so
        fast.rounded = (
            {name: it.to("cpu", copy=True) for name, it in tensors.items()} if wrapped else round_tensors(tensors)
        )
    return fast


@torch.no_grad()
def for_inference[M: Model](model: M, mode: Mode, device: str | torch.device | None = None, share: bool = False) -> M:
    """What `optimize` gives, less the work that only saving needs. With `share`, `model` must never change."""
    require(not is_packed(model), "this model is optimized already; give the one that it came from")
    target = model.device if device is None else pick_device(device)
    dtype = precision_of(mode, target, allow_fp16=not model.overflows_fp16)
    backend = BACKENDS.get(target.type)
    int8 = mode == "fastest" and backend and backend.has_int8()
    if mode == "exact" and target.type != "cpu":
        torch.backends.cudnn.allow_tf32 = False  # convolutions would keep 10 bits
    fast = plain_twin(model).eval().to(target)
    if any(each.ndim == 1 and each.dtype != torch.float32 for each in fast.parameters()):  # not just stored matrices
        fast.float()
    fuse_projections(fast)
    fold_layer_scale(fast)
    keep_window_biases(fast, dtype)
    if mode == "fastest":
        _merge(fast, _MERGED_SHARES[0] if model.card.merged_share is None else model.card.merged_share)
    if int8 and model.can("generate"):  # decoding is bound by reading weights, which int8 halves
        pack_blocks(fast, torch.int8, torch.float32)
        pack_lm_heads(fast, torch.int8)
    elif int8:  # a text tower costs little, and its error would shift every score
        for tower in _image_towers(fast):
            pack_blocks(tower, torch.int8, dtype)
    pack_linears(fast, dtype)
    fold_batch_norms(fast, dtype)
    pack_lm_heads(fast, dtype)
    if target.type == "cpu":
        for tower in _image_towers(fast):
            slice_stacks(tower)
    if backend:
        backend.lower(fast)
    for network in [each for each in fast.modules() if isinstance(each, Foreign)]:
        network.prepare(dtype)
    for parameter in () if share else fast.parameters():  # or training `model` further would change these few
        parameter.data = parameter.data.clone()
    return fast


def unpacked(model: Model) -> Model:
    """Of a model that was optimized as `fastest`, the plain one that its saved folder would hold."""
    plain = assemble(model.config, unround_tensors(model.rounded or {}), "the model")
    plain.card, plain.tokenizer = model.card, model.tokenizer
    return plain


def plain_twin[M: Model](model: M) -> M:
    """A copy that shares the tensors, with any adapters merged."""
    plain = twin(model)
    merge_adapters(plain)
    return plain


def _image_towers(model: Model) -> list[Model]:
    """The innermost parts that read images alone."""
    towers = [module for module in model.modules() if isinstance(module, Model) and module.inputs == ("image",)]
    return [tower for tower in towers if not any(child in towers for child in tower.children())]


def _merge(model: Model, share: float) -> None:
    for tower in _image_towers(model):
        merge_tokens(tower, share)
    model.update_card(merged_share=share, base=None)
