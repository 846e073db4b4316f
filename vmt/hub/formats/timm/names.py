"""timm's own names for its pretrained models."""

import re


def hub_id_of(name: str) -> str | None:
    """For a name such as `convnext_tiny.in12k`. Without a tag, timm is asked for its default one."""
    model, at, revision = name.partition("@")
    if re.fullmatch(r"[a-z][a-z0-9]*_\w+\.\w+", model) and not model.endswith((".pt", ".pth", ".bin", ".safetensors")):
        return f"timm/{name}"
    if not re.fullmatch(r"[a-z][\w.]*", model):
        return None
    import timm

    try:
        found = getattr(timm.get_pretrained_cfg(model), "hf_hub_id", None)
    except RuntimeError:  # it has the architecture, but not this tag
        return f"timm/{name}"
    return found and found + at + revision
