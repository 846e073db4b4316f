"""A row leads to its own picture or to none, whatever is missing or renamed."""

import os
import random
import shutil
from pathlib import Path

import pytest

from tests.data.trees import read, tree, write
from vmt import VmtError
from vmt.data.formats.hints import Hints
from vmt.data.formats.recognise import find_splits
from vmt.data.labelled import Labelled


def listing(*rows):
    return "\n".join(["path,label", *rows])


@pytest.mark.parametrize(
    "cell",
    [
        r"C:\Users\Shop\Pictures\mugs\CAFÉ 1.JPG",
        r'"""\\server\share\mugs\café 1.jpg"""',
        "/Users/shop/mugs/cafe\u0301 1.jpg",
        "file:///D:/mugs/caf%C3%A9%201.jpg",
        "https://shop.test/mugs/caf%C3%A9%201.jpg?v=2",
        "s3://bucket/mugs/café 1.jpg",
        "/data/local-files/?d=mugs/caf%C3%A9%201.jpg",
        "./Mugs/café 1",
    ],
)
def test_paths_from_another_machine_are_found(cell, tmp_path):
    path = write(tree(tmp_path, ["photos/mugs/café 1.jpg"]), {"t.csv": listing(f"{cell},mug")})
    assert read(path) == {"photos/mugs/café 1.jpg": ["mug"]}


def test_a_missing_mug_does_not_make_mugs_of_plates(tmp_path):
    names = [f"{kind}/{number}.jpg" for kind in ("mugs", "plates") for number in (1, 2, 3)]
    rows = (f"C:/Shop/{name},{name[0]}".replace("/", "\\") for name in names)
    path = write(tree(tmp_path, names[1:]), {"t.csv": listing(*rows)})
    assert read(path) == {name: [name[0]] for name in names}


@pytest.mark.parametrize(
    ("pictures", "cell", "root"),
    [
        ("test_images/1.jpg", "1.jpg", "test_images"),
        ("masks/1.jpg", "1.jpg", "masks"),
        ("images/1.jpg", r"C:\batch2\1.jpg", "images"),
        ("images/1.jpg train/1.jpg", "1.jpg", "train"),
        ("a/1.jpg", "../input/cats/1.jpg", "a"),
    ],
)
def test_a_folder_that_is_not_plainly_meant_needs_root(pictures, cell, root, tmp_path):
    path = write(tree(tmp_path, pictures), {"train.csv": listing(f"{cell},cat")})
    with pytest.raises(VmtError, match=f"--root.*{root}|{root}.*--root"):
        read(path)
    assert read(path, root=tmp_path / root) == {f"{root}/1.jpg": ["cat"]}


@pytest.mark.parametrize(
    ("train", "val"), [("train", "valid"), ("train_images", "val_images"), ("images/train", "images/val")]
)
def test_each_split_has_its_own_folder(train, val, tmp_path):
    tree(tmp_path, f"{train}/1.jpg {train}/2.jpg {val}/1.jpg")
    path = write(tmp_path, {"all.csv": "path,label,split\n1.jpg,a,train\n2.jpg,b,train\n1.jpg,c,val\n2.jpg,d,val"})
    expected = {
        "train": {f"{train}/1.jpg": ["a"], f"{train}/2.jpg": ["b"]},
        "val": {f"{val}/1.jpg": ["c"], f"{val}/2.jpg": ["d"]},
    }
    assert read(path) == expected
    shutil.rmtree(tmp_path / val)
    for table, root in ((path, None), (path, tmp_path / train), (shutil.copy(path, tmp_path / "train.csv"), None)):
        with pytest.raises(VmtError, match="--root"):
            read(table, root=root)


def test_root_does_not_lead_a_validation_table_into_the_training_pictures(tmp_path):
    write(tree(tmp_path, "a/1.jpg val/1.jpg"), {"train.csv": listing("1.jpg,cat"), "val.csv": listing("1.jpg,dog")})
    with pytest.raises(VmtError, match="lead to the same files"):
        read(tmp_path / "train.csv", val=tmp_path / "val.csv", root=tmp_path / "a")


def test_a_name_that_fits_two_files_or_another_rows_file_is_not_taken(tmp_path):
    tree(tmp_path, "1.jpg 1.png a.jpg")
    with pytest.raises(VmtError, match="could be .*1.jpg"):
        read(write(tmp_path, {"t.csv": listing("1,cat")}))
    assert read(write(tmp_path, {"t.csv": listing("A.jpg,cat", "a.jpg,dog")})) == {"A.jpg": ["cat"], "a.jpg": ["dog"]}


def test_a_table_beside_or_inside_its_pictures_folder(tmp_path):
    write(tree(tmp_path, "shop/images/1.jpg"), {"shop/annotations/t.csv": listing("images/1.jpg,cat")})
    assert read(tmp_path / "shop/annotations/t.csv") == {"../images/1.jpg": ["cat"]}
    assert read(write(tmp_path, {"shop/t.csv": listing("shop/images/1.jpg,cat")})) == {"images/1.jpg": ["cat"]}


def scenario(folder, draws):
    """A table whose labels name the files that they are for, among namesakes, with some files and folders lost."""
    splits = draws.choice([["train"], ["train", "val"], ["train", "val", "test"]])
    home = draws.choice(["", "images/", "photos/", "{split}/", "{split}_images/", "images/{split}/"])
    groups = draws.choice([[""], ["mugs/", "plates/"], ["2023/a/", "2024/a/"]])
    start = draws.choice(["", "", "./", "C:/Shop/", "/mnt/disk/", "https://shop.test/i/"])
    suffix, with_home, files, rows = draws.choice([".jpg", ".jpg", ".JPG", ""]), draws.random() < 0.3, [], []
    for place, split in enumerate(splits):
        first = 0 if "{split}" in home else 10 * place
        for name in (f"{group}{number}" for group in groups for number in range(first, first + 4)):
            files.append(home.format(split=split) + name + ".jpg")
            cell = start + (files[-1][:-4] if with_home else name) + suffix
            rows.append((cell.replace("/", "\\") if start == "C:/Shop/" else cell, f"{files[-1]}!", split))
    decoys = draws.sample(["masks/", "old/", "backup/images/", "test_images/" * ("test" not in splits) or "raw/"], 2)
    for name in (
        *files,
        *(decoy + file.removeprefix(home.format(split="train")) for decoy in decoys for file in files),
    ):
        write(folder, {name: f"{name}!"})
    draws.shuffle(rows)
    if draws.random() < 0.5:
        write(folder, {"all.csv": "\n".join(["path,label,part", *map(",".join, rows)])})
    for split in splits if not (folder / "all.csv").exists() else ():
        write(folder, {f"{split}.csv": listing(*(f"{cell},{file}" for cell, file, its in rows if its == split))})
    harm = draws.choice([0, 1, 3, 8])
    for file in draws.sample(files, min(harm, len(files))):
        lost = folder / (file if draws.random() < 0.8 or "/" not in file else Path(file).parent)
        if lost.exists():
            lost.rename(lost.with_name(f"renamed {draws.random()}{lost.suffix}"))
    return harm


def test_no_label_is_ever_paired_with_another_file(tmp_path):
    read_whole = 0
    for seed in range(400):
        harm = scenario(folder := tmp_path / str(seed), random.Random(seed))
        data = folder / "all.csv" if (folder / "all.csv").exists() else folder
        try:
            splits = find_splits(data, Labelled, Hints(format="table"))
        except VmtError as error:
            assert "--root" in str(error), seed
            continue
        pairs = [
            (path, each.classes[row[0]])
            for each in splits.values()
            for path, row in zip(each.inputs, each.labels, strict=True)
        ]
        found = [(Path(path).read_text(), label) for path, label in pairs if os.path.isfile(path)]
        assert all(content == label for content, label in found), seed
        assert harm or len(found) == len(pairs), seed
        read_whole += not harm
    assert read_whole > 70  # of about 100 that lost nothing, so the test does not pass by refusing


def test_no_arrangement_of_a_table_moves_a_label(tmp_path):
    for number in range(12):
        write(tmp_path, {f"{number}.jpg": str(number)})
    accepted = 0
    for seed in range(300):
        draws = random.Random(seed)
        numbers, suffix = draws.sample(range(12), 8), draws.choice([".jpg", ""])
        columns = {
            draws.choice(["image", "File Name", "Name", "Foto"]): [f"{number}{suffix}" for number in numbers],
            draws.choice(["label", "Class", "Category"]): [f"is {number}, really" for number in numbers],
        }
        others = {"ID": range(8), "": range(8), "rank": range(1, 9), "note": ["see, here"] * 8, "width": [48] * 8}
        columns |= {name: list(map(str, others[name])) for name in draws.sample(sorted(others), draws.randint(0, 4))}
        order, delimiter = draws.sample(list(columns), len(columns)), draws.choice(",;\t|")
        rows = [order, *zip(*(columns[name] for name in order), strict=True)]
        lines = [delimiter.join(f'"{cell}"' if "," in cell else cell for cell in row) for row in rows]
        title = draws.choice([[], ["Our pictures"], ["Our pictures, sorted; by class", ""]])
        try:
            found = read(write(tmp_path, {"t.csv": draws.choice(["\n", "\r\n"]).join(title + lines)}))
        except VmtError as error:
            assert "--columns" in str(error) and not suffix, seed
            continue
        assert found == {f"{number}.jpg": [f"is {number}, really"] for number in numbers}, seed
        accepted += 1
    assert accepted > 200
