"""Tables that were not made for vmt: their forms, their columns, and what their cells say."""

import io
import json
import random

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

import vmt
from tests.data.trees import described, read, tree, write
from tests.helpers import noise, python
from vmt import VmtError
from vmt.data.captioned import Captioned
from vmt.data.formats.corpora import find_labelled_texts, read_running_text
from vmt.data.formats.hints import Hints
from vmt.data.formats.recognise import find_splits, read_split
from vmt.data.labelled import Labelled

CLEAN = "path,label\nin/a.png,café\nin/b.png,NA\nin/c.png,007\n"
ROWS = [dict(zip(("path", "label"), line.split(","), strict=True)) for line in CLEAN.split()[1:]]
FORMS = {
    "clean.csv": CLEAN,
    "accents apart.csv": CLEAN.replace("é", "e\u0301\xa0\u200b"),
    "semicolons.csv": CLEAN.replace(",", ";"),
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "bars.txt": CLEAN.replace(",", " | "),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "header case.csv": CLEAN.replace("path,label", " File Name ,LABEL"),
    "blank rows.csv": CLEAN.replace("\n", "\n\n,\n"),
    "title.csv": f"My photos; all of them, sorted\n\n{CLEAN}",
    "title of known words.csv": f"Category,Animals\n{CLEAN}",
    "total.csv": CLEAN + "Total,3\n",
    "joined.csv": CLEAN.replace("in/b", "path,label\nin/b"),
    "backslashes.csv": CLEAN.replace("/", "\\"),
    "no header.csv": CLEAN.partition("\n")[2],
    "no header, turned.csv": "café;in/a.png\nNA;in/b.png\n007;in/c.png",
    "unknown headers.csv": CLEAN.replace("path,label", "Bild,Art"),
    "other columns.csv": ",label,path,\n0,café,in/a.png,\n1,NA,in/b.png,\n2,007,in/c.png,\n",
    "quoted.csv": "\n".join('"' + line.replace(",", '", "') + '"' for line in CLEAN.split()),
    "utf-16.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "lines.jsonl": "\r\n\r\n".join(map(json.dumps, ROWS)).encode("utf-8-sig"),
    "lines.json": "\n".join(map(json.dumps, ROWS)),
    "records.json": json.dumps(ROWS, indent=1),
}


@pytest.fixture
def table(tmp_path):
    """Writes a table beside a.jpg, b.jpg, c.jpg and 1.jpg to 3.jpg."""
    tree(tmp_path, "a.jpg b.jpg c.jpg 1.jpg 2.jpg 3.jpg")
    return lambda content, name="t.csv": write(tmp_path, {name: content})


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_table_reads_alike(name, tmp_path):
    path = write(tree(tmp_path, "in/a.png in/b.png in/c.png"), {name: FORMS[name]})
    assert read(path) == read(tmp_path) == {"in/a.png": ["café"], "in/b.png": ["NA"], "in/c.png": ["007"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,label\na.jpg,cat\nb.jpg,\n", "line 3: the label is empty"),
        ("path,label\na.jpg,cat,dog\n", "line 2: more cells"),
        ('path,label\na.jpg,"cat\nb.jpg,dog\n', "line 2: a quote mark"),
        ("path,label\n", "no rows"),
        ("path,label\na.jpg,", "the column 'label' is empty"),
        ("path,label\na.jpg,#N/A", "line 2: the label is a formula's error"),
        ("path,cat,dog\na.jpg,1,0\nb.jpg,,1", "line 3: the label is empty"),
        ("path,label\na.jpg,['a' 'b' ... 'z']", "not a whole list"),
        ("", "no rows"),
        ("path,label,split\na.jpg,cat,0\n", "line 2: unknown split '0'.*split=none"),
        ("path,label,usage\na.jpg,cat,train\nb.jpg,cat,holdout", "line 3: unknown split 'holdout'"),
        ("path,split\na.jpg,train", "--columns label=HEADER"),
        ("Nr,Bild,Art,Ort\n1,a.jpg,x,y", "it has 'Nr', 'Bild', 'Art', 'Ort'"),
        ("filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,48,40,cat,1,1,9,9", "boxes in a table"),
        ('image,label\na.jpg,"[{""x"": 1, ""rectanglelabels"": [""cat""]}]"', "such as boxes"),
        ("\n\na.jpg,1,1,9,9,cat\n", "RetinaNet"),
    ],
)
def test_a_faulty_table_says_where(content, message, table):
    with pytest.raises(VmtError, match=message):
        read(table(content))


@pytest.mark.parametrize(
    "content",
    [
        "Product Photo,Product Description\na.jpg,a mug",
        "ID,Title,Image width,Description (EN),Description length,Image\n7,Mug,640,a mug,5,a.jpg",
        'Our photo list, with description\nSKU,"Long\ndescription",Bild\n7,a mug,a.jpg',
        "sep=;\nSKU;mainImage;itemDescription\n7;a.jpg;a mug",
        "Photo,Image,Set,Title\nyes,a.jpg,tableware,a mug",
        "Bild;Beschreibung\na.jpg;a mug",
        "thumbnail,image,description,caption\nb.jpg,a.jpg,long,a mug",
    ],
)
def test_captions_are_found_by_their_headers(content, table):
    assert read(table(content), [Captioned]) == {"a.jpg": ["a mug"]}


@pytest.mark.parametrize(
    "content",
    [
        "ID,Name,Label\n1,3.jpg,cat",
        "id,label\n3,cat",
        ",id,label\n1,3,cat",
        "image_id,file_name,label\n1,3.jpg,cat",
        "image,filename,label\n3,3.jpg,cat",
        "id,SKU,label\n77,3,cat",
        "mask,image,label\n1.jpg,3.jpg,cat",
        "image,category,label\n3.jpg,animal,cat",
        "Photo,Price,Product Category\n3.jpg,5,cat",
    ],
)
def test_the_one_column_that_fits_is_taken(content, table):
    assert read(table(content)) == {"3.jpg": ["cat"]}


@pytest.mark.parametrize(
    ("content", "columns", "expected"),
    [
        ("ID,Name,Label\n1,3,cat", "path=Name", ["cat"]),
        ("Image 1,Image 2,Label\n1.jpg,3.jpg,cat", "path=2", ["cat"]),
        ("mask_file,name,label\n1.jpg,3.jpg,cat", "image=name", ["cat"]),
        ("image,class,category\n3.jpg,cat,animal", "label=class", ["cat"]),
        ("image,label,label\n3.jpg,cat,dog", "label=2", ["cat"]),
        ("3.jpg,cat,Paris", "path=1,label=2", ["cat"]),
        ("image,first,second\n3.jpg,cat,dog", "label=first label=second", ["cat", "dog"]),
        ("image,age,cat,dog\n3.jpg,48,1,0", "label=cat label=dog", ["cat"]),
        ("image,age,ant,cat,dog\n3.jpg,48,0,1,1", "label=ant..dog", ["cat", "dog"]),
        ("image,target,blurry\n3.jpg,1,0", "label=target", ["1"]),
        ("image,kind,size class\n3.jpg,cat,big\n1.jpg,cat,small\n2.jpg,dog,big", "label=kind", ["cat"]),
        ("Photo,Short description,Long description\n3.jpg,x,y", "caption=ShortDescription", ["x"]),
        ("image,label,is_valid\n3.jpg,cat,True", "split=none", ["cat"]),
    ],
)
def test_where_several_fit_the_user_chooses(content, columns, expected, table):
    with pytest.raises(VmtError, match="--columns"):
        read(table(content))
    assert read(table(content), columns=columns)["3.jpg"] == expected


def test_wrong_columns_are_refused(table):
    path = table("image,label\na.jpg,cat")
    for columns, message in (("label=kind", "no column 'kind'"), ("kind", "ROLE=HEADER"), ("colour=x", "unknown role")):
        with pytest.raises(VmtError, match=message):
            read(path, columns=columns)


@pytest.mark.parametrize("header", ["split", "data set", "Usage", "Teil", "category"])
@pytest.mark.parametrize("names", ["train valid test", "Training Dev PublicTest", "train2017 val2017 test2017"])
def test_a_split_column_is_known_by_its_cells(header, names, table):
    rows = (f"{picture}.jpg,train,{split}" for picture, split in zip("abc", names.split(), strict=True))
    path = table("\n".join([f"image,class,{header}", *rows]))
    assert read(path) == {
        split: {f"{it}.jpg": ["train"]} for it, split in zip("abc", ("train", "val", "test"), strict=True)
    }
    assert len(read(path, columns="label=class split=none")) == 3


def test_splits_come_from_flags_folders_tables_and_sheets(table, tmp_path):
    expected = {"train": {"a.jpg": ["x"]}, "val": {"b.jpg": ["y"]}}
    assert read(table("image,label,is_valid\na.jpg,x,False\nb.jpg,y,True"), columns="split=is_valid") == expected
    table("image,label\na.jpg,x", "train_labels.csv"), table("image,label,split\nb.jpg,y,train", "val_labels.csv")
    table("image,label\na.jpg,old", "train.old.csv"), table("image\nc.jpg", "test.csv")
    assert read(tmp_path) == expected
    book = openpyxl.Workbook()
    for name, row in (("Validation", ["b.jpg", "y"]), ("Train", ["a.jpg", "x"])):
        sheet = book.create_sheet(name)
        sheet.append(["image", "label"]), sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx") == expected
    tree(tmp_path, "train/1.jpg test/1.jpg")
    assert read(table("image,label\ntrain/1.jpg,x\ntest/1.jpg,y")).keys() == {"train", "test"}


def test_a_validation_table_is_never_passed_over(table, tmp_path):
    table("image,label\na.jpg,x", "train.csv"), table("image,kind,place\nb.jpg,x,Oslo", "val.csv")
    with pytest.raises(VmtError, match="val.csv has no column"):
        read(tmp_path)


def test_test_rows_without_labels_are_left_out_with_a_word(table, caplog):
    assert read(table("image,label,split\na.jpg,x,train\nb.jpg,,test")) == {"a.jpg": ["x"]}
    assert "left out the test split" in caplog.text


SEVERAL = {"a.jpg": ["fern", "moss"], "b.jpg": ["fern"], "c.jpg": ["moss", "reed"]}


@pytest.mark.parametrize(
    "cells",
    [
        ("moss; fern", "fern", "reed|moss"),
        ("['moss', 'fern']", "['fern']", "['reed', 'moss']"),
        ('["moss","fern"]', '["fern"]', '["reed","moss"]'),
        ("['moss' 'fern']", "['fern']", "['reed'\n 'moss']"),
        ("('moss', 'fern')", "('fern',)", "{'reed', 'moss'}"),
        ("[np.str_('moss'), np.str_('fern')]", "[np.str_('fern')]", 'c("reed", "moss")'),
        ("[moss, fern]", "[fern]", "[reed,moss]"),
        ('{"choices": ["moss", "fern"]}', "fern", '{"choices":["reed","moss"]}'),
    ],
)
def test_several_labels_in_a_cell(cells, table):
    rows = (f'{name}.jpg,"{cell.replace(chr(34), 2 * chr(34))}"' for name, cell in zip("abc", cells, strict=True))
    assert read(table("\n".join(["image,label", *rows]))) == SEVERAL


@pytest.mark.parametrize(("yes", "no"), [("1", "0"), (" 1", " 0"), ("1.0", "0.0"), ("TRUE", "FALSE"), ("x", "")])
def test_a_column_for_each_class(yes, no, table):
    rows = (
        ",".join([name, *(yes if it in SEVERAL[name] else no for it in ("fern", "moss", "reed")), no])
        for name in SEVERAL
    )
    assert read(table("\n".join(["filename, fern, moss, reed, price tag", *rows]))) == SEVERAL


def test_units_totals_and_remarks_are_no_samples(table, caplog):
    rows = "image,cat,dog,Remarks\n(file),(0 or 1),(0 or 1),\na.jpg,1,0,blurry\nb.jpg,1,1,\nc.jpg,0,1,\n1,0,1,\n,2,3,"
    assert read(table(rows)) == {"a.jpg": ["cat"], "b.jpg": ["cat", "dog"], "c.jpg": ["dog"], "1.jpg": ["dog"]}
    assert "line 2" in caplog.text and "line 7" in caplog.text


def test_labels_that_are_typed_alike_are_pointed_out(table, caplog):
    read(table("image,label\na.jpg,Cat\nb.jpg,cat.\nc.jpg,1\n1.jpg,1.0\n2.jpg,dog"))
    assert "different classes: '1', '1.0', 'Cat', 'cat.'\n" in caplog.text


def test_several_labels_in_rows_vectors_and_json(table, caplog):
    assert read(table("path,label\na.jpg,moss\nb.jpg,fern\nc.jpg,moss\na.jpg,fern\nc.jpg,reed\nb.jpg,fern")) == SEVERAL
    assert "3 rows name a picture again" in caplog.text
    lines = (json.dumps({"image": name, "labels": labels}) for name, labels in SEVERAL.items())
    assert read(table("\n".join(lines), "t.jsonl")) == SEVERAL
    assert read(table("image;label\na.jpg;[0, 1, 1]\nb.jpg;[1, 0, 0]")) == {"a.jpg": ["1", "2"], "b.jpg": ["0"]}


@pytest.mark.parametrize("content", ["image,cat,dog\na.jpg,1,0\nb.jpg,0,0", "image,tags\na.jpg,['cat']\nb.jpg,[]"])
def test_a_picture_may_have_none_of_the_labels(content, table):
    data = read_split(table(content), Labelled)
    assert (data.multi_label, data.classes, data.labels.max(1).tolist()) == (True, ["cat"], [0, -1])


@pytest.mark.parametrize(
    ("header", "cells", "separator"),
    [
        ("tags", ("clear water", "clear", "clear water road", "road water"), "space"),
        ("label", ("scab", "rust", "scab rust", "rust scab"), "space"),
        ("Target", ("16 0", "7 1", "5", "5"), "space"),
        ("label", ("cat", "dog", "cat,dog", "dog"), ","),
    ],
)
def test_spaces_that_may_part_labels_are_asked_about(header, cells, separator, table):
    names = ("a.jpg", "b.jpg", "c.jpg", "1.jpg")
    path = table("\n".join([f"image\t{header}", *map("\t".join, zip(names, cells, strict=True))]))
    with pytest.raises(VmtError, match=f"one label or several; give --separator {separator}"):
        read(path)
    assert list(read(path, separator="none").values()) == [[cell] for cell in cells]
    assert list(read(path, separator=separator).values()) == [sorted(it.replace(",", " ").split()) for it in cells]


def test_spaces_part_labels_that_come_in_both_orders(table):
    found = read(table("image,labels\na.jpg,moss fern\nb.jpg,fern moss\nc.jpg,fern\n1.jpg,moss"))
    assert found["a.jpg"] == found["b.jpg"] == ["fern", "moss"]


@pytest.mark.parametrize(
    "cells",
    [
        ("dog", "hot dog", "golden retriever", "tench, Tinca tinca"),
        ("tomato healthy", "tomato blight", "potato healthy", "potato blight"),
        ("[unknown]", "(none)", "a", "b"),
    ],
)
def test_ordinary_names_stay_whole(cells, table):
    rows = map("\t".join, zip(("a.jpg", "b.jpg", "c.jpg", "1.jpg"), cells, strict=True))
    assert list(read(table("\n".join(["image\tlabel", *rows]))).values()) == [[cell] for cell in cells]


def test_captions_stay_the_text_that_they_are(table, caplog):
    rows = (
        'Image;Caption\r\na.jpg;NA\r\nb.jpg;null\r\na.jpg;007\r\nc.jpg;\r\nb.jpg;"say ""hi"";\r\nthen go"\r\n1.jpg;[1]'
    )
    expected = {"a.jpg": ["NA", "007"], "b.jpg": ["null", 'say "hi";\nthen go'], "1.jpg": ["[1]"]}
    assert read(table(rows.encode("utf-8-sig"))) == expected
    assert "t.csv, line 5" in caplog.text
    for texts in (['"Stop" it says', '" half a quote', "fine"], ['" opens', "between", 'closes "']):
        content = "".join(f"{name}.jpg\t{text}\n" for name, text in zip("abc", texts, strict=True))
        assert list(read(table("image\tcaption\n" + content, "t.tsv")).values()) == [[text] for text in texts]
    lines = '{"file_name": "a.jpg", "text": 1.50}\n{"file_name": "b.jpg", "text": "null"}'
    assert read(table(lines, "t.jsonl")) == {"a.jpg": ["1.50"], "b.jpg": ["null"]}
    assert read(table('{"image": "a.jpg", "caption": ["one", "two"]}', "t.jsonl")) == {"a.jpg": ["one", "two"]}


def test_a_workbook_gives_what_its_csv_gives(table, tmp_path):
    rows = [["Image", "Description"], [1, 'Mug, 12" "tall"\nand blue; für Tee'], ["b.jpg", "007"], ["c.jpg", 2.5]]
    book = openpyxl.Workbook()
    for row in [["Products"], [], *rows[:2], [], *rows[2:]]:
        book.active.append([None, *row])
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx") == {"1.jpg": [rows[1][1]], "b.jpg": ["007"], "c.jpg": ["2.5"]}
    with pytest.raises(VmtError, match="not an Excel workbook"):
        read(table("image,caption", "t.xlsx"))


def test_the_first_visible_sheet_with_the_columns_is_read_and_merged_cells_are_filled(table, tmp_path, caplog):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    for name, label in (("old", "wrong"), ("new", "mugs"), ("more", "cups")):
        sheet = book.create_sheet(name)
        for row in (["Category", "Photo"], [label, "a.jpg"], [None, "b.jpg"], ["pans", "c.jpg"]):
            sheet.append(row)
        sheet.merge_cells("A2:A3")
    book["old"].sheet_state = "hidden"
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx") == {"a.jpg": ["mugs"], "b.jpg": ["mugs"], "c.jpg": ["pans"]}
    assert "left out the sheets 'more'" in caplog.text


def png(seed):
    noise(seed).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def write_parquet(path, features=None, **columns):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata=metadata), path, row_group_size=7)
    return path


def test_hugging_faces_parquet_with_pictures_inside(tmp_path):
    features = {"image": {"_type": "Image"}, "label": {"names": ["cat", "dog"], "_type": "ClassLabel"}}
    parts = {
        "train-00000-of-00002": range(300),
        "train-00001-of-00002": range(300, 303),
        "validation-00000-of-00001": [400],
    }
    for name, seeds in (parts | {"test-00000-of-00001": [500]}).items():
        images = [{"bytes": png(seed), "path": "same.png" if seed % 3 else None} for seed in seeds]
        labels = [-1 if seed == 500 else seed % 2 for seed in seeds]
        write_parquet(tmp_path / f"data/{name}.parquet", features, image=images, label=labels)
    write(tmp_path, {"README.md": "A data set"})
    splits = find_splits(tmp_path, Labelled)
    assert (splits.keys(), splits["train"].classes) == ({"train", "val"}, ["cat", "dog"])
    for seed in random.Random(0).sample(range(303), 303):
        assert vmt.read_image(splits["train"].inputs[seed]).tobytes() == noise(seed).tobytes()
        assert splits["train"].labels[seed, 0] == seed % 2


@pytest.mark.parametrize("wrap", [lambda it: [it], lambda it: {"feature": it, "_type": "Sequence"}])
def test_parquet_with_paths_and_lists_of_class_numbers(wrap, table, tmp_path):
    features = {"labels": wrap({"names": ["fern", "moss", "reed"], "_type": "ClassLabel"})}
    images = [{"bytes": None, "path": name} for name in SEVERAL]
    schema = pyarrow.struct({"bytes": pyarrow.binary(), "path": pyarrow.string()})
    columns = {"image": pyarrow.array(images, schema), "labels": [[1, 0], [0], [2, 1]], "vector": [[0.5]] * 3}
    assert read(write_parquet(tmp_path / "t.parquet", features, **columns)) == SEVERAL
    with pytest.raises(VmtError, match="not a Parquet file"):
        read(table("image,label", "t.parquet"))


def test_img2datasets_parquet(tmp_path, caplog):
    for shard in range(2):
        urls = [f"https://example.org/{shard}{row}.jpg" for row in range(2)]
        write_parquet(
            tmp_path / f"0000{shard}.parquet", caption=[f"kept {shard}", "lost"], url=urls, jpg=[png(shard), None]
        )
        write(tmp_path, {f"0000{shard}_stats.json": {"count": 2}})
    data = read_split(tmp_path, Captioned)
    assert list(described(data, tmp_path).values()) == [["kept 0"], ["kept 1"]]
    assert vmt.read_image(data.paths[1]).tobytes() == noise(1).tobytes()
    assert "00000.parquet, row 2" in caplog.text


def test_the_copy_of_a_parquet_files_pictures_follows_the_file_and_is_checked(tmp_path, monkeypatch):
    monkeypatch.setenv("VMT_CACHE", str(tmp_path / "cache"))

    def pixels():
        return vmt.read_image(read_split(tmp_path / "t.parquet", Labelled).inputs[0]).tobytes()

    for seed in (1, 2):
        write_parquet(tmp_path / "t.parquet", image=[png(seed)], label=["cat"])
        assert pixels() == noise(seed).tobytes()
    (copy,) = tmp_path.glob("cache/parquet/*.arrow")
    copy.write_bytes(copy.read_bytes().replace(png(2)[100:200], bytes(100)))
    assert pixels() == noise(2).tobytes()


def test_tables_of_texts(tmp_path):
    def texts(content, name="t.csv", **hints):
        found = find_labelled_texts(write(tmp_path, {name: content}), Hints(**hints))
        return {
            split: [
                (text, *(data.classes[at] for at in row if at >= 0))
                for text, row in zip(data.inputs, data.labels, strict=True)
            ]
            for split, data in found.items()
        }

    marked = "Customer review,Label,Teil\ngood,1,train\ngood,0,train\nsee a.jpg,a;b,val\nodd,,test"
    assert texts(marked) == {"train": [("good", "1"), ("good", "0")], "val": [("see a.jpg", "a;b")]}
    assert texts("id,comment_text,rude,spam\n7,hi,0,0\n8,buy!,1,1") == {"train": [("hi",), ("buy!", "rude", "spam")]}
    assert texts("1\tfine\n0\tdull", "t.tsv", columns=("label=1", "text=2")) == {
        "train": [("fine", "1"), ("dull", "0")]
    }
    assert texts('{"text": "a", "label": 1}', "t.jsonl") == {"train": [("a", "1")]}
    with pytest.raises(VmtError, match="--columns"):
        texts("1\tfine\n0\tdull", "t.tsv")


def test_running_text_in_records_is_their_text(tmp_path):
    assert (
        read_running_text(write(tmp_path, {"t.jsonl": '{"id": 1, "text": "a\\nb"}\n{"id": 2, "text": "c"}'}))
        == "a\nb\n\nc"
    )
    assert read_running_text(tmp_path / "t.jsonl", Hints(format="text")).startswith('{"id"')


def test_checking_data_imports_no_torch(colours):
    code = "import sys, vmt.apps.cli as cli; cli.dispatch(['check', sys.argv[1]]); print('torch' in sys.modules)"
    assert python(code, colours).endswith("False\n")
