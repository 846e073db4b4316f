"""Each page's examples run in order, in a folder that has small stand-ins for the files that they name."""

import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import openpyxl
import pytest

from tests.helpers import ROOT, photos, write_classes
from vmt.apps.evaluation import EVALUATORS
from vmt.data.inputs.kind import INPUTS
from vmt.data.samples import shapes
from vmt.data.text_samples import number_pairs
from vmt.models import PRESETS
from vmt.models.base import FAMILIES
from vmt.nn.layers import KERNELS, MIXERS
from vmt.nn.positions import POSITIONS

PAGES = {str(page.relative_to(ROOT)): page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
BLOCKS = {name: re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.S) for name, page in PAGES.items()}
ELSEWHERE = ("make", "pip", "torchrun")  # .ci/run and tests/train/test_parallel.py run these


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    (folder / "photos").mkdir()
    for number, name in enumerate(("cat.jpg", "a.jpg", "b.jpg", "photos/cat.jpg", "photos/dog.jpg")):
        photos()[number % 2].save(folder / name)
    pictures = sorted(write_classes(folder / "flowers", red=5, blue=5).glob("*/*"))
    write_classes(folder / "animals", seed=1, green=5, grey=5)
    rows = [("Product Photo", "Description"), *((str(path), f"a {path.parent.name} mug") for path in pictures)]
    (folder / "captions.csv").write_text("\n".join(map(",".join, rows)))
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(folder / "products.xlsx")
    shutil.copytree(shapes(), folder / "my-boxes", ignore=lambda _, names: [it for it in names if "005" < it < "999"])
    pairs = number_pairs(60)
    (folder / "multi30k").mkdir()
    for name in ("multi30k/train.en", "english.txt", "reviews.txt", "shakespeare.txt", "book.txt"):
        (folder / name).write_text("\n".join(pairs.sources))
    (folder / "multi30k/train.de").write_text("\n".join(pairs.targets))
    labelled = (f"{text}\t{number % 2}" for number, text in enumerate(pairs.sources))
    (folder / "reviews.tsv").write_text("\n".join(["text\tlabel", *labelled]))
    return folder


@pytest.fixture
def place(stock, tmp_path, monkeypatch):
    shutil.copytree(stock, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)
    monkeypatch.setattr("vmt.train.ewc._BATCHES", 2)
    registries = [(each, dict(each)) for each in (KERNELS, MIXERS, POSITIONS, PRESETS, FAMILIES, INPUTS, EVALUATORS)]
    yield
    for plugin in ("mine", "waves"):
        sys.modules.pop(plugin, None)
    for registry, before in registries:
        registry.clear()
        registry.update(before)
    shutil.rmtree(tmp_path)  # tuned models are large


def run_line(line, cli, monkeypatch):
    words = shlex.split(re.sub(r"^python recipes/(\w+)\.py", r"vmt train \1", line).partition(" > ")[0], comments=True)
    if words[0] == "export":
        monkeypatch.setenv(*words[1].split("="))
    elif words[0] not in ELSEWHERE:
        assert words[0] == "vmt"
        done = cli(*words[1:], *{"train": ["--epochs", 1], "serve": ["--port", 0]}.get(words[1], []))
        assert done.status == 0, f"{line}: {done.err}"


@pytest.mark.hub
@pytest.mark.parametrize("page", [name for name in BLOCKS if BLOCKS[name]])
def test_the_examples_run(page, place, cli, monkeypatch, capsys):
    for language, example in BLOCKS[page]:
        if language == "sh":
            for line in example.replace("\\\n", "").replace(" && ", "\n").splitlines():
                run_line(line, cli, monkeypatch)
        elif named := re.match(r"# (\w+\.py)\n", example):
            Path(named[1]).write_text(example)
        else:
            exec(example, {})
            assert bool(capsys.readouterr().out) == ("print(" in example)


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    page = PAGES[name]
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_reference_is_up_to_date():
    assert PAGES["docs/api.md"].read_text() == runpy.run_path(ROOT / "docs/reference.py")["page"]()


def test_each_recipe_has_a_page_and_the_folders_page_has_each_key(clip_folder):
    assert {path.stem for path in ROOT.glob("recipes/*.py")} == {path.stem for path in ROOT.glob("docs/recipes/*.md")}
    keys = json.loads((clip_folder / "card.json").read_text())
    assert not [key for key in keys if f"`{key}`" not in PAGES["docs/model-folder.md"].read_text()]
