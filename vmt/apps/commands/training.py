"""`vmt train`."""

import ast
import sys
from pathlib import Path

from vmt.apps.commands.common import print_table
from vmt.apps.training import import_recipe, recipes
from vmt.base.errors import choose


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
    return import_recipe(path).main(arguments[1:])
