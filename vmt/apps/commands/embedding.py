"""`vmt embed`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vmt.apps.commands.common import (
    ModelFlags,
    listed_paths,
    pictures_in,
    print_json,
    print_table,
    with_lines,
    with_progress,
)
from vmt.base import world
from vmt.base.console import log
from vmt.base.errors import UnreadableFile, require
from vmt.base.files import check_writable, replacing
from vmt.base.threads import chunks

if TYPE_CHECKING:
    from vmt.infer.streams import Outcome


def embed(
    inputs: list[str], /, flags: ModelFlags, out: Path | None = None, input: Path | None = None, text: bool = False
) -> int:
    """Turn pictures, or text, into vectors of unit length. The default model is SigLIP B/16.

    Under `torchrun -m vmt embed`, the processes share the inputs, and the first writes all.

    Args:
        inputs: Pictures and folders of them; or, for a model of text, texts.
        out: An .npz file for the arrays `vectors` and, of pictures, `paths`. Without it, --json prints the vectors.
        input: A file with more inputs, one on each line; - is standard input.
        text: The inputs are texts, for a model that takes both.
    """
    require(out or flags.json, "say where the vectors go: --out FILE.npz, or --json")
    if out:
        require(out.suffix == ".npz", f"--out must end in .npz, not {out}")
        check_writable(out.parent)
    inputs = with_lines(inputs, input)
    require(inputs, "name at least one picture, folder or text")
    import numpy as np

    from vmt.apps.embedder import DEFAULT_MODEL, Embedder

    embedder = Embedder(flags.model or DEFAULT_MODEL, flags.mode, flags.device)
    text = text or embedder.runner.model.card.image is None
    if text:
        groups = chunks(world.my_turns(iter(inputs)), 16384)
        found: Iterable[Outcome] = (each for group in groups for each in zip(group, embedder.texts(group), strict=True))
    else:
        inputs = listed_paths(inputs)
        found = embedder.stream(world.my_turns(pictures_in(inputs)))
    # A row that is sent to another process must not take its whole batch along.
    outcomes = world.in_turn((name, row if isinstance(row, UnreadableFile) else row.numpy()) for name, row in found)
    names, values, failed = [], bytearray(), 0
    for name, row in outcomes if text else with_progress(outcomes, inputs, "embedding", printing=not out):
        if isinstance(row, UnreadableFile):
            failed += 1
            log.error(str(row))
            if flags.json:
                print_json({"path": name, "error": str(row)})
        elif out:
            names.append(name)
            values += row.tobytes()
        else:
            print_json({"input" if text else "path": name, "embedding": row.tolist()})
    if out and world.rank() == 0:
        with replacing(out) as partial:
            arrays: dict[str, Any] = {} if text else {"paths": np.array(names, str)}
            np.savez(partial, **arrays, vectors=np.frombuffer(values, np.float32).reshape(-1, embedder.width))
        written = {"out": str(out), "count": len(names), "width": embedder.width, "failed": failed}
        print_json(written) if flags.json else print_table(list(written), [list(written.values())])
    return int(failed > 0)
