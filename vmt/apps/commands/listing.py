"""`vmt models`."""

from vmt.apps.commands.common import print_json, print_table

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
    "sentence-transformers/all-MiniLM-L6-v2": "embeds sentences",
    "google-bert/bert-base-uncased": "text encoder, to tune",
    "distilbert/distilbert-base-uncased": "text encoder, to tune",
}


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
