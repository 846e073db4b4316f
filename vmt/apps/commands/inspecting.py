"""`vmt attention`, `vmt check` and `vmt models`."""

import os
from pathlib import Path
from typing import Literal

from vmt.apps.commands.common import ModelFlags, check_figure, print_json, print_table
from vmt.base.console import printable
from vmt.base.errors import require

PRETRAINED = {
    "timm/vit_small_patch16_224.augreg_in21k_ft_in1k": "ImageNet classifier; the default of classify",
    "google/vit-base-patch16-224": "ImageNet classifier",
    "microsoft/swin-tiny-patch4-window7-224": "ImageNet classifier",
    "facebook/dinov2-small": "picture features",
    "timm/vit_base_patch32_clip_224.openai": "pictures and text, quick",
    "google/siglip-base-patch16-224": "pictures and text, accurate; the default of zero-shot and index",
    "facebook/detr-resnet-50": "finds objects; the default of detect",
    "timm/resnet50.a1_in1k": "ImageNet classifier; a new detector's backbone",
    "google/flan-t5-small": "follows instructions; the default of generate",
    "google-t5/t5-small": "translates and summarizes",
    "facebook/bart-large-cnn": "summarizes",
    "openai-community/gpt2": "continues text",
    "distilbert/distilgpt2": "continues text",
    "google-bert/bert-base-uncased": "text encoder, to tune",
    "distilbert/distilbert-base-uncased": "text encoder, to tune",
}


def attention(
    path: str,
    /,
    flags: ModelFlags,
    out: Path = Path("attention.png"),
    view: Literal["rollout", "layers", "heads"] = "rollout",
    layer: int | None = None,
) -> None:
    """Draw a heat map of where a model looks in a picture or a text. Maps are exact in every mode.

    Args:
        path: The picture or, for a model of text, the text.
        out: The figure to write: .png, .jpg, .svg or .pdf.
        view: All layers combined, each layer, or each head of one layer.
        layer: Only this layer, counted from 1. For heads, the default is the last.
    """
    check_figure(out, "--out")
    require(os.path.realpath(out) != os.path.realpath(path), "--out would overwrite the picture")
    from vmt.apps import attention_maps, text_attention
    from vmt.apps.classifier import DEFAULT_MODEL
    from vmt.base.hardware import pick_device
    from vmt.data.images import read_image
    from vmt.hub.loading import load

    model = load(flags.model or DEFAULT_MODEL).to(pick_device(flags.device))
    drawn = model.config.family not in ("detr", "flamingo", "resnet")
    require(drawn, f"vmt draws no attention maps for a {model.config.family} model")
    if model.card.image:
        picture = read_image(path, at_least=640)
        maps = attention_maps.heat_maps(model, picture, view, layer)
        attention_maps.draw(picture, model.processor, maps, out, Path(path).name)
        lines = [{"path": path, "view": each.title, "heat": each.heat.tolist()} for each in maps]
    else:
        tables = text_attention.token_maps(model, path, view, layer)
        text_attention.draw(tables, out)
        lines = [
            {"input": path, "view": each.title, "queries": each.queries, "keys": each.keys, "heat": each.heat.tolist()}
            for each in tables
        ]
    if flags.json:
        for line in lines:
            print_json(line | {"out": str(out)})
    else:
        print_table(("input", "maps", "out"), [(path, len(lines), out)])


def check(data: Path, /, val: Path | None = None, json: bool = False) -> int:
    """Report class counts, unreadable files, broken boxes, classes that a split lacks, and pictures in two splits.

    The exit status is 1 if anything is wrong.

    Args:
        data: What a recipe's --data takes.
        val: What a recipe's --val takes.
        json: Print JSON lines, not a table.
    """
    from vmt.apps.checking import box_findings, class_findings, picture_findings
    from vmt.data.box_layouts import box_splits, read_boxed
    from vmt.data.captioned import has_captions, read_captioned
    from vmt.data.layouts import find_splits, read_labelled

    if boxed := box_splits(data):
        boxed |= {"val": read_boxed(val)} if val else {}
        splits = {name: each.paths for name, each in boxed.items()}
        findings = [*class_findings(boxed), *box_findings(boxed), *picture_findings(splits)]
    elif has_captions(data):
        splits = {name: read_captioned(each).paths for name, each in (("train", data), ("val", val)) if each}
        findings = list(picture_findings(splits))
    else:
        labelled = find_splits(data) | ({"val": read_labelled(val)} if val else {})
        splits = {name: each.inputs for name, each in labelled.items()}
        findings = [*class_findings(labelled), *picture_findings(splits)]
    problems = [finding for finding in findings if finding["kind"] != "class"]
    if json:
        for finding in findings:
            print_json(finding)
        return int(bool(problems))
    classes = [finding for finding in findings if finding["kind"] == "class"]
    rows = [
        (each["class"], *each["counts"].values(), each["name"] * (each["name"] != each["class"])) for each in classes
    ]
    print_table(("class", *splits, ""), [*rows, ("pictures", *map(len, splits.values()), "")])
    wording = {
        "unreadable": "unreadable: {path}: {error}",
        "missing": "missing: {split} has no picture of {class}",
        "annotation": "broken: {error}",
        "copy": "in {splits[0]} and {splits[1]}: {paths[0]} = {paths[1]}",
    }
    print("", *(printable(wording[each["kind"]].format(**each)) for each in problems), sep="\n")
    print(f"{len(problems):,} problem{'s' * (len(problems) != 1)} found")
    return int(bool(problems))


def models(json: bool = False) -> None:
    """List the presets (for --model in recipes) and the pretrained models that vmt is tested with.

    Args:
        json: Print JSON lines, not a table.
    """
    from vmt.hub.weights import skeleton
    from vmt.models import PRESETS

    sizes = {name: sum(each.numel() for each in skeleton(config).parameters()) for name, config in PRESETS.items()}
    if json:
        for name, size in sizes.items():
            print_json({"name": name, "kind": "preset", "family": PRESETS[name].family, "weights": size})
        for name, use in PRETRAINED.items():
            print_json({"name": name, "kind": "pretrained", "use": use})
        return
    rows = [(name, PRESETS[name].family, f"{size / 1e6:6.1f} M") for name, size in sizes.items()]
    print_table(("preset", "family", "weights"), rows)
    print()
    print_table(("pretrained", "use"), PRETRAINED.items())
