"""What goes wrong around a job: each gets one clear line, before the work if it can, and loses nothing."""

import errno
import shutil
from types import SimpleNamespace

import pytest
import torch

import vmt
from vmt.base.outputs import replacing


def refused(done, message):
    assert done.status == 2
    assert message in done.err.splitlines()[-1]


@pytest.mark.parametrize(
    "command",
    [
        "train vit_imagenet --out {out}",
        "embed {photo} --out {out}/v.npz",
        "export --model {model} --out {out}",
        "index {photos} --index {out}",
        "attention {photo} --out {out}/a.png",
        "detect {photo} --draw {out}",
        "zero-shot --labels a b --save {out}",
    ],
)
def test_a_place_that_cannot_be_written_is_refused_before_any_model_loads(command, cli, colours, monkeypatch):
    monkeypatch.setattr("vmt.hub.source.Checkpoint.__init__", pytest.fail)
    photo = colours / "red/0.png"
    words = command.format(out=photo / "below-a-file", photo=photo, photos=colours, model="any/model").split()
    refused(cli(*words), f"cannot write in {photo}")


def test_a_full_disk_names_the_file_and_keeps_the_old_one(tmp_path):
    (path := tmp_path / "a.txt").write_text("old")
    with pytest.raises(OSError, match=r"/a\.txt"), replacing(path) as partial:
        partial.write_text("ne")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_weights_that_changed_inside_a_whole_file_are_refused(cli, colour_run, colours, tmp_path):
    shutil.copytree(colour_run / "best", tmp_path / "m")
    assert cli("classify", colours / "red/0.png", "--model", tmp_path / "m").status == 0
    with (tmp_path / "m/model.safetensors").open("r+b") as file:
        file.seek(-5000, 2)
        file.write(bytes(64))
    refused(cli("classify", colours / "red/0.png", "--model", tmp_path / "m"), "not those that were saved")


def test_outputs_that_are_not_numbers_are_an_error(colours):
    model = vmt.create("vit_micro")
    model.head.bias.data[3] = torch.nan
    with pytest.raises(vmt.VmtError, match="may be damaged"):
        vmt.Classifier(model)(colours)


@pytest.mark.parametrize(("memory", "message"), [(100_000, "the weights take"), (1_000_000, "and their optimizer")])
def test_a_model_that_cannot_fit_is_refused(memory, message, cli, colours, tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=memory, available=memory))
    flags = "--data", colours, "--model", "vit_micro", "--out", tmp_path, "--device", "cpu"
    refused(cli("train", "vit_imagenet", *flags), message)


def test_running_out_of_memory_is_not_blamed_on_a_photo(cli, clip_folder, colours, tmp_path, monkeypatch):
    def exhaust(*_):
        raise MemoryError

    command = "index", colours / "red", "--index", tmp_path, "--model", clip_folder, "--json"
    with monkeypatch.context() as patch:
        patch.setattr("vmt.data.io.images._decode", exhaust)
        refused(cli(*command), "out of memory")
    assert cli(*command).lines[0]["added"] == 20


def test_with_no_network_and_no_cache_the_message_says_what_to_do(cli, colours, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    refused(cli("classify", colours, "--model", "nobody/nothing"), "connect once, or give a model folder")
