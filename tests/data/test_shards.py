import shutil

import numpy as np
import pytest

import vmt
from vmt.data.captioned import read_captioned
from vmt.data.formats.layouts import find_splits
from vmt.data.io.members import shard_of
from vmt.data.sources import pictures


def test_shards_hold_what_was_written(shards, colours):
    splits = find_splits(shards)
    assert {name: len(each) for name, each in splits.items()} == {"train": 45, "val": 15}
    for path, (label,) in zip(splits["val"].inputs, splits["val"].labels, strict=True):
        *_, colour, name = path.split("/")
        assert splits["val"].classes[label] == colour
        assert vmt.read_image(path).tobytes() == vmt.read_image(colours / colour / name).tobytes()
    captioned = read_captioned(shards / "train-{0..1}.tar")
    assert (len(captioned), sorted(captioned.captions)[0]) == (30, "so blue, ça")


@pytest.mark.parametrize("damage", ["cut in a file", "cut at a header", "header", "empty", "gone"])
def test_damage_is_reported_and_the_rest_is_used(damage, shards, tmp_path, caplog):
    folder = shutil.copytree(shards, tmp_path / "d")
    shard, content = folder / "train-1.tar", (folder / "train-1.tar").read_bytes()
    header = content.index(b"ustar", len(content) // 2) // 512 * 512
    broken = content[:header] + b"x" * 512 + content[header + 512 :]
    shard.write_bytes(
        {"cut in a file": content[: header - 700], "cut at a header": content[:header], "header": broken}.get(
            damage, b""
        )
    )
    if damage == "gone":
        shard.unlink()
    for _ in range(2):  # the second time, from the cached listing
        caplog.clear()
        train = find_splits(folder / "train-{0..2}.tar")["train"]
        assert "train-1.tar is damaged" in caplog.text
        assert 30 + (damage not in ("empty", "gone")) <= len(train) < 45
        assert all(vmt.read_image(path).size == (48, 40) for path in train.inputs)


def test_an_epoch_reads_a_few_shards_at_a_time(shards, monkeypatch):
    monkeypatch.setattr(pictures, "_SHARDS_AT_ONCE", 1)
    source = pictures.Pictures(find_splits(shards)["train"].inputs, vmt.create("vit_micro").processor)
    plan = source.plan(15, np.random.default_rng(0))
    assert sorted(np.concatenate(plan)) == list(range(45))
    assert [len({shard_of(source.paths[index]) for index in batch}) for batch in plan] == [1, 1, 1]
