"""Running a recipe from Python."""

import io
import os
import sys
from contextlib import redirect_stderr
from dataclasses import dataclass
from importlib import import_module
from numbers import Number
from pathlib import Path
from types import ModuleType
from typing import Any

import vmt
from vmt.base.console import progress_shown
from vmt.base.errors import VmtError, choose, require
from vmt.base.files import PathLike


@dataclass(frozen=True)
class TrainedRun:
    """What a finished run has left."""

    folder: Path
    scores: dict[str, float]
    """On the validation data, such as `top1`, from weights that had not learned from it."""

    @property
    def best(self) -> Path:
        """The model folder to use."""
        return self.folder / "best"


def recipes() -> dict[str, Path]:
    """A wheel has them inside the package, a checkout beside it."""
    package = Path(vmt.__file__).parent
    folder = package / "recipes" if (package / "recipes").is_dir() else package.parent / "recipes"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def import_recipe(path: Path) -> ModuleType:
    sys.path.insert(0, str(path.parent))  # as `python` would, and for spawned workers to find it too
    return import_module(path.stem)


def finetune(data: PathLike, **flags: Any) -> TrainedRun:
    """Fine-tune a classifier of pictures, as `vmt train finetune` does. The same call resumes a run that stopped.

    The keywords are that recipe's flags, such as `init`, `out`, `val`, `epochs=10` or `flip=False`.
    """
    import runpy

    import torch

    from vmt.tasks.classification.images import DEFAULT_INIT, train_classifier

    recipe = runpy.run_path(str(recipes()["vit_imagenet"]))["RECIPE"]
    given = {name: value for name, value in flags.items() if value is not None}
    known = recipe.kind.__dataclass_fields__ | vars(recipe.kind().hints)
    arguments = []
    for name, value in ({"data": Path(data).expanduser()} | given).items():
        choose("setting", name, known)
        plain = isinstance(value, str | os.PathLike | Number | list | tuple)
        require(plain, f"{name} takes a number, a name or a path, not a {type(value).__name__}; see `vmt.save`")
        arguments += _as_typed(name.replace("_", "-"), value)
    try:
        with redirect_stderr(said := io.StringIO()):
            parsed = recipe.parse(arguments, init=DEFAULT_INIT)
    except SystemExit:
        raise VmtError(" ".join(said.getvalue().translate(dict.fromkeys(range(0x2500, 0x2580))).split())) from None
    try:
        with progress_shown(), torch.random.fork_rng():
            folder, scores = train_classifier(recipe, parsed)
    except SystemExit as stop:  # the run has saved itself
        raise (KeyboardInterrupt() if stop.code == 130 else stop) from None
    return TrainedRun(folder, {name: value for name, value in scores.items() if name not in ("score", "step")})


def _as_typed(flag: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    return [f"--{flag}", *map(str, value)] if isinstance(value, list | tuple) else [f"--{flag}={value}"]
