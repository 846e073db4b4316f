"""From files to labels, beside each model's own library as its documentation calls it.

python -m benchmarks.classify PHOTOS [--prompts]
"""

import sys
from collections.abc import Callable
from itertools import islice

import open_clip
import timm
import torch
import transformers
from PIL import Image

import vmt
from benchmarks.timing import hardware, race, seconds
from vmt.apps.prompts import label_embeddings, read_labels, read_templates
from vmt.base.threads import chunks
from vmt.data.walk import walk

VIT, SWIN = "timm/vit_small_patch16_224.augreg_in21k_ft_in1k", "microsoft/swin-tiny-patch4-window7-224"
CLIP = "timm/vit_base_patch32_clip_224.openai"


def in_batches(paths: list[str], prepare: Callable, model: Callable) -> list[torch.Tensor]:
    batches = (torch.stack([prepare(Image.open(path).convert("RGB")) for path in part]) for part in chunks(paths, 16))
    return [model(batch) for batch in batches]


def pictures(paths: list[str]) -> None:
    vit = timm.create_model(f"hf-hub:{VIT}", pretrained=True).eval()
    for_vit = timm.data.create_transform(**timm.data.resolve_model_data_config(vit))
    swin = transformers.AutoModelForImageClassification.from_pretrained(SWIN)
    for_swin = transformers.AutoImageProcessor.from_pretrained(SWIN)
    clip, _, for_clip = open_clip.create_model_and_transforms(f"hf-hub:{CLIP}")
    peers = {
        VIT: ("timm", for_vit, lambda pixels: vit(pixels).softmax(1).topk(5)),
        SWIN: (
            "transformers",
            lambda image: for_swin(image).pixel_values[0],
            lambda pixels: swin(pixels).logits.topk(5),
        ),
        CLIP: ("open_clip", for_clip, clip.eval().encode_image),
    }
    for name, (peer, prepare, model) in peers.items():
        jobs = {peer: lambda prepare=prepare, model=model: in_batches(paths, prepare, model)}
        for mode in ("exact", "balanced"):
            ours = vmt.Embedder(name, mode, "cpu").images if name == CLIP else vmt.Classifier(name, mode, "cpu")
            jobs[f"vmt {mode}"] = lambda ours=ours: ours(paths)
        race(name, len(paths), "pictures", jobs, rounds=2)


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
        pictures(list(islice(walk(sys.argv[1]), 48)))
        if "--prompts" in sys.argv:
            prompts()
