import shutil

import numpy as np
import pillow_heif
import pytest
import torch
from PIL import Image

import vmt
from tests.helpers import gap, noise, python, scrambled, tiny_clip, write_classes
from vmt.apps.attention_maps import heat_maps
from vmt.apps.prompts import label_embeddings
from vmt.infer.attention_flow import label_relevance


def test_a_bad_photo_shifts_no_row(colour_run, colours, awkward):
    names = ["red", "green", "blue"] * 9
    inputs = [colours / name / f"{index % 20}.png" for index, name in enumerate(names)]
    for index in (0, *range(8, 17)):  # among them, a whole batch
        inputs[index], names[index] = awkward.folder / "cut-off.jpg", None
    inputs[1] = Image.open(inputs[1])
    results = vmt.Classifier(colour_run / "best")(inputs)
    assert [None if result.error else result.labels[0].label for result in results] == names
    assert "cut-off.jpg" in results[0].error
    assert sum(each.score for each in results[1].labels) == pytest.approx(1)
    embedder = vmt.Embedder(colour_run / "best")
    with pytest.raises(vmt.VmtError, match="cut-off.jpg"):
        embedder.images(inputs)
    vectors = embedder.images(inputs, keep_going=True)
    assert vectors.isnan().all(1).tolist() == [name is None for name in names]
    assert vectors[1].norm().item() == pytest.approx(1)


def test_classify_reports_each_file(cli, colour_run, awkward):
    done = cli("classify", awkward.folder, "--model", colour_run / "best", "--top", 2, "--json")
    assert done.status == 1
    failed = {line["path"] for line in done.lines if line.keys() == {"path", "error"}}
    assert failed == {str(awkward.folder / name) for name in awkward.broken}
    assert [len(line["labels"]) for line in done.lines if "labels" in line] == [2] * len(awkward.shown)


def test_names_stay_text_in_a_terminal(cli, colour_run, colours, tmp_path):
    shutil.copy(colours / "red/0.png", tmp_path / "[bold]\x1b[2J.png")
    done = cli("classify", tmp_path, "--model", colour_run / "best")
    assert done.status == 0
    assert "red" in done.out.splitlines()[1]
    assert "[bold]\\x1b[2J.png" in done.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("clasify", "did you mean 'classify'"),
        ("classify", "at least one picture"),
        ("classify {pictures} --model {run}", "did you mean"),
        ("classify {pictures} --model {run}/best --top 0", "top must be positive"),
        ("classify {pictures} --model {clip}", "has no labels"),
        ("zero-shot {pictures} --model {run}/best --labels a b", "no text tower"),
        ("zero-shot {pictures} --model {clip} --labels a a", "more than once"),
        ("zero-shot {pictures} --model {clip} --labels gone.txt", "gone.txt is not a file"),
        ("zero-shot {pictures} --model {clip} --labels a b --templates photo", "has no {}"),
        ("eval {pictures}/red --model {run}/best", "no labels"),
        ("embed {pictures}", "--out"),
    ],
)
def test_a_wrong_call_gets_one_line(arguments, message, cli, colour_run, colours, clip_folder):
    done = cli(*arguments.format(pictures=colours, run=colour_run, clip=clip_folder).split())
    assert (done.status, done.out, len(done.err.splitlines())) == (2, "", 1)
    assert message in done.err


def test_help_imports_no_torch_and_prediction_no_slow_library(colour_run, colours):
    code = """
import sys, contextlib, vmt.apps.cli as cli
for name in cli.COMMANDS:
    with contextlib.suppress(SystemExit):
        cli.dispatch([name, "--help"])
assert "torch" not in sys.modules
cli.dispatch(["classify", sys.argv[1], "--model", sys.argv[2]])
print({"timm", "torchvision", "open_clip", "sklearn", "matplotlib", "torch._dynamo"} & set(sys.modules))
"""
    assert python(code, colours / "red/0.png", colour_run / "best").endswith("set()\n")


def test_eval_matches_classes_by_name(cli, colour_run, tmp_path):
    write_classes(tmp_path, seed=5, red=3, green=2)
    (tmp_path / "red").rename(tmp_path / "RED")
    (tmp_path / "RED/0.png").rename(tmp_path / "green/misfiled.png")
    (tmp_path / "RED/empty.jpg").touch()
    done = cli("eval", tmp_path, "--model", colour_run / "best", "--json")
    assert (done.status, done.lines) == (1, [{"count": 5, "top1": 0.8, "top5": 1}])
    write_classes(tmp_path, mauve=1)
    assert "no class 'mauve'" in cli("eval", tmp_path, "--model", colour_run / "best").err


def test_embed_writes_what_the_api_gives(cli, colour_run, colours, tmp_path):
    assert cli("embed", colours / "red", "--model", colour_run / "best", "--out", tmp_path / "v.npz").status == 0
    stored = np.load(tmp_path / "v.npz")
    assert len(stored["paths"]) == 20
    assert gap(torch.tensor(stored["vectors"]), vmt.Embedder(colour_run / "best").images(stored["paths"])) < 1e-6


def test_check_finds_each_kind_of_fault(cli, tmp_path):
    write_classes(tmp_path / "train", red=30, green=2)
    write_classes(tmp_path / "val", seed=1, red=30)
    assert cli("check", tmp_path / "train").status == 0
    Image.open(tmp_path / "train/red/1.png").resize((96, 80)).save(tmp_path / "val/red/again.jpg", quality=95)
    (tmp_path / "train/red/bad.jpg").touch()
    done = cli("check", tmp_path, "--json")
    assert done.status == 1
    assert done.lines[1] == {"kind": "class", "class": "red", "name": "red", "counts": {"train": 31, "val": 31}}
    missing, unreadable, copy = done.lines[2:]
    assert (missing["class"], missing["split"]) == ("green", "val")
    assert unreadable["path"].endswith("bad.jpg")
    assert copy["paths"] == [f"{tmp_path}/train/red/1.png", f"{tmp_path}/val/red/again.jpg"]
    assert "3 problems found" in cli("check", tmp_path).out


def test_models_lists_the_presets(cli):
    assert {"vit_l16", "swin_b", "clip_b32"} < {line["name"] for line in cli("models", "--json").lines}


@pytest.mark.parametrize(
    ("preset", "changes"),
    [("vit_micro", {}), ("vit_micro", {"pool": "token"}), ("vit_micro", {"pool": "attention"}), ("swin_micro", {})],
)
def test_attention_maps_of_each_kind_of_model(preset, changes, cli, colours, tmp_path):
    model = scrambled(vmt.create(preset, image_size=(40, 56), **changes), 0.2)
    for view, count in (("rollout", 1), ("layers", 4), ("heads", 2)):
        maps = heat_maps(model, noise(0), view)
        assert [each.heat.sum().item() for each in maps] == pytest.approx([1] * count)
        assert all(each.heat.shape[0] * 56 == each.heat.shape[1] * 40 and each.heat.std() > 0 for each in maps)
    vmt.save(model, tmp_path)
    assert cli("attention", colours / "red/0.png", "--model", tmp_path, "--out", tmp_path / "a.png").status == 0
    Image.open(tmp_path / "a.png").verify()


@pytest.mark.parametrize("preset", ["vit_micro", "swin_micro"])
def test_relevance_depends_on_the_label(preset):
    model, pixels = scrambled(vmt.create(preset, num_classes=3), 0.2), torch.randn(1, 3, 40, 56)
    first, second = (label_relevance(model, pixels, label) for label in (0, 1))
    assert first.sum().item() == pytest.approx(1)
    assert first.shape[0] * 56 == first.shape[1] * 40
    assert gap(first, second) > 0.05


def test_a_map_is_the_class_tokens_attention_as_transformers_gives_it(tmp_path):
    import transformers

    config = transformers.ViTConfig(
        hidden_size=32, num_attention_heads=2, num_hidden_layers=2, image_size=48, attn_implementation="eager"
    )
    theirs = scrambled(transformers.ViTModel(config), 0.2)
    theirs.save_pretrained(tmp_path)
    transformers.ViTImageProcessorPil(size={"height": 48, "width": 48}).save_pretrained(tmp_path)
    ours = vmt.load(tmp_path)
    expected = theirs(ours.processor.images([noise(0)]), output_attentions=True).attentions[1][0, 1, 0, 1:]
    assert gap(heat_maps(ours, noise(0), "heads")[1].heat.flatten(), expected / expected.sum()) < 1e-4


def test_zero_shot_is_a_softmax_over_mean_prompts_and_saves_as_a_classifier(clip_folder, cli, colours, tmp_path):
    model, picture = vmt.load(clip_folder), colours / "red/0.png"
    labels, templates = ["red", "{odd}", "blue"], ["a {}", "{} thing"]
    texts = [
        model.encode_text(model.processor.texts([form.format(label) for form in templates])).mean(0) for label in labels
    ]
    image = model.encode_image(model.processor.images([picture]))
    expected = model.logits(image, torch.nn.functional.normalize(torch.stack(texts))).softmax(1)[0].tolist()
    (result,) = vmt.ZeroShotClassifier(labels, model, templates, "exact")([picture])
    assert {each.label: each.score for each in result.labels} == pytest.approx(
        dict(zip(labels, expected, strict=True)), rel=1e-3
    )

    (tmp_path / "labels.txt").write_bytes("red\r\n\r\n{odd} \r\nblue".encode("utf-8-sig"))
    common = (picture, "--mode", "exact", "--json", "--model")
    asked = cli(
        "zero-shot",
        *common,
        clip_folder,
        "--labels",
        tmp_path / "labels.txt",
        "--templates",
        *templates,
        "--save",
        tmp_path / "m",
    )
    assert asked.lines == cli("classify", *common, tmp_path / "m").lines
    assert [each["label"] for each in asked.lines[0]["labels"]] == [each.label for each in result.labels]


def test_a_threshold_drops_labels_down_to_none(clip_folder, tmp_path):
    def labels(**options):
        classifier = vmt.ZeroShotClassifier(["red", "green", "blue"], clip_folder, multi_label=True, **options)
        classifier.save(tmp_path)
        assert vmt.Classifier(tmp_path)(noise(0)) == classifier(noise(0))
        return classifier(noise(0))[0].labels

    every = labels(threshold=1e-30)
    assert len(every) == 3
    assert labels(threshold=(every[1].score + every[2].score) / 2) == every[:2]
    assert [each.label for each in labels(threshold=(every[0].score + 1) / 2)] == ["none of these"]


def test_examples_teach_what_the_words_do_not(clip_folder, colours, tmp_path):
    names = ["red", "green", "blue"]
    shown = write_classes(tmp_path, seed=9, **dict.fromkeys(names, 6))
    results = vmt.ZeroShotClassifier(names, clip_folder, examples=shown)(colours)
    assert all(f"/{result.labels[0].label}/" in result.path for result in results)
    with pytest.raises(vmt.VmtError, match="none for 'pink'"):
        vmt.ZeroShotClassifier([*names, "pink"], clip_folder, examples=shown)


def test_label_embeddings_are_cached_by_weights_mode_and_prompts(tmp_path, monkeypatch):
    monkeypatch.setenv("VMT_CACHE", str(tmp_path / "cache"))

    def encodes(mode="exact", names=("a", "b"), templates=("{}",)):
        embedder = vmt.Embedder(tmp_path / "m", mode)
        label_embeddings(embedder, list(names), list(templates))
        return "for_texts" in vars(embedder.runner)

    vmt.save(tiny_clip(0), tmp_path / "m")
    assert [encodes(), encodes(), encodes("balanced"), encodes(names="ba"), encodes(templates=["a {}"])] == [
        1,
        0,
        1,
        1,
        1,
    ]
    vmt.save(tiny_clip(1), tmp_path / "m")
    assert [encodes(), encodes()] == [1, 0]
    for path in (tmp_path / "cache/labels").iterdir():
        content = path.read_bytes()
        path.write_bytes(content[:150] + bytes(8) + content[158:])
    assert [encodes(), encodes()] == [1, 0]


def test_check_finds_one_picture_in_two_classes(cli, tmp_path):
    write_classes(tmp_path, red=3, green=3)
    for name in ("red/again.png", "green/stray.png"):
        (tmp_path / name).write_bytes((tmp_path / "red/1.png").read_bytes())
    conflicts = [line for line in cli("check", tmp_path, "--json").lines if line["kind"] == "conflict"]
    assert [line["paths"][1] for line in conflicts] == [f"{tmp_path}/red/1.png", f"{tmp_path}/red/again.png"]
    assert conflicts[0]["classes"] == ["green", "red"]


def test_embed_takes_text(cli, clip_folder, tmp_path):
    (tmp_path / "t.txt").write_text("a blue thing\nred\n")
    lines = cli("embed", "green", "--text", "--input", tmp_path / "t.txt", "--model", clip_folder, "--json").lines
    assert [line["input"] for line in lines] == ["green", "a blue thing", "red"]
    expected = vmt.Embedder(clip_folder).texts([line["input"] for line in lines])
    assert gap(torch.tensor([line["embedding"] for line in lines]), expected) < 1e-6


def test_a_table_with_labels_and_captions_is_scored_on_either(cli, clip_folder, colours, tmp_path):
    rows = (f"{path},{path.parent.name},thing {number}" for number, path in enumerate(colours.glob("*/1.png")))
    (table := tmp_path / "t.csv").write_text("\n".join(["photo,category,description", *rows]))
    assert "top1" in cli("eval", table, "--model", clip_folder, "--json").lines[0]
    assert "text_to_image" in cli("eval", table, "--model", clip_folder, "--captions", "--json").lines[0]


def test_every_picture_format_is_trained_on(cli, awkward, tmp_path):
    for name in ("a", "b"):
        shutil.copytree(awkward.folder, tmp_path / "d" / name)
    flags = "--model", "vit_micro", "--epochs", 1, "--batch-size", 2, "--out", tmp_path / "run"
    done = cli("train", "vit_imagenet", "--data", tmp_path / "d", "--val", tmp_path / "d", *flags)
    assert done.status == 0
    assert done.err.count("skipped") == 2 * len(awkward.broken)
    assert f"\na,a,{len(awkward.shown)}," in (tmp_path / "run/classes.csv").read_text()


def test_the_awkward_pictures_have_every_documented_format(awkward):
    pillow_heif.register_heif_opener()
    formats = {Image.open(awkward.folder / name).format for name in awkward.shown if "edited" not in name}
    assert formats >= {"JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "GIF", "BMP", "PPM", "JPEG2000"}
