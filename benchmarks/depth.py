"""Pre-LN beside Post-LN at 12 and 24 layers: a narrow ViT, AdamW, and no warm-up.

python -m benchmarks.depth CLASS_FOLDERS PLOT.png
"""

import json
import sys
import tempfile
from pathlib import Path

from recipes import vit_imagenet
from vmt.base.plots import figure

FLAGS = "--model vit_micro --epochs 3 --optimizer adamw --lr 1e-3 --warmup 0 --smoothing 0 --average 0 --start-size 1"


def train(data: Path, depth: int, post_norm: bool) -> list[dict[str, float]]:
    with tempfile.TemporaryDirectory() as out:
        changes = f"--set depth={depth} post_norm={post_norm}"
        vit_imagenet.main(["--data", str(data), "--out", out, *FLAGS.split(), *changes.split()])
        lines = map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines())
        return [line for line in lines if "loss" in line]


def main(data: Path, plot: Path) -> None:
    with figure(plot, 1, 1, (6, 3.6)) as (axis,):
        for post_norm, colour in ((False, "tab:blue"), (True, "tab:red")):
            for depth, style in ((12, "--"), (24, "-")):
                lines, name = (train(data, depth, post_norm), f"{'Post' if post_norm else 'Pre'}-LN, {depth} layers")
                final, skipped = (sum(line["loss"] for line in lines[-4:]) / 4, any(line["skipped"] for line in lines))
                print(f"{name}: final loss {final:.3f}, {'some' if skipped else 'no'} steps not finite")
                axis.plot(
                    [line["step"] for line in lines], [line["loss"] for line in lines], style, color=colour, label=name
                )
        axis.set(title="A ViT of width 64, with no warm-up", xlabel="step", ylabel="training loss")
        axis.legend(frameon=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
