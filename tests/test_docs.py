import re

import pytest

from tests.helpers import ROOT, photos
from vmt.nn.layers import KERNELS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {page.name: found for page in PAGES if (found := re.findall(r"```python\n(.*?)```", page.read_text(), re.S))}


@pytest.mark.hub
@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("vmt.nn.layers.KERNELS", dict(KERNELS))
    (tmp_path / "photos").mkdir()
    for name in ("cat.jpg", "photos/cat.jpg"):
        photos()[0].save(name)
    for example in EXAMPLES[page]:
        exec(example, {})
        assert bool(capsys.readouterr().out) == ("print(" in example)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            assert anchor in [
                title.lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", target.read_text())
            ]
