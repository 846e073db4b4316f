"""vmt replaces or deletes only what it can tell that it wrote, and never with the result of a failed job."""

import shutil

import numpy as np
import pytest
import torch
import transformers
from matplotlib.figure import Figure

import vmt
from tests.data.trees import write
from tests.helpers import noise, photos, tiny_clip
from vmt.base.outputs import write_csv


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_among_the_users_files_leaves_them_all(cli, colours, tmp_path):
    rows = "\n".join(["path,label", *(f"{path},{path.parent.name}" for path in colours.glob("*/*"))])
    mine = ("mistakes.csv", "held-out.csv", ".notes.partial.txt", "drafts/.a.partial", "shards-1/__0_0.distcp")
    write(tmp_path, dict.fromkeys(mine, "mine") | {"classes.csv": rows})
    for name in ("curves.png", "confusion.png", "mistakes.png"):
        noise(0).save(tmp_path / name)
    before, left = contents(tmp_path), write(tmp_path, {".resume.0123abcd.partial.pt": "killed"})
    for _ in range(2):
        flags = "--model", "vit_micro", "--epochs", 1, "--out", tmp_path
        done = cli("train", "vit_imagenet", "--data", tmp_path / "classes.csv", *flags)
        assert (done.status, "classes-2.csv" in done.err) == (0, True)
    assert contents(tmp_path).items() >= before.items()
    assert not left.exists()
    assert sorted(path.name for path in tmp_path.glob("c[lou]*")) == [
        *("classes-2.csv", "classes.csv", "confusion-2.png", "confusion.png", "curves-2.png", "curves.png")
    ]


@pytest.mark.parametrize("name", ["run.json", ".lock", "metrics.jsonl", "best/notes.txt"])
@pytest.mark.parametrize("content", ['{"format": 1}', "[]", "mine"])
def test_a_run_refuses_a_folder_where_its_own_files_would_take_the_users(name, content, cli, colours, tmp_path):
    write(tmp_path, {name: content})
    done = cli("train", "vit_imagenet", "--data", colours, "--model", "vit_micro", "--out", tmp_path)
    assert (done.status, "VMT_DEBUG" in done.err, (tmp_path / name).read_text()) == (2, False, content)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".svg", ".pdf"])
def test_a_figure_replaces_only_a_figure_of_vmts(suffix, cli, colour_run, colours, tmp_path):
    def draw(out):
        return cli("attention", colours / "red/0.png", "--model", colour_run / "best", "--out", out).status

    Figure().savefig(theirs := tmp_path / f"plot{suffix}")
    before = theirs.read_bytes()
    assert [draw(tmp_path / f"a{suffix}"), draw(tmp_path / f"a{suffix}"), draw(theirs)] == [0, 0, 2]
    assert theirs.read_bytes() == before


@pytest.mark.parametrize("name", ["photo.jpg", "photo.png"])
def test_a_sheet_replaces_one_from_the_first_release_but_no_photo(name, cli, clip_folder, colours, tmp_path):
    vmt.Index(tmp_path / "i", clip_folder).update(colours / "red")
    photos()[0].save(tmp_path / name, dpi=(110, 110))
    command, before = ("search", "red", "--index", tmp_path / "i", "--sheet", tmp_path / name), contents(tmp_path)
    done = cli(*command)
    assert (done.status, done.out, (tmp_path / name).read_bytes()) == (2, "", before[tmp_path / name])
    Figure(dpi=110).savefig(tmp_path / name)
    assert cli(*command).status == 0


@pytest.mark.parametrize(
    "files",
    [
        {"model.safetensors": "weights"},
        {"tokenizer.json": "{}"},
        {"card.json": '{"name": "mine"}'},
        {"card.json": '{"format": 99, "architecture": {}}'},
        {"config.json": '{"model_type": "vit"}', "pytorch_model.bin": "weights"},
        {"open_clip_config.json": '{"model_cfg": {}}'},
    ],
)
def test_saving_leaves_other_libraries_files(files, tmp_path):
    before = contents(write(tmp_path, files).parent)
    with pytest.raises(vmt.VmtError):
        vmt.save(tiny_clip(), tmp_path)
    assert contents(tmp_path) == before


def test_saving_replaces_its_own_model_but_not_one_saved_over_it(tmp_path):
    write(tmp_path, {"config.json": '{"my": "settings"}'})
    for seed in range(2):
        vmt.save(tiny_clip(seed), tmp_path)
    assert all(map(torch.equal, vmt.load(tmp_path).parameters(), tiny_clip(1).parameters()))
    config = transformers.ViTConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
    transformers.ViTModel(config).save_pretrained(tmp_path)
    with pytest.raises(vmt.VmtError, match="model.safetensors exists and vmt did not write it"):
        vmt.save(tiny_clip(), tmp_path)


def test_a_zero_shot_classifier_is_not_saved_over_its_own_model(cli, clip_folder, tmp_path):
    folder = shutil.copytree(clip_folder, tmp_path / "m")
    assert cli("zero-shot", "--labels", "a", "b", "--model", folder, "--save", folder).status == 2
    vmt.add_adapters(adapted := vmt.load(folder), rank=2)
    vmt.save(adapted, adapter := tmp_path / "adapter")
    (link := tmp_path / "link").symlink_to(folder)
    before = contents(tmp_path)
    for model, place in ((folder, link), (vmt.load(folder), folder), (adapter, adapter), (adapter, folder)):
        with pytest.raises(vmt.VmtError, match="would overwrite"):
            vmt.ZeroShotClassifier(["a", "b"], model).save(place)
    assert contents(tmp_path) == before


def test_an_index_does_not_keep_its_model_over_another(colours, tmp_path):
    vmt.save(tiny_clip(0), tmp_path / "model")
    with pytest.raises(vmt.VmtError, match="holds another model"):
        vmt.Index(tmp_path, tiny_clip(1)).update(colours / "red")
    assert vmt.Index(tmp_path, tiny_clip(0)).update(colours / "red").added == 20


def test_an_edited_report_stays(tmp_path):
    (path := tmp_path / "mistakes.csv").write_bytes("input\r\nfrom 0.3.0\r\n".encode("utf-8-sig"))
    for row in "ab":
        write_csv(path, ["input"], [[row]])
    path.write_bytes(path.read_bytes() + b"checked")
    for row in "cd":
        write_csv(path, ["input"], [[row]])
    found = {each.name: each.read_text("utf-8-sig").split()[1:] for each in tmp_path.glob("*.csv")}
    assert found == {"mistakes.csv": ["b", "checked"], "mistakes-2.csv": ["d"]}


def test_good_vectors_outlive_a_failed_job(cli, colour_run, colours, tmp_path):
    folder, out = shutil.copytree(colours / "red", tmp_path / "red"), tmp_path / "v.npz"

    def embed(*paths):
        status = cli("embed", *paths, "--model", colour_run / "best", "--out", out).status
        return status, len(np.load(out)["vectors"])

    assert cli("embed", tmp_path / "rde", "--model", colour_run / "best", "--out", out).status == 1
    assert not out.exists()
    assert embed(folder) == (0, 20)
    assert embed(tmp_path / "rde") == embed(folder / "0.png", tmp_path / "bleu") == (1, 20)
    (folder / "1.png").write_text("broken since")
    assert embed(folder) == (1, 20)
    assert [len(np.load(tmp_path / f"v-{number}.npz")["paths"]) for number in (2, 3)] == [1, 19]
    (folder / "1.png").rename(folder / "never-read.png")
    assert embed(folder) == (1, 19)
    np.savez(out, vectors=np.ones((3, 2)))
    assert embed(folder) == (2, 3)


def test_good_vectors_outlive_an_unplugged_disk(cli, clip_folder, colours, tmp_path):
    folder, out = shutil.copytree(colours / "red", tmp_path / "red"), tmp_path / "v.npz"
    (disk := tmp_path / "disk").symlink_to(colours / "blue")
    (folder / "more.2024").symlink_to(disk)
    assert cli("embed", folder, "--model", clip_folder, "--out", out).status == 0
    disk.unlink()
    done = cli("embed", folder, "--model", clip_folder, "--out", out)
    assert (done.status, "more.2024" in done.err) == (1, True)
    assert [len(np.load(path)["paths"]) for path in (out, tmp_path / "v-2.npz")] == [40, 20]


def test_vectors_replace_only_vmts_own(cli, clip_folder, tmp_path):
    out, rows = tmp_path / "v.npz", np.full((2, 4), 0.5, np.float32)

    def status(save=np.savez, **arrays):
        save(out, **arrays)
        return cli("embed", "--text", "red", "--model", clip_folder, "--out", out).status

    assert status(vectors=np.eye(3, dtype=np.float32)) == status(np.savez_compressed, vectors=rows) == 2
    assert status(paths=[1, 2], vectors=rows) == status(paths=["a"], vectors=rows) == 2
    assert status(vectors=rows) == status(paths=["a", "b"], vectors=rows) == 0  # as 0.3.0 wrote them
    assert status(lambda _: None) == 0
    assert np.load(out).files == ["vectors", "model"]
    assert out.read_bytes().endswith(b"vmt embed")


def test_an_export_leaves_a_foreign_record(cli, colour_run, tmp_path):
    write(tmp_path, {"export.json": '{"format": 1, "files": ["thesis.txt"]}', "thesis.txt": "mine"})
    assert "vmt did not write it" in cli("export", "--model", colour_run / "best", "--out", tmp_path).err
    assert (tmp_path / "thesis.txt").exists()
