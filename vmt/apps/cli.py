"""The `vmt` command."""

import io
import sys
from importlib import import_module

from vmt.base.console import run_program
from vmt.base.errors import choose

# Name: module in `commands`, function, and its line in the help.
COMMANDS = {
    "classify": ("labelling", "classify", "Label pictures or text with a classifier"),
    "zero-shot": ("labelling", "zero_shot", "Label pictures with any words"),
    "index": ("searching", "index", "Make a folder of photos and videos searchable"),
    "search": ("searching", "search", "Find photos by text or by a picture"),
    "serve": ("serving", "serve", "Serve a model or an index, as a page and an API"),
    "generate": ("writing", "generate", "Translate, summarize or continue text"),
    "detect": ("detecting", "detect", "Find objects in pictures"),
    "caption": ("asking", "caption", "Write about pictures"),
    "ask": ("asking", "ask", "Answer a question about pictures or videos"),
    "eval": ("evaluating", "evaluate", "Score a model on labels, captions or boxes"),
    "embed": ("embedding", "embed", "Turn pictures or text into vectors"),
    "attention": ("attention", "attention", "Draw where a model looks"),
    "check": ("checking", "check", "Find what is wrong with a data set"),
    "audit": ("auditing", "audit", "Find likely wrong labels, outliers and near copies"),
    "train": ("training", "train", "Run a recipe"),
    "export": ("exporting", "export", "Write a model for ONNX Runtime or transformers"),
    "merge": ("exporting", "merge", "Make an adapter and its base one model"),
    "models": ("listing", "models", "List presets and pretrained models"),
}


def dispatch(arguments: list[str]) -> int | None:
    if not arguments or arguments[0] in ("-h", "--help"):
        lines = [f"  {name:<11}{about}" for name, (_, _, about) in COMMANDS.items()]
        print("usage: vmt COMMAND ...\n", *lines, "\n`vmt COMMAND --help` lists its flags.", sep="\n")
        return 0 if arguments else 2
    if arguments[0] == "--version":
        from importlib.metadata import version

        print("vmt", version("vmt"))
        return 0
    name, *rest = arguments
    module, function, _ = choose("command", name, COMMANDS)
    command = getattr(import_module(f"vmt.apps.commands.{module}"), function)
    if name == "train":  # its flags are the recipe's
        return command(rest)
    import tyro

    plain = (tyro.conf.OmitArgPrefixes, tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone)
    return tyro.cli(command, args=rest, prog=f"vmt {name}", config=plain)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # file names need not be valid text
    run_program(lambda: dispatch(sys.argv[1:]))
