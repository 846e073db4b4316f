"""Test pictures are never trained on, however the data marks them, and near misses of known layouts are refused."""

import io
import json
import tarfile

import pytest

from tests.data.test_exports import LINE, voc
from tests.data.trees import read, tree, write
from vmt import VmtError
from vmt.data.boxed import Boxed
from vmt.data.formats.hints import Hints
from vmt.data.formats.recognise import find_splits
from vmt.data.splits import labelled_splits

PETS = "cat/a.jpg cat/b.jpg dog/a.jpg dog/b.jpg"
IN_TWO = {"train": ["cat/a.jpg", "dog/a.jpg"], "test": ["cat/b.jpg", "dog/b.jpg"]}
A_AND_B = {"train": ["images/a.jpg"], "test": ["images/b.jpg"]}
MARKED = {
    "lists beside classes": (PETS, {"train.txt": "cat/a.jpg\ndog/a.jpg", "test.txt": "cat/b.jpg\ndog/b.jpg"}, IN_TWO),
    "only a list of test pictures": (PETS, {"meta/test.txt": "cat/b\r\ndog/b\r\n"}, IN_TWO),
    "another machine's list": (PETS, {"test_list.txt": "C:\\pets\\cat\\b.jpg 0\nC:\\pets\\dog\\b.jpg 1"}, IN_TWO),
    "a listed file is missing": (
        "cat/a.jpg cat/b.jpg dog/c.jpg",
        {"test.txt": "cat/b.jpg\ncat/c.jpg"},
        {"train": ["cat/a.jpg", "dog/c.jpg"], "test": ["cat/b.jpg"]},
    ),
    "splits inside classes": (
        "cat/train/a.jpg cat/test/b.jpg dog/train/a.jpg",
        {},
        {"train": ["cat/train/a.jpg", "dog/train/a.jpg"], "test": ["cat/test/b.jpg"]},
    ),
    "YOLO without a description": (
        "images/a.jpg images/b.jpg",
        {"labels/a.txt": LINE, "labels/b.txt": LINE, "train.txt": "images/a.jpg", "test.txt": "./images/b.jpg"},
        A_AND_B,
    ),
    "VOC without Main": (
        "images/a.jpg images/b.jpg",
        {"Annotations/a.xml": voc(), "Annotations/b.xml": voc(), "ImageSets/train.txt": "a", "ImageSets/test.txt": "b"},
        A_AND_B,
    ),
}


@pytest.mark.parametrize("name", MARKED)
def test_splits_are_found_wherever_they_are_marked(name, tmp_path):
    pictures, files, wanted = MARKED[name]
    data = tree(tmp_path / "test/d", pictures)  # a folder above the data is no split
    write(data, files | {"README": ""})
    assert {split: list(each) for split, each in read(data).items()} == wanted
    assert sorted(read(data, columns="split=none")) == sorted(pictures.split())


def test_a_shards_samples_may_name_their_split(tmp_path):
    picture = (tree(tmp_path, "a.jpg") / "a.jpg").read_bytes()
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for split in ("train", "test"):
            for suffix, content in (("jpg", picture), ("json", json.dumps({"label": split, "split": split}).encode())):
                member = tarfile.TarInfo(f"{split}.{suffix}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    found = read(tmp_path / "a.tar")
    assert {split: list(each.values()) for split, each in found.items()} == {"train": [["train"]], "test": [["test"]]}
    assert len(read(tmp_path / "a.tar", columns="split=none")) == 2
    with pytest.raises(VmtError, match="no 'part' of train"):
        read(tmp_path / "a.tar", columns="split=part")


def test_a_lone_test_split_is_trained_on_only_if_it_is_named(tmp_path):
    data = tree(tmp_path / "d", [f"{number}.jpg" for number in range(8)])
    table = write(data, {"test.csv": "file,label\n" + "".join(f"{number}.jpg,{number % 2}\n" for number in range(8))})
    with pytest.raises(VmtError, match="no training split, only test"):
        labelled_splits(data, None, 0)
    assert len(labelled_splits(table, None, 0).train) == 6
    assert len(labelled_splits(data, None, 0, Hints(columns=("split=none",))).train) == 6


ABC = "a.jpg b.jpg c.jpg"
REFUSED = {
    "others in .*extra": (
        "train/a.jpg test/b.jpg extra/c.jpg",
        {"l.csv": "file,label\ntrain/a.jpg,x\ntest/b.jpg,y\nextra/c.jpg,x"},
    ),
    "is in the train list too": (PETS, {"train.txt": "cat/a.jpg", "test.txt": "cat/a.jpg"}),
    "a.jpg could be": (PETS, {"test.txt": "a.jpg"}),
    "several labels for one folder": (PETS, {"cat/metadata.csv": "file_name,label\na.jpg,young\nb.jpg,old"}),
    "line 2: a stray quote": (ABC, {"l.csv": 'file,note,label\na.jpg,",x\nb.jpg,ok,y\nc.jpg,",y'}),
    "train beside test1": ("train/cat.0.jpg test1/0.jpg", {}),
    "several data sets": ("07/JPEGImages/a.jpg 12/JPEGImages/a.jpg", {"07/Annotations/a.xml": voc()}),
    "KITTI": ("training/image_2/0.png testing/image_2/0.png", {"training/label_2/0.txt": "Car" + " 1.5" * 14}),
    "a label is absent": (ABC, {"l.csv": "ImageID,LabelName,Confidence\na,cat,1\na,dog,0\nb,dog,1"}),
    "row.names=FALSE": (ABC, {"l.tsv": '"file"\t"label"\n"1"\t"a.jpg"\t"x"\n"2"\t"b.jpg"\t"y"'}),
    "orient='records'": (ABC, {"l.json": {"file": {"0": "a.jpg"}, "label": {"0": "x"}}}),
    "--columns path=HEADER": (
        "train/a.jpg test/b.jpg",
        {"labels.csv": "id,breed\na,x", "sample.csv": "id,x,y\nb,0.5,0.5"},
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_near_miss_is_refused_with_its_cause(message, tmp_path):
    pictures, files = REFUSED[message]
    write(tree(tmp_path, pictures), files | {"README": ""})
    with pytest.raises(VmtError, match=message):
        read(tmp_path)


def test_minus_one_is_no_unless_zero_is_there_too(tmp_path):
    table = write(tree(tmp_path, ABC), {"l.csv": "image_id,Bald,Young\na.jpg,1,-1\nb.jpg,-1,-1\nc.jpg,1,1"})
    assert read(table, columns="label=Bald..Young") == {"a.jpg": ["Bald"], "b.jpg": [], "c.jpg": ["Bald", "Young"]}
    table.write_text(table.read_text().replace("c.jpg,1", "c.jpg,0"))
    with pytest.raises(VmtError, match="-1 beside 0"):
        read(table, columns="label=Bald..Young")


def test_check_counts_a_missing_part_as_a_fault(tmp_path, cli):
    write(tree(tmp_path, ABC), {"l-00000-of-00002.csv": "file,label\na.jpg,x\nb.jpg,y"})
    done = cli("check", tmp_path, "--json")
    assert (done.status, [line["kind"] for line in done.lines]) == (1, ["class", "class", "incomplete"])


def test_dividing_boxes_does_not_repeat_their_faults(tmp_path):
    files = {"labels/a.txt": LINE + "0 0.5", "labels/b.txt": LINE, "train.txt": "a.jpg", "val.txt": "b.jpg"}
    write(tree(tmp_path, "images/a.jpg images/b.jpg"), files)
    splits = find_splits(tmp_path, Boxed)
    assert {split: len(each.faults) for split, each in splits.items()} == {"train": 1, "val": 0}
