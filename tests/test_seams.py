"""What lets a new family, input or task be added without touching the rest."""

import ast
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import vmt
from tests.helpers import ROOT
from vmt.apps.evaluation import EVALUATORS
from vmt.data.inputs.kind import INPUTS
from vmt.models import PRESETS
from vmt.models.base import FAMILIES, Config, Model
from vmt.nn.layers import MIXERS


def names_below(base):
    return {name for each in base.__subclasses__() for name in (each.__name__, *names_below(each))}


def questions_about_families(source):
    """The lines that test an object's class against a model's or a config's, or compare a family's name."""
    kinds = names_below(Model) | names_below(Config)
    for node in ast.walk(ast.parse(source)):
        text = ast.unparse(node) if isinstance(node, ast.Call | ast.Compare | ast.MatchClass) else ""
        asks = re.match(r"(isinstance|issubclass|type)\(", text) or isinstance(node, ast.MatchClass)
        by_name = isinstance(node, ast.Compare) and re.search(r"\.family\b", text)
        if by_name or (asks and kinds & set(re.findall(r"\w+", text))):
            yield text


def test_only_models_and_foreign_layouts_ask_for_a_family():
    for question in (
        "isinstance(m, int | CLIP)",
        "type(m) is vit.ViT",
        "m.config.family == 'x'",
        "isinstance(c, SwinConfig)",
    ):
        assert list(questions_about_families(question)) == [question]
    files = [path for folder in ("vmt", "recipes") for path in (ROOT / folder).rglob("*.py")]
    others = [path for path in files if not re.match("vmt/(models|hub/formats)/", path.relative_to(ROOT).as_posix())]
    assert not [(path.name, each) for path in others for each in questions_about_families(path.read_text())]


@pytest.fixture
def waves(tmp_path, monkeypatch):
    """The two Python blocks of the manual's page: the plugin, as a file, and the script that uses it."""
    plugin, script = re.findall(r"```python\n(.*?)```", (ROOT / "docs/custom-task.md").read_text(), re.S)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("waves.py").write_text(plugin)
    Path("script.py").write_text(script)
    registries = [(each, dict(each)) for each in (INPUTS, MIXERS, PRESETS, FAMILIES, EVALUATORS)]
    yield
    sys.modules.pop("waves", None)
    for registry, before in registries:
        registry.clear()
        registry.update(before)


def test_a_kind_of_input_a_mixer_and_a_task_from_outside(waves, cli):
    found = runpy.run_path("script.py")
    assert found["predicted"].item() == pytest.approx(found["waves"].frequency(found["path"]), abs=0.3)
    model = vmt.load("run/best")
    assert (model.inputs, type(model.stack.blocks[0]["mixer"].branch).__name__) == (("wave",), "Neighbours")

    Path("waves/val/2_broken.txt").write_text("1 2 3")
    done = cli("eval", "waves/val", "--model", "run/best", "--json")
    assert (done.status, done.lines[0]["count"]) == (1, 32)
    assert done.lines[0]["error"] < 0.2  # guessing the mean is off by 1.25


def test_a_classifier_of_another_kind_works_in_the_commands(waves, cli, monkeypatch):
    import waves as plugin

    class Sorter(plugin.Tuner):
        abilities = ("classify",)

        def __init__(self, config):
            super().__init__(config)
            self.update_card(labels=["low", "high"], label_ids=["low", "high"])

        def forward(self, waves):
            return torch.stack((-waves.mean(1), waves.mean(1)), 1)

    monkeypatch.setattr(plugin.TunerConfig, "build", lambda config: Sorter(config))
    model = vmt.create("tuner_micro")
    vmt.save(model, "model")
    for name, level in (("low/a", -1), ("high/b", 1), ("high/c", -1)):
        Path("d", name).parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(f"d/{name}.txt", np.full(64, level))
    lines = cli("classify", "d", "--model", "model", "--json").lines
    assert [(line["path"], line["labels"][0]["label"]) for line in lines] == [
        ("d/high/b.txt", "high"),
        ("d/high/c.txt", "low"),
        ("d/low/a.txt", "low"),
    ]
    assert cli("eval", "d", "--model", "model", "--json").lines[0]["top1"] == pytest.approx(2 / 3)


def test_a_model_that_nothing_scores_is_not_taken_for_a_classifier(tmp_path, cli):
    vmt.save(vmt.create("gpt_tiny", depth=1), tmp_path / "gpt")
    done = cli("eval", tmp_path, "--model", tmp_path / "gpt")
    assert (done.status, "which `vmt eval` cannot score" in done.err) == (2, True)
