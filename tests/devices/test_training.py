"""Training on any device."""

from contextlib import ExitStack
from pathlib import Path

import pytest
import torch

import vmt
from tests.devices.runs import LONG, RUNS, train
from tests.devices.waiting import noting_waits, stand_in
from tests.helpers import ROOT, history
from vmt.infer.replaying import Replayed, has_graphs
from vmt.tasks.classification.objective import Classification
from vmt.tasks.text.objectives import LanguageModelling
from vmt.train.optimizers import make_optimizer
from vmt.train.settings import Settings
from vmt.train.stepper import Stepper


class Stopped(Exception):
    pass


def test_the_runs_cover_every_recipe():
    assert {each.split()[0] for each in RUNS.values()} == {each.stem for each in Path(ROOT, "recipes").glob("*.py")}


def allowed_waits(stepper):
    """Without a fused AdamW that can skip a step, the host has to ask whether to take it."""
    return 0 if stepper.optimizer.defaults["fused"] else 1


@pytest.mark.parametrize("name", RUNS)
def test_a_run_never_waits_in_a_step_and_resumes_and_reports(name, inputs, device, tmp_path, monkeypatch):
    if name == "detr":
        pytest.importorskip("albumentations")
    take, watch, seen = Stepper.take, ExitStack(), {}
    flags = "--out", tmp_path, "--device", device, "--save-every", 10, "--evaluations", 1

    def watched(stepper, batch):  # steps 2 and 3, with the loading and augmentation that follow each
        if stepper.step == 0 and LONG:
            stepper.replay_steps()  # from step 9 on
        if stepper.step == 1:
            seen.update(waits=watch.enter_context(noting_waits(device)), allowed=allowed_waits(stepper))
        if stepper.step == 3:
            watch.close()
        if stepper.step == 11:
            raise Stopped
        return take(stepper, batch)

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(Stepper, "take", watched)
        train(name, inputs, *flags, "--workers", 1)
    assert len(seen["waits"]) <= 2 * (seen["allowed"] + (name == "detr")), seen["waits"]
    train(name, inputs, *flags, "--workers", 0)
    lines = history(tmp_path)
    losses = [line["loss"] for line in lines if "loss" in line]
    assert [line["resumed_from"] for line in lines if "resumed_from" in line] == [10]
    assert losses[-1] < max(losses[0], 0.01) * (1 if LONG else 1.5)  # a student starts out close to its teacher
    assert vmt.load(tmp_path / "best").device.type == "cpu"
    assert not (stand_in() and stand_in().slow_attention)


def stepper_for(objective, device, **settings):
    settings = Settings(device=str(device), **settings)
    return Stepper(objective, make_optimizer(objective.model, settings), settings, 10)


def test_replayed_steps_learn_what_plain_ones_do(accelerator, monkeypatch):
    replays, capture = [], Replayed._capture
    monkeypatch.setattr(Replayed, "_capture", lambda it, inputs: (capture(it, inputs), replays.append(it._captured)))

    def losses(replayed, mixup=0.0):
        torch.manual_seed(0)
        objective = Classification(vmt.create("vit_micro", depth=2, drop_path=0.5), mixup=mixup)
        stepper, draws, found = stepper_for(objective, accelerator, compile="off"), torch.Generator(), []
        stepper.steps = 30
        if replayed:
            stepper.replay_steps()
        for side in [16] * 12 + [32] * 12:
            pixels, labels = (torch.randint(256, it, generator=draws) for it in ((4, side, side, 3), (4, 1)))
            found.append(stepper.take({"pixels": pixels.byte().to(accelerator), "labels": labels.to(accelerator)}))
        return [each["loss"].item() for each in found]

    assert losses(True) == pytest.approx(losses(False), abs=1e-3)
    assert [bool(each) for each in replays] == [True, True] * has_graphs(accelerator)
    assert losses(True, mixup=1.0) == pytest.approx(losses(False, mixup=1.0), abs=1e-3)  # it draws on the host


def test_distilling_text_never_waits(accelerator):
    student, teacher = (vmt.create("gpt_tiny", vocabulary=50, depth=1) for _ in range(2))
    objective = LanguageModelling(student, 1)
    objective.teacher = teacher.requires_grad_(False).eval().to(accelerator)
    stepper, ids = stepper_for(objective, accelerator), torch.randint(50, (2, 9))
    batch = {"ids": ids, "targets": ids.masked_fill(ids < 20, -1)}
    on_device = {name: each.to(accelerator) for name, each in batch.items()}
    stepper.take(on_device)
    with noting_waits(accelerator) as waits:
        stepper.take(on_device)
    assert len(waits) <= allowed_waits(stepper), waits
    student.eval()
    loss = objective.loss(on_device)["loss"].item()
    student.cpu(), teacher.cpu()
    assert loss == pytest.approx(objective.loss(batch)["loss"].item(), rel=1e-3)


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_step_that_is_not_finite_changes_no_weight(optimizer, device):
    objective = Classification(model := vmt.create("vit_micro"))
    stepper = stepper_for(objective, device, optimizer=optimizer)
    batch = {
        "pixels": torch.randint(256, (4, 32, 32, 3)).byte().to(device),
        "labels": torch.ones(4, 1).long().to(device),
    }
    for _ in range(6):  # fp16 skips some while it finds its loss scale
        stepper.take(batch)
    before = [each.detach().cpu().clone() for each in model.parameters()]
    objective.offsets = torch.tensor(float("nan"))
    assert stepper.take(batch)["skipped"] == 1
    assert all(torch.equal(old, new.cpu()) for old, new in zip(before, model.parameters(), strict=True))


def test_a_run_moves_between_devices(inputs, accelerator, tmp_path, monkeypatch):
    take = Stepper.take
    for device, last in (("cpu", 3), (accelerator, 6), ("cpu", 9)):
        monkeypatch.setattr(Stepper, "take", lambda it, batch, last=last: take(it, batch) if it.step < last else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train("vit", inputs, "--out", tmp_path, "--device", device, "--save-every", 3, "--workers", 0)
    assert [line["resumed_from"] for line in history(tmp_path) if "resumed_from" in line] == [3, 6]


@pytest.mark.parametrize("flags", ["--probe", "--importance"])
def test_what_runs_outside_the_loop(flags, inputs, device, tmp_path, monkeypatch):
    monkeypatch.setattr("vmt.train.ewc._BATCHES", 2)
    train("finetune", inputs, "--out", tmp_path / "first", "--device", device, "--epochs", 1, flags)
    assert vmt.evaluate(tmp_path / "first/best", inputs["colours"], device=str(device))["top1"] > 0.5
    if flags == "--importance":
        again = "--init", tmp_path / "first/best", "--ewc", 10
        train("finetune", inputs, "--out", tmp_path / "second", "--device", device, "--epochs", 1, *again)


@pytest.mark.parametrize("kernel", ["longformer", "bigbird", "transformer_xl", "linformer", "performer"])
def test_long_kernels_train_in_the_devices_precision(kernel, device):
    model = vmt.create("bert_tiny", kernel=kernel, span=32, vocabulary=50, dropout=0.0)
    ids = torch.randint(50, (2, 300))

    def gradient(ids):
        return torch.autograd.grad(model.tokens.loss(model.hidden(ids), ids.roll(1)), model.tokens.weight)[0].flatten()

    expected, ids = gradient(ids), ids.to(device)
    with model.to(device).autocast():
        gradient(ids)
        with noting_waits(device) as waits:
            found = gradient(ids)
    assert torch.cosine_similarity(found.cpu(), expected, 0) > 0.99
    assert not waits
