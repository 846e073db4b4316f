import pytest
import torch
from open_clip.loss import ClipLoss, SigLipLoss

import vmt
from recipes import clip_contrastive
from tests.helpers import gap, history, tiny_clip
from vmt.base.hardware import seed_device
from vmt.data.batches import split_batch
from vmt.tasks.contrastive.objective import Contrastive


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    monkeypatch.setenv("VMT_PRECISION", "fp32")


def batch_of(model, captions):
    captions = torch.tensor(captions)
    ids = model.processor.texts([f"thing {number}" for number in captions.flatten().tolist()])
    pixels = torch.randint(256, (len(captions), 32, 32, 3), dtype=torch.uint8)
    return {
        "pixels": pixels,
        "index": torch.arange(len(captions)),
        "captions": captions,
        "ids": ids.view(*captions.shape, -1),
    }


def gradient(model):
    found = torch.cat([each.grad.flatten() for each in model.parameters() if each.requires_grad])
    model.zero_grad()
    return found


@pytest.mark.parametrize("scoring", ["softmax", "sigmoid"])
def test_with_one_caption_each_the_losses_are_open_clips(scoring):
    model = tiny_clip(scoring=scoring)
    objective, batch = Contrastive(model), batch_of(model, [[n] for n in range(6)])
    reference = ClipLoss() if scoring == "softmax" else SigLipLoss()
    expected = reference(*objective.embed(batch), model.logit_scale.exp(), model.logit_bias)
    assert objective.loss(batch)["loss"].item() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("scoring", ["softmax", "sigmoid"])
def test_a_pictures_captions_and_equal_captions_are_positives(scoring, monkeypatch):
    model = tiny_clip(scoring=scoring)
    batch, logits = batch_of(model, [[0, 1], [2, 0], [3, 4]]), torch.zeros(3, 6, requires_grad=True)
    monkeypatch.setattr(model, "logits", lambda *_: logits)
    Contrastive(model).loss(batch)["loss"].backward()
    assert (logits.grad < 0).int().tolist() == [[1, 1, 0, 1, 0, 0], [1, 0, 1, 1, 0, 0], [0, 0, 0, 0, 1, 1]]


@pytest.mark.parametrize("scoring", ["softmax", "sigmoid"])
@pytest.mark.parametrize("frozen", [None, "image", "text"])
def test_parts_give_the_whole_batchs_gradient(scoring, frozen):
    model = tiny_clip(scoring=scoring).train()
    for module in model.part_for(frozen).children() if frozen else ():
        module.requires_grad_(False)
    objective, batch = Contrastive(model), batch_of(model, [[n, 20 - n] for n in range(7)])
    objective.loss(batch)["loss"].backward()
    whole = gradient(model)
    objective.backward(batch, 3, lambda loss: loss)
    assert gap(gradient(model), whole) < 1e-4


def test_random_draws_are_replayed():
    model = tiny_clip(**{"image.dropout": 0.3, "image.drop_path": 0.3, "text.dropout": 0.3}).train()
    model.image.patch_drop = 0.5
    objective, batch = Contrastive(model), batch_of(model, [[n] for n in range(7)])
    torch.manual_seed(5)
    objective.backward(batch, 3, lambda loss: loss)
    cached = gradient(model)
    torch.manual_seed(5)
    seed, embedded = int(torch.randint(1 << 62, ())), []
    for number, part in enumerate(split_batch(batch, 3)):  # the same draws, with every graph kept
        seed_device(model.device, seed + number)
        embedded.append(objective.embed(part))
    objective.compare(*map(torch.cat, zip(*embedded, strict=True)), batch)["loss"].backward()
    assert gap(cached, gradient(model)) < 1e-4


@pytest.fixture
def captions(colours, tmp_path):
    rows = [f"{path},{form} {path.parent.name}" for path in sorted(colours.glob("*/*")) for form in ("a", "some")]
    (tmp_path / "t.csv").write_text("\n".join(["image,caption", *rows]))
    return tmp_path / "t.csv"


@pytest.mark.parametrize("more", ["--patch-drop 0.5", "--loss sigmoid --set image=swin_micro"])
def test_from_scratch_to_zero_shot(more, captions, colours, tmp_path):
    out = tmp_path / "out"
    flags = f"--data {captions} --out {out} --model clip_micro --epochs 8 --batch-size 16 --workers 0 {more}"
    clip_contrastive.main(flags.split())
    names = ["red", "green", "blue"]
    results = vmt.ZeroShotClassifier(names, out / "best", ["a {}"])([colours / name / "0.png" for name in names])
    assert [result.labels[0].label for result in results] == names
    assert len((out / "held-out.csv").read_text().split()) == 1 + 6  # pictures, not rows


def test_tuning_reports_the_start_blends_with_it_and_can_freeze(captions, clip_folder, cli, tmp_path):
    out = tmp_path / "out"
    flags = f"--data {captions} --val {captions} --out {out} --init {clip_folder} --lr 1e-3 --freeze text --epochs 1"
    done = cli("train", "clip_contrastive", *flags.split(), "--batch-size", 6)
    assert "before training: text_to_image_r1" in done.err
    assert history(out)[0]["step"] == 0
    start, best, last = (vmt.load(folder) for folder in (clip_folder, out / "best", out / "last"))
    assert all(map(torch.equal, start.text.parameters(), last.text.parameters()))
    ends = [model.image_projection.weight for model in (start, last)]
    assert not torch.equal(*ends)
    assert gap(best.image_projection.weight, 0.6 * ends[0] + 0.4 * ends[1]) < 1e-6
