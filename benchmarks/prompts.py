"""A zero-shot head of many prompts, beside open_clip's.

python -m benchmarks.prompts
"""

import open_clip
import torch

import vmt
from benchmarks.peers import MODELS
from benchmarks.timing import hardware, seconds
from vmt.apps.prompts import label_embeddings, read_labels, read_templates

CLIP = MODELS["clip"]


def prompts() -> None:
    """1,000 classes by 80 templates. open_clip's time is for 5 classes, scaled, as its cost is linear."""
    names, templates = list(read_labels("imagenet").values()), read_templates(["imagenet"])
    clip, embedder = open_clip.create_model(f"hf-hub:{CLIP}").eval(), vmt.Embedder(CLIP, device="cpu")
    theirs = 200 * seconds(lambda: open_clip.build_zero_shot_classifier(clip, open_clip.tokenize, names[:5], templates))
    names[0] += f" {torch.seed()}"  # so that no earlier run's cache answers
    ours = seconds(lambda: label_embeddings(embedder, names, templates))
    embedder = vmt.Embedder(CLIP, device="cpu")
    cached = seconds(lambda: label_embeddings(embedder, names, templates))
    print(f"80,000 prompts: open_clip {theirs:.0f} s, vmt {ours:.1f} s ({theirs / ours:.0f}x), cached {cached:.3f} s")


if __name__ == "__main__":
    print(hardware())
    with torch.inference_mode():
        prompts()
