"""`vmt export` and `vmt merge`."""

from pathlib import Path
from typing import Literal

from vmt.apps.commands.common import print_json, print_table
from vmt.base.console import log
from vmt.base.errors import require


def export(
    model: str,
    out: Path,
    format: Literal["onnx", "transformers"] = "onnx",
    mode: Literal["exact", "balanced", "fastest"] = "exact",
    device: str = "cpu",
    json: bool = False,
) -> None:
    """Write a model for another runtime, run what was written, and report how far its outputs are off.

    Args:
        model: A model folder or a hub id.
        out: The folder to write.
        format: ONNX graphs with their preprocessing and labels, or transformers' layout.
        mode: For ONNX, fastest has int8 weights. The others are fp32.
        device: It makes no difference: models are exported and checked on the CPU.
        json: Print a JSON line, not a table.
    """
    from vmt.infer.export import export

    done = export(model, out, format, mode)
    if json:
        print_json({"out": str(out), "format": format, "files": done.files, "difference": done.difference})
    else:
        print_table(("out", "difference", "files"), [(out, f"{done.difference:.1e}", " ".join(done.files))])


def merge(adapter: str, /, out: Path) -> None:
    """Add an adapter to its base's weights, giving an ordinary model folder.

    Args:
        adapter: A folder from a run with --lora.
        out: The folder to write.
    """
    from vmt.hub.loading import load
    from vmt.hub.saving import save
    from vmt.passes.lora import adapter_rank, merge_adapters

    model = load(adapter)
    require(adapter_rank(model), f"{adapter} is not an adapter")
    require(not (out.is_dir() and any(out.iterdir())), f"{out} is not empty; choose another --out")
    merge_adapters(model)
    save(model, out)
    log.info(f"merged into {out}")
