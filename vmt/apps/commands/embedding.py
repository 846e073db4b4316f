"""`vmt embed`."""

import os
import zipfile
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
from vmt.base.outputs import check_replaceable, free_name, replacing
from vmt.base.threads import chunks

if TYPE_CHECKING:
    from vmt.infer.streams import Outcome

_MARK = b"Written by vmt embed"  # the archive's comment, which NumPy ignores


def embed(
    inputs: list[str],
    /,
    flags: ModelFlags,
    out: Path | None = None,
    input: Path | None = None,
    text: bool = False,
    encoding: str = "utf-8",
) -> int:
    """Turn pictures, or text, into vectors of unit length. The default model is SigLIP B/16.

    Under `torchrun -m vmt embed`, the processes share the inputs, and the first writes all.

    Args:
        inputs: Pictures and folders of them; or, for a model of text, texts.
        out: An .npz file for the arrays `vectors`, `model` and, of pictures, `paths`. Without it, --json prints them.
        input: A file with more inputs, one on each line; - is standard input.
        text: The inputs are texts, for a model that takes both.
        encoding: That of --input, if it has no byte-order mark.
    """
    require(out or flags.json, "say where the vectors go: --out FILE.npz, or --json")
    if out:
        require(out.suffix == ".npz", f"--out must end in .npz, not {out}")
        check_replaceable(out, _is_vectors)
    inputs = with_lines(inputs, input, encoding)
    require(inputs, "name at least one picture, folder or text")
    import numpy as np

    from vmt.apps.embedder import DEFAULT_MODEL, Embedder

    embedder = Embedder(flags.model or DEFAULT_MODEL, flags.mode, flags.device)
    text = text or embedder.runner.model.inputs == ("text",)
    if text:
        groups = chunks(world.my_turns(iter(inputs)), 16384)
        found: Iterable[Outcome] = (each for group in groups for each in zip(group, embedder.texts(group), strict=True))
    else:
        inputs = listed_paths(inputs)
        found = embedder.stream(world.my_turns(pictures_in(inputs)))
    # A row that is sent to another process must not take its whole batch along.
    outcomes = world.in_turn((name, row if isinstance(row, UnreadableFile) else row.numpy()) for name, row in found)
    names, values, failed = [], bytearray(), []
    for name, row in outcomes if text else with_progress(outcomes, inputs, "embedding", printing=not out):
        if isinstance(row, UnreadableFile):
            failed.append(name)
            log.error(str(row))
            if flags.json:
                print_json({"path": name, "error": str(row)})
        elif out:
            names.append(name)
            values += row.tobytes()
        else:
            print_json({"input" if text else "path": name, "embedding": row.tolist()})
    if out and world.rank() == 0:
        arrays: dict[str, Any] = {} if text else {"paths": np.array(names, str)}
        arrays["vectors"] = np.frombuffer(values, np.float32).reshape(-1, embedder.width)
        arrays["model"] = np.array(embedder.runner.name)
        place = _write(out, arrays, failed)
        written = {"out": place and str(place), "count": len(names), "width": embedder.width, "failed": len(failed)}
        print_json(written) if flags.json else print_table(list(written), [[place or "", *list(written.values())[1:]]])
    return int(bool(failed))


def _write(out: Path, arrays: dict[str, Any], failed: list[str]) -> Path | None:
    """Earlier vectors stay if a path that failed is one of theirs, or is no file and so may stand for many."""
    import numpy as np

    if not len(arrays["vectors"]):
        log.error(f"nothing was embedded, so {out} is not written")
        return None
    if failed and out.exists():
        with np.load(out) as earlier:
            had = set(map(os.path.abspath, earlier.get("paths", ())))
        if any(os.path.abspath(path) in had or not os.path.isfile(path) for path in failed):
            kept, out = out, free_name(out)
            log.warning(f"{kept} stays, as it may have vectors for the paths that failed; the new ones are in {out}")
    with replacing(out, _is_vectors) as partial:
        np.savez(partial, **arrays)
        with zipfile.ZipFile(partial, "a") as archive:
            archive.comment = _MARK
    return out


def _is_vectors(path: Path) -> bool:
    """Whether it has the mark and no added array, or else is in every detail as release 0.3.0 wrote it."""
    import numpy as np

    with zipfile.ZipFile(path) as archive, np.load(path) as arrays:
        if [name for name in archive.namelist() if name != "model.npy" or not archive.comment] not in (
            ["vectors.npy"],
            ["paths.npy", "vectors.npy"],
        ):
            return False
        if archive.comment or any(each.compress_type for each in archive.infolist()):
            return archive.comment == _MARK
        vectors, paths = arrays["vectors"], arrays.get("paths")
    named = paths is None or (paths.dtype.kind == "U" and paths.shape == vectors.shape[:1])
    unit = np.allclose(np.linalg.norm(vectors[:1000], axis=1), 1, atol=0.02)
    dense = (abs(vectors[:1000]) < 1).all()  # no model gives one-hot rows
    return bool(named and vectors.dtype == np.float32 and vectors.ndim == 2 and unit and dense)
