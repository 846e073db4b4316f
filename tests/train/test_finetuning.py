import csv
import json

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from sklearn.linear_model import RidgeCV

import vmt
from tests.helpers import ROOT, history, noise, write_classes
from vmt.data.formats.recognise import read_split
from vmt.data.labelled import Labelled
from vmt.data.sources.pictures import LabelledPictures
from vmt.tasks.classification.calibration import answers, calibration_error, fit_temperature, threshold_for
from vmt.tasks.classification.metrics import multi_hot
from vmt.tasks.classification.objective import Classification
from vmt.tasks.classification.ridge import Ridge, linear_ridge
from vmt.tasks.classification.survey import Survey
from vmt.train.settings import Settings
from vmt.train.stepper import Stepper


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """A small model that crops the centre, as ImageNet's do."""
    torch.manual_seed(0)
    vmt.save(vmt.create("vit_micro", num_classes=0, depth=2), folder := tmp_path_factory.mktemp("start"))
    return folder


def write_drawn(folder, count, **drawers):
    for number, (label, drawer) in enumerate(drawers.items()):
        (folder / label).mkdir(parents=True)
        for index in range(count):
            drawer((folder.name == "test", number, index)).save(folder / label / f"{index}.png")
    return folder


def marked(colour):
    def draw(seed):
        picture = noise(seed, size=(160, 32)).convert("L").convert("RGB")
        left = 140 * (seed[-1] % 2)
        ImageDraw.Draw(picture).rectangle((left, 6, left + 20, 26), colour)
        return picture

    return draw


def test_a_mark_at_the_end_of_a_wide_picture_is_learned(start, tmp_path):
    train, test = (write_drawn(tmp_path / name, 60, marked=marked("red"), plain=marked(None)) for name in ("a", "test"))
    whole, cropped = (
        vmt.evaluate(vmt.finetune(train, init=start, out=tmp_path / name, lr=1e-3, **flags).best, test)["top1"]
        for name, flags in (("whole", {}), ("cropped", {"whole_pictures": False, "zoom_out": 0, "crop_scale": 0.99}))
    )
    assert whole >= 0.95
    assert cropped < 0.8


def test_no_reported_score_comes_from_weights_that_learned_its_pictures(start, tmp_path, monkeypatch, cli):
    data, events = write_classes(tmp_path / "d", red=30, green=30, blue=30), []
    load = LabelledPictures.load

    def loading(self, draw):
        batch, failures = load(self, draw)
        if self.augmentation:
            events.append({self.paths[index] for index in batch["index"].tolist()})
        return batch, failures

    monkeypatch.setattr(LabelledPictures, "load", loading)
    run = vmt.finetune(data, init=start, out=tmp_path / "run", lr=1e-3, workers=0)
    held = {row["input"] for row in csv.DictReader((run.folder / "held-out.csv").open(encoding="utf-8-sig"))}
    steps = events[1:]  # the first is the sample that sizes the batches
    scored_at = max(line["step"] for line in history(run.folder) if "val_score" in line)
    assert len(held) == 12
    assert not held & set().union(*steps[:scored_at])
    assert held <= set().union(*steps[scored_at:])
    assert not torch.equal(*(vmt.load(run.folder / name).patches.project.weight for name in ("best", "scored")))

    monkeypatch.chdir(data)
    done = cli("eval", run.folder / "held-out.csv", "--model", run.best, "--json")
    assert "its run before it did" in done.err
    assert json.loads(done.out)["count"] == 12
    assert json.loads(done.out)["top1"] == run.scores["top1"]


@pytest.mark.parametrize("stop", [5, 33, 38])
def test_a_run_resumes_exactly_around_the_joining_of_the_held_out(start, tmp_path, monkeypatch, stop):
    data = write_classes(tmp_path / "d", red=24, blue=24)
    flags = {"init": start, "epochs": 8, "save_every": 1, "flip": True, "lr": 1e-3}
    whole, take = vmt.finetune(data, out=tmp_path / "whole", **flags), Stepper.take
    with monkeypatch.context() as patch:
        patch.setattr(Stepper, "take", lambda self, batch: take(self, batch) if self.step < stop else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            vmt.finetune(data, out=tmp_path / "parts", **flags)
    for _ in range(2):  # the second finds the run complete
        parts = vmt.finetune(data, out=tmp_path / "parts", **flags)
        assert parts.scores == whole.scores
        for name in ("best", "scored", "last"):
            one, other = ((each.folder / name / "model.safetensors").read_bytes() for each in (whole, parts))
            assert one == other


def _reversed(metrics):
    return {"loss": -metrics["loss"]}


def test_a_run_says_when_best_is_still_its_start(colour_run, colours, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(Classification, "loss", lambda it, batch, loss=Classification.loss: _reversed(loss(it, batch)))
    done = cli("train", "finetune", "--data", colours, "--init", colour_run / "best", "--lr", 0.01, "--out", tmp_path)
    assert "is still the starting model" in done.err
    assert vmt.evaluate(tmp_path / "best", colours)["top1"] > 0.9


def test_finetune_names_a_wrong_argument_and_leaves_the_random_state(start, colours, tmp_path):
    for flags, message in (({"epoch": 1}, "did you mean 'epochs'"), ({"epochs": "x"}, "epochs"), ({"lr": -1}, "--lr")):
        with pytest.raises(vmt.VmtError, match=message):
            vmt.finetune(colours, init=start, out=tmp_path, **flags)
    before = torch.get_rng_state()
    assert vmt.finetune(colours, init=start, out=tmp_path, epochs=1, flip=False).best == tmp_path / "best"
    assert torch.equal(before, torch.get_rng_state())


def test_vit_and_swin_are_fine_tuned_alike():
    texts = [(ROOT / f"recipes/{name}_imagenet.py").read_text() for name in ("vit", "swin")]
    first, second = (text[text.index("def familiar") : text.index("SAMPLE =")] for text in texts)
    assert first == second


def arrow(direction):
    def draw(seed):
        picture, (x, y) = noise(seed, size=(64, 64)), np.random.default_rng(seed).integers(20, 44, 2)
        corners = [(x - 14 * direction, y - 12), (x - 14 * direction, y + 12), (x + 14 * direction, y)]
        ImageDraw.Draw(picture).polygon(corners, "yellow")
        return picture

    return draw


def lit(colour):
    """Bright above and dark below."""
    light = np.linspace(1.3, 0.3, 64)[:, None, None]
    return lambda seed: Image.fromarray((np.array(noise(seed, colour, (64, 64))) * light).clip(0, 255).astype(np.uint8))


def texture(colour):
    return lambda seed: noise(seed, colour, (200, 200)).rotate(37 * seed[-1]).crop((68, 68, 132, 132))


@pytest.mark.parametrize(
    ("drawers", "allowed"),
    [
        ((texture((200, 90, 90)), texture((90, 90, 200))), [True, True, True]),
        ((lit((200, 90, 90)), lit((90, 90, 200))), [True, False, False]),
        ((arrow(1), arrow(-1)), [False, False, False]),
    ],
    ids=["textures", "upright", "arrows"],
)
def test_the_data_decides_which_flips_are_safe(start, tmp_path, drawers, allowed):
    data = read_split(write_drawn(tmp_path, 40, a=drawers[0], b=drawers[1]), Labelled)
    survey = Survey(data, Settings(init=str(start)))
    assert [survey.allows(flip) for flip in ("flip", "vertical_flip", "transpose")] == allowed
    assert survey.side == 64


def test_the_probes_accuracy_tells_easy_data_from_noise(start, tmp_path):
    easy, random = write_classes(tmp_path / "a", red=40, blue=40), write_classes(tmp_path / "b", one=40, other=40)
    found = [Survey(read_split(each, Labelled), Settings(init=str(start))).probe_accuracy for each in (easy, random)]
    assert found[0] > 0.9
    assert found[1] < 0.3


def test_leaving_out_in_closed_form_equals_fitting_again():
    features, labels, weights = torch.randn(40, 8), torch.randint(3, (40, 1)), torch.rand(40)
    ridge = Ridge(features, labels, 3)
    ridge.fit(weights)
    predicted = ridge.left_out(torch.arange(40))
    for row in (0, 17):
        ridge.fit(weights * (torch.arange(40) != row))
        assert torch.allclose(ridge.left_out(torch.tensor([row]))[0], predicted[row], atol=1e-3)


def test_the_starting_probe_equals_scikit_learns():
    labels = torch.randint(4, (120, 1))
    features, targets = torch.randn(120, 30) + torch.randn(4, 30)[labels[:, 0]] / 2, multi_hot(labels, 4)
    penalties = (features - features.mean(0)).square().sum() / 30 * torch.logspace(1.5, -2, 8)
    theirs = RidgeCV(penalties.numpy()).fit(features.numpy(), targets.numpy())
    weight, bias = linear_ridge(features, targets)
    assert np.allclose(weight, theirs.coef_, atol=1e-4)
    assert np.allclose(bias, theirs.intercept_, atol=1e-4)


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("temperature", [0.4, 2.5])
def test_the_temperature_of_miscalibrated_logits_is_found(multi_label, temperature):
    true = 2.5 * torch.randn(4000, 5)
    drawn = torch.arange(5).where(true.sigmoid().bernoulli().bool(), -1)
    labels = drawn if multi_label else true.softmax(1).multinomial(1)
    found = fit_temperature(true * temperature, labels, multi_label)
    assert found == pytest.approx(temperature, rel=0.1)
    errors = [calibration_error(*answers(true * temperature / each, labels, multi_label)) for each in (1, found)]
    assert errors[1] < 0.03 < errors[0]


def test_a_few_right_answers_bring_neither_certainty_nor_doubt():
    labels = torch.arange(10)[:, None] % 2
    assert 0.5 < fit_temperature(2 * multi_hot(labels, 2), labels, False) < 1


def test_a_threshold_holds_on_new_data():
    def draw(count):
        scores = 1 - torch.rand(count) ** 4 / 2
        return scores, scores.bernoulli().bool()

    scores, right = draw(200_000)
    found = [threshold_for(0.95, *draw(400)) for _ in range(40)]
    precisions = torch.stack([right[scores >= each.score].float().mean() for each in found])
    assert 0.95 < precisions.median() < 0.975
    assert precisions.min() > 0.93
    assert threshold_for(0.99, torch.rand(98), torch.ones(98).bool()).score is None
    assert threshold_for(0.99, torch.rand(99), torch.ones(99).bool()).kept == 99


def test_best_is_stored_with_its_temperature(colour_run):
    best = [line for line in history(colour_run) if "val_temperature" in line]
    assert best
    model = vmt.create("vit_micro", num_classes=3).eval()
    pixels = torch.randn(2, 3, 32, 32)
    before = model(pixels)
    assert torch.allclose(Classification(model).as_saved(model, {"temperature": 2.0})(pixels), before / 2, atol=1e-6)
    assert torch.equal(model(pixels), before)
