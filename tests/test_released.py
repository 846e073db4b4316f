"""What release 0.3.0 stored still opens, and gives the answers that it gave then."""

import json
import shutil
from pathlib import Path

import pytest

import vmt
from tests.helpers import history, write_video


@pytest.fixture
def released(real_data, tmp_path, monkeypatch):
    """A copy to work in, as the current folder."""
    shutil.copytree(real_data / "released", tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for folder in (tmp_path, *filter(Path.is_dir, tmp_path.rglob("*"))):
        folder.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("answers.json").read_text())


def photos():
    return sorted(Path("photos").glob("*/*"))[::5]


def scores(result):
    return {each.label: each.score for each in result.labels}


@pytest.mark.parametrize("name", ["vit", "swin", "adapter", "zero-shot", "fastest"])
def test_image_classifiers(name, released):
    mode, tolerance = ("fastest", 5e-3) if name == "fastest" else ("exact", 1e-3)
    results = vmt.Classifier(f"models/{name}", mode)(photos(), top=10)
    assert list(map(scores, results)) == [pytest.approx(each, abs=tolerance) for each in released[name]]


def test_the_text_classifier(released):
    (result,) = vmt.Classifier("models/bert", "exact")(["twenty one"])
    assert scores(result) == pytest.approx(released["bert"], abs=1e-3)


def test_the_two_towers(released):
    embedder = vmt.Embedder("models/clip", "exact")
    cosines = embedder.images(photos()) @ embedder.texts(["a seven", "a flower"]).T
    assert cosines.tolist() == [pytest.approx(row, abs=1e-3) for row in released["clip"]]


def test_the_detector(released):
    (result,) = vmt.Detector("models/detr", "exact")(photos()[0], threshold=0.001)
    assert [each.score for each in result.objects[:5]] == pytest.approx(released["detr"], abs=1e-3)


def test_the_captioner(released):
    captions = vmt.Captioner("models/captioner", "exact")(photos()[:2], beams=1)
    assert [each.text for each in captions] == released["captioner"]


@pytest.mark.parametrize("name", ["translation", "gpt"])
def test_text_generators(name, released):
    assert vmt.Generator(f"models/{name}", "exact")(["twenty one"], beams=1, max_tokens=6) == released[name]


def test_the_index(released):
    hits = vmt.Index("photos.index").search("a seven", top=100)
    assert {Path(hit.path).name: hit.score for hit in hits} == pytest.approx(released["index"], abs=5e-3)
    write_video(Path("film/a.mp4"), [(200, 40, 40)] * 20)
    assert (index := vmt.Index("photos.index")).update("film").added == 1
    assert [hit.path for hit in index.search("a seven", 101) if hit.time is None] == [hit.path for hit in hits]


def test_every_released_model_is_tested(released):
    tested = "vit swin adapter zero-shot fastest bert clip detr captioner translation gpt"
    assert {path.name for path in Path("models").iterdir()} == set(tested.split())


def test_the_run_resumes_where_it_stopped(released, cli):
    run = Path("stopped-run")
    before = [line for line in history(run) if "loss" in line]
    flags = "--data photos --model vit_micro --set width=32 depth=2 --epochs 200 --save-every 5 --out stopped-run"
    done = cli("train", "vit_imagenet", *flags.split())
    assert done.status == 0, done.err
    lines = history(run)
    (step,) = [line["resumed_from"] for line in lines if "resumed_from" in line]
    after = [line for line in lines if "loss" in line and line["step"] > step]
    assert step > 0
    assert after[0]["loss"] == pytest.approx([line for line in before if line["step"] <= step][-1]["loss"], abs=0.1)
    assert after[-1]["step"] == 200
    assert after[-1]["loss"] < after[0]["loss"]
    assert vmt.load(run / "best").card.labels == ["daisy", "roses"]
