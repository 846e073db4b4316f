"""Data sets as other tools write them, and folders that are structure and not classes."""

import json

import pytest

from tests.data.trees import read, tree, write
from vmt import VmtError
from vmt.data.boxed import Boxed
from vmt.data.captioned import Captioned
from vmt.data.formats.recognise import find_splits
from vmt.data.labelled import Labelled

LINE, CAT = "0 0.5 0.5 0.5 0.5\n", [("cat", 0.25, 0.25, 0.75, 0.75)]


def voc(name="cat", more=""):
    box = "<bndbox><xmin>12</xmin><xmax>36.0</xmax><ymin>10</ymin><ymax>30</ymax></bndbox>"
    part = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"
    size = "<size><width>48</width><height>40</height></size>"
    thing = f"<object>{part}<name>{name}</name>{more}{box}</object>"
    return f"<annotation><filename>stale.jpg</filename>{size}{thing}</annotation>"


def coco(name, categories=({"id": 1, "name": "cat"},), **image):
    note = {"id": 0, "image_id": 0, "category_id": 1, "bbox": [12, 10, 24, 20]}
    images = [{"id": 0, "file_name": name, "width": 48, "height": 40} | image]
    return {"images": images, "categories": list(categories), "annotations": [note]}


def for_splits(files, names=("train", "valid")):
    return {name.format(split): content for split in names for name, content in files.items()}


ROBOFLOW = [{"id": 0, "name": "cat", "supercategory": "none"}, {"id": 1, "name": "cat", "supercategory": "cat"}]
BOXES = {
    "Roboflow COCO": ("train/a.jpg valid/a.jpg", for_splits({"{}/_annotations.coco.json": coco("a.jpg", ROBOFLOW)})),
    "Roboflow YOLO": (
        "train/images/a_jpg.rf.1.jpg valid/images/a_jpg.rf.1.jpg",
        for_splits({"{}/labels/a_jpg.rf.1.txt": LINE})
        | {"data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 1\nnames: ['cat']"},
    ),
    "Roboflow Darknet": ("train/a.jpg valid/a.jpg", for_splits({"{}/a.txt": LINE, "{}/_darknet.labels": "cat"})),
    "Roboflow VOC": ("train/a.jpg valid/a.jpg", for_splits({"{}/a.xml": voc()})),
    "CVAT COCO": (
        "images/Train/a.jpg images/Validation/a.jpg",
        for_splits({"annotations/instances_{}.json": coco("a.jpg")}, ("Train", "Validation")),
    ),
    "CVAT Ultralytics": (
        "images/Train/a.jpg images/Validation/a.jpg",
        for_splits({"labels/{}/a.txt": LINE.replace("\n", " 17")}, ("Train", "Validation"))
        | {"Train.txt": "data/images/Train/a.jpg", "Validation.txt": "data/images/Validation/a.jpg"}
        | {"data.yaml": "path: .\nTrain: Train.txt\nValidation: Validation.txt\nnames:\n  0: cat\n"},
    ),
    "CVAT YOLO 1.1": (
        "obj_train_data/a.jpg obj_valid_data/a.jpg",
        for_splits({"obj_{}_data/a.txt": LINE})
        | {"train.txt": "data/obj_train_data/a.jpg", "valid.txt": "data/obj_valid_data/a.jpg", "obj.names": "cat\n"}
        | {"obj.data": "classes = 1\ntrain = data/train.txt\nvalid = data/valid.txt\nnames = data/obj.names"},
    ),
    "COCO": (
        "train2017/a.jpg val2017/a.jpg",
        for_splits({"annotations/instances_{}2017.json": coco("a.jpg")}, ("train", "val")),
    ),
    "VOC": (
        "VOC2012/JPEGImages/a.jpg VOC2012/JPEGImages/b.jpg VOC2012/SegmentationClass/a.png",
        {"VOC2012/Annotations/a.xml": voc(), "VOC2012/Annotations/b.xml": voc()}
        | {
            f"VOC2012/ImageSets/Main/{name}.txt": ids
            for name, ids in {"train": "a", "val": "b", "trainval": "a\nb", "cat_val": "b 1"}.items()
        },
    ),
    "shouting YOLO": (
        "Images/train/1.JPG Images/val/1.JPG",
        for_splits({"Labels/{}/1.TXT": LINE.encode("utf-16")}, ("train", "val")) | {"Classes.TXT": "cat"},
    ),
}


@pytest.mark.parametrize("name", BOXES)
def test_exports_of_boxes_keep_their_splits(name, tmp_path, cli):
    pictures, files = BOXES[name]
    write(tree(tmp_path, pictures), files)
    train, val = pictures.split()[:2]
    assert read(tmp_path) == {"train": {train: CAT}, "val": {val: CAT}}
    assert cli("check", tmp_path).status == 0
    with pytest.raises(VmtError, match="has boxes, which are for a detector"):
        read(tmp_path, [Labelled])


@pytest.mark.parametrize(
    "files",
    [
        {"result.json": coco("images/0123abcd-a.jpg", width=None, height=None)},
        {"result.json": coco("images\\1/0123abcd-a.jpg")},
        {"result.json": coco("..\\..\\label-studio\\media\\upload\\4\\0123abcd-a.jpg")},
        {
            "labels/0123abcd-a.txt": "3" + LINE[1:],
            "classes.txt": "cat",
            "notes.json": {"categories": [{"id": 3, "name": "cat"}]},
        },
        {"Annotations/0123abcd-a.xml": voc()},
    ],
)
def test_label_studios_boxes(files, tmp_path):
    write(tree(tmp_path, "images/0123abcd-a.jpg"), files)
    assert read(tmp_path) == {"images/0123abcd-a.jpg": CAT}


def test_label_studios_choices(tmp_path):
    rows = '"annotation_id","annotator","choice","created_at","id","image","lead_time"\n'
    rows += '1,1,"Cat","2024",2,"/data/upload/1/0123abcd-a.jpg",1.5\n'
    rows += '2,1,"{""choices"":[""Cat"",""Dog""]}","2024",1,"/data/upload/1/4567abcd-b.jpg",2'
    write(
        tree(tmp_path, "images/0123abcd-a.jpg images/4567abcd-b.jpg images/1.jpg images/2.jpg"), {"project.csv": rows}
    )
    assert read(tmp_path) == {"images/0123abcd-a.jpg": ["Cat"], "images/4567abcd-b.jpg": ["Cat", "Dog"]}


@pytest.mark.parametrize(
    ("shape", "line", "fault"),
    [
        ("kpt_shape: [2, 3]", "0 .5 .5 .5 .5 .1 .1 2 .9 .9 2", None),
        ("kpt_shape: [2, 2]", "0 .5 .5 .5 .5 .1 .1 .9 .9", None),
        ("", "0 .25 .25 .75 .25 .75 .75 .25 .75", None),
        ("kpt_shape: [3, 3]", "0 .5 .5 .5 .5 .1 .1 2", "by kpt_shape"),
        ("", "0 .5 .5 .5 .5 .1 .1 2 .9 .9 2", "state their kpt_shape"),
        ("", "0 0,5 0,5 0,5 0,5", "could not convert"),
    ],
)
def test_key_points_are_not_a_polygon(shape, line, fault, tmp_path):
    write(tree(tmp_path, "images/a.jpg"), {"labels/a.txt": line, "data.yaml": f"train: images\nnames: [cat]\n{shape}"})
    assert read(tmp_path) == {"images/a.jpg": [] if fault else CAT}
    assert [fault in each for each in find_splits(tmp_path, Boxed)["train"].faults] == [True] * bool(fault)


@pytest.mark.parametrize(
    "paths",
    [
        "path: ../data\ntrain: [images/first, images/second]\nval: held.txt",
        "train:\n- ../data/images/first\n- ..\\data\\images\\second\nval: ../data/images/third",
    ],
)
def test_a_yolo_description_says_where_its_splits_are(paths, tmp_path):
    names = [f"data/images/{name}/a.jpg" for name in ("first", "second", "third")]
    write(tree(tmp_path, names), {name.replace("images", "labels")[:-3] + "txt": LINE for name in names})
    description = write(
        tmp_path, {"data/held.txt": "./images/third/a.jpg\n", "settings/set.yaml": f"{paths}\nnames: [cat]"}
    )
    first, second, third = (f"../{name}" for name in names)
    assert read(description) == {"train": {first: CAT, second: CAT}, "val": {third: CAT}}
    description.write_text(f"{paths}-gone\nnames: [cat]")
    with pytest.raises(VmtError, match="a path for val that has no pictures"):
        read(description)


def test_yolo_labels_are_never_lost_without_a_word(tmp_path):
    files = {
        "labels/train/a.txt": LINE,
        "labels/train/renamed.txt": LINE,
        "labels/train/c.txt": b"\xff\0\1",
        "labels/val/a.txt": LINE,
    }
    write(tree(tmp_path, "images/train/a.jpg images/train/b.jpg images/train/c.jpg images/val/a.jpg"), files)
    train = find_splits(tmp_path, Boxed)["train"]
    assert (len(train), train.classes) == (2, ["0"])
    assert ["c.txt, line 1" in train.faults[0], "renamed.txt has boxes" in train.faults[1]] == [True, True]
    write(tmp_path, {"labels/train/classes.txt": "cat\ndog", "labels/val/classes.txt": "dog\ncat"})
    with pytest.raises(VmtError, match="number the classes differently"):
        read(tmp_path)
    (tmp_path / "labels/val").rename(tmp_path / "labels/valid")
    with pytest.raises(VmtError, match="no val picture has a label file"):
        read(tmp_path)


def test_what_voc_and_coco_mark_is_kept(tmp_path, caplog):
    files = {"v/a.xml": voc(more="<difficult>1</difficult>"), "v/b.xml": voc()[:-9], "v/gone.xml": voc()}
    write(tree(tmp_path, "v/a.jpg v/b.jpg v/c.jpg a.jpg"), files)
    data = find_splits(tmp_path / "v", Boxed)["train"]
    assert (len(data), data.objects[0, 6], len(data.faults)) == (1, 1, 2)
    assert "no XML file" in caplog.text
    content = coco("a.jpg")
    content["annotations"][0]["attributes"] = {"rotation": 90}
    assert read(write(tmp_path, {"c.json": content})) == {"a.jpg": [("cat", 0.292, 0.2, 0.708, 0.8)]}
    content["annotations"][0]["bbox"] = [0.1, 0.1, 0.5, 0.5]
    with pytest.raises(VmtError, match="where COCO has pixels"):
        read(write(tmp_path, {"c.json": content}))


def karpathy(**more):
    entries = zip("abcd", ("train", "restval", "val", "test"), strict=True)
    return {
        "images": [
            {"filename": f"{it}.jpg", "split": split, "sentences": [{"raw": it}], **more} for it, split in entries
        ]
    }


def coco_captions(name):
    return {"images": [{"id": 9, "file_name": f"{name}.jpg"}], "annotations": [{"image_id": 9, "caption": f"{name}\n"}]}


SPLIT_UP = "train/a.jpg train/b.jpg dev/c.jpg test/d.jpg"
CAPTIONS = {
    "column": (
        "a.jpg b.jpg c.jpg d.jpg",
        {"all.csv": "image,caption,split\na.jpg,a,train\nb.jpg,b,train\nc.jpg,c,dev\nd.jpg,d,test"},
    ),
    "tables": (
        "a.jpg b.jpg c.jpg d.jpg",
        {
            "train.csv": "image,text\na.jpg,a\nb.jpg,b",
            "dev.csv": "image,text\nc.jpg,c",
            "test.csv": "image,text\nd.jpg,d",
        },
    ),
    "text files": (SPLIT_UP, {"train/a.txt": "a\n\n", "train/b.jpg.txt": "b", "dev/c.TXT": "c", "test/d.txt": "d"}),
    "image folder": (
        SPLIT_UP,
        {
            "train/metadata.csv": "file_name,text\na.jpg,a\nb.jpg,b",
            "dev/metadata.jsonl": '{"file_name": "c.jpg", "text": "c"}',
        }
        | {"test/metadata.csv": "file_name,text\nd.jpg,d"},
    ),
    "one metadata file": (
        SPLIT_UP,
        {"metadata.csv": "\n".join(["file_name,text", *(f"{it},{it[-5]}" for it in SPLIT_UP.split())])},
    ),
    "Karpathy": ("images/a.jpg images/b.jpg images/c.jpg images/d.jpg", {"dataset.json": karpathy()}),
    "Karpathy's COCO": (
        "val2014/a.jpg val2014/b.jpg val2014/c.jpg val2014/d.jpg",
        {"dataset_coco.json": karpathy(filepath="val2014")},
    ),
}


@pytest.mark.parametrize("name", CAPTIONS)
def test_exports_of_captions_keep_their_splits(name, tmp_path):
    pictures, files = CAPTIONS[name]
    write(tree(tmp_path, pictures), files)
    a, b, c, d = pictures.split()
    expected = {"train": {a: ["a"], b: ["b"]}, "val": {c: ["c"]}, "test": {d: ["d"]}}
    assert read(tmp_path) == read(tmp_path, [Captioned]) == expected


def test_cocos_folder_has_captions_and_boxes(tmp_path):
    for split, name in (("train", "a"), ("val", "b")):
        files = {f"captions_{split}2017.json": coco_captions(name), f"instances_{split}2017.json": coco(f"{name}.jpg")}
        write(tree(tmp_path, f"{split}2017/{name}.jpg") / "annotations", files)
    assert read(tmp_path)["val"] == {"val2017/b.jpg": CAT}
    assert read(tmp_path, [Captioned])["val"] == {"val2017/b.jpg": ["b"]}
    assert read(tmp_path / "annotations/captions_val2017.json") == {"../val2017/b.jpg": ["b"]}


def test_img2datasets_files(tmp_path):
    for shard in ("00000", "00001"):
        files = {
            f"{shard}/0.txt": shard,
            f"{shard}/0.json": {"key": "0"},
            f"{shard}.parquet": "",
            f"{shard}_stats.json": {},
        }
        write(tree(tmp_path, f"{shard}/0.jpg"), files)
    assert read(tmp_path) == {"00000/0.jpg": ["00000"], "00001/0.jpg": ["00001"]}
    assert isinstance(find_splits(tmp_path, Captioned)["train"], Captioned)
    with pytest.raises(VmtError, match="structure"):
        read(tmp_path, [Labelled])


def test_roboflows_table_of_classes_in_each_split(tmp_path):
    rows = "filename, Unlabeled, cat, price tag\na.jpg, 0, 1, 1\nb.jpg, 1, 0, 0"
    write(tree(tmp_path, "train/a.jpg train/b.jpg valid/a.jpg valid/b.jpg"), for_splits({"{}/_classes.csv": rows}))
    assert read(tmp_path)["val"] == {"valid/a.jpg": ["cat", "price tag"], "valid/b.jpg": []}


def test_tiny_imagenet(tmp_path):
    tree(
        tmp_path, "train/n01443537/images/a.JPEG train/n01629819/images/b.JPEG val/images/val_0.JPEG test/images/t.JPEG"
    )
    write(
        tmp_path, {"val/val_annotations.txt": "val_0.JPEG\tn01629819\t0\t0\t9\t9\n", "words.txt": "n01443537\tgoldfish"}
    )
    write(tmp_path, {"train/n01443537/n01443537_boxes.txt": "a.JPEG\t0\t0\t9\t9", "wnids.txt": "n01629819\nn01443537"})
    found = read(tmp_path)
    assert (found.keys(), found["val"]) == ({"train", "val"}, {"val/images/val_0.JPEG": ["n01629819"]})
    assert list(found["train"].values()) == [["n01443537"], ["n01629819"]]


@pytest.mark.parametrize(
    ("train", "other", "split"),
    [
        ("seg_train/seg_train", "seg_test/seg_test", "test"),
        ("Training Set", "Validation Set", "val"),
        ("archive/data/trainset", "archive/data/testset", "test"),
        ("train2017", "val2017", "val"),
        ("TRAIN", "eval", "val"),
    ],
)
def test_split_folders_by_other_names(train, other, split, tmp_path):
    names = [f"{part}/{kind}/0.jpg" for part in (train, other) for kind in ("cat", "dog")]
    expected = [{name: [name[-9:-6]] for name in pair} for pair in (names[:2], names[2:])]
    assert read(tree(tmp_path, names)) == dict(zip(("train", split), expected, strict=True))


@pytest.mark.parametrize(
    "classes", ["bus car train", "invalid valid", "test_tube train_station", "mask no_mask", "drawings photos", "cat"]
)
def test_classes_that_sound_like_structure_are_classes(classes, tmp_path):
    assert read(tree(tmp_path, [f"{name}/0.jpg" for name in classes.split()])) == {
        f"{it}/0.jpg": [it] for it in classes.split()
    }


@pytest.mark.parametrize(
    "folders", ["images masks", "JPEGImages SegmentationClass", "rgb depth", "cat dog test", "cat dog val/cat"]
)
def test_structure_is_not_taken_for_classes_unless_asked(folders, tmp_path):
    tree(tmp_path, [f"{name}/0.jpg" for name in folders.split()])
    with pytest.raises(VmtError, match="--format classes"):
        read(tmp_path)
    assert read(tmp_path, format="classes") == {f"{it}/0.jpg": [it.partition("/")[0]] for it in folders.split()}


@pytest.mark.parametrize(
    ("pictures", "word"),
    [
        ("a/masks/0.png", "a/masks"),
        ("no_label/0.jpg", "no_label"),
        ("loose.jpg", "loose.jpg"),
        ("b/raw.CR2", "raw.CR2"),
    ],
)
def test_what_is_left_out_of_class_folders_is_named(pictures, word, tmp_path, caplog):
    write(tree(tmp_path, "a/images/0.jpg b/0.jpg"), {pictures: ""})
    assert read(tmp_path) == {"a/images/0.jpg": ["a"], "b/0.jpg": ["b"]}
    assert word in caplog.text


def test_two_folders_for_one_split_are_refused(tmp_path):
    with pytest.raises(VmtError, match="could each be the val split"):
        read(tree(tmp_path, "train/a/0.jpg val/a/0.jpg validation/a/0.jpg"))


def test_a_table_beside_class_folders(tmp_path):
    by_folder = {"a/1.jpg": ["a"], "b/2.jpg": ["b"]}
    write(
        tree(tmp_path, list(by_folder)),
        {"credits.csv": "file,description\na/1.jpg,mine", "README.txt": "caf\xe9".encode("cp1252")},
    )
    assert read(tmp_path) == by_folder
    (tmp_path / "credits.csv").unlink()
    write(tmp_path, {"labels.csv": "file,label\n1.jpg,a\n2.jpg,b"})
    assert read(tmp_path) == by_folder
    write(tmp_path, {"labels.csv": "file,label,set\na/1.jpg,a,train\nb/2.jpg,b,test"})
    assert read(tmp_path).keys() == {"train", "test"}
    write(tmp_path, {"labels.csv": "file,label\na/1.jpg,cat\nb/2.jpg,dog"})
    with pytest.raises(VmtError, match="--format table or --format folders"):
        read(tmp_path)
    assert read(tmp_path, format="folders") == by_folder
    assert read(tmp_path, format="table") == {"a/1.jpg": ["cat"], "b/2.jpg": ["dog"]}


@pytest.mark.parametrize(
    ("name", "file", "content"),
    [
        ("CVAT's own XML", "annotations.xml", "<?xml version='1.0'?><annotations><image name='a.jpg'/></annotations>"),
        ("LabelMe", "images/a.json", {"shapes": [], "imagePath": "a.jpg"}),
        ("Create ML", "_annotations.createml.json", [{"image": "a.jpg", "annotations": [{"coordinates": {"x": 1}}]}]),
        (
            "Label Studio's full JSON",
            "export.json",
            [{"id": 1, "annotations": [{"result": []}], "data": {"image": "a.jpg"}}],
        ),
        ("YOLO Keras", "images/_annotations.txt", "a.jpg 1,1,9,9,0"),
        ("KITTI", "labels/a.txt", "Car" + " 0.5" * 14),
        (
            "PaliGemma",
            "annotations.jsonl",
            json.dumps({"image": "a.jpg", "prefix": "detect", "suffix": "<loc0001> cat"}),
        ),
        ("TFRecord", "train.tfrecord", ""),
        ("a compressed archive", "train.tar.gz", ""),
        ("spaces between its columns", "train.txt", "images/a.jpg 3\n"),
    ],
)
def test_a_format_that_is_not_read_is_named(name, file, content, tmp_path):
    path = write(tree(tmp_path, "images/a.jpg"), {file: content})
    for data in (tmp_path, path):
        with pytest.raises(VmtError, match=f"{name}.*vmt does not read"):
            read(data)
