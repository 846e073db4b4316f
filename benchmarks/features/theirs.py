"""Each feature as its peer's documentation has it: eager, in fp32, in batches. vmt is never imported."""

import csv
import hashlib
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks.features import process as names
from benchmarks.features.process import TOKENS, Job, serve


def batches(items: list[str], size: int = 16) -> Iterator[list[str]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def opened(paths: list[str]) -> list[Image.Image]:
    return [Image.open(path).convert("RGB") for path in paths]


def pretrained(kind: str, name: str, **settings: object) -> tuple[Any, Any]:
    """transformers' model, and what prepares its input."""
    import transformers

    pictures = name in (names.VIT_B, names.DINO, names.DETR, names.SWIN)
    prepare = (transformers.AutoImageProcessor if pictures else transformers.AutoTokenizer).from_pretrained(name)
    return getattr(transformers, kind).from_pretrained(name, **settings).requires_grad_(False), prepare


def over_pictures(kind: str, name: str) -> Job:
    model, prepare = pretrained(kind, name)
    return lambda paths: [model(**prepare(opened(part), return_tensors="pt"))[-1] for part in batches(paths)]


def resnet() -> Job:
    import timm
    import torch

    model = timm.create_model(f"hf-hub:{names.RESNET}", pretrained=True).eval().requires_grad_(False)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return lambda paths: [model(torch.stack(list(map(prepare, opened(part))))).topk(5) for part in batches(paths)]


def towers() -> tuple[Job, Job]:
    import open_clip
    import torch

    model, _, prepare = open_clip.create_model_and_transforms(f"hf-hub:{names.CLIP}")
    model.eval().requires_grad_(False)

    def pictures(paths: list[str]) -> Any:
        pixels = (torch.stack(list(map(prepare, opened(part)))) for part in batches(paths))
        return torch.cat([model.encode_image(each, normalize=True) for each in pixels])

    def texts(lines: list[str]) -> Any:
        return torch.cat([model.encode_text(open_clip.tokenize(part), normalize=True) for part in batches(lines, 64)])

    return pictures, texts


def zero_shot() -> Job:
    pictures, texts = towers()
    labels = texts([f"a photo of a {label}." for label in names.LABELS])
    return lambda paths: (100 * pictures(paths) @ labels.T).softmax(1)


def index() -> Job:
    import numpy as np

    pictures, _ = towers()
    return lambda paths: np.save(tempfile.TemporaryFile(), pictures(paths).numpy())


def retrieval() -> Job:
    pictures, texts = towers()

    def job(lines: list[str]) -> object:
        paths, captions = map(list, zip(*csv.reader(lines), strict=True))
        scores = pictures(list(dict.fromkeys(paths))) @ texts(captions).T
        return scores.argsort(0), scores.argsort(1)

    return job


def detect() -> Job:
    model, prepare = pretrained("AutoModelForObjectDetection", names.DETR)

    def boxes(image: Image.Image) -> object:
        found = model(**prepare(image, return_tensors="pt"))
        return prepare.post_process_object_detection(found, 0.7, [image.size[::-1]])

    return lambda paths: [boxes(*opened([path])) for path in paths]


def caption() -> Job:
    """The nearest that transformers has: a ViT-B/32 and DistilGPT-2 with cross-attention. Its tower is random."""
    import transformers

    language, _ = pretrained("AutoModelForCausalLM", names.GPT, add_cross_attention=True)
    tower, prepare = transformers.ViTModel(transformers.ViTConfig(patch_size=32)), transformers.ViTImageProcessor()
    model = transformers.VisionEncoderDecoderModel(encoder=tower, decoder=language).eval()
    search = {"num_beams": 3, "min_new_tokens": 12, "max_new_tokens": 12, "decoder_start_token_id": 50256}
    return lambda paths: [
        model.generate(**prepare(opened(part), return_tensors="pt"), **search, pad_token_id=50256)
        for part in batches(paths)
    ]


def attention() -> Job:
    import torch
    from matplotlib.figure import Figure

    model, prepare = pretrained("AutoModel", names.DINO, attn_implementation="eager")

    def job(paths: list[str]) -> None:
        (image,) = opened(paths)
        layers = model(**prepare(image, return_tensors="pt"), output_attentions=True).attentions
        heat = torch.eye(layers[0].shape[-1])[0]
        for weights in reversed(layers):
            heat = (heat + heat @ weights[0].mean(0)) / 2
        plain, over = (drawing := Figure((8.4, 4.5), dpi=110)).subplots(1, 2)
        plain.imshow(image), over.imshow(image)
        over.imshow(heat[1:].view(16, 16), alpha=0.5, extent=(0, image.width, image.height, 0), interpolation="bicubic")
        with tempfile.TemporaryFile() as file:
            drawing.savefig(file)

    return job


def write(name: str, **search: object) -> Job:
    causal = name == names.GPT
    model, tokenizer = pretrained("AutoModelForCausalLM" if causal else "AutoModelForSeq2SeqLM", name)
    if causal:
        tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"
    return lambda texts: [
        tokenizer.batch_decode(model.generate(**tokenizer(part, return_tensors="pt", padding=True), **search))
        for part in batches(texts)
    ]


def over_texts(kind: str, name: str) -> Job:
    """Sorted by length, as sentence-transformers does it."""
    model, tokenizer = pretrained(kind, name)
    return lambda texts: [
        model(**tokenizer(part, return_tensors="pt", padding=True))[0].mean(1)
        for part in batches(sorted(texts, key=len), 32)
    ]


def check() -> Job:
    """With Pillow on threads: decode each file, and hash it and its thumbnail to find copies."""

    def marks(path: str) -> tuple[bytes, bytes]:
        return hashlib.sha256(Path(path).read_bytes()).digest(), opened([path])[0].resize((12, 12)).tobytes()

    return lambda paths: set(ThreadPoolExecutor().map(marks, paths))


def export(**settings: bool) -> Job:
    import timm
    from timm.utils.onnx import onnx_export

    model = timm.create_model(f"hf-hub:{names.VIT_S}", pretrained=True, exportable=True).eval()

    def job(_: list[str]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            onnx_export(
                model, f"{folder}/model.onnx", check_forward=True, batch_size=2, input_size=(3, 224, 224), **settings
            )

    return job


JOBS = {
    "classify": lambda: over_pictures("AutoModelForImageClassification", names.VIT_B),
    "resnet": resnet,
    "embed": lambda: over_pictures("AutoModel", names.DINO),
    "zero-shot": zero_shot,
    "index": index,
    "eval": retrieval,
    "detect": detect,
    "caption": caption,
    "attention": attention,
    "translate": lambda: write(names.T5, num_beams=4, max_new_tokens=TOKENS),
    "summarize": lambda: write(names.BART),
    "sample": lambda: write(names.GPT, do_sample=True, top_p=0.9, top_k=0, max_new_tokens=TOKENS),
    "classify-text": lambda: over_texts("AutoModelForSequenceClassification", names.SENTIMENT),
    "embed-text": lambda: over_texts("AutoModel", names.MINILM),
    "check": check,
    "export": export,
    "export-dynamo": lambda: export(use_dynamo=True),
}

if __name__ == "__main__":
    serve(JOBS)
