"""`curves.png`."""

from pathlib import Path
from typing import Any

from vmt.base.outputs import report_name
from vmt.base.plots import figure, is_figure


def plot_curves(history: list[dict[str, Any]], path: Path) -> None:
    names = dict.fromkeys(name for line in history for name in line)
    scored = [name for name in names if name.startswith(("val_", "averaged_")) and not name.endswith("_score")]
    losses = [name for name in scored if name.endswith("_loss")]
    panels = {
        "Loss": ["loss", *losses],
        "Validation": [name for name in scored if name not in losses],
        "Learning rate": ["lr"],
    }
    with figure(report_name(path, is_figure), 1, len(panels), (4.2, 3.3)) as axes:
        for axis, (title, curves) in zip(axes, panels.items(), strict=True):
            axis.set(title=title, xlabel="step")
            axis.grid(alpha=0.25)
            for name in curves:
                if points := [(line["step"], line[name]) for line in history if line.get(name) is not None]:
                    style = "--" if name.startswith("averaged_") else "-"
                    marker = "." if len(points) < 40 else ""
                    axis.plot(*zip(*points, strict=True), style, marker=marker, label=name.replace("_", " "))
            if len(axis.lines) > 1 or (axis.lines and title == "Validation"):
                axis.legend(frameon=False, fontsize=8)
