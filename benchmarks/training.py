"""A training step beside timm's and open_clip's, at equal precision. Weights and pixels are random.

python -m benchmarks.training
"""

from collections.abc import Callable

import timm
import torch
import torch.nn.functional as F
from torch import nn

import vmt
from benchmarks.peers import fastest_attention
from benchmarks.timing import hardware, race
from vmt.base.hardware import autocast, pick_device, pick_precision, reuse_freed_memory
from vmt.data.batches import Batch
from vmt.tasks.classification.objective import Classification
from vmt.tasks.contrastive.objective import Contrastive
from vmt.train.optimizers import make_optimizer
from vmt.train.settings import Settings
from vmt.train.stepper import Stepper

PEERS = {
    "vit_ti16": "vit_tiny_patch16_224",
    "vit_s16": "vit_small_patch16_224",
    "vit_b16": "vit_base_patch16_224",
    "swin_t": "swin_tiny_patch4_window7_224",
    "clip_b32": "ViT-B-32",
}
Step = Callable[[Batch], object]


def random_batch(count: int, size: int, device: torch.device, padded: bool = True) -> Batch:
    """The longest caption has 32 tokens. open_clip's tokenizer pads to 77, and vmt's loader does not."""
    ids = F.pad(F.pad(torch.randint(1000, (count, 1, 31)), (0, 1), value=49407), (0, 45 * padded))
    batch = {
        "pixels": torch.randint(256, (count, size, size, 3), dtype=torch.uint8),
        "labels": torch.randint(1000, (count, 1)),
        "ids": ids,
        "index": torch.arange(count),
        "captions": torch.arange(count)[:, None],
    }
    return {name: tensor.to(device) for name, tensor in batch.items()}


def peer_model(preset: str, size: int, device: torch.device) -> nn.Module:
    if preset.startswith("clip"):
        import open_clip

        return open_clip.create_model(PEERS[preset]).to(device)
    fastest_attention(device)
    return timm.create_model(PEERS[preset], img_size=size, drop_path_rate=0.0).to(device)


def _planes(pixels: torch.Tensor) -> torch.Tensor:
    """Laid out as timm's loader gives them, so that one compiled step serves both."""
    return pixels.permute(0, 3, 1, 2).contiguous() / 255


def peer_step(preset: str, size: int, device: torch.device, compiled: bool) -> Step:
    model = peer_model(preset, size, device)
    optimizer, run = torch.optim.AdamW(model.parameters(), fused=True), torch.compile(model) if compiled else model

    def step(batch: Batch) -> None:
        pixels = batch["pixels"] if batch["pixels"].is_floating_point() else _planes(batch["pixels"])
        with autocast(device, pick_precision(device)):
            if preset.startswith("clip"):
                images, texts, scale = run(pixels, batch["ids"][:, 0])
                logits = scale * images @ texts.T
                loss = (F.cross_entropy(logits, batch["index"]) + F.cross_entropy(logits.T, batch["index"])) / 2
            else:
                loss = F.cross_entropy(run(pixels), batch["labels"][:, 0])
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def our_step(preset: str, size: int, compile: str, graphs: bool = False) -> Step:
    two_towers = preset.startswith("clip")
    model, settings = vmt.create(preset, **{"image." * two_towers + "image_size": size}), Settings(compile=compile)
    objective = Contrastive(model) if two_towers else Classification(model)
    stepper = Stepper(objective, make_optimizer(model, settings), settings, 1000)
    if graphs:
        stepper.replay_steps()
    return stepper.take


def main() -> None:
    print(hardware())
    reuse_freed_memory()  # for both sides
    device = pick_device()
    for preset, size, count in (("vit_ti16", 128, 32), ("vit_s16", 224, 8), ("swin_t", 224, 8), ("clip_b32", 224, 8)):
        batch = random_batch(count, size, device)
        steps = {"peer, eager": peer_step(preset, size, device, False), "vmt": our_step(preset, size, "off")}
        jobs = {side: lambda step=step, batch=batch: step(batch) for side, step in steps.items()}
        race(f"{preset} at {size} px, batch {count}, AdamW", count, "pictures", jobs)


if __name__ == "__main__":
    main()
