"""Timing rivals in turn, so that a machine's moods fall on all alike."""

import platform
import statistics
import time
from collections.abc import Callable, Mapping

import torch

from vmt.base.hardware import pick_device, pick_precision


def hardware() -> str:
    device = pick_device()
    name = torch.cuda.get_device_name() if device.type == "cuda" else torch.cpu.get_capabilities().get("cpu_name")
    return (
        f"{name or platform.machine()}, {torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}, "
        f"vmt in {pick_precision(device)}, torch {torch.__version__}"
    )


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    if accelerator := torch.accelerator.current_accelerator(check_available=True):
        torch.get_device_module(accelerator).synchronize()
    return time.perf_counter() - start


def race(
    title: str,
    amount: float,
    unit: str,
    jobs: Mapping[str, Callable[[], object]],
    rounds: int = 3,
    notes: Mapping[str, str] | None = None,
    warm_up: list[str] | None = None,
) -> dict[str, float]:
    """Print each job's rate, and its speed over the first one's with the range over the rounds.

    The jobs in `warm_up`, by default all, run once before. Gives each job's median seconds.
    """
    for name in jobs if warm_up is None else warm_up:
        jobs[name]()
    times = [{name: seconds(job) for name, job in jobs.items()} for _ in range(rounds)]
    return print_race(title, amount, unit, times, notes)


def print_race(
    title: str, amount: float, unit: str, times: list[dict[str, float]], notes: Mapping[str, str] | None
) -> dict[str, float]:
    """From each round's seconds by name."""
    medians = {name: statistics.median(each[name] for each in times) for name in times[0]}
    print(title)
    for name in medians:
        ratios = [next(iter(each.values())) / each[name] for each in times]
        took = medians[name]
        rate = f"{amount / took:9.1f} {unit}/s" if amount else f"{took:9.2f} s"
        ratio = f"{statistics.median(ratios):5.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"  {name:<28}{rate}  {ratio}  {(notes or {}).get(name, '')}".rstrip(), flush=True)
    return medians
