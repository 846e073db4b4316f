"""A recipe's file says what runs."""

import importlib
import json
import re
import runpy
from pathlib import Path

import pytest

import vmt
from recipes import language_model, vit_imagenet
from tests.helpers import history
from vmt.tasks.text.training import TextSettings
from vmt.train.recipe import Defaults, Recipe
from vmt.train.settings import Settings
from vmt.train.stepper import Stepper

RECIPES = sorted(it for it in (Path(__file__).parents[2] / "recipes").glob("*.py") if "Defaults(" in it.read_text())


class Started(Exception):
    pass


def edited(recipe, folder, **values):
    """The `main` of a copy in which each set of defaults has these values."""
    text = recipe.read_text()
    for name, value in values.items():
        text, count = re.subn(rf"(?m)^    {name}=.*$", f"    {name}={value},", text)
        assert count
    (folder / "copy.py").write_text(text)
    return runpy.run_path(folder / "copy.py")["main"]


def stored(run):
    return json.loads((run / "run.json").read_text())["settings"]


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_a_value_edited_in_a_copy_is_what_runs(recipe, tmp_path, monkeypatch, caplog):
    def first_step(stepper, batch):
        raise Started(stepper.settings.epochs, 3e-4 in stepper._peaks)

    monkeypatch.setattr(Stepper, "take", first_step)
    with pytest.raises(Started) as started, caplog.at_level("INFO", "vmt"):
        edited(recipe, tmp_path, lr="3e-4", epochs=5)(["--out", str(tmp_path / "run")])
    assert started.value.args == (5, True)
    assert (stored(tmp_path / "run")["lr"], stored(tmp_path / "run")["epochs"]) == (3e-4, 5)
    assert re.search(r"settings, from the .*epochs 5.*lr 0.0003", caplog.text)


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_help_has_each_literal_default(recipe, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    module = importlib.import_module(f"recipes.{recipe.stem}")
    with pytest.raises(SystemExit):
        module.main(["--help"])
    shown = " ".join(capsys.readouterr().out.replace("│", "").split())
    for each in module.RECIPE.defaults:
        lr = each.values["lr"]
        assert ("computed" if callable(lr) else f"{lr:g}") in re.search(r"--lr FLOAT.*?\)", shown)[0]
        assert f"{each.name}: {each.about}" in shown


def settings(flags, samples):
    return vit_imagenet.RECIPE.settings(vit_imagenet.RECIPE.parse(flags.split()), samples=samples)


def test_at_imagenets_scale_the_published_settings_hold():
    config = settings("--data imagenet", 1_281_167)
    assert (config.epochs, config.batch_size, config.lr, config.warmup, config.mixup) == (90, 1024, 1e-3, 10_000, 0.2)


def test_a_flag_counts_even_where_it_equals_another_sets_value():
    assert [settings(f"--data d --epochs {epochs}", 500_000).randaugment for epochs in (89, 90, 91)] == [7, 7, 7]
    config = settings("--data d --no-balance --average 0 --optimizer adamw", 500)
    assert (config.balance, config.average, config.optimizer) == (False, 0, "adamw")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rate=1", "unknown setting.*'rate'"),
        ("seed=1", "give it as a flag"),
        ("parallel='zero'", "--parallel must be ddp or fsdp, not zero"),
        ("accumulate=1.5", "--accumulate must be a whole number"),
        ("checkpointing='no'", "--checkpointing must be True or False"),
    ],
)
def test_a_value_that_would_be_ignored_is_refused(line, message, tmp_path):
    with pytest.raises(vmt.VmtError, match=message):
        edited(RECIPES[-1], tmp_path, weight_decay=f"0.1, {line}")([])


def test_a_run_resumes_under_the_defaults_that_it_began_with(colours, tmp_path, monkeypatch, caplog):
    def flags(out, more="--epochs 2 --batch-size 8"):
        return f"--data {colours} --model vit_micro --set depth=1 --save-every 1 --out {tmp_path / out} {more}".split()

    def until_step_three(stepper, batch, take=Stepper.take):
        if stepper.step == 3:
            raise Started
        return take(stepper, batch)

    older = edited(RECIPES[-1], tmp_path, lr="7e-4", crop_scale=0.9)
    older(flags("whole"))
    with monkeypatch.context() as patch, pytest.raises(Started):
        patch.setattr(Stepper, "take", until_step_three)
        older(flags("stopped"))
    vit_imagenet.main(flags("stopped"))
    assert "keeps the defaults that it began with: lr 0.0007 (now 0.004), crop_scale 0.9 (now 0.6)" in caplog.text
    assert any("resumed_from" in line for line in history(tmp_path / "stopped"))
    assert len({(tmp_path / out / "last/model.safetensors").read_bytes() for out in ("whole", "stopped")}) == 1
    for other in ("--epochs 2 --batch-size 8 --lr 0.1", "--batch-size 8"):  # flags are no defaults
        with pytest.raises(vmt.VmtError, match="holds another run"):
            vit_imagenet.main(flags("stopped", other))


def test_a_recipes_values_take_their_flags_types_in_any_order(tmp_path):
    values = {"lr": lambda run: 1e-3 * run.epochs, "epochs": lambda run: run.seed + 3, "set": "depth=1"}
    recipe = Recipe(Settings, "", Defaults("only", "", **values, out=str(tmp_path), betas=[0.5, 0.6]))
    config = recipe.settings(recipe.parse([]))
    assert (config.lr, config.set, config.out, config.betas) == (3e-3, ("depth=1",), tmp_path, (0.5, 0.6))


def test_a_setting_that_init_overrides_is_not_shown_as_used(caplog):
    with caplog.at_level("INFO", "vmt"):
        language_model.RECIPE.settings(language_model.RECIPE.parse(["--init", "x", "--dropout", "0.3"]))
    assert "--init brings its own dropout" in caplog.text
    assert "dropout 0.3" not in caplog.text


def test_a_path_in_a_recipe_is_still_a_path_when_the_run_resumes(tmp_path):
    recipe = Recipe(TextSettings, "", Defaults("only", "", embeddings="vectors.txt"))
    (tmp_path / "last").mkdir()
    (tmp_path / "run.json").write_text(json.dumps({"format": 2, "settings": {"embeddings": "vectors.txt"}}))
    assert recipe.settings(recipe.parse(["--out", str(tmp_path)])).embeddings == Path("vectors.txt")
