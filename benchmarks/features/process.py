"""One side of a comparison, in a process of its own. Nothing here imports torch, so that peaks are the job's."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

Job = Callable[[list[str]], object]

VIT_B, DINO, RESNET = "google/vit-base-patch16-224", "facebook/dinov2-small", "timm/resnet50.a1_in1k"
VIT_S, SWIN = "timm/vit_small_patch16_224.augreg_in21k_ft_in1k", "microsoft/swin-tiny-patch4-window7-224"
CLIP, DETR = "timm/vit_base_patch32_clip_224.openai", "facebook/detr-resnet-50"
T5, BART, GPT = "google/flan-t5-small", "facebook/bart-large-cnn", "distilbert/distilgpt2"
BERT, MINILM = "distilbert/distilbert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2"
SENTIMENT = f"{BERT}-finetuned-sst-2-english"
LABELS = ["daisy", "dandelion", "rose", "sunflower", "tulip", "bee", "vase", "field", "dog", "person"]
TOKENS = 32


class Measured(NamedTuple):
    seconds: float
    gigabytes: float
    printed: str


def python(*arguments: object, cached: bool = False) -> Measured:
    """A cold process with no network. Unless `cached`, vmt's own cache is empty."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile("w+") as out:
        settings = os.environ | {"HF_HUB_OFFLINE": "1"} | ({} if cached else {"VMT_CACHE": cache})
        start = time.perf_counter()
        child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=out, stderr=out, env=settings)
        _, status, usage = os.wait4(child.pid, 0)
        took, _ = time.perf_counter() - start, out.seek(0)
        if status:
            sys.exit(f"{arguments} failed:\n{out.read()[-2000:]}")
        return Measured(took, usage.ru_maxrss / 1e6, out.read())


def inside(measured: Measured) -> float:
    """The seconds that `serve` printed."""
    return float(measured.printed.rpartition("seconds:")[2].split()[0])


def serve(jobs: Mapping[str, Callable[[], Job]]) -> None:
    """With the arguments NAME INPUTS_FILE REPEATS: set that job up, and print its median time."""
    name, file, repeats = sys.argv[1:]
    job, inputs, times = jobs[name](), Path(file).read_text("utf-8").splitlines(), []
    for _ in range(int(repeats)):
        start = time.perf_counter()
        job(inputs)
        times.append(time.perf_counter() - start)
    print("seconds:", statistics.median(times), flush=True)
