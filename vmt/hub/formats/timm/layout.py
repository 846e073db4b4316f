"""A timm checkpoint goes to the core if that covers it, and otherwise to timm's own network."""

import math
from collections.abc import Callable
from functools import partial

from vmt.base.card import IMAGENET_COLOURS, ImageInput, sides
from vmt.base.errors import choose
from vmt.data.imagenet import class_name, imagenet_ids
from vmt.hub.formats.layout import Layout, Settings, Unsupported, expect
from vmt.hub.formats.timm import resnet, swin, vit
from vmt.hub.source import Checkpoint
from vmt.hub.weights import Tensors, assemble, filled, skeleton
from vmt.models.base import Config, Model
from vmt.models.timm_network import TimmConfig, check_timm_request

Reader = Callable[[Tensors, tuple[int, int], object], tuple[Config, Tensors]]
"""From timm's tensors, the input's size and a name for errors, to our config and tensors."""
_BODY = "body.network."


def native_reader(name: str, arguments: Settings) -> Reader | None:
    for family in (vit, swin, resnet):
        if (known := family.recognise(name, arguments)) is not None:
            return partial(family.read, known)
    return None


class Timm(Layout):
    name, marker = "timm", "config.json"

    def recognises(self, checkpoint: Checkpoint) -> bool:
        return "architecture" in checkpoint.json_or_empty("config.json")

    def read(self, checkpoint: Checkpoint) -> Model:
        settings = checkpoint.json("config.json")
        given = {"global_pool": settings.get("global_pool")} | (settings.get("model_args") or {})
        arguments = {key: value for key, value in given.items() if value is not None}
        expect(arguments, in_chans=3)
        if arguments.get("global_pool") == "":
            raise Unsupported("global_pool=''")
        arguments.pop("in_chans", None)
        about = settings.get("pretrained_cfg", settings)
        name, image = settings["architecture"].partition(".")[0], _image_input(about, arguments)
        reader = native_reader(name, arguments)
        if not reader:
            check_timm_request(name, arguments)
        # transformers saves its wrapper of a timm model with a prefix.
        stored = {key.removeprefix("timm_model."): tensor for key, tensor in checkpoint.tensors.items()}
        if reader:
            config, tensors = reader(stored, image.size, checkpoint)
            model = assemble(config.but(num_classes=len(tensors.get("head.weight", ()))), tensors, checkpoint)
        else:
            classes = arguments.pop("num_classes", settings.get("num_classes", about.get("num_classes", 1000)))
            wrapped = TimmConfig(name=name, arguments=arguments, image_size=image.size, num_classes=classes)
            model = _wrapped(wrapped, stored, checkpoint)
        classes = len(model.card.labels)
        model.update_card(image=image, multi_label=classes == 1, **_labels(about | settings, classes))
        return model


def _wrapped(config: TimmConfig, stored: Tensors, origin: object) -> Model:
    """A classifier that is one linear layer becomes our head, so that it can be relabelled and calibrated."""
    model, tensors = skeleton(config), {_BODY + name: tensor for name, tensor in stored.items()}
    wanted = model.state_dict()
    spare = sorted(tensors.keys() - wanted.keys(), reverse=True)
    if [name.rpartition(".")[2] for name in spare] in (["weight", "bias"], ["weight"]) and config.num_classes:
        weight = tensors[spare[0]].flatten(1)
        if weight.shape == wanted["head.weight"].shape and wanted.keys() - tensors.keys() == {
            "head.weight",
            "head.bias",
        }:
            bias = tensors[spare[1]] if spare[1:] else weight.new_zeros(len(weight))
            body = {name: tensor for name, tensor in tensors.items() if name not in spare}
            return filled(model, body | {"head.weight": weight, "head.bias": bias}, origin)
    return (
        assemble(config.but(own_head=True), tensors, origin) if config.num_classes else filled(model, tensors, origin)
    )


def _image_input(about: Settings, arguments: Settings) -> ImageInput:
    channels, height, width = about.get("input_size") or (3, 224, 224)
    expect({"in_chans": channels}, in_chans=3)
    if about.get("fixed_input_size") and "img_size" in arguments and not arguments.get("dynamic_img_size"):
        height, width = sides(arguments["img_size"])
    mode, share = about.get("crop_mode") or "center", about.get("crop_pct") or 0.875
    if mode not in ("center", "squash", "border"):
        raise Unsupported(f"crop_mode={mode!r}")
    mean, std = (tuple(about.get(name) or usual) for name, usual in IMAGENET_COLOURS.items())
    mean, std = (each * (3 // len(each)) for each in (mean, std))
    filters = {name: name for name in ("nearest", "bilinear", "bicubic", "lanczos", "box", "hamming")}
    return ImageInput(
        size=(height, width),
        resize=(math.floor(height / share), math.floor(width / share)),
        keep_aspect=mode != "squash",
        interpolation=choose("interpolation", about.get("interpolation") or "bicubic", filters),  # type: ignore[arg-type]
        mean=mean,
        rounds_scale=height != width,
        std=std,
        fill=tuple(round(255 * each) for each in mean) if mode == "border" else None,
    )


def _labels(settings: Settings, classes: int) -> Settings:
    """Fields of the card, in which labels and ids are otherwise numbers."""
    given = settings.get("label_names") or settings.get("labels") or settings.get("id2label") or imagenet_ids(classes)
    if isinstance(given, dict):  # by number, in any order and perhaps with gaps
        given = [given.get(str(row), row) for row in range(classes)]
    ids = list(map(str, given))
    if len(ids) != classes or len(set(ids)) != classes:
        return {"labels": ids} if len(ids) == classes else {}
    described = settings.get("label_descriptions") or {}
    return {"labels": [described.get(class_id) or class_name(class_id) for class_id in ids], "label_ids": ids}
