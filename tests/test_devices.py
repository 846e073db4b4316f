"""What must hold on every device. `make gpu` runs these on CUDA; they need no network."""

import importlib

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import vmt
from tests.helpers import history, noise, scrambled, tiny_clip
from vmt.base.card import Generation
from vmt.infer.generation import generate
from vmt.tasks.classification.objective import Classification
from vmt.train.optimizers import make_optimizer
from vmt.train.settings import Settings
from vmt.train.stepper import Stepper

PRESENT = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
pytestmark = pytest.mark.parametrize(
    "device",
    [pytest.param(name, marks=pytest.mark.skipif(not there, reason=f"no {name}")) for name, there in PRESENT.items()],
)


@pytest.mark.parametrize(
    ("recipe", "flags"),
    [
        ("vit_imagenet", "--mixup 0.2"),
        ("swin_imagenet", ""),
        ("clip_contrastive", "--accumulate 2"),
        ("translation", "--set width=32 depth=1"),
        ("language_model", "--set width=32 depth=1"),
        ("text_classification", ""),
        ("detr_coco", ""),
        ("captioning", ""),
        ("distill", ""),
    ],
)
def test_each_recipe_trains_its_sample_and_resumes(recipe, flags, device, tmp_path, monkeypatch):
    if recipe == "detr_coco":
        pytest.importorskip("albumentations")
    main, take = importlib.import_module(f"recipes.{recipe}").main, Stepper.take
    arguments = f"--out {tmp_path} --device {device} --epochs 1 --save-every 5 {flags}".split()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Stepper, "take", lambda self, batch: take(self, batch) if self.step < 12 else 1 / 0)
        main(arguments)
    main(arguments)
    lines = history(tmp_path)
    losses = [line["loss"] for line in lines if "loss" in line]
    assert [line["resumed_from"] for line in lines if "resumed_from" in line] == [10]
    assert losses[-1] < losses[0]
    assert vmt.load(tmp_path / "best").device.type == "cpu"


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
@pytest.mark.parametrize("preset", ["vit_micro", "swin_micro"])
def test_a_step_never_waits_for_the_device(preset, optimizer, device, monkeypatch):
    if device == "cpu":  # it stands in for a GPU, so its own shortcuts for bf16 are left out
        monkeypatch.setenv("VMT_PRECISION", "fp32")

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            assert not operation.__name__.startswith(("_local_scalar_dense", "nonzero", "masked_select", "equal"))
            return operation(*arguments, **options or {})

    model, settings = vmt.create(preset), Settings(device=device, optimizer=optimizer, average=0.9)
    stepper = Stepper(Classification(model), make_optimizer(model, settings), settings, 10)
    batch = {
        "pixels": torch.zeros(4, 32, 32, 3, device=device).byte(),
        "labels": torch.ones(4, 1, device=device).long(),
    }
    stepper.take(batch)
    with Watch():
        metrics = stepper.take(batch)
    assert metrics["grad_norm"] > 0


def test_compiled_blocks_give_the_same_gradients(device):
    def gradient(model, pixels):
        return torch.autograd.grad(model(pixels).square().sum(), model.patches.project.weight)[0]

    for preset in ("vit_micro", "swin_micro"):
        model, pixels = scrambled(vmt.create(preset)).to(device), torch.randn(2, 3, 32, 32, device=device)
        expected = gradient(model, pixels)
        for block in model.modules():
            if isinstance(block, vmt.nn.stack.Block):  # on a CPU, tracing alone: generating code takes a minute
                block.compile(backend="inductor" if device == "cuda" else "aot_eager")
        torch.testing.assert_close(gradient(model, pixels), expected, rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("tower", ["vit_micro", "swin_micro"])
def test_applications_agree_with_the_plain_model(tower, device):
    model, pictures, texts = (tiny_clip(image=tower), [noise(seed) for seed in range(40)], ["red", "a blue thing"])
    embedder = vmt.Embedder(model, device=device)
    assert (embedder.images(pictures) * model.encode_image(model.processor.images(pictures))).sum(1).mean() > 0.999
    assert (embedder.texts(texts) * model.encode_text(model.processor.texts(texts))).sum(1).mean() > 0.999
    assert len(vmt.ZeroShotClassifier(texts, model, device=device)(pictures)) == 40


@pytest.mark.parametrize("beams", [1, 3])
def test_generation_agrees_with_the_plain_model(beams, device):
    model = scrambled(vmt.create("transformer_tiny", vocabulary=30, depth=2))
    prompts, rules = [[5, 6, 7, 2], [9, 2]], Generation((2,), max_tokens=8, beams=beams, no_repeat=2)
    assert generate(vmt.optimize(model, "exact", device=device), prompts, rules) == generate(model, prompts, rules)


@pytest.mark.parametrize("kernel", ["longformer", "bigbird", "transformer_xl", "linformer", "performer"])
def test_long_kernels_train_in_the_devices_precision(kernel, device):
    model, ids = (
        vmt.create("bert_tiny", kernel=kernel, span=32, vocabulary=50, dropout=0.0),
        torch.randint(50, (2, 300)),
    )

    def gradient():
        loss = model.tokens.loss(model.hidden(ids.to(model.device)), ids.to(model.device).roll(1))
        return torch.autograd.grad(loss, model.tokens.weight)[0].cpu().flatten()

    expected = gradient()
    with model.to(device).autocast():
        assert torch.cosine_similarity(gradient(), expected, 0) > 0.99


def test_a_step_needs_no_foreach_support(device, monkeypatch):
    """torch's helpers refuse to be forced onto foreach kernels on a device that lacks them, as MPS does."""
    for name in ("_has_foreach_support", "_device_has_foreach_support"):
        monkeypatch.setattr(torch.nn.utils.clip_grad, name, lambda *_: False)
    model, settings = vmt.create("vit_micro"), Settings(device=device)
    stepper = Stepper(Classification(model), make_optimizer(model, settings), settings, 10)
    batch = {"pixels": torch.zeros(4, 32, 32, 3).byte(), "labels": torch.ones(4, 1).long()}
    assert stepper.take({name: each.to(device) for name, each in batch.items()})["grad_norm"] > 0
