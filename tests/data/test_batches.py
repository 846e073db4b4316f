import json
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import vmt
from tests.helpers import write_classes, write_picture
from vmt.data import loader
from vmt.data.augment import Augmentation
from vmt.data.augment.pipelines import Pipeline
from vmt.data.batches import Data
from vmt.data.formats.recognise import read_split
from vmt.data.labelled import Labelled
from vmt.data.sources.pictures import LabelledPictures


def batches(labelled, workers=0, start=0, **augmentation):
    source = LabelledPictures(labelled, vmt.create("vit_micro").processor, Augmentation(**augmentation))
    data = Data(source, source, 4)
    loaded = data.training(0, start, 2 * data.steps_per_epoch, workers)
    return [source.on_device(batch, torch.device("cpu")) for batch in loaded]


def pipeline(path, *steps):
    named = [{"__class_fullname__": name, "p": 1} for name in steps]
    path.write_text(json.dumps({"transform": {"__class_fullname__": "Compose", "transforms": named}}))
    return path


def test_draws_depend_on_seed_epoch_and_index_alone(tmp_path):
    for index in range(8):
        write_picture(tmp_path / f"d/{index % 2}/{index}.png", seed=0)  # all alike, so only the draws differ
    every = {
        "randaugment": 9,
        "erase": 0.5,
        "zoom_out": 0.2,
        "albumentations": pipeline(tmp_path / "p.json", "GaussNoise"),
    }
    labelled = read_split(tmp_path / "d", Labelled)
    alone, shared, late = (
        torch.cat([batch["pixels"] for batch in batches(labelled, *how, **every)]) for how in ((0, 0), (2, 0), (0, 3))
    )
    assert torch.equal(alone, shared)
    assert torch.equal(alone[12:], late)
    assert len(alone.unique(dim=0)) == 16


def test_a_users_pipeline_is_applied_with_draws_of_its_own(tmp_path):
    pixels = np.array(vmt.read_image(write_picture(tmp_path / "a.png", 0)))
    noisy = [Pipeline(pipeline(tmp_path / "p.json", "GaussNoise"))(pixels, seed).tobytes() for seed in (1, 1, 2)]
    assert noisy[0] == noisy[1] != noisy[2] != pixels.tobytes()
    with pytest.raises(vmt.VmtError, match="remove Normalize"):
        Pipeline(pipeline(tmp_path / "p.json", "Normalize"))(pixels, 0)


def test_an_unreadable_picture_is_reported_once_and_never_replaced(tmp_path, caplog):
    write_classes(tmp_path, red=4, blue=4)
    (tmp_path / "blue/1.png").write_bytes(b"no")
    labelled, seen = read_split(tmp_path, Labelled), []
    for batch in batches(labelled):
        red, _, blue = batch["pixels"].float().mean((1, 2)).T
        assert torch.equal(red > blue, batch["labels"][:, 0] == labelled.classes.index("red"))
        seen += batch["index"].tolist()
    assert sorted(seen) == sorted([0, 2, 3, 4, 5, 6, 7] * 2)
    assert caplog.text.count("blue/1.png") == 1


def test_balancing_repeats_rare_classes_and_pictures_grow():
    labelled = Labelled.from_pairs((str(index), "rare" if index < 4 else "usual") for index in range(104))
    source = LabelledPictures(labelled, vmt.create("vit_ti16", depth=1).processor, balance=True, start_size=0.5)
    assert (source.class_shares() * len(source)).round().tolist() == [20, 100]
    assert [source.size_at(progress)[0] for progress in (0, 0.4, 0.75, 1)] == [96, 160, 224, 224]


@pytest.mark.parametrize("room", [0, 1 << 40])
def test_a_large_batch_comes_in_parts_and_needs_no_shared_memory(room, colours, monkeypatch):
    def no_room(*_):
        raise OSError("No space left on device")

    source = LabelledPictures(read_split(colours, Labelled), vmt.create("vit_ti16", depth=1).processor, Augmentation())
    expected = next(Data(source, source, 50).training(0, 0, 1, 0))
    monkeypatch.setattr(loader, "shutil", SimpleNamespace(disk_usage=lambda _: SimpleNamespace(free=room)))
    if not room:
        monkeypatch.setattr(torch.UntypedStorage, "_share_fd_cpu_", no_room)
    monkeypatch.setattr(loader, "DataLoader", partial(loader.DataLoader, timeout=30))
    found = next(Data(source, source, 50).training(0, 0, 1, 2))
    assert found.keys() == expected.keys()
    assert all(torch.equal(found[name], expected[name]) for name in found)
