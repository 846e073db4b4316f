"""Each feature through vmt's Python interface, in its default mode."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import vmt
from benchmarks.features import process as names
from benchmarks.features.process import TOKENS, Job, serve


def save_captioner(folder: str) -> None:
    """Untrained, and made to write 12 tokens."""
    from vmt.models.clip import image_tower
    from vmt.models.flamingo import Flamingo

    model = Flamingo.around(image_tower(vmt.load(names.CLIP)), vmt.load(names.GPT))
    model.update_card(generation=replace(model.card.generation, beams=3, min_tokens=12, max_tokens=12))
    vmt.save(model, folder)


JOBS: dict[str, Callable[[], Job]] = {
    "classify": lambda: vmt.Classifier(names.VIT_B),
    "resnet": lambda: vmt.Classifier(names.RESNET),
    "embed": lambda: vmt.Embedder(names.DINO).images,
    "zero-shot": lambda: vmt.ZeroShotClassifier(names.LABELS, names.CLIP),
    "detect": lambda: vmt.Detector(names.DETR),
    "caption": lambda: vmt.Captioner(Path(sys.argv[2]).with_name("captioner")),
    "translate": lambda: partial(vmt.Generator(names.T5), beams=4, max_tokens=TOKENS),
    "summarize": lambda: vmt.Generator(names.BART),
    "sample": lambda: partial(vmt.Generator(names.GPT), top_p=0.9, max_tokens=TOKENS),
    "classify-text": lambda: vmt.Classifier(names.SENTIMENT),
    "embed-text": lambda: vmt.Embedder(names.MINILM).texts,
}

if __name__ == "__main__":
    serve(JOBS)
