"""Training and inference on a GPU, beside compiled timm and open_clip. It needs no network.

python -m benchmarks.accelerator [PRESET...]

Without a GPU it makes a tiny, uncompiled dry run, which checks this script and measures nothing useful.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import sklearn.datasets
import torch
from timm.data import ImageDataset, create_loader
from torch.utils.flop_counter import FlopCounterMode

import vmt
from benchmarks.peers import compiled
from benchmarks.timing import hardware, race, seconds
from benchmarks.training import Step, our_step, peer_model, peer_step, random_batch
from vmt.base.hardware import pick_device, pick_precision
from vmt.data.augment import Augmentation
from vmt.data.batches import Batch, Data
from vmt.data.formats.recognise import read_split
from vmt.data.labelled import Labelled
from vmt.data.sources.pictures import LabelledPictures
from vmt.passes.compiling import compile_blocks
from vmt.train.fit import default_workers

DEVICE = pick_device()
GPU = DEVICE.type == "cuda"
BATCH, STEPS, ROUNDS = (256, 20, 3) if GPU else (2, 1, 1)


def best_rate() -> float:
    """Operations a second in one large product: the peak that the card really has."""
    side = 8192 if GPU else 512
    square = torch.randn(side, side, device=DEVICE, dtype=pick_precision(DEVICE))
    return 20 * side**3 / min(seconds(lambda: [square @ square for _ in range(10)]) for _ in range(3))


def repeated(jobs: dict[str, Callable], given: object) -> dict[str, Callable[[], object]]:
    return {name: lambda job=job: [job(given) for _ in range(STEPS)] for name, job in jobs.items()}


def training(preset: str, peak: float, photos: Path) -> None:
    batch = random_batch(BATCH, 224, DEVICE)
    with FlopCounterMode(display=False) as counter:
        peer_step(preset, 224, DEVICE, False)(batch)
    steps = {"peer, compiled": peer_step(preset, 224, DEVICE, GPU)}
    steps |= {f"vmt --compile {how}": our_step(preset, 224, how) for how in (("on", "graphs") if GPU else ("off",))}
    took = race(f"{preset}: a training step", BATCH * STEPS, "pictures", repeated(steps, batch), ROUNDS)
    shares = (f"{name} {counter.get_total_flops() * STEPS / time / peak:.0%}" for name, time in took.items())
    print("  share of the peak:", ", ".join(shares))
    if not preset.startswith("clip"):
        from_files(preset, *islice(steps.values(), 2), photos)


def from_files(preset: str, theirs: Step, ours: Step, photos: Path) -> None:
    workers = max(default_workers(DEVICE), 1)
    settings = {"is_training": True, "num_workers": workers, "color_jitter": 0, "device": DEVICE, "pin_memory": GPU}
    loader = create_loader(ImageDataset(str(photos)), (3, 224, 224), BATCH, **settings)
    source = LabelledPictures(read_split(photos, Labelled), vmt.create(preset).processor, Augmentation())
    data = Data(source, source, BATCH)

    def our_batches() -> Iterator[Batch]:
        for batch in data.training(0, 0, data.steps_per_epoch, workers, GPU):
            yield {name: tensor.to(DEVICE, non_blocking=GPU) for name, tensor in batch.items()}

    jobs = {
        "timm": lambda: [theirs({"pixels": pixels, "labels": labels[:, None]}) for pixels, labels in loader],
        "vmt": lambda: list(map(ours, our_batches())),
    }
    race(f"{preset}: training from JPEG files, {workers} workers", len(source), "pictures", jobs, min(ROUNDS, 2))


@torch.no_grad()
def inference(preset: str) -> None:
    peer, model = peer_model(preset, 224, DEVICE).eval(), vmt.create(preset).part_for("image")
    peer = getattr(peer, "visual", peer)
    jobs = {"peer, compiled": compiled(peer, DEVICE) if GPU else peer}
    jobs |= {f"vmt {mode}": vmt.optimize(model, mode, device=DEVICE).encode_image for mode in ("balanced", "fastest")}
    if GPU:
        compile_blocks(fast := vmt.optimize(model, "fastest", device=DEVICE))
        jobs["vmt fastest, compiled"] = fast.encode_image
    pixels = torch.randn(BATCH, 3, 224, 224, device=DEVICE)
    race(f"{preset}: inference", BATCH * STEPS, "pictures", repeated(jobs, pixels), ROUNDS)


def main(presets: list[str]) -> None:
    print(hardware())
    peak = best_rate()
    print(f"peak: {peak / 1e12:.1f} TFLOP/s")
    with tempfile.TemporaryDirectory() as folder:
        for photo in Path(sklearn.datasets.__file__).with_name("images").glob("*.jpg"):
            Path(folder, photo.stem).mkdir()
            for number in range(2 * BATCH * STEPS):
                Path(folder, photo.stem, f"{number}.jpg").symlink_to(photo)
        for preset in presets:
            torch.compiler.reset()
            training(preset, peak, Path(folder))
            inference(preset)


if __name__ == "__main__":
    main(sys.argv[1:] or ["vit_s16", "vit_b16", "swin_t", "clip_b32"])
