"""One small model of every family of timm and open_clip, with random weights, loaded by vmt and compared.

python -m benchmarks.checkpoints [NAME ...]

Each is compared from picture files, and again after both libraries take a training step and vmt saves and loads it.
"""

import json
import multiprocessing
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import open_clip
import timm
import torch
import torch._dynamo  # before the forks, each of whose optimizers would import it
import torch.nn.functional as F
import transformers
from PIL import Image
from safetensors.torch import save_file
from sklearn.datasets import load_sample_image
from timm.models._hub import save_for_hf
from torch import Tensor, nn

import vmt
from vmt.nn.foreign import Foreign

TEXTS = ["A photo of a cat.", "it's 3 Ünïcödé_words &amp; 雪!", "word " * 90]
_SIZES = "test|zepto|atto|femto|pico|nano|xx|xs|050|_025|b0|s0|m0|t0|n0|tiny|_t|ti|"
_SIZES += "t18|26|t121|t14|t34|n68|small|_s|s12|mini|lite|50|_m|base"


def _photos(folder: Path) -> list[Path]:
    temple, flower = (Image.fromarray(load_sample_image(name)) for name in ("china.jpg", "flower.jpg"))
    temple.save(folder / "a.jpg")
    flower.crop((150, 0, 451, 427)).save(folder / "b.png")
    return [folder / "a.jpg", folder / "b.png"]


def _gap(ours: Tensor, theirs: Tensor) -> float:
    return float(((ours - theirs).abs().max() / theirs.abs().max()).nan_to_num(1))


def _scrambled(model: nn.Module) -> Any:
    """No weight stays a harmless zero or one."""
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight) * (0.05 if weight.ndim < 2 else 0.1 / weight[0].numel() ** 0.5))
    return model.eval()


def _step(model: nn.Module, outputs: Callable[[], Tensor]) -> None:
    """Of a fixed length, in eval mode so that no dropout differs."""
    F.cross_entropy(outputs(), torch.tensor([0, 1])).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    torch.optim.SGD(model.parameters(), 0.1).step()
    model.zero_grad()


def _compared(folder: Path, ours: Any, theirs: Any, run_ours: Any, run_theirs: Any) -> dict[str, Any]:
    with torch.no_grad():
        expected = run_theirs(theirs)
        gaps = [_gap(run_ours(each), expected) for each in (ours, vmt.optimize(ours, "exact"))]
    _step(ours, lambda: run_ours(ours))
    _step(theirs, lambda: run_theirs(theirs))
    vmt.save(ours, folder / "saved")
    with torch.no_grad():
        after = _gap(run_ours(vmt.load(folder / "saved")), run_theirs(theirs))
    return {"native": not any(isinstance(each, Foreign) for each in ours.modules()), "gap": max(gaps), "after": after}


def compare_timm(folder: Path, name: str, **arguments: Any) -> dict[str, Any]:
    theirs = _scrambled(timm.create_model(name, num_classes=7, **arguments))
    save_for_hf(theirs, folder, model_args=arguments, safe_serialization=True)
    ours, photos = vmt.load(folder), _photos(folder)
    stored = json.loads((folder / "config.json").read_text())["pretrained_cfg"]
    prepare = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=stored))
    pixels = torch.stack([prepare(Image.open(photo)) for photo in photos])
    found = _compared(folder, ours, theirs, lambda it: it(it.processor.images(photos)), lambda it: it(pixels))
    with torch.no_grad():
        ours.relabel(["a", "b"], ["a", "b"])
        assert ours(F.interpolate(pixels, 128)).shape == (2, 2)
    return found


def _make_local(text: dict[str, Any], folder: Path) -> None:
    """A published folder holds its tokenizer. A text tower of transformers' gets a small config of the same type."""
    if name := text.get("hf_tokenizer_name"):
        stand_in = "google-bert/bert-base-uncased" if "bert" in name else "google-t5/t5-small"
        transformers.AutoTokenizer.from_pretrained(stand_in).save_pretrained(folder)
    if name := text.get("hf_model_name"):
        kinds = {
            "modernbert": "modernbert",
            "nllb": "m2m_100",
            "mt5": "mt5",
            "xlm": "xlm-roberta",
            "roberta": "roberta",
        }
        sizes = {"num_hidden_layers": 1, "vocab_size": 32_128, "pad_token_id": 0}
        sizes |= {} if "modernbert" in name or "mt5" in name else {"decoder_layers": 1}
        kind = next(kind for word, kind in kinds.items() if word in name)
        transformers.AutoConfig.for_model(kind, **sizes).save_pretrained(folder / "text")
        text |= {"hf_model_name": str(folder / "text"), "pad_id": 0, "bos_id": None, "eos_id": None}
    text["vocab_size"] = 32_128 if text.get("hf_tokenizer_name") else text.get("vocab_size", 49_408)


def compare_open_clip(folder: Path, name: str, prepare: dict[str, Any] | None = None, **vision: Any) -> dict[str, Any]:
    """Its towers are cut down to two blocks where the config allows it."""
    config = open_clip.get_model_config(name)
    for part in (each for each in config.values() if isinstance(each, dict) and isinstance(each.get("layers"), int)):
        part["layers"] = 2
    if re.match("vit_.*siglip|vit_pe|eva|naflexvit", config.get("vision_cfg", {}).get("timm_model_name", "")):
        config["vision_cfg"].setdefault("timm_model_kwargs", {})["depth"] = 2
    _make_local(config.get("text_cfg", {}), folder)
    config.get("vision_cfg", {}).update(vision)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config, "preprocess_cfg": prepare or {}}))
    if "audio_cfg" in config or "audio_naflex_cfg" in config or "genlip_cfg" in config:
        vmt.load(folder)  # it is refused
    theirs, _, transform = open_clip.create_model_and_transforms(f"local-dir:{folder}", pretrained_text=False)
    stored = {name: each.clone().contiguous() for name, each in _scrambled(theirs).state_dict().items()}
    save_file(stored, folder / "open_clip_model.safetensors")
    ours, photos = vmt.load(folder), _photos(folder)
    pixels = torch.stack([transform(Image.open(photo)) for photo in photos])
    ids = open_clip.get_tokenizer(f"local-dir:{folder}")(TEXTS)
    assert ours.processor.texts(TEXTS).tolist() == ids.tolist(), "the tokens differ"

    def run_ours(model: Any) -> Tensor:
        return torch.cat((model.encode_image(model.processor.images(photos)), model.encode_text(ids)[1:]), 1)

    def run_theirs(model: Any) -> Tensor:
        return torch.cat((model.encode_image(pixels, normalize=True), model.encode_text(ids, normalize=True)[1:]), 1)

    return _compared(folder, ours, theirs, run_ours, run_theirs)


def timm_families() -> list[str]:
    def size(name: str) -> tuple[int, str]:
        return next((rank for rank, word in enumerate(_SIZES.split("|")) if word in name), 99), name

    members = (timm.list_models(module=module) for module in timm.list_modules())
    return [min(names, key=size) for names in members if names]


def open_clip_families() -> list[str]:
    """A family is a kind of image tower with a kind of text tower."""
    families: dict[tuple[Any, ...], list[tuple[int, str]]] = {}
    for name in open_clip.list_models():
        config = open_clip.get_model_config(name)
        vision, text = config.get("vision_cfg", {}), config.get("text_cfg", {})
        tower = re.match("[a-z]*", vision.get("timm_model_name", ""))[0]
        key = (re.match("[A-Za-z]+", name)[0], tower, text.get("pool_type"), "multimodal_cfg" in config)
        key = key[:1] if "audio_cfg" in config else key
        families.setdefault(key, []).append((config["embed_dim"] * text.get("width", 768), name))
    return [min(members)[1] for members in families.values()]


def _report(name: str) -> None:
    torch.manual_seed(0)
    large = {"depth": 2} if re.match("deepseek|gemma4|qwen3|samvit|naflexvit", name) else {}
    with tempfile.TemporaryDirectory() as place:
        try:
            result = (compare_open_clip if name in open_clip.list_models() else compare_timm)(
                Path(place), name, **large
            )
        except Exception as error:
            result = {"refused" if isinstance(error, vmt.VmtError) else "failed": repr(error)[:300]}
    print(json.dumps({"name": name, **result}), flush=True)


if __name__ == "__main__":
    for each in sys.argv[1:] or [*timm_families(), *open_clip_families()]:
        (
            process := multiprocessing.get_context("fork").Process(target=_report, args=(each,))
        ).start()  # frees its memory
        process.join()
