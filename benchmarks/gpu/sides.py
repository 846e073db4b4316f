"""What vmt and its peers are timed on. Weights are random. Without a GPU all is tiny, and nothing is compiled."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import vmt
from benchmarks.gpu.processes import Entry
from benchmarks.peers import compiled
from benchmarks.timing import seconds
from benchmarks.training import Step, our_step, peer_model, peer_step, random_batch
from vmt.base.card import Generation
from vmt.base.hardware import autocast, pick_device, pick_precision
from vmt.base.transfers import has_streams
from vmt.data.augment import Augmentation
from vmt.data.batches import Data
from vmt.data.formats.recognise import read_split
from vmt.data.labelled import Labelled
from vmt.data.sources.pictures import LabelledPictures
from vmt.infer.generation import generate
from vmt.passes.compiling import compile_blocks
from vmt.train.fit import default_workers

GPU = torch.cuda.is_available()
BATCHES = {"vit_s16": 256, "vit_b16": 128, "swin_t": 128, "clip_b32": 256} if GPU else {"vit_ti16": 2}
STEPS, SMALL_BATCH, TOKENS = (10, 16, 128) if GPU else (1, 1, 4)
WORKERS = max(default_workers(pick_device()), 1)
LOADED = (WORKERS, 4 * WORKERS)
"""Between these batches, loading is timed. timm's workers deliver theirs in waves, so both are whole waves."""
PHOTOS = (LOADED[1] + 3 * WORKERS) * max(BATCHES.values())
_KEPT_BATCHES = 8


def write_photos(folder: Path, count: int) -> None:
    """Like ImageNet's: 500 x 375, in about 110 kB. They are links to a few dozen crops of two photos."""
    from sklearn.datasets import load_sample_images

    draws = np.random.default_rng(0)
    for label, photo in enumerate(load_sample_images().images):
        (place := folder / str(label)).mkdir()
        for number in range(count // 2 + 1):
            if number < 32:
                top, left = draws.integers(50, size=2)
                crop = Image.fromarray(photo[top : top + 375, left : left + 500])
                crop.save(place / f"{number}.jpg", quality=96, subsampling=0)
            else:
                (place / f"{number}.jpg").hardlink_to(place / f"{number % 32}.jpg")


def _repeated(title: str, name: str, rows: int, once: Callable[[], object], note: str = "") -> Entry:
    def job() -> None:
        for _ in range(STEPS):
            once()

    return Entry(title, name, rows * STEPS, job, once=once, note=note)


def _steps(preset: str, rows: int, name: str, step: Step, ours: bool) -> Entry:
    batch = random_batch(rows, 224, pick_device(), padded=not ours)
    return _repeated(f"{preset}: a training step, batch {rows}", name, rows, partial(step, batch))


def _steady(batches: Iterable[object], use: Callable[[object], object]) -> float:
    """The seconds for the batches of `LOADED`."""
    each = iter(batches)
    return [seconds(lambda n=n: [use(it) for it in islice(each, n)]) for n in (LOADED[0], LOADED[1] - LOADED[0])][1]


def _from_files(preset: str, name: str, job: Callable[[], float]) -> Entry:
    title = f"{preset}: training from JPEG files with RandAugment, {WORKERS} workers"
    return Entry(title, name, (LOADED[1] - LOADED[0]) * BATCHES[preset], job)


def peer_training(preset: str, photos: Path | None) -> list[Entry]:
    from timm.data import ImageDataset, create_loader

    device, rows = pick_device(), BATCHES[preset]
    step = peer_step(preset, 224, device, GPU)

    def from_files() -> float:
        settings = {"scale": (0.05, 1), "auto_augment": "rand-m10-n2-mstd0.5-inc1", "persistent_workers": False}
        settings |= {"is_training": True, "num_workers": WORKERS, "device": device, "pin_memory": GPU}
        loader = create_loader(ImageDataset(str(photos)), (3, 224, 224), rows, **settings)
        return _steady(loader, lambda pair: step({"pixels": pair[0], "labels": pair[1][:, None]}))

    entries = [_steps(preset, rows, "peer, compiled", step, ours=False)]
    return entries + ([_from_files(preset, "timm, compiled", from_files)] if photos else [])


def our_training(preset: str, photos: Path | None) -> list[Entry]:
    device, rows = pick_device(), BATCHES[preset]
    step = our_step(preset, 224, "on" if GPU else "off")
    entries = [_steps(preset, rows, "vmt", step, ours=True)]
    if not photos:
        return entries
    every, processor = read_split(photos, Labelled), vmt.create(preset, depth=1).processor
    sources = {"vmt": every, "vmt, decoded once": every.take(np.arange(_KEPT_BATCHES * rows))}
    for name, labelled in sources.items():
        source = LabelledPictures(labelled, processor, Augmentation(crop_scale=0.05, randaugment=10))
        if labelled is every:
            source.crop.decoded.forget()

        def from_files(source: LabelledPictures = source) -> float:
            batches = Data(source, source, rows).training(0, 0, 10 * LOADED[1], WORKERS, has_streams(device))
            return _steady(batches, lambda batch: step(source.on_device(batch, device)))

        entries.append(_from_files(preset, name, from_files))
    return entries


def kernel_training(preset: str) -> list[Entry]:
    os.environ["VMT_GPU_KERNELS"] = "1"
    step = our_step(preset, 224, "graphs" if GPU else "off")
    return [_steps(preset, BATCHES[preset], "vmt, kernels and graphs", step, ours=True)]


def peer_tuning(preset: str) -> list[Entry]:
    return [_steps(preset, SMALL_BATCH, "peer, not compiled", peer_step(preset, 224, pick_device(), False), ours=False)]


def our_tuning(preset: str) -> list[Entry]:
    """A run that is too short to repay compiling."""
    steps = {"vmt, not compiled": our_step(preset, 224, "off"), "vmt, graphs alone": our_step(preset, 224, "off", True)}
    return [_steps(preset, SMALL_BATCH, name, step, ours=True) for name, step in steps.items()]


def _inference(preset: str, name: str, run: Callable[[torch.Tensor], object], note: str = "") -> Entry:
    rows = BATCHES[preset]
    once = torch.no_grad()(partial(run, torch.randn(rows, 3, 224, 224, device=pick_device())))
    return _repeated(f"{preset}: inference, batch {rows}", name, rows, once, note)


def _answers(preset: str, name: str, job: Callable[[], object]) -> Entry:
    return Entry(f"{preset}: from JPEG files to answers, with the workers' start", name, PHOTOS, job)


def peer_inference(preset: str, photos: Path | None) -> list[Entry]:
    from timm.data import ImageDataset, create_loader

    device = pick_device()
    model = peer_model(preset, 224, device).eval()
    model = getattr(model, "visual", model)
    run = compiled(model, device) if GPU else model

    @torch.no_grad()
    def from_files() -> None:
        settings = {"num_workers": WORKERS, "device": device, "pin_memory": GPU, "persistent_workers": False}
        files = ImageDataset(str(photos))
        del files.reader.samples[PHOTOS:]
        for pixels, _ in create_loader(files, (3, 224, 224), BATCHES[preset], crop_pct=1.0, **settings):
            with autocast(device, pick_precision(device)):
                run(pixels).softmax(1).topk(5).indices.cpu()

    entries = [_inference(preset, "peer, compiled", run)]
    return entries + ([_answers(preset, "timm, compiled", from_files)] if photos else [])


def our_inference(preset: str, photos: Path | None) -> list[Entry]:
    device, entries = pick_device(), []
    model = vmt.create(preset).eval().part_for("image")
    pixels = model.example_inputs(2)["pixels"].to(device)
    expected = vmt.optimize(model, "exact", device=device).encode_image(pixels)
    for mode in ("balanced", "fastest"):
        fast = vmt.optimize(model, mode, device=device)
        note = f"cosine {(fast.encode_image(pixels) * expected).sum(1).mean():.4f}"
        entries.append(_inference(preset, f"vmt {mode}", fast.encode_image, note))
    for kernels, name in (("0", "compiled"), ("1", "kernels")) if GPU else ():
        os.environ["VMT_GPU_KERNELS"] = kernels
        compile_blocks(fast := vmt.optimize(model, "fastest", device=device))
        entries.append(_inference(preset, f"vmt fastest, {name}", fast.encode_image))
    os.environ.pop("VMT_GPU_KERNELS", None)
    if photos:
        classify, paths = vmt.Classifier(model, "fastest"), sorted(map(str, photos.glob("*/*")))[:PHOTOS]
        classify(paths[:2])
        entries.append(_answers(preset, "vmt fastest", partial(classify, paths)))
    return entries


def _decoding(rows: int, name: str, once: Callable[[], object]) -> Entry:
    once()
    return Entry(f"GPT-2: greedy decoding, batch {rows}", name, rows * TOKENS, once, "tokens")


def peer_decoding() -> list[Entry]:
    import transformers

    device = pick_device()
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=12 if GPU else 1)).eval()
    model.to(device, pick_precision(device))
    run = partial(model.generate, min_new_tokens=TOKENS, max_new_tokens=TOKENS, pad_token_id=0)
    prompts = (torch.randint(1, 1000, (rows, 16), device=device) for rows in (1, 16))
    return [_decoding(len(each), "transformers", partial(run, each)) for each in prompts]


def our_decoding() -> list[Entry]:
    sizes = {"width": 768, "heads": 12, "depth": 12 if GPU else 1, "vocabulary": 50257, "length": 1024}
    model = vmt.optimize(vmt.create("gpt_tiny", positions="learned", **sizes), device=pick_device())
    rules = Generation((2,), max_tokens=TOKENS, min_tokens=TOKENS)
    prompts = (torch.randint(3, 1000, (rows, 16)).tolist() for rows in (1, 16))
    return [_decoding(len(each), "vmt", partial(generate, model, each, rules)) for each in prompts]
