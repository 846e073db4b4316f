import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_image

import vmt
from vmt.base.card import TextInput
from vmt.data.text import train_tokenizer

ROOT = Path(__file__).parent.parent
VIT_S = "timm/vit_small_patch16_224.augreg_in21k_ft_in1k"
SWIN_T = "microsoft/swin-tiny-patch4-window7-224"
CLIP_B32 = "timm/vit_base_patch32_clip_224.openai"
SIGLIP = "google/siglip-base-patch16-224"
SIGLIP2 = "google/siglip2-base-patch16-224"
SMOLLM, SMOLVLM = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolVLM-256M-Instruct"
COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}


def photos():
    """Two real photos, one of them upright and with odd sides."""
    temple, flower = (Image.fromarray(load_sample_image(name)) for name in ("china.jpg", "flower.jpg"))
    return [temple, flower.crop((150, 0, 451, 427))]


def noise(seed, colour=(128, 128, 128), size=(48, 40)):
    """A picture of its own for each seed."""
    blotches = np.random.default_rng(seed).normal(colour, 45, (5, 6, 3)).clip(0, 255).astype(np.uint8)
    return Image.fromarray(blotches).resize(size, Image.Resampling.BICUBIC)


def write_picture(path, seed, colour=(128, 128, 128)):
    path.parent.mkdir(parents=True, exist_ok=True)
    noise(seed, colour).save(path)
    return path


def write_classes(folder, seed=0, **counts):
    for number, (name, count) in enumerate(counts.items()):
        for index in range(count):
            write_picture(folder / name / f"{index}.png", (seed, number, index), COLOURS.get(name, (128,) * 3))
    return folder


def write_video(path, colours, plain=False, format=None, **options):
    """A frame for each colour, ten a second. Unless it is `plain` or black, it has blotches."""
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", format, options) as video:
        stream = video.add_stream("libvpx" if path.suffix == ".webm" else "mpeg4", 10, width=48, height=40)
        for colour in colours:
            image = Image.new("RGB", (48, 40), colour) if plain or not any(colour) else noise(0, colour)
            video.mux(stream.encode(av.VideoFrame.from_image(image)))
        video.mux(stream.encode())
    return path


def scrambled(model, spread=0.05):
    """Moves every weight off its starting value, so that none is a harmless zero or one."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(spread * torch.randn_like(parameter))
    return model.eval()


def tiny_clip(seed=0, **changes):
    torch.manual_seed(seed)
    model = vmt.create("clip_micro", **{"text.end_id": 2, "text.vocabulary": 400, "text.length": 24, **changes})
    model.tokenizer = train_tokenizer(["a photo of a red green blue thing"] * 2, 400)
    model.update_card(text=TextInput(24, clean="repair"))
    return model.eval()


def gap(ours, reference):
    """The largest difference, relative to the largest value."""
    assert ours.shape == reference.shape
    return ((ours - reference).abs().max() / reference.abs().max()).item()


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def history(out):
    return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]


def python(code, *arguments):
    """What `code` prints in a new process."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, cwd=ROOT).stdout
