"""`vmt train`."""

import ast
import sys
from importlib import import_module
from pathlib import Path

import vmt
from vmt.apps.commands.common import print_table
from vmt.base.errors import choose


def recipes() -> dict[str, Path]:
    """A wheel has them inside the package, a checkout beside it."""
    package = Path(vmt.__file__).parent
    folder = package / "recipes" if (package / "recipes").is_dir() else package.parent / "recipes"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def _first_line(recipe: Path) -> str:
    return (ast.get_docstring(ast.parse(recipe.read_bytes())) or "").partition("\n")[0]


def train(arguments: list[str]) -> int | None:
    """Run the recipe that the first argument names, with the others as its flags."""
    if not arguments or arguments[0] in ("-h", "--help"):
        print("usage: vmt train RECIPE [FLAGS]\n")
        print_table(("recipe", "what it does"), [(name, _first_line(path)) for name, path in recipes().items()])
        return 0 if arguments else 2
    path = choose("recipe", arguments[0].removesuffix(".py"), recipes())
    sys.argv[0] = f"vmt train {path.stem}"
    sys.path.insert(0, str(path.parent))  # as `python` would, and for spawned workers to find it too
    return import_module(path.stem).main(arguments[1:])
