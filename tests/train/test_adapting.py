"""Adapters, EWC and distillation."""

import shutil

import pytest
import torch
from safetensors.torch import load_file
from torch.nn.utils import parameters_to_vector

import vmt
from recipes import clip_contrastive, distill, language_model, text_classification, vit_imagenet
from tests.helpers import gap, history, noise, scrambled, tiny_clip, write_classes
from vmt.passes.shrinking import fewer_units
from vmt.tasks.classification.objective import Classification
from vmt.train.memory import saved_bytes
from vmt.train.optimizers import make_optimizer
from vmt.train.settings import Settings
from vmt.train.stepper import Stepper

INPUTS = {
    "vit_micro": lambda: [torch.randn(2, 3, 32, 32)],
    "swin_micro": lambda: [torch.randn(2, 3, 32, 32)],
    "detr_micro": lambda: [torch.randn(2, 3, 64, 64)],
    "gpt_tiny": lambda: [torch.randint(99, (2, 5))],
    "transformer_tiny": lambda: [torch.randint(1, 99, (2, 5))] * 2,
    "flamingo_micro": lambda: [torch.tensor([[2, 5, 6]]), torch.randn(1, 3, 32, 32)],
}


@pytest.mark.parametrize("preset", INPUTS)
def test_an_adapter_is_small_loads_and_merges(preset, cli, tmp_path):
    vmt.save(scrambled(vmt.create(preset), 0.02), tmp_path / "here/base")
    model, inputs = vmt.load(tmp_path / "here/base"), INPUTS[preset]()

    def output(model):
        return found[0] if isinstance(found := model(*inputs), tuple) else found

    before = output(model)
    vmt.add_adapters(model, rank=2)
    assert gap(output(model), before) < 1e-5
    with torch.no_grad():
        trained = {
            name: each.add_(0.05 * torch.randn_like(each))
            for name, each in model.named_parameters()
            if each.requires_grad
        }
    expected = output(model)
    assert gap(expected, before) > 0.01
    vmt.save(model, tmp_path / "here/adapter")
    folder = (tmp_path / "here").rename(tmp_path / "moved") / "adapter"
    assert {name for name, each in load_file(folder / "model.safetensors").items() if each.numel()} == trained.keys()
    assert gap(output(vmt.load(folder)), expected) < 1e-5
    assert gap(output(vmt.optimize(vmt.load(folder), "exact")), expected) < 1e-4
    assert cli("merge", folder, "--out", tmp_path / "merged").status == 0
    shutil.rmtree(tmp_path / "moved")
    assert gap(output(vmt.load(tmp_path / "merged")), expected) < 1e-4


def test_an_adapter_knows_when_its_base_is_another_or_gone(tmp_path):
    vmt.save(vmt.create("vit_micro"), tmp_path / "base")
    model = vmt.load(tmp_path / "base")
    vmt.add_adapters(model)
    vmt.save(model, tmp_path / "adapter")
    with pytest.raises(vmt.VmtError, match="would overwrite"):
        vmt.save(model, tmp_path / "base")
    vmt.save(vmt.create("vit_micro"), tmp_path / "base")
    with pytest.raises(vmt.VmtError, match="for other weights"):
        vmt.load(tmp_path / "adapter")
    shutil.rmtree(tmp_path / "base")
    with pytest.raises(vmt.VmtError, match="its base does not load"):
        vmt.load(tmp_path / "adapter")


def test_recipes_train_adapters(clip_folder, colours, shards, tmp_path):
    vit_imagenet.main(f"--data {colours} --init {clip_folder} --lora 2 --epochs 2 --out {tmp_path}/a".split())
    assert vmt.Classifier(tmp_path / "a/last")(colours / "red/0.png")[0].labels[0].label == "red"
    data = f"--data {shards}/train-{{0..2}}.tar --val {shards}/val-0.tar"
    clip_contrastive.main(f"{data} --init {clip_folder} --lora 2 --epochs 2 --out {tmp_path}/b".split())
    for run in ("a", "b"):
        stored = {
            name: each for name, each in load_file(tmp_path / run / "last/model.safetensors").items() if each.numel()
        }
        assert all("lora_" in name or name.startswith("head") for name in stored)
        assert all(each.any() for each in stored.values())


def test_ewc_holds_what_mattered_and_keeps_the_old_classes(tmp_path):
    first, second = write_classes(tmp_path / "1", red=10, blue=10), write_classes(tmp_path / "2", 1, green=10, grey=10)
    start = f"--data {first} --model vit_micro --epochs 4 --batch-size 8 --out {tmp_path}/first".split()
    vit_imagenet.main(start)
    flags = f"--data {second} --init {tmp_path}/first/best --lr 1e-3 --epochs 20 --weight-decay 0"
    with pytest.raises(vmt.VmtError, match="again, with --importance"):
        vit_imagenet.main(f"{flags} --ewc 1 --out {tmp_path}/held".split())
    vit_imagenet.main([*start, "--importance"])
    pixels = (old := vmt.load(tmp_path / "first/best")).processor.images(sorted(first.glob("*/*")))

    def drift(name, strength):
        vit_imagenet.main(f"{flags} --ewc {strength} --out {tmp_path}/{name}".split())
        model = vmt.load(tmp_path / name / "last")
        assert model.card.labels == ["blue", "red", "green", "grey"]
        assert [line["val_top1"] for line in history(tmp_path / name) if "val_top1" in line][-1] == 1
        return gap(model(pixels)[:, :2].diff(), old(pixels).diff())

    assert drift("held", 100) < drift("free", 1e-12) / 2


@pytest.mark.parametrize("student", ["--size 0.75", "--model swin_micro --lr 2e-3"])
def test_a_student_learns_from_unlabelled_pictures(student, colour_run, colours, tmp_path):
    for number, path in enumerate(colours.glob("*/*")):
        shutil.copy(path, tmp_path / f"{number}.png")
    distill.main(f"--data {tmp_path} --teacher {colour_run}/best --out {tmp_path}/.run --epochs 12 {student}".split())
    results = vmt.Classifier(tmp_path / ".run/best")(colours)
    assert all(f"/{each.labels[0].label}/" in each.path for each in results)


@pytest.mark.parametrize("student", ["--size 0.75", "--model vit_micro --set width=32 depth=1"])
def test_a_distilled_tower_works_with_its_teachers_text(student, clip_folder, colours, tmp_path):
    distill.main(f"--data {colours} --teacher {clip_folder} --out {tmp_path} --epochs 15 --lr 3e-3 {student}".split())
    small, teacher = vmt.load(tmp_path / "best"), tiny_clip()
    ids, pixels = teacher.processor.texts(["red", "a blue thing"]), teacher.processor.images([noise(1, (200, 40, 40))])
    assert len(parameters_to_vector(small.image.parameters())) <= 0.75 * len(
        parameters_to_vector(teacher.image.parameters())
    )
    assert torch.equal(small.encode_text(ids), teacher.encode_text(ids))
    assert (small.encode_image(pixels) @ teacher.encode_image(pixels).T).item() > 0.85


@pytest.mark.parametrize("recipe", [language_model, text_classification])
def test_models_of_text_are_distilled_by_a_flag(recipe, tmp_path):
    recipe.main(f"--out {tmp_path}/a --epochs 1 --set width=32 depth=2".split())
    recipe.main(f"--out {tmp_path}/b --epochs 1 --init {tmp_path}/a/best --distill 0.5 --lr 1e-3".split())
    losses = [line["loss"] for line in history(tmp_path / "b") if "loss" in line]
    assert vmt.load(tmp_path / "b/best").config.depth == 1
    assert losses[-1] < losses[0]


def test_narrowing_makes_up_for_units_that_repeat_others():
    model = scrambled(vmt.create("vit_micro", depth=2, mlp_ratio=4))
    for block in model.stack.blocks:
        for tensor in block["mlp"].branch.up.state_dict().values():
            tensor[32:] = tensor[:32].repeat(7, *[1] * (tensor.ndim - 1))
        block["mlp"].branch.down.weight.data[:, 32:] *= 0.1
    small, pixels = fewer_units(model, 0.8, [torch.randn(64, 3, 32, 32)]), torch.randn(4, 3, 32, 32)
    assert small.config.mlp_ratio < 2
    assert gap(small(pixels), model(pixels)) < 0.01


def test_checkpointing_more_than_halves_activations_at_24_layers():
    def held(checkpointing):
        model, settings = (
            vmt.create("vit_micro", depth=24, image_size=64),
            Settings(checkpointing=checkpointing, device="cpu"),
        )
        stepper = Stepper(Classification(model), make_optimizer(model, settings), settings, 1)
        return saved_bytes(
            stepper.objective, {"pixels": torch.zeros(32, 64, 64, 3).byte(), "labels": torch.zeros(32, 1)}
        )

    assert held(True) < held(False) / 2
