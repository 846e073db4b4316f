"""How long vmt takes to reach what timm's ViT-Ti/16 with AdamW reaches in 12 epochs at 128 px.

python -m benchmarks.time_to_accuracy IMAGENETTE [timm|vmt]
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F
from timm.data import ImageDataset, create_transform
from timm.optim import param_groups_weight_decay
from torch.utils.data import DataLoader

from benchmarks.peers import fastest_attention
from benchmarks.timing import hardware
from vmt.base.hardware import autocast, pick_device, pick_precision, reuse_freed_memory
from vmt.train.fit import default_workers

SIZE, EPOCHS, BATCH = 128, 12, 64
RATES, SEEDS = (2.5e-4, 5e-4, 1e-3), (0, 1, 2)
OUR_EPOCHS = 4


def with_timm(data: Path, lr: float, seed: int) -> tuple[float, float]:
    """Top-1 and seconds. The time is the median step's times the steps: no start-up, compiling or evaluation."""
    torch.manual_seed(seed)
    device = pick_device()
    fastest_attention(device)
    model = timm.create_model("vit_tiny_patch16_224", img_size=SIZE, num_classes=10).to(device)
    compiled = torch.compile(model)
    crops = create_transform(SIZE, is_training=True, scale=(0.6, 1), color_jitter=0)
    pictures = ImageDataset(str(data / "train"), transform=crops)
    loader = DataLoader(pictures, BATCH, shuffle=True, drop_last=True, num_workers=default_workers(device))
    optimizer = torch.optim.AdamW(param_groups_weight_decay(model, 0.05), lr, fused=True)
    steps = EPOCHS * len(loader)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, steps, pct_start=0.1, cycle_momentum=False)
    ends = []
    for _ in range(EPOCHS):
        for pixels, labels in loader:
            with autocast(device, pick_precision(device)):
                loss = F.cross_entropy(compiled(pixels.to(device)), labels.to(device), label_smoothing=0.1)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            ends.append(time.perf_counter())
    val = ImageDataset(str(data / "val"), transform=create_transform(SIZE, crop_pct=1.0))
    with torch.no_grad(), autocast(device, pick_precision(device)):
        right = sum((model.eval()(x.to(device)).argmax(1).cpu() == y).sum() for x, y in DataLoader(val, BATCH))
    return int(right) / len(val), steps * float(np.median(np.diff(ends)))


def with_vmt(data: Path, seed: int) -> tuple[float, float]:
    """Top-1 of the last weights, and the seconds of the whole command."""
    with tempfile.TemporaryDirectory() as out:
        flags = f"--model vit_ti16 --image-size {SIZE} --epochs {OUR_EPOCHS} --seed {seed} --json".split()
        command = [sys.executable, "-m", "vmt", "train", "vit_imagenet", "--data", data, "--out", out, *flags]
        start = time.perf_counter()
        lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
        took = time.perf_counter() - start
    return [line["val_top1"] for line in map(json.loads, lines) if "val_top1" in line][-1], took


def show(name: str, result: tuple[float, float]) -> tuple[float, float]:
    print(f"  {name:<28}{result[0]:7.1%}{result[1]:7.0f} s", flush=True)
    return result


def main(data: Path, sides: list[str]) -> None:
    print(hardware())
    reuse_freed_memory()  # for both sides
    runs = {}
    if "timm" in sides:
        tried = {lr: show(f"timm, rate {lr:g}, seed 0", with_timm(data, lr, 0)) for lr in RATES}
        lr = max(tried, key=tried.__getitem__)
        more = [show(f"timm, rate {lr:g}, seed {seed}", with_timm(data, lr, seed)) for seed in SEEDS[1:]]
        runs["timm"] = [tried[lr], *more]
    if "vmt" in sides:
        runs["vmt"] = [show(f"vmt, seed {seed}", with_vmt(data, seed)) for seed in SEEDS]
    for side, results in runs.items():
        show(f"{side}, mean", tuple(map(statistics.mean, zip(*results, strict=True))))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["timm", "vmt"])
