"""`vmt models`."""

from vmt.apps.commands.common import print_json, print_table
from vmt.base.errors import require

PRETRAINED = {
    "timm/vit_small_patch16_224.augreg_in21k_ft_in1k": "ImageNet classifier; the default of classify",
    "google/vit-base-patch16-224": "ImageNet classifier",
    "microsoft/swin-tiny-patch4-window7-224": "ImageNet classifier",
    "facebook/dinov2-small": "picture features",
    "timm/vit_base_patch32_clip_224.openai": "pictures and text, quick",
    "google/siglip-base-patch16-224": "pictures and text, in English; the default of embed",
    "google/siglip2-base-patch16-224": "pictures and text, in many languages; the default of zero-shot and index",
    "HuggingFaceTB/SmolVLM-256M-Instruct": "answers questions about pictures; the default of caption and ask",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "follows instructions",
    "facebook/dinov2-with-registers-small": "picture features",
    "timm/resnet18.a1_in1k": "ImageNet classifier",
    "facebook/detr-resnet-50": "finds objects; the default of detect",
    "timm/resnet50.a1_in1k": "ImageNet classifier; a new detector's backbone",
    "google/flan-t5-small": "follows instructions; the default of generate",
    "google-t5/t5-small": "translates and summarizes",
    "facebook/bart-large-cnn": "summarizes",
    "openai-community/gpt2": "continues text",
    "distilbert/distilgpt2": "continues text",
    "sentence-transformers/all-MiniLM-L6-v2": "embeds sentences",
    "google-bert/bert-base-uncased": "text encoder, to tune",
    "distilbert/distilbert-base-uncased": "text encoder, to tune",
}

_BUILT_BY_TIMM = ("timm/resnet18.a1_in1k",)


def models(pattern: str | None = None, /, json: bool = False) -> None:
    """List the presets (for --model in recipes) and the pretrained models that vmt is tested with.

    A native model runs on vmt's own core. Any other is built by timm or open_clip.

    Args:
        pattern: List timm's pretrained models with this in their name instead; * stands for any characters.
        json: Print JSON lines, not a table.
    """
    if pattern:
        return _of_timm(pattern, json)
    from vmt.hub.weights import skeleton
    from vmt.models import PRESETS

    sizes = {name: sum(each.numel() for each in skeleton(config).parameters()) for name, config in PRESETS.items()}
    if json:
        for name, size in sizes.items():
            print_json(
                {"name": name, "kind": "preset", "family": PRESETS[name].family, "weights": size, "native": True}
            )
        for name, use in PRETRAINED.items():
            print_json({"name": name, "kind": "pretrained", "use": use, "native": name not in _BUILT_BY_TIMM})
        return None
    rows = [(name, PRESETS[name].family, f"{size / 1e6:6.1f} M") for name, size in sizes.items()]
    print_table(("preset", "family", "weights"), rows)
    print()
    uses = ((name, "no" if name in _BUILT_BY_TIMM else "yes", use) for name, use in PRETRAINED.items())
    print_table(("pretrained", "native", "use"), uses)
    print("\nEvery model of timm and open_clip loads too. `vmt models convnext` lists timm's with that in their name.")
    return None


def _of_timm(pattern: str, json: bool) -> None:
    import timm

    from vmt.hub.formats.timm.layout import native_reader

    names = timm.list_pretrained(f"*{pattern.removeprefix('timm/')}*")
    require(names, f"timm has no pretrained model with {pattern!r} in its name")
    native = {name: native_reader(name.partition(".")[0], {}) is not None for name in names}
    for name in native if json else ():
        print_json({"name": name, "kind": "pretrained", "native": native[name]})
    if not json:
        print_table(("pretrained", "native"), ((name, "yes" if native[name] else "no") for name in native))
