"""Pictures a second beside the peers: from files to answers, the model alone, and from 12-megapixel JPEGs."""

import tempfile
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import vmt
from benchmarks.peers import BATCH, MODELS, Peer, best_to_compile, compiled, peer_of, with_openvino
from benchmarks.timing import race
from vmt.data.io.walk import walk

MODES = ("balanced", "fastest")


def from_files(title: str, kind: str, peer: Peer, paths: list[str]) -> None:
    jobs: dict[str, Callable[[], object]] = {peer.library: lambda: peer.from_files(paths)}
    for mode in MODES:
        if kind in ("clip", "siglip"):
            ours = vmt.Embedder(MODELS[kind], mode, "cpu").images
        else:
            ours = vmt.Classifier(MODELS[kind], mode, "cpu")
        jobs[f"vmt {mode}"] = lambda ours=ours: ours(paths)
    race(f"{kind}: {title}", len(paths), "pictures", jobs, rounds=2, warm_up=list(jobs)[1:])


def model_alone(kind: str, peer: Peer, paths: list[str]) -> None:
    """Beside each rate is the cosine with the peer's fp32 output, on photos that calibration did not see."""
    model = vmt.load(MODELS[kind])
    pixels, calibration = model.processor.images(paths[: 2 * BATCH]).split(BATCH)
    to_compile = best_to_compile(kind, peer)
    sides = {
        "peer, compiled": compiled(to_compile, torch.device("cpu")),
        "OpenVINO": with_openvino(kind, peer),
        "OpenVINO int8": with_openvino(kind, peer, calibration),
    }
    for mode in MODES:
        fast = vmt.optimize(model, mode)
        sides[f"vmt {mode}"] = fast if model.card.labels else fast.encode_image
    with torch.no_grad():
        expected = peer.model(pixels)
        cosines = {name: torch.cosine_similarity(side(pixels).float(), expected).mean() for name, side in sides.items()}
        notes = {name: f"cosine {cosine:.4f}" for name, cosine in cosines.items()}
        if to_compile is not peer.model:
            notes["peer, compiled"] = "timm's, with random weights"
        jobs = {name: lambda side=side: side(pixels) for name, side in sides.items()}
        race(f"{kind}: the model alone, batch {BATCH}", BATCH, "pictures", jobs, rounds=5, notes=notes, warm_up=[])


def large_photos(paths: list[str], folder: Path) -> list[str]:
    """Photos enlarged to 4,000 x 3,000, with a sensor's grain, so that they weigh what a phone's do."""
    grain = np.random.default_rng(0).normal(0, 4, (3000, 4000, 1)).astype(np.int16)
    for number, path in enumerate(paths):
        large = np.asarray(vmt.read_image(path).resize((4000, 3000)))
        Image.fromarray((large + grain).clip(0, 255).astype(np.uint8)).save(folder / f"{number}.jpg", quality=92)
    return list(walk(folder))


def main(photos: Path, kinds: list[str]) -> None:
    paths = list(islice(walk(photos), 96))
    for kind in kinds:
        peer = peer_of(kind)
        model_alone(kind, peer, paths)
        from_files("from files to answers", kind, peer, paths[:32] if kind == "siglip" else paths)
        if kind == "clip":
            with tempfile.TemporaryDirectory() as folder:
                from_files("from 12-megapixel JPEGs", kind, peer, 4 * large_photos(paths[:8], Path(folder)))
