"""Every feature beside its peer, by command and in Python, on one input and on many.

python -m benchmarks.features DATA [FEATURE …]

DATA holds flowers/, flickr8k/, coco-val/, imagenette/, multi30k/, sst2/ and shakespeare.txt. Models must be cached.
"""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.features import process as names
from benchmarks.features.process import TOKENS, inside, python


class Feature(NamedTuple):
    inputs: list[str]
    command: str
    """With {folder} for a folder of the inputs, {file} for their list, and {out} for a new place."""
    in_python: bool = True


def features(data: Path) -> dict[str, Feature]:
    def files(pattern: str, count: int) -> list[str]:
        return sorted(map(str, data.glob(pattern)), key=lambda path: path[::-1])[:count]

    def lines(name: str) -> list[str]:
        return (data / name).read_text("utf-8").splitlines()

    flowers, english, plays = files("flowers/*/*.jpg", 200), lines("multi30k/test.en"), lines("shakespeare.txt")
    pairs = [f"{data}/flickr8k/{line}" for line in lines("flickr8k/dev.csv")[1:1001]]
    generate = "generate --json --input {file} --model"
    return {
        "classify": Feature(flowers, f"classify {{folder}} --model {names.VIT_B}"),
        "resnet": Feature(flowers, f"classify {{folder}} --model {names.RESNET}"),
        "embed": Feature(flowers, f"embed {{folder}} --out {{out}}.npz --model {names.DINO}"),
        "zero-shot": Feature(flowers, f"zero-shot {{folder}} --model {names.CLIP} --labels {' '.join(names.LABELS)}"),
        "index": Feature(flowers, f"index {{folder}} --index {{out}} --model {names.CLIP}", False),
        "eval": Feature(pairs, f"eval {{file}} --model {names.CLIP}", False),
        "detect": Feature(files("coco-val/images/*.jpg", 20), "detect {folder}"),
        "caption": Feature(files("flickr8k/images/*.jpg", 100), "caption {folder} --model {file.parent}/captioner"),
        "attention": Feature(flowers[:1], f"attention {flowers[0]} --out {{out}}.png --model {names.DINO}", False),
        "translate": Feature(
            [f"translate English to German: {line}" for line in english[:100]],
            f"{generate} {names.T5} --beams 4 --max-tokens {TOKENS}",
        ),
        "summarize": Feature([" ".join(plays[at : at + 60]) for at in range(0, 600, 60)], f"{generate} {names.BART}"),
        "sample": Feature(english[:100], f"{generate} {names.GPT} --top-p 0.9 --max-tokens {TOKENS}"),
        "classify-text": Feature(
            [line.split("\t")[0] for line in lines("sst2/train.tsv")[1:2001]],
            f"classify --input {{file}} --model {names.SENTIMENT}",
        ),
        "embed-text": Feature(
            lines("multi30k/train.en")[:10_000], f"embed --input {{file}} --out {{out}}.npz --model {names.MINILM}"
        ),
        "check": Feature(files("imagenette/*/*/*", 6000), "check {folder}", False),
        "export": Feature(["a model"], f"export --model {names.VIT_S} --out {{out}}", False),
        "export-dynamo": Feature(["a model"], f"export --model {names.VIT_S} --out {{out}}", False),
    }


def laid_out(inputs: list[str], place: Path) -> dict[str, Path]:
    """Pictures keep the folder that they are in, as their class."""
    folder, file = place / str(len(inputs)), place / f"{len(inputs)}.txt"
    for path in map(Path, inputs if inputs[0].lower().endswith((".jpg", ".jpeg")) else ()):
        (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / path.parent.name)
    file.write_text("".join(f"{each}\n" for each in inputs), "utf-8")
    return {"folder": folder, "file": file, "out": place / f"out-{len(inputs)}"}


def compare(name: str, feature: Feature, place: Path) -> None:
    if name == "caption":
        python("-c", f"from benchmarks.features.ours import *; save_captioner({str(place / 'captioner')!r})")
    most = len(feature.inputs)
    for count in sorted({1, max(most // 10, 1), most}):
        at = laid_out(feature.inputs[:count], place)
        command = python("-m", "vmt", *(word.format(**at) for word in feature.command.split()))
        line = f"{name:<14}{count:>6}  command {command.seconds:6.2f} s, {command.gigabytes:.2f} GB"
        if count in (1, most):
            peer = python("-m", "benchmarks.features.theirs", name, at["file"], 1)
            line += f"; peer {peer.seconds:6.2f} s, {peer.gigabytes:.2f} GB: {peer.seconds / command.seconds:4.1f}x"
            if feature.in_python:  # a lone input is timed warm
                ours = inside(python("-m", "benchmarks.features.ours", name, at["file"], 3 if count == 1 else 1))
                theirs = inside(python("-m", "benchmarks.features.theirs", name, at["file"], 3) if count == 1 else peer)
                line += f" | in Python {ours:6.3f} s; peer {theirs:6.3f} s: {theirs / ours:4.1f}x"
        print(line, flush=True)


if __name__ == "__main__":
    print(python("-c", "from benchmarks.timing import hardware; print(hardware())").printed.strip())
    known = features(Path(sys.argv[1]).absolute())
    for wanted in sys.argv[2:] or known:
        with tempfile.TemporaryDirectory() as scratch:
            compare(wanted, known[wanted], Path(scratch))
