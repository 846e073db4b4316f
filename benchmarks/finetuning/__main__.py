"""`vmt train finetune` with no flags beside the plain loop of timm: test errors, and seconds from start to exit.

python -m benchmarks.finetuning DATA OUT [--sets tiles eurosat] [--seeds 0 1 2] [--model vit]

Both get the training pictures alone. Results gather in OUT/results.jsonl, and a run that is there is not repeated.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Literal

import torch
import tyro

import vmt
from benchmarks.finetuning import plain_loop
from benchmarks.finetuning.sets import SETS, write
from benchmarks.timing import hardware, seconds

Trainer = Literal["plain", "vmt"]
VIT = "vit_small_patch16_224.augreg_in21k_ft_in1k"
MODELS = {
    "vit": (f"timm/{VIT}", VIT, 1e-4),
    "swin": ("microsoft/swin-tiny-patch4-window7-224",) * 2 + (1e-4,),
    "dinov2": ("facebook/dinov2-small",) * 2 + (2e-5,),
}
"""The name for vmt, that for the plain loop, and the plain loop's learning rate."""


def plain(folder: Path, out: Path, model: str, seed: int) -> tuple[float, list[set[str]]]:
    """The seconds that training took, and the labels given to each test picture."""
    arguments = [plain_loop.__file__, folder / "train", out / "model.pt", MODELS[model][1], seed, MODELS[model][2]]
    took = seconds(lambda: subprocess.run([sys.executable, *map(str, arguments)], check=True))
    return took, plain_loop.predict(out / "model.pt", folder / "test")


def ours(folder: Path, out: Path, model: str, seed: int) -> tuple[float, list[set[str]]]:
    flags = ["--data", folder / "train", "--init", MODELS[model][0], "--seed", seed, "--out", out]
    command = [sys.executable, "-m", "vmt", "train", "finetune", *map(str, flags)]
    took = seconds(lambda: subprocess.run(command, check=True))
    classify = vmt.Classifier(out / "best")
    top, least = (100, 0.5) if classify.card.multi_label else (1, 0)
    results = classify([path for path, _ in plain_loop.listing(folder / "test")], top, least)
    return took, [{label.id for label in result.labels} for result in results]


def read(results: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, results.read_text().splitlines())) if results.exists() else []


def summarize(lines: list[dict[str, Any]], sets: tuple[str, ...]) -> None:
    print("| Set | Plain loop's errors, % | vmt's | Plain loop's seconds | vmt's |", "| --- " * 5 + "|", sep="\n")
    ratios = []
    for name in sets:
        runs = [[it for it in lines if (it["set"], it["trainer"]) == (name, trainer)] for trainer in ("plain", "vmt")]
        if all(runs):
            errors, times = ([[run[key] for run in each] for each in runs] for key in ("error", "seconds"))
            cells = [f"{statistics.mean(each):.1f} ({min(each):.1f} to {max(each):.1f})" for each in errors]
            print("|", " | ".join([name, *cells, *(f"{statistics.median(each):.0f}" for each in times)]), "|")
            ratios.append(statistics.mean(errors[1]) / max(statistics.mean(errors[0]), 1e-9))
    if ratios:
        mean, median = statistics.mean(ratios), statistics.median(ratios)
        print(f"vmt's errors over the plain loop's: mean {mean:.2f}, median {median:.2f}")


def main(
    data: Path,
    out: Path,
    /,
    sets: tuple[str, ...] = tuple(SETS),
    seeds: tuple[int, ...] = (0, 1, 2),
    model: Literal["vit", "swin", "dinov2"] = "vit",
    trainers: tuple[Trainer, ...] = ("plain", "vmt"),
) -> None:
    print(hardware())
    results, setting = out / "results.jsonl", {"model": model, "threads": torch.get_num_threads()}
    for seed, name, trainer in ((seed, name, trainer) for seed in seeds for name in sets for trainer in trainers):
        run = setting | {"set": name, "trainer": trainer, "seed": seed}
        if not any(run.items() <= line.items() for line in read(results)):
            folder = write(name, data, out / "sets")
            with tempfile.TemporaryDirectory() as scratch:
                took, said = {"plain": plain, "vmt": ours}[trainer](folder, Path(scratch), model, seed)
            truth = [set(labels) for _, labels in plain_loop.listing(folder / "test")]
            error = 100 * statistics.mean(one != other for one, other in zip(said, truth, strict=True))
            with results.open("a") as file:
                print(json.dumps(run | {"error": round(error, 2), "seconds": round(took, 1)}), file=file)
    summarize([line for line in read(results) if setting.items() <= line.items()], sets)


if __name__ == "__main__":
    tyro.cli(main)
