import math
import os
import shutil
import signal
import subprocess
import sys
import time

import pyarrow.parquet
import pytest
import torch
from PIL import Image

import vmt
from recipes import swin_imagenet, vit_imagenet
from tests.helpers import ROOT, gap, history, noise, scrambled, write_classes
from vmt.data.splits import labelled_splits
from vmt.tasks.classification.images import ClassifierSettings, classification_task, classifier_for
from vmt.tasks.classification.objective import Classification
from vmt.train.fit import fit
from vmt.train.optimizers import lr_factor, make_optimizer


def flags(data, out, more=""):
    return f"--data {data} --out {out} --model vit_micro --batch-size 8 --device cpu --workers 0 {more}".split()


def weights(out, name="last"):
    return (out / name / "model.safetensors").read_bytes()


def test_a_run_learns_and_leaves_its_files(colour_run, colours):
    lines = history(colour_run)
    assert all("step" in line for line in lines)
    assert max(line.get("val_top1", 0) for line in lines) == 1
    for name in ("curves.png", "confusion.png", "mistakes.png"):
        Image.open(colour_run / name).verify()
    assert (colour_run / "classes.csv").read_text("utf-8-sig").splitlines()[1] == "blue,blue,4,1.0000,1.0000,1.0000"
    held_out = (colour_run / "held-out.csv").read_text("utf-8-sig").split()[1:]
    assert held_out == list(labelled_splits(colours, None, 0).val.inputs)
    assert list((colour_run / "tensorboard").iterdir())
    assert vmt.load(colour_run / "last").card.labels == ["blue", "green", "red"]


@pytest.mark.slow
def test_killed_and_stopped_runs_end_with_the_same_weights(colours, tmp_path):
    every = "--epochs 12 --save-every 1 --randaugment 9 --mixup 0.5 --cutmix 1 --drop-path 0.2 --set dropout=0.1"
    vit_imagenet.main(flags(colours, tmp_path / "calm", every))
    out = tmp_path / "rough"
    command = [sys.executable, ROOT / "recipes/vit_imagenet.py", *flags(colours, out, f"{every} --workers 1")]
    # Saving takes most of these runs' time, so that is where a kill most likely lands.
    for step, number in ((8, signal.SIGKILL), (21, signal.SIGTERM), (33, signal.SIGINT), (46, signal.SIGKILL)):
        process = subprocess.Popen(command, start_new_session=True, stderr=subprocess.PIPE, text=True)
        while not (out / "metrics.jsonl").exists() or f'"step": {step},' not in (out / "metrics.jsonl").read_text():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.005)
        os.killpg(process.pid, number)
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
        vmt.load(out / "last")
    vit_imagenet.main(flags(colours, out, every))
    resumed = [line["resumed_from"] for line in history(out) if "resumed_from" in line]
    assert len(resumed) == 4
    assert min(resumed) >= 7
    assert weights(out) == weights(tmp_path / "calm")
    assert weights(out, "best") == weights(tmp_path / "calm", "best")
    assert [line["step"] for line in history(out) if "loss" in line] == list(range(1, 73))


def test_another_runs_folder_is_refused_untouched(tmp_path):
    data, out = write_classes(tmp_path / "d", red=5, blue=5), tmp_path / "out"
    vit_imagenet.main(flags(data, out, "--epochs 1 --lr 0.001"))
    before = {path: path.read_bytes() for path in out.rglob("*.*")}
    with pytest.raises(vmt.VmtError, match="lr was 0.001, is 0.002"):
        vit_imagenet.main(flags(data, out, "--epochs 1 --lr 0.002"))
    data = data.rename(tmp_path / "moved")
    write_classes(data, red=6)
    with pytest.raises(vmt.VmtError, match="has other samples or labels"):
        vit_imagenet.main(flags(data, out, "--epochs 1 --lr 0.001"))
    assert {path: path.read_bytes() for path in out.rglob("*.*")} == before
    (data / "red/5.png").unlink()
    vit_imagenet.main(flags(data, out, "--epochs 1 --lr 0.001"))  # the same data in another place
    (out / "run.json").unlink()
    with pytest.raises(vmt.VmtError, match="of something else"):
        vit_imagenet.main(flags(data, out))


def poisoned_fit(colours, out, optimizer, bad_steps):
    config = ClassifierSettings(
        model="vit_micro",
        out=out,
        epochs=8,
        batch_size=8,
        optimizer=optimizer,
        accumulate=1,
        average=0.9,
        save_every=1,
        workers=0,
    )
    splits = labelled_splits(colours, None, 0)
    model = classifier_for(config, splits)
    objective, data = classification_task(model, splits, config)
    honest, seen = objective.loss, []

    def loss(batch):
        seen.append(torch.nn.utils.parameters_to_vector(model.parameters()).detach())
        return {"loss": honest(batch)["loss"] * (math.nan if len(seen) in bad_steps else 1)}

    objective.loss = loss
    return fit(objective, data, make_optimizer(model, config), config), seen


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_loss_that_is_not_finite_never_reaches_the_weights(optimizer, colours, tmp_path):
    best, before_step = poisoned_fit(colours, tmp_path / "passing", optimizer, {1, 5, 6})
    assert torch.equal(before_step[4], before_step[6])
    assert not torch.equal(before_step[6], before_step[7])
    assert best["top1"] == 1
    with pytest.raises(vmt.VmtError, match="not finite for 20 steps"):
        poisoned_fit(colours, tmp_path / "lasting", optimizer, range(4, 99))
    assert all(each.isfinite().all() for each in vmt.load(tmp_path / "lasting/last").parameters())


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_each_precision_trains(precision, colours, tmp_path, monkeypatch):
    monkeypatch.setenv("VMT_PRECISION", precision)
    vit_imagenet.main(flags(colours, tmp_path, "--epochs 4 --checkpointing --accumulate 2"))
    assert max(line.get("val_top1", 0) for line in history(tmp_path)) == 1


def test_accumulation_gives_the_whole_batchs_gradient(monkeypatch):
    monkeypatch.setenv("VMT_PRECISION", "fp32")
    model = scrambled(vmt.create("vit_micro", num_classes=3))
    batch = {"pixels": torch.randint(256, (7, 32, 32, 3), dtype=torch.uint8), "labels": torch.randint(3, (7, 1))}
    batch["ids"] = torch.arange(7)  # what else a batch holds is no input of this model

    def gradient(rows):
        model.zero_grad()
        Classification(model).backward(batch, rows, lambda loss: loss)
        return torch.cat([each.grad.flatten() for each in model.parameters()])

    assert gap(gradient(3), gradient(7)) < 1e-5


def test_muon_steps_as_torchs_does():
    ours = scrambled(vmt.create("vit_micro", depth=1))
    optimizer = make_optimizer(ours, ClassifierSettings(optimizer="muon", lr=0.01, weight_decay=0.1, device="cpu"))
    weight = ours.stack.blocks[0]["mlp"].branch.up.weight
    start, copy = weight.detach().clone(), torch.nn.Parameter(weight.detach().clone())
    theirs = torch.optim.Muon([copy], lr=0.01, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        copy.grad = torch.randn_like(copy)
        weight.grad = copy.grad.clone()
        optimizer.step()
        theirs.step()
    assert gap(weight - start, copy - start) < 0.05  # theirs rounds to bf16


def test_rates_by_layer_and_by_step():
    model = vmt.create("vit_micro", depth=2, positions="learned")
    groups = make_optimizer(model, ClassifierSettings(lr=1, layer_decay=0.5, device="cpu")).param_groups
    found = {each: (group["lr"], group["weight_decay"]) for group in groups for each in group["params"]}
    blocks = [block["mlp"].branch.up.weight for block in model.stack.blocks]
    asked = [
        model.stack.positions.table,
        model.patches.project.weight,
        *blocks,
        model.stack.norm.weight,
        model.head.weight,
    ]
    assert [found[each] for each in asked] == [(0.125, 0), (0.125, 0.05), (0.25, 0.05), (0.5, 0.05), (1, 0), (1, 0.05)]
    assert [lr_factor(step, 110, 10) for step in (0, 9, 60, 110)] == pytest.approx([0.1, 1, 0.5, 0])


def test_a_rare_class_is_learned(tmp_path):
    write_classes(tmp_path / "d/train", red=90, green=90, blue=2)
    write_classes(tmp_path / "d/val", seed=1, red=5, green=5, blue=5)
    vit_imagenet.main(flags(tmp_path / "d", tmp_path / "out", "--epochs 2"))
    assert "blue,blue,5,1.0000,1.0000" in (tmp_path / "out/classes.csv").read_text()


@pytest.mark.parametrize("more", [["--probe"], ["--epochs", "30", "--lr", "2e-3"]])
def test_several_labels_a_picture(more, colour_run, colours, tmp_path):
    tags = {"red": "warm;=bright", "green": "=bright", "blue": "cold"}
    rows = [f"{path},{tags[path.parent.name]}" for path in sorted(colours.glob("*/*"))]
    (tmp_path / "t.csv").write_text("\n".join(["path,label", *rows]))
    vit_imagenet.main([*f"--data {tmp_path}/t.csv --out {tmp_path}/out --init {colour_run}/best".split(), *more])
    (result,) = vmt.Classifier(tmp_path / "out/best")(colours / "red/0.png")
    assert {each.label for each in result.labels if each.score > 0.5} == {"warm", "=bright"}
    assert "\n'=bright,'=bright," in (tmp_path / "out/classes.csv").read_text()


@pytest.mark.parametrize("classes", [("red", "blue"), ("red", "blue", "green")])
def test_a_probe_changes_only_the_head(classes, colour_run, tmp_path):
    data = write_classes(tmp_path / "d", seed=3, **dict.fromkeys(classes, 10))
    vit_imagenet.main(f"--data {data} --out {tmp_path}/out --init {colour_run}/best --probe".split())
    before, after = (vmt.load(folder / "best") for folder in (colour_run, tmp_path / "out"))
    assert all(map(torch.equal, before.stack.parameters(), after.stack.parameters()))
    assert [vmt.Classifier(after)(data / name / "0.png")[0].labels[0].label for name in classes] == list(classes)


def test_swin_trains_by_its_recipe(colours, tmp_path):
    swin_imagenet.main(flags(colours, tmp_path, "--model swin_micro --epochs 5"))
    assert max(line.get("val_top1", 0) for line in history(tmp_path)) == 1


@pytest.mark.slow
def test_the_built_in_sample_reaches_95_percent(cli, tmp_path):
    done = cli("train", "vit_imagenet", "--out", tmp_path, "--json")
    assert (done.status, done.lines) == (0, history(tmp_path))
    assert "built-in sample" in done.err
    assert max(line.get("val_top1", 0) for line in history(tmp_path)) >= 0.95


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--lr 0", "--lr must be positive"),
        ("--epochs -1", "--epochs must be positive"),
        ("--device cuda:9", "no device 'cuda:9'"),
        ("--model vit_z", "unknown preset"),
        ("--image-size 4", "below one patch"),
        ("--init x/y", "not both"),
        ("--data nowhere", "nowhere does not exist"),
        ("--probe", "needs --init"),
    ],
)
def test_a_wrong_flag_gets_one_line(more, message, cli, colours, tmp_path):
    done = cli("train", "vit_imagenet", *flags(colours, tmp_path / "out", more))
    assert done.status == 2
    assert message in done.err.splitlines()[-1]
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_24_layers_train_as_well_as_12(tmp_path):
    def final_loss(depth):
        plain = "--epochs 3 --optimizer adamw --lr 2e-3 --average 0 --smoothing 0"
        vit_imagenet.main(f"--out {tmp_path}/{depth} {plain} --set width=32 patch_size=16 depth={depth}".split())
        lines = [line for line in history(tmp_path / str(depth)) if "loss" in line]
        assert not any(line["skipped"] for line in lines)
        return sum(line["loss"] for line in lines[-3:]) / 3

    assert final_loss(24) < 1.1 * final_loss(12) < 2


@pytest.mark.parametrize("place", [0.01, 0.5, 0.9, 0.999])
def test_a_damaged_state_is_refused_and_the_last_model_stays(place, colour_run, colours, tmp_path):
    out = shutil.copytree(colour_run, tmp_path / "run")
    content, before = bytearray((out / "resume.pt").read_bytes()), weights(out)
    start = int(place * (len(content) - 8192))
    content[start : start + 8192] = bytes(8192)
    (out / "resume.pt").write_bytes(content)
    with pytest.raises(vmt.VmtError, match="resume.pt is damaged"):
        vit_imagenet.main(flags(colours, out, "--epochs 8 --batch-size 16"))
    assert weights(out) == before


def test_resuming_notices_pictures_that_changed_under_their_names(tmp_path):
    for number in range(10):
        noise(number).save(write_classes(tmp_path / "d", red=1, blue=1) / ("red", "blue")[number % 2] / f"{number}.bmp")
    vit_imagenet.main(flags(tmp_path / "d", tmp_path / "out", "--epochs 1"))
    data = shutil.copytree(tmp_path / "d", tmp_path / "copy", copy_function=shutil.copyfile)
    vit_imagenet.main(flags(data, tmp_path / "out", "--epochs 1"))
    noise(99).save(data / "red/4.bmp")  # a BMP keeps its size
    with pytest.raises(vmt.VmtError, match="pictures have changed under the same names"):
        vit_imagenet.main(flags(data, tmp_path / "out", "--epochs 1"))


def test_a_run_goes_on_with_flags_that_only_say_how_to_read_its_data(colours, tmp_path):
    rows = [f"{path.relative_to(colours)},{path.parent.name}é" for path in sorted(colours.glob("*/*"))]
    (table := tmp_path / "t.csv").write_text("\n".join(["path,label", *(f"{colours}/{row}" for row in rows)]))
    vit_imagenet.main(flags(table, tmp_path / "out", "--epochs 1"))
    table.write_text("\n".join(["Datei,Art", *rows]), "cp1252")
    vit_imagenet.main(
        flags(table, tmp_path / "out", f"--epochs 1 --encoding cp1252 --root {colours} --columns label=Art")
    )
    assert "resumed_from" in history(tmp_path / "out")[-1]


@pytest.mark.parametrize("more", [["--probe"], ["--epochs", "30", "--lr", "2e-3"]])
def test_pictures_with_none_of_the_labels_are_learned_from(more, colour_run, colours, tmp_path):
    rows = [f"{path},{int('red' in path.parts)},{int('blue' in path.parts)}" for path in sorted(colours.glob("*/*"))]
    (tmp_path / "t.csv").write_text("\n".join(["path,warm,cold", *rows]))
    vit_imagenet.main([*f"--data {tmp_path}/t.csv --out {tmp_path}/out --init {colour_run}/best".split(), *more])
    results = vmt.Classifier(tmp_path / "out/best")([colours / "red/0.png", colours / "green/0.png"])
    assert [[each.label for each in result.labels if each.score > 0.5] for result in results] == [["warm"], []]


def test_pictures_inside_parquet_train_with_workers(colours, tmp_path):
    paths = sorted(colours.glob("*/*"))
    columns = {"image": [path.read_bytes() for path in paths], "label": [path.parent.name for path in paths]}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "t.parquet")
    vit_imagenet.main(flags(tmp_path / "t.parquet", tmp_path / "out", "--epochs 4 --workers 2"))
    assert max(line.get("val_top1", 0) for line in history(tmp_path / "out")) == 1


def test_the_report_is_of_the_best_model_whether_or_not_the_run_was_resumed(colours, tmp_path):
    reports = []
    for _ in range(2):  # the second time, nothing is remembered
        vit_imagenet.main(flags(colours, tmp_path, "--epochs 3 --lr 0.3"))
        reports.append([(tmp_path / name).read_bytes() for name in ("classes.csv", "mistakes.csv")])
    assert reports[0] == reports[1]


def test_another_runs_state_or_best_model_is_noticed(colours, tmp_path):
    def train(name, seed):
        vit_imagenet.main(flags(colours, tmp_path / name, f"--epochs 1 --seed {seed}"))

    train("a", 0), train("b", 1)
    before = weights(tmp_path / "a")
    shutil.copy(tmp_path / "b/resume.pt", tmp_path / "a")
    with pytest.raises(vmt.VmtError, match="from another run"):
        train("a", 0)
    assert weights(tmp_path / "a") == before
    shutil.rmtree(tmp_path / "b/best")
    with pytest.raises(vmt.VmtError, match="best is gone"):
        train("b", 1)
    vmt.save(vmt.create("vit_micro"), tmp_path / "b/best")
    with pytest.raises(vmt.VmtError, match="holds another model"):
        train("b", 1)
