import csv
import io
import json
import os
import pickle
import shutil
import sys

import numpy as np
import pandas
import pytest
import torch
from PIL import Image
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_fscore_support
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import vmt
from tests.helpers import COLOURS, edit, noise, photos, tiny_clip, write_classes, write_picture
from vmt.base.card import ImageInput
from vmt.data.boxed import Boxed
from vmt.data.formats.recognise import read_split
from vmt.data.inputs.images import Images
from vmt.tasks.classification.audit import label_doubts, strangeness
from vmt.tasks.detection.metrics import best_threshold


def rows_of(path):
    return list(csv.DictReader(path.open(encoding="utf-8-sig")))


@pytest.fixture
def mislabelled(tmp_path):
    """Two blue pictures lie among the red."""
    data = write_classes(tmp_path / "data", seed=5, red=20, green=20, blue=20)
    for index in range(2):
        write_picture(data / f"red/blue-{index}.png", index, COLOURS["blue"])
    return data


def test_the_report_agrees_with_scikit_learn(colour_run, mislabelled, tmp_path, cli):
    done = cli("eval", mislabelled, "--model", colour_run / "best", "--report", out := tmp_path / "report", "--json")
    results = vmt.Classifier(colour_run / "best")(mislabelled)
    truth, said = [it.path.split("/")[-2] for it in results], [it.labels[0].id for it in results]
    ours = [
        [float(row[name]) for row in rows_of(out / "classes.csv")] for name in ("precision", "recall", "f1", "count")
    ]
    assert np.allclose(ours, precision_recall_fscore_support(truth, said, average=None), atol=1e-4)
    assert {row["input"][-10:] for row in rows_of(out / "mistakes.csv")} >= {"blue-0.png", "blue-1.png"}
    assert json.loads(done.out) == json.loads((out / "scores.json").read_text())
    assert json.loads(done.out) == vmt.evaluate(colour_run / "best", mislabelled, report=out)
    assert {path.name for path in out.glob("*.png")} == {"calibration.png", "confusion.png", "mistakes.png"}


def test_a_report_shows_what_the_model_saw():
    picture = Image.new("RGB", (300, 50))
    picture.paste("red", (0, 0, 20, 50))
    assert [Images(spec).seen(picture).getextrema()[0][1] for spec in (ImageInput(), ImageInput().squeezed())] == [
        0,
        255,
    ]


def test_a_held_out_list_is_read_from_anywhere_and_after_a_move(tmp_path, monkeypatch, cli):
    write_classes(tmp_path / "here/=data", red=10, blue=10)
    monkeypatch.chdir(tmp_path / "here")
    cli("train", "vit_imagenet", "--data", "=data", "--model", "vit_micro", "--epochs", 1, "--out", "run")
    monkeypatch.chdir(tmp_path)
    assert vmt.evaluate(None, "here/run/held-out.csv")["count"] == 4
    os.rename("here", "there")
    assert vmt.evaluate("there/run/last", "there/run/held-out.csv")["count"] == 4
    os.remove("there/" + rows_of(tmp_path / "there/run/held-out.csv")[0]["input"][1:])
    assert vmt.evaluate(None, "there/run/held-out.csv")["count"] == 3
    with pytest.raises(vmt.VmtError, match="own reports"):
        vmt.evaluate(None, "there/run/held-out.csv", report="there/run")


def test_csv_has_a_row_for_each_input_and_no_formula(colour_run, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    write_picture(tmp_path / '=a, "b".png', 0, COLOURS["red"])
    (tmp_path / "broken.png").write_bytes(b"no")
    flags = ['=a, "b".png', "broken.png", "--model", colour_run / "best", "--top", 2]
    printed, written = cli("classify", "--csv", *flags), cli("classify", *flags, "--csv", "out.csv")
    rows = list(csv.DictReader(io.StringIO(printed.out)))
    assert (printed.status, written.status, rows) == (1, 1, rows_of(tmp_path / "out.csv"))
    assert list(rows[0]) == ["path", "label", "score", "label_2", "score_2", "error"]
    assert [(row["path"], row["label"], bool(row["error"])) for row in rows] == [
        ('\'=a, "b".png', "red", False),
        ("broken.png", "", True),
    ]


def test_sorting_moves_nothing_overwrites_nothing_and_stays_in_its_folder(colour_run, tmp_path, cli):
    model = vmt.load(colour_run / "best")
    model.update_card(labels=["../../up", "Unsure", "Unsure"])
    vmt.save(model, tmp_path / "model")
    data = write_classes(tmp_path / "photos", red=2, green=2, blue=2)
    write_classes(data / "more", seed=1, red=2)
    before, out = {path: path.read_bytes() for path in data.rglob("*.png")}, data / "sorted"
    for _ in range(2):
        assert cli("classify", data, "--model", tmp_path / "model", "--sort-into", out).status == 0
        assert sorted(path.read_bytes() for path in out.rglob("*.png")) == sorted(before.values())
    assert {path.name: len(os.listdir(path)) for path in out.iterdir()} == {"_._.._up": 2, "Unsure-2": 2, "Unsure-3": 4}
    assert all(path.read_bytes() == content and path.stat().st_nlink == 2 for path, content in before.items())

    flags = ["--model", tmp_path / "model", "--sort-into", tmp_path / "copies", "--copy", "--min-score", 1]
    assert "unsure" in cli("classify", data / "red", *flags).out
    assert [path.stat().st_nlink for path in (tmp_path / "copies/unsure").iterdir()] == [1, 1]
    assert cli("classify", data, "--model", tmp_path / "model", "--sort-into", data).status == 2
    assert "such as 0.9" in cli("classify", data, "--model", tmp_path / "model", "--min-score", 90).err


def test_results_become_a_table_and_pictures(colour_run, tmp_path, monkeypatch):
    path = write_picture(tmp_path / os.fsdecode(b"<script>\xe9.png"), 0, COLOURS["red"])
    results = vmt.Classifier(colour_run / "best")([path, noise(1, COLOURS["blue"]), b"no"], top=2)
    table, page = results.to_pandas(), results._repr_html_()
    assert table["label"].tolist()[:2] == ["red", "blue"]
    assert table["error"].notna().tolist() == [False, False, True]
    assert page.count("<img") == 2
    assert results[1:]._repr_html_().count("<img") == 1
    assert "<script>" not in page
    assert pickle.loads(pickle.dumps(results)) == list(results)
    found = vmt.Detector(vmt.create("detr_micro").eval())([path], threshold=0)
    assert len(found.to_pandas()) == len(found[0].objects) > 1
    assert "<img" in found._repr_html_()
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(vmt.VmtError, match="pip install pandas"):
        results.to_pandas()


def test_an_embedder_is_cross_validated_and_embeds_each_file_once(colour_run, tmp_path, monkeypatch):
    paths = sorted(write_classes(tmp_path, red=9, blue=9).rglob("*.png"))
    labels, read, counted = [path.parent.name for path in paths], Images.read, []
    monkeypatch.setattr(Images, "read", lambda self, *given: counted.append(1) or read(self, *given))
    embedder = vmt.Embedder(colour_run / "best")
    pipeline = make_pipeline(embedder, StandardScaler(), LogisticRegression())
    for inputs in (paths, np.array(list(map(str, paths))), pandas.Series(paths), pandas.DataFrame({"path": paths})):
        assert cross_val_score(pipeline, inputs, labels, cv=3, error_score="raise").min() == 1
    assert len(counted) == 18
    assert clone(pipeline)[:2].set_output(transform="pandas").fit_transform(paths).shape == (18, 64)
    search = GridSearchCV(pipeline, {"embedder__mode": ["exact", "balanced"]}, cv=2).fit(paths, labels)
    assert pickle.loads(pickle.dumps(search.best_estimator_)).predict(paths[:1]) == ["blue"]
    assert embedder.mode == "balanced"
    shutil.copy(paths[-1], paths[0])
    assert np.allclose(*clone(embedder).transform([paths[0], paths[-1]]), atol=0.02)


def test_an_audit_finds_wrong_labels_and_copies(colour_run, mislabelled, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(mislabelled)
    Image.open("green/3.png").resize((96, 80)).save("green/again.jpg", quality=90)
    (mislabelled / "blue/broken.png").write_bytes(b"no")
    done = cli("audit", ".", "--model", colour_run / "best", "--json")
    lines, out = list(map(json.loads, done.out.splitlines())), tmp_path / "data-audit"
    assert (done.status, len(lines), list(lines[0])) == (1, 63, ["path", "label", "suggested", "score"])
    assert {(it["path"][-10:], it["label"], it["suggested"]) for it in lines if it["score"] > 0.5} == {
        ("blue-0.png", "red", "blue"),
        ("blue-1.png", "red", "blue"),
    }
    assert [row["path"].split("/")[-1] for row in rows_of(out / "copies.csv")] == ["3.png", "again.jpg"]
    assert (out / "suspects.png").exists()
    assert "is inside" in cli("audit", ".", "--out", "report").err


def clusters(count, classes):
    labels = torch.randint(classes, (count, 1))
    return torch.nn.functional.normalize(torch.randn(classes, 32)[labels[:, 0]] + torch.randn(count, 32) / 2), labels


@pytest.mark.parametrize("count", [200, 4500])
def test_planted_wrong_labels_come_first(count):
    vectors, labels = clusters(count, 6)
    given = labels.clone()
    given[::10] = (given[::10] + 1) % 6
    doubts, suggested = label_doubts(vectors, given, 6)
    assert (doubts.topk(count // 10).indices % 10 == 0).float().mean() > 0.95
    assert (suggested == labels[:, 0]).float().mean() > 0.98


def test_a_missing_one_of_several_labels_is_found():
    (left, first), (right, second) = clusters(300, 3), clusters(300, 3)
    labels = torch.cat((first, second + 3), 1)
    labels[:5, 1] = -1
    doubts, suggested = label_doubts(torch.cat((left, right), 1), labels, 6)
    assert set(doubts.topk(5).indices.tolist()) == set(range(5))
    assert torch.equal(suggested[:5], second[:5, 0] + 3)


def test_only_a_stranger_is_an_outlier():
    vectors, _ = clusters(300, 4)
    vectors[7] = torch.nn.functional.normalize(torch.randn(32), dim=0)
    assert (strangeness(vectors) > 5).nonzero().tolist() == [[7]]


def test_a_detectors_threshold_parts_its_right_boxes_from_its_wrong(tmp_path):
    write_picture(tmp_path / "a.png", 0)
    (tmp_path / "classes.txt").write_text("cat\ndog\n")
    (tmp_path / "a.txt").write_text("0 0.25 0.25 0.3 0.3\n1 0.7 0.7 0.4 0.4\n")
    cat, dog = [0.1, 0.1, 0.4, 0.4], [0.5, 0.5, 0.9, 0.9]
    rows = torch.tensor([[0.5, 0, *cat], [0.4, 1, *dog], [0.3, 1, *dog], [0.2, 1, *cat]])
    assert best_threshold(read_split(tmp_path, Boxed), {0: ((48, 40), rows)}) == {"F1": 1, "threshold": 0.35}


def test_a_detector_uses_its_stored_threshold():
    model = vmt.create("detr_micro").eval()
    assert not vmt.Detector(model)(photos()[0])[0].objects
    model.update_card(threshold=0.0)
    assert vmt.Detector(model)(photos()[0])[0].objects


@pytest.mark.slow
def test_an_audit_of_real_pictures_has_nine_in_ten_wrong_labels_among_its_first(real_data, tmp_path, cli):
    paths, draws = sorted((real_data / "eurosat/train").glob("*/*.jpg")), np.random.default_rng(11)
    classes, wrong = sorted({path.parent.name for path in paths}), set(draws.choice(paths, 50, replace=False))
    labels = [draws.choice(sorted(set(classes) - {it.parent.name})) if it in wrong else it.parent.name for it in paths]
    pandas.DataFrame({"path": paths, "label": labels}).to_csv(tmp_path / "labels.csv", index=False)
    done = cli("audit", tmp_path / "labels.csv", "--out", tmp_path / "out", "--json", "--top", 70)
    assert len({json.loads(line)["path"] for line in done.out.splitlines()} & set(map(str, wrong))) >= 45


def test_a_saved_zero_shot_model_with_low_sigmoids_sorts_by_its_best_label(colours, tmp_path, cli):
    vmt.save(tiny_clip(scoring="sigmoid"), tmp_path / "clip")
    flags = "--labels", "red", "blue", "--model", tmp_path / "clip", "--save", tmp_path / "saved"
    cli("zero-shot", colours / "red", *flags, "--sort-into", tmp_path / "a")
    edit(tmp_path / "saved/card.json", multi_label=True)  # as 0.3.0 saved SigLIP's
    (old := vmt.load(tmp_path / "saved")).head.bias.data -= 7
    vmt.save(old, tmp_path / "saved")
    done = cli("classify", colours / "red", "--model", tmp_path / "saved", "--sort-into", tmp_path / "b", "--json")
    assert max(line["labels"][0]["score"] for line in done.lines) < 0.5
    for name in "ab":
        assert len(list((tmp_path / name).glob("[rb]*/*"))) == len(list((tmp_path / name).glob("*/*"))) == 20


def test_a_run_inside_its_data_never_becomes_a_class(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(write_classes(tmp_path, red=6, blue=6))
    write_picture(tmp_path / "red/curves.png", 9)
    for _ in range(2):
        done = cli("train", "vit_imagenet", "--data", ".", "--model", "vit_micro", "--epochs", 1)
        assert (done.status, "2 classes; 11 pictures to train on" in done.err) == (0, True)
