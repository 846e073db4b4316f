"""`resume.pt`, and beside it a distributed checkpoint for tensors that are spread over processes."""

import io
import shutil
import uuid
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from vmt.base import world
from vmt.base.errors import VmtError
from vmt.base.outputs import claimed, replacing

STATE = "resume.pt"
_ELSEWHERE = "in the shards"


def write_state(folder: Path, state: dict[str, Any]) -> None:
    """Every process calls this. The new shards count only once `resume.pt` names them."""
    spread: dict[str, Any] = {}

    def set_aside(key: str, value: Any) -> Any:
        if not hasattr(value, "device_mesh"):
            return value
        spread[key] = value
        return _ELSEWHERE

    state, shards = _mapped(state, set_aside), None
    if spread:
        import torch.distributed.checkpoint as checkpoint

        # A resumed run saves its step again, and must not write over the shards that it came from.
        shards = world.from_all(f"shards-{uuid.uuid4().hex[:8]}")[0]
        checkpoint.save(spread, checkpoint_id=folder / shards)
    if world.rank() == 0:
        with replacing(folder / STATE, claimed) as partial, partial.open("wb") as file:
            try:
                torch.save(state | {"shards": shards}, file)
            except RuntimeError as error:  # how torch reports a full disk
                raise error.__context__ or error from None
        for older in folder.glob("shards-" + "[0-9a-f]" * 8):
            if older.name != shards and (older / "__0_0.distcp").exists():
                shutil.rmtree(older)


def read_state(folder: Path) -> dict[str, Any]:
    """With whole tensors, on the CPU."""
    try:
        _verify(folder / STATE)
        state = torch.load(folder / STATE, map_location="cpu", weights_only=True)
        whole = _read_shards(folder / state["shards"]) if state.get("shards") else {}
    except (MemoryError, PermissionError):
        raise
    except Exception:  # damage can break a parser in any way
        raise VmtError(f"{folder / STATE} is damaged; start from --init {folder / 'last'} in a new --out") from None
    return _mapped(state, whole.get)


def _verify(saved: Path | io.BytesIO) -> None:
    """`torch.save` writes a zip archive with a CRC-32 for each tensor, which `torch.load` does not look at."""
    with zipfile.ZipFile(saved) as archive:
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(damaged)


def _read_shards(folder: Path) -> dict[str, Any]:
    import torch.distributed.checkpoint as checkpoint

    metadata: Any = checkpoint.FileSystemReader(folder).read_metadata()
    for piece in metadata.storage_data.values():  # each is a file of `torch.save`
        with (folder / piece.relative_path).open("rb") as file:
            file.seek(piece.offset)
            _verify(io.BytesIO(file.read(piece.length)))
    listed = metadata.state_dict_metadata
    whole = {key: torch.empty(about.size, dtype=about.properties.dtype) for key, about in listed.items()}
    try:
        with warnings.catch_warnings(action="ignore"):  # that it reads alone
            checkpoint.load(whole, checkpoint_id=folder, no_dist=True)
    except checkpoint.CheckpointException as error:
        raise RuntimeError from error
    return whole


def _mapped(state: Any, change: Callable[[str, Any], Any], key: str = "") -> Any:
    if isinstance(state, dict):
        return {name: _mapped(value, change, f"{key}/{name}") for name, value in state.items()}
    return change(key, state)
