"""`vmt embed`."""

from pathlib import Path

from vmt.apps.commands.common import ModelFlags, pictures_in, print_json, print_table, with_progress
from vmt.base import world
from vmt.base.console import log
from vmt.base.errors import UnreadableFile, require
from vmt.base.files import replacing


def embed(paths: list[str], /, flags: ModelFlags, out: Path | None = None) -> int:
    """Turn pictures into vectors of unit length. The default model is SigLIP B/16.

    Under `torchrun -m vmt embed`, the processes share the pictures, and the first writes all.

    Args:
        paths: Pictures, and folders of them.
        out: An .npz file for the arrays `paths` and `vectors`. Without it, --json prints the vectors.
    """
    require(out or flags.json, "say where the vectors go: --out FILE.npz, or --json")
    require(not out or out.suffix == ".npz", f"--out must end in .npz, not {out}")
    pictures = pictures_in(paths)
    import numpy as np

    from vmt.apps.embedder import DEFAULT_MODEL, Embedder

    embedder = Embedder(flags.model or DEFAULT_MODEL, flags.mode, flags.device)
    # A row that is sent to another process must not take its whole batch along.
    outcomes = (
        (name, row if isinstance(row, UnreadableFile) else row.numpy())
        for name, row in embedder.stream(world.my_turns(pictures))
    )
    names, values, failed = [], bytearray(), 0
    for name, row in with_progress(world.in_turn(outcomes), paths, "embedding", printing=not out):
        if isinstance(row, UnreadableFile):
            failed += 1
            log.error(str(row))
            if flags.json:
                print_json({"path": name, "error": str(row)})
        elif out:
            names.append(name)
            values += row.tobytes()
        else:
            print_json({"path": name, "embedding": row.tolist()})
    if out and world.rank() == 0:
        with replacing(out) as partial:
            vectors = np.frombuffer(values, np.float32).reshape(-1, embedder.width)
            np.savez(partial, paths=np.array(names, str), vectors=vectors)
        written = {"out": str(out), "count": len(names), "width": embedder.width, "failed": failed}
        print_json(written) if flags.json else print_table(list(written), [list(written.values())])
    return int(failed > 0)
