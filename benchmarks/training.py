"""A training step beside timm's, at equal precision. It needs no network: weights and pixels are random.

python -m benchmarks.training
"""

from collections.abc import Callable

import timm
import torch
import torch.nn.functional as F

import vmt
from benchmarks.peers import fastest_attention
from benchmarks.timing import hardware, race
from vmt.base.hardware import autocast, pick_device, pick_precision, reuse_freed_memory
from vmt.train.classification import Classification
from vmt.train.optimizers import make_optimizer
from vmt.train.settings import Settings
from vmt.train.stepper import Stepper

MODELS = [
    ("vit_ti16", "vit_tiny_patch16_224", 128, 32),
    ("vit_s16", "vit_small_patch16_224", 224, 8),
    ("swin_t", "swin_tiny_patch4_window7_224", 224, 8),
]


def timms_step(name: str, size: int, batch: dict[str, torch.Tensor], compiled: bool) -> Callable[[], None]:
    device = batch["pixels"].device
    fastest_attention(device)
    model = timm.create_model(name, img_size=size, drop_path_rate=0.0).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    pixels, run = batch["pixels"].permute(0, 3, 1, 2) / 255, torch.compile(model) if compiled else model

    def step() -> None:
        with autocast(device, pick_precision(device)):
            loss = F.cross_entropy(run(pixels), batch["labels"][:, 0])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def our_step(preset: str, size: int, batch: dict[str, torch.Tensor], compiled: bool) -> Callable[[], object]:
    model, settings = vmt.create(preset, image_size=size), Settings(compile="on" if compiled else "off")
    stepper = Stepper(Classification(model), make_optimizer(model, settings), settings, 1000)
    return lambda: stepper.take(batch)


def main() -> None:
    print(hardware())
    reuse_freed_memory()  # for both sides
    device = pick_device()
    on_gpu = device.type == "cuda"
    steps = 20 if on_gpu else 1
    for preset, name, size, count in MODELS:
        count *= 16 if on_gpu else 1
        pixels = torch.randint(256, (count, size, size, 3), dtype=torch.uint8, device=device)
        batch = {"pixels": pixels, "labels": torch.randint(1000, (count, 1), device=device)}
        made = {"timm": timms_step(name, size, batch, on_gpu), "vmt": our_step(preset, size, batch, on_gpu)}
        jobs = {side: lambda step=step: [step() for _ in range(steps)] for side, step in made.items()}
        race(f"{preset} at {size} px, batch {count}, AdamW{', compiled' * on_gpu}", count * steps, "pictures", jobs)


if __name__ == "__main__":
    main()
