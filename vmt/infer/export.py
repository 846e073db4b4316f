"""`export`: writing a model for another runtime, and checking what was written."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from vmt.base.errors import VmtError, check_format, choose, require
from vmt.base.files import PathLike, read_json
from vmt.base.outputs import check_replaceable, has_keys, write_json
from vmt.hub.formats import write_transformers
from vmt.hub.loading import load
from vmt.infer.optimize import Mode, plain_twin
from vmt.infer.to_onnx import Graph, run_graph, write_description, write_graph
from vmt.models.base import Model
from vmt.passes.linear import is_packed

_RECORD, _FORMAT = "export.json", 1
_is_record = has_keys("format", "layout", "files")
_TOLERANCES = {"exact": 1e-4, "balanced": 1e-4, "fastest": 0.15}


@dataclass(frozen=True)
class Export:
    files: list[str]
    difference: float
    """The largest between the written model's outputs and the model's, relative to the largest output."""


@torch.no_grad()
def export(
    model: PathLike | Model, out: PathLike, format: Literal["onnx", "transformers"] = "onnx", mode: Mode = "exact"
) -> Export:
    """Write the model into the folder `out`, as ONNX or in transformers' layout. `fastest` makes ONNX int8.

    Nothing reaches `out` unless it has run, and has given the model's outputs.
    """
    write = choose("format", format, {"onnx": _as_onnx, "transformers": _as_transformers})
    tolerance, out = choose("mode", mode, _TOLERANCES), Path(out).expanduser()
    require(format == "onnx" or mode != "fastest", "transformers' layout has no int8; leave out the mode")
    check_replaceable(out / _RECORD, _is_record)
    record: dict[str, Any] = read_json(out / _RECORD) if (out / _RECORD).is_file() else {"format": _FORMAT, "files": []}
    check_format(out / _RECORD, record.get("format"), _FORMAT)
    earlier = record["files"]
    model = model if isinstance(model, Model) else load(model)
    require(not is_packed(model), "export the plain model, not an optimized one")
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".") as place, torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        difference = write(plain_twin(model).cpu().eval(), Path(place), mode == "fastest")
        advice = "export it as ONNX" if format != "onnx" else "nothing was written"
        problem = f"the exported model is off by {difference:.2g}, above {tolerance:g}"
        require(difference <= tolerance, f"{problem}; {advice}")
        files = sorted(path.name for path in Path(place).iterdir())
        foreign = [name for name in files if os.path.lexists(out / name) and name not in earlier]
        require(not foreign, f"{out} holds {foreign[:1] and foreign[0]} of something else; choose another folder")
        record = {"format": _FORMAT, "layout": format, "files": sorted({*files, *earlier})}
        write_json(out / _RECORD, record, _is_record)
        for name in files:
            shutil.move(Path(place, name), out / name)
    for name in set(earlier) - set(files):
        (out / Path(name).name).unlink(missing_ok=True)
    write_json(out / _RECORD, record | {"files": files, "difference": difference}, _is_record)
    return Export(files, difference)


def _graphs(model: Model) -> dict[str, Graph]:
    require(
        entries := model.entry_points(),
        f"a {model.config.family} model cannot be exported, as it states no `entry_points`",
    )
    return {name: Graph(model, entry) for name, entry in entries.items()}


def _gap(found: Tensor, expected: Tensor) -> float:
    if found.shape != expected.shape:
        return torch.inf
    return ((found - expected).abs().max() / expected.abs().max().clamp(min=1e-12)).nan_to_num(torch.inf).item()


def _as_onnx(model: Model, folder: Path, int8: bool) -> float:
    gaps: list[float] = []
    for name, graph in _graphs(model).items():
        write_graph(graph, folder / f"{name}.onnx", int8)
        inputs = graph.example(3)  # of another shape than it was traced with
        found = run_graph(folder / f"{name}.onnx", dict(zip(graph.entry.inputs, inputs, strict=True)))
        gaps += map(_gap, found, graph(*inputs))
    write_description(model, folder)
    return max(gaps)


def _as_transformers(model: Model, folder: Path, int8: bool) -> float:
    """It is read back as any of that library's checkpoints is, so a setting that the layout lost shows."""
    write_transformers(model, folder)
    try:
        again = _graphs(load(folder))
    except VmtError as error:
        cause = str(error).replace(str(folder), "it")
        raise VmtError(f"transformers' class differs from this model ({cause}); export it as ONNX") from None
    inputs = {name: (graph, graph.example(2)) for name, graph in _graphs(model).items()}
    return max(_gap(again[name](*each)[0], graph(*each)[0]) for name, (graph, each) in inputs.items())
