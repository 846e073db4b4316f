"""Real processes under torchrun, against one process."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import torch

import vmt
from tests.helpers import ROOT, history, write_classes
from tests.train.in_parallel import run
from vmt.data.samples import shapes
from vmt.train.resuming import read_state

pytestmark = pytest.mark.slow

WAYS = {"ddp": "", "fsdp": "--parallel fsdp", "tensor": "--tensor-parallel 2"}
# With a larger epsilon, Adam does not blow the rounding of a gradient that should be zero up to a whole step.
COMMON = "--device cpu --workers 0 --epochs 2 --eps 1e-4 --lr 1e-3 --save-every 1"


def torchrun(processes, *arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={processes}"]
    environment = os.environ | {"VMT_PRECISION": "fp32", "PYTHONPATH": str(ROOT)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*command, *map(str, arguments)], cwd=ROOT, env=environment, **pipes)


def finish(process):
    out, err = process.communicate(timeout=400)
    assert process.returncode == 0, err[-6000:]
    return out, err


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Each task alone and in each way. Batches and validation sets have odd sizes."""
    folder = tmp_path_factory.mktemp("parallel")
    write_classes(folder / "d/train", red=8, green=7, blue=7)
    write_classes(folder / "d/val", seed=1, red=3, green=4, blue=4)
    (folder / "d/train/red/0.png").write_bytes(b"broken")
    for split in ("train", "val"):
        paths = sorted(folder.glob(f"d/{split}/*/*"))
        rows = (f"{path},{text}" for path in paths for text in (path.parent.name, f"{path.parent.name} {path.stem}"))
        (folder / f"{split}.csv").write_text("\n".join(["image,caption", *rows]))
    for split, count in (("train", 30), ("val", 7)):
        for language, word in (("en", "one "), ("de", "eins ")):
            lines = (f"{word * (1 + number % 9)}{split}{number}\n" for number in range(count))
            (folder / f"{split}.{language}").write_text("".join(lines))
    (folder / "boxes").mkdir()
    for path in [*sorted(shapes().iterdir())[:44], shapes() / "classes.txt"]:
        shutil.copy(path, folder / "boxes")
    pictures = f"--data {folder}/d --batch-size 7 --drop-path 0 --randaugment 0"
    captions = f"--data {folder}/train.csv --val {folder}/val.csv --batch-size 7 --model clip_micro"
    tasks = {
        "vit": ("vit_imagenet", f"{pictures} --model vit_micro --set depth=2 --accumulate 2"),
        "swin": ("swin_imagenet", f"{pictures} --model swin_micro --optimizer adamw --checkpointing"),
        "clip": ("clip_contrastive", f"{captions} --set image.depth=1 --accumulate 2"),
        "one each": ("vit_imagenet", f"{pictures} --model vit_micro --set depth=1 --batch-size 2 --epochs 1"),
        "detr": ("detr_coco", f"--data {folder}/boxes --batch-size 7 --model detr_micro --image-size 32"),
        "captioning": ("captioning", f"{captions} --model flamingo_micro --beams 1 --set cross_dropout=0 length=16"),
        "translation": (
            "translation",
            f"--data {folder} --batch-size 100 --dropout 0 --beams 1 "
            "--set width=32 depth=1 positions=relative length=24",
        ),
    }

    def job(task, way, more=""):
        recipe, flags = tasks[task]
        return [recipe, f"{COMMON} {flags} --out {folder / task.replace(' ', '_') / way} {more}"]

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VMT_PRECISION", "fp32")
        for task in tasks:
            run(*job(task, "alone"))
        run(*job("vit", "moved"), stop=1)
        jobs = [job(task, way, more) for task in tasks for way, more in WAYS.items()]
        jobs += [[*job("vit", "moved", WAYS["tensor"]), 2], [*job("vit", "moved", WAYS["fsdp"]), 4]]
        finish(torchrun(2, "tests/train/in_parallel.py", json.dumps(jobs)))
        run(*job("vit", "moved"))
        both = [[*job("vit", "both", WAYS["tensor"]), 3], job("vit", "both", WAYS["tensor"])]
        finish(torchrun(4, "tests/train/in_parallel.py", json.dumps(both)))
    return folder


def assert_same_run(ours, alone):
    for name in ("loss", "grad_norm", "val_score", "val_loss"):
        found, expected = ([line[name] for line in history(out) if name in line] for out in (ours, alone))
        assert found == pytest.approx(expected, rel=2e-4, abs=1e-5), name
    for name in ("last", "best"):
        found, expected = (vmt.load(out / name).state_dict() for out in (ours, alone))
        torch.testing.assert_close(found, expected, rtol=0, atol=3e-5)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("task", ["vit", "swin", "clip", "translation", "detr", "captioning", "one_each"])
def test_two_processes_train_and_evaluate_as_one(task, way, runs):
    assert_same_run(runs / task / way, runs / task / "alone")


def test_a_run_resumes_with_other_numbers_of_processes(runs):
    assert [line["resumed_from"] for line in history(runs / "vit/moved") if "resumed_from" in line] == [1, 2, 4]
    assert_same_run(runs / "vit/moved", runs / "vit/alone")
    assert not list(runs.glob("vit/moved/shards-*"))


def test_sharding_and_tensor_parallelism_go_together(runs):
    assert_same_run(runs / "vit/both", runs / "vit/alone")


def test_a_killed_rank_ends_the_job_and_a_damaged_shard_does_not(shards, tmp_path):
    data, out = shutil.copytree(shards, tmp_path / "d"), tmp_path / "out"
    (data / "train-1.tar").write_bytes((data / "train-1.tar").read_bytes()[:20_000])
    flags = f"--data {data} --out {out} --model vit_micro --batch-size 8 {COMMON} --epochs 8 --parallel fsdp".split()
    job = torchrun(2, "recipes/vit_imagenet.py", *flags)
    while not (out / "last/card.json").exists():
        assert job.poll() is None, job.stderr.read()
        time.sleep(0.02)
    psutil.Process(job.pid).children()[-1].send_signal(signal.SIGKILL)
    assert "train-1.tar is damaged" in job.communicate(timeout=60)[1]
    assert job.returncode
    finish(torchrun(2, "recipes/vit_imagenet.py", *flags))
    assert any("resumed_from" in line for line in history(out))
    assert max(line.get("val_top1", 0) for line in history(out)) == 1


def test_embedding_over_ranks_keeps_the_order(clip_folder, cli, tmp_path):
    photos = write_classes(tmp_path / "d", red=6, blue=5)
    flags = [photos, "--model", clip_folder, "--mode", "exact", "--device", "cpu", "--out"]
    finish(torchrun(2, "-m", "vmt", "embed", *flags, tmp_path / "two.npz"))
    cli("embed", *flags, tmp_path / "one.npz")
    one, two = np.load(tmp_path / "one.npz"), np.load(tmp_path / "two.npz")
    assert list(two["paths"]) == list(one["paths"])
    np.testing.assert_allclose(two["vectors"], one["vectors"], atol=1e-5)


def test_damage_inside_a_shard_of_the_state_is_refused(runs, tmp_path):
    out = shutil.copytree(runs / "vit/fsdp", tmp_path / "run")
    assert read_state(out)["step"] > 0
    content = (shard := next(out.glob("shards-*/__1_0.distcp"))).read_bytes()
    shard.write_bytes(content[:50_000] + bytes(8192) + content[58_192:])
    with pytest.raises(vmt.VmtError, match="is damaged"):
        read_state(out)
