"""Write docs/api.md from the docstrings: `python docs/reference.py`."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

SECTIONS = {
    "Applications": "vmt:Classifier vmt:ZeroShotClassifier vmt:Embedder vmt:Index vmt:Detector "
    "vmt:Captioner vmt:Generator vmt:finetune vmt:evaluate",
    "Their results": "vmt.apps.results:Results vmt.apps.training:TrainedRun "
    "vmt.apps.classifier:Result vmt.apps.classifier:Label vmt.apps.search.index:Hit "
    "vmt.apps.captioning.captioner:Caption vmt.apps.detector:Detection vmt.apps.detector:Object vmt:VmtError",
    "Models": "vmt:create vmt:load vmt:save vmt:optimize vmt:export vmt:add_adapters vmt:merge_adapters vmt:read_image "
    "vmt.models.base:Model vmt.models.base:ImageModel vmt.models.base:Config",
    "Tasks of your own": "vmt.train.recipe:Recipe vmt.train.recipe:Defaults vmt.train.fit:fit "
    "vmt.train.objective:Objective vmt.train.optimizers:make_optimizer vmt.train.starting:starting_model "
    "vmt.data.batches:Data vmt.data.batches:Source vmt.data.sources.files:Files vmt.data.inputs.kind:InputKind "
    "vmt.data.batches:Draw vmt.apps.runner:Runner vmt.apps.evaluation:Request vmt.apps.evaluation:Evaluation",
    "Architectures and layouts of your own": "vmt.nn.context:Context vmt.models.text:Writer "
    "vmt.models.base:EntryPoint vmt.hub.formats.layout:Layout vmt.hub.source:Checkpoint vmt.hub.weights:assemble",
}


def _signature(name: str, function: ast.FunctionDef) -> str:
    function.args.args = [each for each in function.args.args if each.arg not in ("self", "cls")]
    result = f" -> {ast.unparse(function.returns)}" if function.returns and function.name != "__init__" else ""
    is_property = any("property" in ast.unparse(each) for each in function.decorator_list)
    arguments = re.sub(r"(?<=\S)=(?=\S)", " = ", ast.unparse(function.args))
    return f"{name}{result}" if is_property else f"{name}({arguments}){result}"


def _members(node: ast.ClassDef) -> Iterator[tuple[str, str]]:
    """Public attributes, and the public methods that have a docstring."""
    for member, after in pairwise([*node.body, None]):
        if isinstance(member, ast.FunctionDef) and (member.name in ("__call__", "__len__") or member.name[0] != "_"):
            if about := ast.get_docstring(member):
                yield _signature(member.name, member), about
        elif isinstance(member, ast.AnnAssign | ast.Assign):
            noted = isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant)
            if noted or (isinstance(member, ast.AnnAssign) and (node.decorator_list or not member.value)):
                yield ast.unparse(member).partition(" = ")[0], ast.literal_eval(after.value) if noted else ""


def _entry(path: str) -> Iterator[str]:
    thing: Any = resolve_name(path)
    node: Any = ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]
    is_class = isinstance(node, ast.ClassDef)
    call = next((it for it in node.body if getattr(it, "name", "") == "__init__"), None) if is_class else node
    yield f"### `{path.replace(':', '.')}`"
    if call:
        yield f"`{_signature(node.name, call)}`"
    yield ast.get_docstring(node) or ""
    members = _members(node) if is_class else ()
    yield "\n".join(f"- `{name}`" + f": {' '.join(about.split())}" * bool(about) for name, about in members)


def page() -> str:
    parts = ["# API reference", "`python docs/reference.py` makes this page from the docstrings."]
    for title, paths in SECTIONS.items():
        parts += [f"## {title}", *(part for path in paths.split() for part in _entry(path))]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), "utf-8")
