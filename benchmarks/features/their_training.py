"""Tuning with the peers: a bare loop in the CPU's best precision, which evaluates and saves after each epoch.

python -m benchmarks.features.their_training NAME TRAIN VAL BATCH_SIZE EPOCHS OUT

TRAIN and VAL are JSON lists of samples.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.features import process as names
from benchmarks.features.theirs import batches, opened, pretrained

Task = tuple[torch.nn.Module, Callable[..., torch.Tensor]]
"""A model, and its loss for the columns of some samples."""
BF16 = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu.get_capabilities().get("avx512_bf16", False)


def cropped(size: int) -> Callable[[list[str]], torch.Tensor]:
    from torchvision import transforms

    change = transforms.Compose([transforms.RandomResizedCrop(size, (0.5, 1)), transforms.ToTensor()])
    return lambda paths: torch.stack(list(map(change, opened(paths))))


def timm_classifier(name: str, pretrained: bool) -> Task:
    import timm

    timm.layers.set_fused_attn(not BF16)  # whichever is faster
    model, pixels = timm.create_model(name, pretrained=pretrained, num_classes=5, drop_path_rate=0.1), cropped(224)
    return model, lambda paths, labels: F.cross_entropy(model(pixels(paths)), torch.tensor(labels))


def clip() -> Task:
    import open_clip

    model, pixels = open_clip.create_model(f"hf-hub:{names.CLIP}"), cropped(224)
    return model, lambda paths, texts: open_clip.ClipLoss()(*model(pixels(paths), open_clip.tokenize(list(texts))))


def detr() -> Task:
    model, pixels = pretrained("AutoModelForObjectDetection", names.DETR)[0], cropped(384)

    def loss(paths: list[str], classes: list[list[int]], boxes: list[list[float]]) -> torch.Tensor:
        truth = [
            {"class_labels": torch.tensor(each, dtype=torch.long), "boxes": torch.tensor(places).view(-1, 4)}
            for each, places in zip(classes, boxes, strict=True)
        ]
        return model(pixels(paths), labels=truth).loss

    for name, weight in model.named_parameters():
        weight.requires_grad = "backbone" not in name or any(f"layer{stage}" in name for stage in (2, 3, 4))
    return model, loss


def of_text(kind: str, name: str) -> Task:
    model, tokenizer = pretrained(kind, name, attn_implementation="eager" if BF16 else None)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

    def loss(texts: list[str], answers: list[Any] | None = None) -> torch.Tensor:
        inputs = tokenizer(list(texts), return_tensors="pt", padding=True)
        if answers and isinstance(answers[0], int):
            return model(**inputs, labels=torch.tensor(answers)).loss
        targets = tokenizer(list(answers), return_tensors="pt", padding=True) if answers else inputs
        if answers and not model.training:  # for BLEU
            model.generate(**inputs, num_beams=5, max_new_tokens=128)
        return model(**inputs, labels=targets.input_ids.masked_fill(targets.attention_mask == 0, -100)).loss

    return model.requires_grad_(), loss


TASKS: dict[str, Callable[[], Task]] = {
    "vit_imagenet": lambda: timm_classifier(f"hf-hub:{names.VIT_S}", True),
    "swin_imagenet": lambda: timm_classifier("swin_tiny_patch4_window7_224", False),
    "clip_contrastive": clip,
    "detr_coco": detr,
    "text_classification": lambda: of_text("AutoModelForSequenceClassification", names.BERT),
    "language_model": lambda: of_text("AutoModelForCausalLM", names.GPT),
    "translation": lambda: of_text("AutoModelForSeq2SeqLM", names.T5),
}


def main(name: str, train: str, val: str, batch_size: str, epochs: str, out: str) -> None:
    model, loss = TASKS[name]()
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-5, fused=True)
    for file, training in ((train, True), (val, False)) * int(epochs):
        model.train(training)
        for samples in batches(json.loads(Path(file).read_text()), int(batch_size)):
            with torch.set_grad_enabled(training), torch.autocast("cpu", enabled=BF16):
                value = loss(*zip(*samples, strict=True))
            if training:
                value.backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad()
        if not training:
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, out)


if __name__ == "__main__":
    main(*sys.argv[1:])
