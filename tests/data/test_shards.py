import io
import shutil
import tarfile

import numpy as np
import pytest

import vmt
from tests.data.trees import read
from tests.helpers import noise
from vmt.data.captioned import Captioned
from vmt.data.formats.recognise import find_splits, read_split
from vmt.data.io.blocks import BLOCK
from vmt.data.labelled import Labelled
from vmt.data.sources import pictures
from vmt.data.strings import Strings


def test_shards_hold_what_was_written(shards, colours):
    splits = find_splits(shards, Labelled)
    assert {name: len(each) for name, each in splits.items()} == {"train": 45, "val": 15}
    for path, (label,) in zip(splits["val"].inputs, splits["val"].labels, strict=True):
        *_, colour, name = path.split("/")
        assert splits["val"].classes[label] == colour
        assert vmt.read_image(path).tobytes() == vmt.read_image(colours / colour / name).tobytes()
    captioned = read_split(shards / "train-{0..1}.tar", Captioned)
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
        train = find_splits(folder / "train-{0..2}.tar", Labelled)["train"]
        assert f"train-1.tar is {'missing' if damage == 'gone' else 'damaged'}" in caplog.text
        assert 30 + (damage not in ("empty", "gone")) <= len(train) < 45
        assert all(vmt.read_image(path).size == (48, 40) for path in train.inputs)


def test_few_blocks_are_open_at_a_time_and_batches_still_mix_them(monkeypatch):
    monkeypatch.setattr(pictures, "_BLOCKS_AT_ONCE", 20)
    paths = Strings(f"{number // 500}.tar#{number % 500 * BLOCK // 10}+9/a.jpg" for number in range(2000))
    source = pictures.Pictures(paths, vmt.create("vit_micro").processor)
    order = source.shuffled(np.random.default_rng(0))
    assert sorted(order) == list(range(2000))
    steps = np.argsort(order).reshape(200, 10)  # when each block's pictures come
    assert max(((steps.min(1) <= step) & (step <= steps.max(1))).sum() for step in range(2000)) <= 20
    assert np.mean([len(set(batch // 10)) for batch in order.reshape(-1, 20)]) > 10
    assert (source.shuffled(np.random.default_rng(1))[:100] // 10).tolist() != (order[:100] // 10).tolist()


def write_shard(path, members):
    """A member whose content is a number is the picture of that seed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in members:
            stream = io.BytesIO(content if isinstance(content, bytes) else str(content).encode())
            if isinstance(content, int):
                noise(content).save(stream := io.BytesIO(), "PNG")
            (member := tarfile.TarInfo(name)).size = len(stream.getvalue())
            archive.addfile(member, io.BytesIO(stream.getvalue()))
    return path


def seeds_and_notes(data, **hints):
    seeds = {noise(seed).tobytes(): seed for seed in range(4)}
    folder = data if data.is_dir() else data.parent
    return [(seeds[vmt.read_image(folder / path).tobytes()], *notes) for path, notes in read(data, **hints).items()]


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ([("0.depth.png", 1), ("0.jpg", 0), ("0.cls", "cat")], [(0, "cat")]),
        ([("0.input.jpg", 0), ("0.output.cls", "cat")], [(0, "cat")]),
        ([("a.1.jpg", 0), ("a.1.txt", "one"), ("a.2.jpg", 1), ("a.2.txt", "two")], [(0, "one"), (1, "two")]),
        ([("0.jpg", 0), ("0.cls", "cat"), ("0.jpg", 1), ("0.cls", "dog")], [(0, "cat"), (1, "dog")]),
        ([("0.jpg", 0), ("1.jpg", 1), ("1.cls", "dog"), ("0.CLS", "cat")], [(0, "cat"), (1, "dog")]),
        ([("0.jpg", 0), ("0.json", '{"label": ["cat", "dog"]}')], [(0, "cat", "dog")]),
        ([("0.jpg", 0), ("0.json", '{"caption": ["a", "b"], "url": "u"}')], [(0, "a", "b")]),
        ([("__MACOSX/0.jpg", 1), ("0.jpg", 0), ("0.txt", "猫".encode("utf-16"))], [(0, "猫")]),
    ],
)
def test_each_sample_has_its_own_picture(members, expected, tmp_path):
    assert seeds_and_notes(write_shard(tmp_path / "s.tar", members)) == expected


def test_what_a_shard_leaves_open_is_asked(tmp_path):
    shard = write_shard(tmp_path / "s.tar", [("0.left.jpg", 0), ("0.right.jpg", 1), ("0.json", b'{"kind": "caf\xe9"}')])
    with pytest.raises(vmt.VmtError, match="--columns path=left.jpg"):
        read(shard)
    with pytest.raises(vmt.VmtError, match="0.json, line 1.*--encoding"):
        read(shard, columns="path=right.jpg label=kind")
    assert seeds_and_notes(shard, columns="path=right.jpg label=kind", encoding="cp1252") == [(1, "café")]


def test_samples_that_lack_a_part_are_named(tmp_path, caplog):
    members = [("0.jpg", 0), ("0.json", "{broken"), ("1.cls", "cat"), ("2.jpg", 2), ("2.cls", "dog")]
    assert seeds_and_notes(write_shard(tmp_path / "s.tar", members)) == [(2, "dog")]
    assert "no picture: 1.cls" in caplog.text
    assert "0.jpg" in caplog.text


def test_shards_in_a_folder_for_each_split(tmp_path):
    for seed, split in enumerate(("train", "test")):
        write_shard(tmp_path / split / "0.tar", [("s0.webp", seed), ("s0.cls", "1")])
    (tmp_path / "classnames.txt").write_text("cat\ndog \n")
    assert {split: list(each.values()) for split, each in read(tmp_path).items()} == {
        "train": [["dog"]],
        "test": [["dog"]],
    }
