"""The loop that a user of timm or transformers would write, in bf16 where the hardware has it.

python benchmarks/finetuning/plain_loop.py TRAIN OUT MODEL SEED LR
"""

import csv
import sys
from pathlib import Path

import torch
from PIL import Image
from torchvision import transforms

EPOCHS, BATCH_SIZE = 5, 16
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BF16 = DEVICE == "cuda" or bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def listing(folder: Path) -> list[tuple[Path, list[str]]]:
    if (table := folder / "labels.csv").exists():
        return [(folder / row["path"], row["labels"].split(";")) for row in csv.DictReader(table.open())]
    return [(path, [path.parent.name]) for path in sorted(folder.glob("*/*"))]


class Pictures(torch.utils.data.Dataset[tuple[torch.Tensor, torch.Tensor]]):
    def __init__(self, folder: Path, classes: list[str], config: dict[str, list[float]], flip: float) -> None:
        self.rows, self.classes = listing(folder), classes
        steps = [transforms.Resize((224, 224)), transforms.RandomHorizontalFlip(flip), transforms.ToTensor()]
        self.transform = transforms.Compose([*steps, transforms.Normalize(config["mean"], config["std"])])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        path, labels = self.rows[index]
        target = torch.tensor([float(name in labels) for name in self.classes])
        return self.transform(Image.open(path).convert("RGB")), target


def pretrained(name: str, classes: int) -> tuple[torch.nn.Module, dict[str, list[float]]]:
    """The model, and the mean and std of its colours. A name with an owner is one of transformers'."""
    if "/" in name:
        from transformers import AutoImageProcessor, AutoModelForImageClassification

        model = AutoModelForImageClassification.from_pretrained(name, num_labels=classes, ignore_mismatched_sizes=True)
        processor = AutoImageProcessor.from_pretrained(name)
        return model.train(), {"mean": processor.image_mean, "std": processor.image_std}
    import timm

    model = timm.create_model(name, pretrained=True, num_classes=classes)
    return model, model.pretrained_cfg


def logits(model: torch.nn.Module, pixels: torch.Tensor) -> torch.Tensor:
    with torch.autocast(DEVICE, torch.bfloat16, BF16):
        output = model(pixels.to(DEVICE))
    return getattr(output, "logits", output).float()


def train(folder: Path, out: Path, name: str, seed: int, lr: float) -> None:
    torch.manual_seed(seed)
    rows = listing(folder)
    classes = sorted({label for _, labels in rows for label in labels})
    multi_label = any(len(labels) > 1 for _, labels in rows)
    criterion = torch.nn.BCEWithLogitsLoss() if multi_label else torch.nn.CrossEntropyLoss()
    model, colours = pretrained(name, len(classes))
    loader = torch.utils.data.DataLoader(Pictures(folder, classes, colours, 0.5), BATCH_SIZE, True)
    optimizer = torch.optim.AdamW(model.to(DEVICE).parameters(), lr)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, EPOCHS * len(loader))
    for _ in range(EPOCHS):
        for pixels, targets in loader:
            criterion(logits(model, pixels), targets.to(DEVICE)).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    torch.save((model, colours, classes, multi_label), out)


@torch.no_grad()
def predict(saved: Path, folder: Path) -> list[set[str]]:
    model, colours, classes, multi_label = torch.load(saved, weights_only=False)
    batches = torch.utils.data.DataLoader(Pictures(folder, classes, colours, 0), 8)
    scores = torch.cat([logits(model.eval(), pixels) for pixels, _ in batches])
    chosen = scores > 0 if multi_label else torch.nn.functional.one_hot(scores.argmax(1), len(classes))
    return [{name for name, said in zip(classes, row, strict=True) if said} for row in chosen.tolist()]


if __name__ == "__main__":
    train(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]), float(sys.argv[5]))
