"""Downloading, from a mock of the hub's client."""

import json
import shutil
from types import SimpleNamespace
from unittest.mock import Mock

import huggingface_hub
import pytest
import transformers
from huggingface_hub import errors

import vmt
from tests.helpers import edit

OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """One repository, whose main branch moves to a new commit after the first download."""
    files, fetched = tmp_path / "repository", []
    config = transformers.ViTConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, image_size=16)
    transformers.ViTModel(config).save_pretrained(files)
    (files / "preprocessor_config.json").write_text(json.dumps({"size": 16}))

    def download(repository, name, revision):
        commit = revision or (NEW if fetched else OLD)
        fetched.append((name, commit))
        (tmp_path / commit).mkdir(exist_ok=True)
        return shutil.copy(files / name, tmp_path / commit / name)

    listing = SimpleNamespace(siblings=[SimpleNamespace(rfilename=each.name) for each in files.iterdir()])
    monkeypatch.setenv("VMT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "model_info", Mock(return_value=listing))
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", Mock(return_value=None))
    return SimpleNamespace(files=files, fetched=fetched)


@pytest.mark.parametrize(("name", "commit"), [("acme/vit", OLD), ("hf-hub:acme/vit", OLD), (f"acme/vit@{NEW}", NEW)])
def test_all_files_come_from_one_commit(name, commit, hub):
    assert vmt.load(name).card.image.size == (16, 16)
    assert hub.fetched == [(each, commit) for each in ("config.json", "preprocessor_config.json", "model.safetensors")]


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("config.json", {"model_type": "florence2"}),
        ("config.json", {"hidden_act": "mish"}),
        ("config.json", {"architecture": "no_such_net"}),
        ("preprocessor_config.json", {"do_resize": False}),
    ],
)
def test_a_refused_models_weights_are_not_downloaded(file, change, hub):
    edit(hub.files / file, **change)
    with pytest.raises(vmt.VmtError, match=str(*change.values())):
        vmt.load("acme/vit")
    assert "model.safetensors" not in dict(hub.fetched)


def test_a_gated_model_says_how_to_log_in(hub, monkeypatch):
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", Mock(side_effect=errors.GatedRepoError("", response=Mock()))
    )
    with pytest.raises(vmt.VmtError, match="gated: accept its terms at .*acme/vit, .*hf auth login"):
        vmt.load("acme/vit")
