"""Zero-shot accuracy and retrieval of a two-tower model, in vmt and, with --reference, in transformers.

python -m benchmarks.two_towers DATA MODEL [--reference] [--captions 5] [--save FILE]
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import tyro
from PIL import Image
from torch import Tensor

import vmt
from vmt.apps.prompts import PLAIN_TEMPLATE, read_labels
from vmt.base.threads import chunks
from vmt.data.captioned import Captioned
from vmt.data.formats.recognise import read_split
from vmt.data.labelled import Labelled
from vmt.tasks.contrastive.metrics import recall

Encoder = Callable[[Sequence[str]], Tensor]
FLOWERS = {
    "English": ("daisy", "dandelion", "rose", "sunflower", "tulip"),
    "German": ("Gänseblümchen", "Löwenzahn", "Rose", "Sonnenblume", "Tulpe"),
    "Chinese": ("雏菊", "蒲公英", "玫瑰", "向日葵", "郁金香"),
}


def from_transformers(name: str) -> tuple[Encoder, Encoder]:
    """Its model card asks for lower case and for padding to 64 tokens."""
    import transformers

    model, prepare = transformers.AutoModel.from_pretrained(name), transformers.AutoProcessor.from_pretrained(name)

    def images(paths: list[str]) -> Tensor:
        inputs = prepare(images=[Image.open(path).convert("RGB") for path in paths], return_tensors="pt")
        return model.get_image_features(**inputs).pooler_output

    def texts(given: list[str]) -> Tensor:
        inputs = prepare(text=list(map(str.lower, given)), padding="max_length", max_length=64, return_tensors="pt")
        return model.get_text_features(inputs.input_ids).pooler_output

    def batched(encode: Callable[[list[str]], Tensor]) -> Encoder:
        return lambda inputs: F.normalize(torch.cat(list(map(encode, chunks(inputs, 16)))))

    return batched(images), batched(texts)


@torch.no_grad()
def main(data: Path, model: str, /, reference: bool = False, captions: int = 5, save: Path | None = None) -> None:
    """`captions` of each Flickr picture are used; 0 skips retrieval. `save` keeps ImageNet's embeddings."""
    if reference:
        images, texts = from_transformers(model)
    else:
        embedder = vmt.Embedder(model)
        images, texts = embedder.images, embedder.texts

    def top1(vectors: Tensor, photos: Labelled, labels: Sequence[str]) -> str:
        prompts = texts([PLAIN_TEMPLATE.format(label) for label in labels])
        if save and len(labels) == 1000:
            torch.save((vectors, prompts, torch.from_numpy(photos.labels)), save)
        return f"{((vectors @ prompts.T).argmax(1).numpy() == photos.labels[:, 0]).mean():.1%}"

    named = read_labels("imagenet")
    photos = read_split(data / "imagenet-500", Labelled).matched_to(list(named), list(named.values()), "ImageNet")
    print("ImageNet", top1(images(list(photos.inputs)), photos, list(named.values())), flush=True)
    photos = read_split(data / "flowers", Labelled)
    vectors = images(list(photos.inputs))
    for language, labels in FLOWERS.items():
        print("flowers in", language, top1(vectors, photos, labels), flush=True)
    if captions:
        every = read_split(data / "flickr8k/dev.csv", Captioned)
        rank = np.arange(len(every.pairs)) - np.searchsorted(every.pairs[:, 0], every.pairs[:, 0])
        some = Captioned.from_pairs((every.paths[at], every.captions[it]) for at, it in every.pairs[rank < captions])
        vectors = images(list(some.paths))
        print("Flickr", recall(vectors, texts(list(some.captions)), torch.from_numpy(some.pairs), vectors[:, 0] < 2))


if __name__ == "__main__":
    tyro.cli(main)
