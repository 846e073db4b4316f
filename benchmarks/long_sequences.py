"""Time and memory of each attention kernel, forward and backward, in fp32.

python -m benchmarks.long_sequences PLOT.png
"""

import sys
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks.timing import hardware, seconds
from vmt.base.hardware import reuse_freed_memory
from vmt.base.plots import figure
from vmt.nn.context import Context
from vmt.nn.layers import KERNELS, Layers

LENGTHS = (2048, 4096, 8192, 16384)


def measure(name: str, tokens: int) -> tuple[float, float]:
    """Seconds, and the peak of allocated megabytes."""
    kernel = KERNELS[name](Layers(width=128, heads=2, length=tokens))
    heads = [torch.randn(1, 2, tokens, 64, requires_grad=True) for _ in range(3)]

    def step() -> None:
        torch.autograd.grad(kernel(*heads, Context()).sum(), heads)

    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recorded:
        step()
    events = [each for each in recorded.profiler.kineto_results.events() if each.name() == "[memory]"]
    changes = torch.tensor([each.nbytes() for each in sorted(events, key=lambda each: each.start_ns())])
    return min(seconds(step) for _ in range(1 if name == "fused" else 3)), int(changes.cumsum(0).max()) / 1e6


def main(plot: Path) -> None:
    print(hardware())
    reuse_freed_memory()
    results = {name: [measure(name, tokens) for tokens in LENGTHS] for name in KERNELS if name != "plain"}
    with figure(plot, 1, 2, (4.6, 3.6)) as axes:
        for name, points in results.items():
            (short, small), (long, large) = points[0], points[-1]
            print(
                f"{name:<15} at 16,384: {1000 * long:5.0f} ms ({long / short:.1f}x that at 2,048), {large:4.0f} MB "
                f"({large / small:.1f}x); {results['fused'][-1][0] / long:.0f}x full attention's speed"
            )
            for axis, values in zip(axes, zip(*points, strict=True), strict=True):
                axis.loglog(LENGTHS, values, ".-", label="full attention" if name == "fused" else name)
        for axis, title in zip(axes, ("Seconds, forward and backward", "Peak megabytes"), strict=True):
            axis.set(title=title, xlabel="tokens")
            axis.set_xticks(LENGTHS, [f"{each:,}" for each in LENGTHS])
            axis.set_xticks([], minor=True)
            axis.yaxis.set_major_formatter("{x:g}")
        axes[0].legend(frameon=False, fontsize=8)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
