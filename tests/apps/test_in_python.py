"""The applications as objects in a user's program."""

import copy
import io
import pickle
import random

import numpy as np
import pytest
import torch

import vmt
from tests.helpers import noise, scrambled, tiny_clip
from vmt.base.card import Generation, TextInput
from vmt.base.fonts import fonts_for
from vmt.base.plots import figure
from vmt.data.text import train_tokenizer
from vmt.tasks.detection.drawing import Object, draw

PICTURE = noise(0)


def of_text(preset, **changes):
    torch.manual_seed(0)
    model = scrambled(vmt.create(preset, vocabulary=300, **changes))
    model.tokenizer = train_tokenizer(["red green"] * 2, 300)
    model.update_card(text=TextInput(64, padding="longest"), generation=Generation((2,), max_tokens=4))
    return model


@pytest.fixture(scope="module")
def applications(tmp_path_factory, colours):
    """For each, how to make it and how to ask it about some input."""
    folder = tmp_path_factory.mktemp("models")
    models = {"vit": vmt.create("vit_micro"), "clip": tiny_clip(), "detr": vmt.create("detr_micro")}
    for name, model in (models | {"flamingo": of_text("flamingo_micro"), "gpt": of_text("gpt_tiny")}).items():
        vmt.save(scrambled(model), folder / name)
    vmt.Index(folder / "index", folder / "clip").update(colours / "red")
    return {
        "Classifier": (lambda: vmt.Classifier(folder / "vit"), lambda it, given: [each.labels for each in it(given)]),
        "ZeroShot": (
            lambda: vmt.ZeroShotClassifier(["red", "blue"], folder / "clip"),
            lambda it, given: [each.labels for each in it(given)],
        ),
        "Embedder": (lambda: vmt.Embedder(folder / "clip"), lambda it, given: it.images(given).tolist()),
        "Detector": (lambda: vmt.Detector(folder / "detr"), lambda it, given: [each.objects for each in it(given, 0)]),
        "Captioner": (lambda: vmt.Captioner(folder / "flamingo"), lambda it, given: [each.text for each in it(given)]),
        "Index": (lambda: vmt.Index(folder / "index"), lambda it, given: [it.search(image=given)]),
        "Generator": (lambda: vmt.Generator(folder / "gpt"), lambda it, _: it("red", temperature=1.0, seed=1)),
    }


OF_PICTURES = ["Classifier", "ZeroShot", "Embedder", "Detector", "Captioner", "Index"]


@pytest.mark.parametrize("name", OF_PICTURES)
def test_arrays_tensors_and_bytes_are_pictures(name, applications):
    make, ask = applications[name]
    application, array = make(), np.array(PICTURE)
    PICTURE.save(file := io.BytesIO(), "PNG")
    expected = ask(application, PICTURE)
    for given in (array, torch.from_numpy(array).permute(2, 0, 1) / 255, file.getvalue(), file):
        assert ask(application, given) == expected
        assert ask(application, [given]) == expected
    assert ask(application, array[None]) == expected
    for wrong in (3, {"path": "a.jpg"}, [None], [[1, 2]], np.zeros(7), torch.randn(3, 8, 8)):
        with pytest.raises(TypeError):
            ask(application, wrong)


@pytest.mark.parametrize("name", OF_PICTURES[:-1])
def test_a_camera_may_reuse_its_buffer(name, applications):
    def camera():
        buffer = np.array(PICTURE)
        for buffer[:] in frames:
            yield buffer

    make, ask = applications[name]
    application, frames = make(), [np.array(noise(seed)) for seed in range(3)]
    assert ask(application, camera()) == ask(application, frames)


def test_a_query_is_one_picture(applications):
    index = applications["Index"][0]()
    assert index.rank_captions([PICTURE], ["red", "blue"]) == index.rank_captions(PICTURE, ["red", "blue"])
    for pictures in ([], [PICTURE] * 2):
        with pytest.raises(vmt.VmtError, match="one picture"):
            index.search(image=pictures)


def test_a_text_must_be_a_string(applications):
    for call in (
        applications["Embedder"][0]().texts,
        applications["Generator"][0](),
        vmt.Classifier(of_text("bert_tiny", num_classes=2)),
    ):
        for wrong in (b"red", [b"red"], 3, [float("nan")], PICTURE):
            with pytest.raises(TypeError, match="must be a str"):
                call(wrong)


def test_examples_may_be_pictures_in_memory():
    examples = {"red": [np.array(noise(1, (220, 0, 0)))], "blue": noise(2, (0, 0, 220))}
    assert len(vmt.ZeroShotClassifier(["red", "blue"], tiny_clip(), examples=examples)(PICTURE)[0].labels) == 2


@pytest.mark.parametrize("name", [*OF_PICTURES, "Generator"])
def test_a_used_application_can_be_pickled_and_cloned(name, applications):
    make, ask = applications[name]
    expected = ask(application := make(), PICTURE)
    for twin in (pickle.loads(pickle.dumps(application)), copy.deepcopy(application), copy.copy(application)):
        assert ask(twin, PICTURE) == expected


@pytest.mark.parametrize("name", [*OF_PICTURES, "Generator"])
def test_the_callers_random_state_stays(name, applications):
    def state():
        return (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2],
            random.getstate(),
        )

    make, ask = applications[name]
    before = state()
    ask(make(), PICTURE)
    assert state() == before


@pytest.mark.parametrize("preset", ["gpt_tiny", "transformer_tiny"])
@pytest.mark.parametrize("mode", ["exact", "balanced", "fastest"])
@pytest.mark.parametrize("options", [{"beams": 1}, {"beams": 2}, {"temperature": 1.0}])
def test_generation_refuses_outputs_that_are_not_numbers(preset, mode, options):
    model = of_text(preset, depth=1)
    [weight for name, weight in model.named_parameters() if name.endswith("down.weight")][-1].data[0, 0] = torch.nan
    with pytest.raises(vmt.VmtError, match="not numbers"):
        vmt.Generator(model, mode)("red", **options)


def test_plots_draw_labels_with_a_font_that_has_them(tmp_path, caplog):
    if len(fonts_for("猫狗")) < 2:
        pytest.skip("no installed font has Chinese characters")

    def drawn(label):
        with figure(tmp_path / "a.png", 1, 1, (1, 1)) as (axis,):
            axis.set_xticks([0.5], [label])
        return vmt.read_image(tmp_path / "a.png").tobytes()

    assert drawn("猫") != drawn("狗")  # two boxes would look alike
    assert not caplog.text
    drawn("\U000e0fff")
    assert "no installed font" in caplog.text


def test_a_boxs_label_may_mix_scripts():
    if len(fonts_for("猫狗")) < 2:
        pytest.skip("no installed font has Chinese characters")
    paper, labels = np.zeros((99, 400), np.uint8), ("猫 ق", "狗 ق", "猫 ط")
    assert len({draw(paper, [Object(label, 1, (0, 50, 9, 60))]).tobytes() for label in labels}) == 3
