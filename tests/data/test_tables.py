"""Tables that were not made for vmt: free headers, several sheets, and paths from another machine."""

import pickle
from pathlib import Path

import openpyxl
import pytest

from tests.helpers import python, write_classes, write_picture
from vmt import VmtError
from vmt.data.captioned import find_captioned, has_captions, read_captioned
from vmt.data.formats.box_layouts import box_splits
from vmt.data.formats.corpora import find_labelled_texts
from vmt.data.formats.layouts import read_labelled
from vmt.data.formats.paths import PathResolver
from vmt.data.strings import Strings


def captions(data):
    return [(Path(data.paths[picture]).name, data.captions[caption]) for picture, caption in data.pairs]


@pytest.mark.parametrize(
    "content",
    [
        "Product Photo,Product Description\na.jpg,a mug",
        "ID,Title,Image width,Description (EN),Description length,Image URL\n7,Mug,640,a mug,5,https://shop.test/a.jpg?v=2",
        'Our photo list, with description\nSKU,"Long\ndescription",Bild\n7,a mug,a.jpg',
        "sep=;\nSKU;mainImage;itemDescription\n7;a.jpg;a mug",
        "Photo,Image,Set,Title\nyes,a.jpg,tableware,a mug",
        "Bild;Beschreibung\na.jpg;a mug",
    ],
)
def test_columns_are_found_by_their_words_and_content(content, tmp_path):
    (tmp_path / "t.csv").write_text(content)
    assert captions(read_captioned(tmp_path / "t.csv")) == [("a.jpg", "a mug")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Photo,Short description,Long description\na.jpg,x,y", "'Short description' and 'Long description'"),
        ("Image 1,Image 2,Caption\na.jpg,b.jpg,x", "two columns for the path"),
        ("Nr,Bild,Beschreibung\n1,a.jpg,x", "it has 'Nr', 'Bild', 'Beschreibung'"),
        ("path,split\na.jpg,train", "no header row"),
    ],
)
def test_unclear_columns_are_named(content, message, tmp_path):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(VmtError, match=message):
        read_captioned(tmp_path / "t.csv")


def test_the_first_visible_sheet_with_the_columns_is_read_and_merged_cells_are_filled(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    for name, label in (("old", "wrong"), ("new", "mugs")):
        sheet = book.create_sheet(name)
        for row in (["Category", "Photo"], [label, "a.jpg"], [None, "b.jpg"], ["pans", "c.jpg"]):
            sheet.append(row)
        sheet.merge_cells("A2:A3")
    book["old"].sheet_state = "hidden"
    book.save(tmp_path / "t.xlsx")
    data = read_labelled(tmp_path / "t.xlsx")
    assert [data.classes[label] for label in data.labels[:, 0]] == ["mugs", "mugs", "pans"]


@pytest.mark.parametrize(
    "cell",
    [
        r"C:\Users\Shop\Pictures\mugs\CAFÉ 1.JPG",
        r'"\\server\share\mugs\café 1.jpg"',
        "/Users/shop/mugs/cafe\u0301 1.jpg",
        "file:///D:/mugs/caf%C3%A9%201.jpg",
        "mugs/café 1",
    ],
)
def test_paths_from_another_machine_are_found(cell, tmp_path):
    picture = write_picture(tmp_path / "Product Photos/mugs/café 1.jpg", 0)
    assert PathResolver(tmp_path / "t.csv")(cell) == str(picture)


@pytest.mark.parametrize("start", ["", "C:/old/"])
def test_a_missing_picture_is_never_replaced_by_its_namesake(start, tmp_path):
    for name in ("cats/1.jpg", "dogs/2.jpg", "2.jpg", "other/cats/2.jpg"):
        write_picture(tmp_path / name, 0)
    resolve = PathResolver(tmp_path / "t.csv")
    assert [resolve(f"{start}cats/{n}.jpg") for n in (1, 2)] == [f"{tmp_path}/cats/{n}.jpg" for n in (1, 2)]


@pytest.mark.parametrize("form", ["column", "tables", "folders"])
def test_captions_keep_their_splits(form, tmp_path):
    splits = {"train": "a", "dev": "b", "test": "c"}
    if form == "column":
        rows = "".join(f"{name}.jpg,{name},{split}\n" for split, name in splits.items())
        (tmp_path / "all.csv").write_text("image,caption,split\n" + rows)
    for split, name in splits.items() if form != "column" else ():
        if form == "tables":
            (tmp_path / f"{split}.csv").write_text(f"image,caption\n{name}.jpg,{name}")
        else:
            write_picture(tmp_path / split / f"{name}.jpg", 0).with_suffix(".txt").write_text(name)
    assert has_captions(tmp_path)
    found = {split: list(data.captions) for split, data in find_captioned(tmp_path).items()}
    assert found == {"train": ["a"], "val": ["b"], "test": ["c"]}
    assert list(read_captioned(tmp_path).captions) == ["b"]


def test_credits_beside_class_folders_are_not_captions(tmp_path):
    (write_classes(tmp_path, red=1, blue=1) / "credits.csv").write_text("file,description\nred/0.png,mine")
    assert not has_captions(tmp_path)


def test_labelled_texts_keep_their_splits(tmp_path):
    (tmp_path / "t.csv").write_text("Customer review,Label,Split\ngood,1,train\nbad,0,val\nodd,,test")
    found = find_labelled_texts(tmp_path / "t.csv")
    assert {split: list(data.inputs) for split, data in found.items()} == {"train": ["good"], "val": ["bad"]}


@pytest.mark.parametrize(
    "paths",
    [
        "path: ../data\ntrain: [images/first, images/second]\nval: held.txt",
        "train:\n- ../data/images/first\n- ..\\data\\images\\second\nval: ../data/images/third",
    ],
)
def test_a_yolo_description_says_where_its_splits_are(paths, tmp_path):
    for name in ("first", "second", "third"):
        write_picture(tmp_path / f"data/images/{name}/{name}.jpg", 0)
        (tmp_path / f"data/labels/{name}").mkdir(parents=True)
        (tmp_path / f"data/labels/{name}/{name}.txt").write_text("0 .5 .5 .2 .2")
    (tmp_path / "data/held.txt").write_text("./images/third/third.jpg\n")
    (description := tmp_path / "settings/set.yaml").parent.mkdir()
    description.write_text(f"{paths}\nnames: [cat]")
    splits = box_splits(description)
    found = {split: ([Path(path).stem for path in data.paths], len(data.objects)) for split, data in splits.items()}
    assert found == {"train": (["first", "second"], 2), "val": (["third"], 1)}
    description.write_text(f"{paths}-gone\nnames: [cat]")
    with pytest.raises(VmtError, match="a path for val that has no pictures"):
        box_splits(description)


def test_strings_reach_a_spawned_worker_whole():
    for texts in ([], ["", "ça", "\udcff"]):
        assert list(pickle.loads(pickle.dumps(Strings(texts)))) == texts


def test_checking_data_imports_no_torch(colours):
    code = "import sys, vmt.apps.cli as cli; cli.dispatch(['check', sys.argv[1]]); print('torch' in sys.modules)"
    assert python(code, colours).endswith("False\n")


def test_a_spare_copy_never_takes_the_place_of_a_split(tmp_path):
    (tmp_path / "train.csv").write_text("image,text,label\na.jpg,new,1")
    (tmp_path / "train.old.csv").write_text("image,text,label\na.jpg,old,1")
    assert list(find_labelled_texts(tmp_path)["train"].inputs) == ["new"]
    assert list(find_captioned(tmp_path)["train"].captions) == ["new"]
