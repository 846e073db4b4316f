"""Shards on S3 and HTTP servers give what the same files do on a disk."""

import multiprocessing
import os
import shutil
import signal
import threading
from multiprocessing.connection import wait
from pathlib import Path

import numpy as np
import pytest
import torch

import vmt
from tests.servers import S3, free_ports, http
from vmt.base.errors import Unreachable
from vmt.base.files import cache_folder
from vmt.data.batches import Data
from vmt.data.formats.recognise import find_splits
from vmt.data.io import blocks, remote
from vmt.data.labelled import Labelled
from vmt.data.sources import pictures
from vmt.train.stepper import Stepper

FLAGS = "--model vit_micro --epochs 3 --batch-size 9 --device cpu --evaluations 1"


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, tmp_path):
    """So that small shards are streamed as large ones are."""
    monkeypatch.setenv("VMT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(blocks, "BLOCK", 20_000)
    monkeypatch.setattr(pictures, "_BLOCKS_AT_ONCE", 3)
    monkeypatch.setattr("vmt.data.decoded._room", lambda: 0)
    yield
    remote.versions.clear()
    remote._connected.cache_clear()


def contents(data):
    return {
        split: [
            (vmt.read_image(path).tobytes(), it.names[row[0]]) for path, row in zip(it.inputs, it.labels, strict=True)
        ]
        for split, it in find_splits(Path(data), Labelled).items()
    }


def weights(run):
    return torch.cat([each.flatten() for each in vmt.load(run / "last").parameters()])


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("name", ["", "train-{0..2}.tar", "val-0.tar"])
def test_a_folder_a_pattern_and_a_shard(name, ranges, shards):
    with http(shards, ranges) as server:
        assert contents(f"{server.url}/{name}") == contents(shards / name)


def test_folders_named_after_splits(shards, tmp_path):
    for split in ("train", "val"):
        (tmp_path / "d" / split).mkdir(parents=True)
        shutil.copy(shards / f"{split}-0.tar", tmp_path / "d" / split / "0.tar")
    shutil.copy(shards / "classes.txt", tmp_path / "d")
    with http(tmp_path) as server:
        assert contents(f"{server.url}/d") == contents(tmp_path / "d") == contents(tmp_path / "d/{train,val}/0.tar")


def test_folders_that_are_no_splits_are_named(shards, tmp_path, caplog):
    for name in ("val", "more"):
        (tmp_path / "d" / name).mkdir(parents=True)
        shutil.copy(shards / "val-0.tar", tmp_path / "d" / name / "0.tar")
    with http(tmp_path) as server:
        assert contents(f"{server.url}/d") == contents(tmp_path / "d")
    assert caplog.text.count("left out more, which are in no split") == 2


def test_any_range_is_the_files_own_bytes(shards):
    whole, draws = (shards / "val-0.tar").read_bytes(), np.random.default_rng(0)
    with http(shards) as server:
        remote.look_up(url := f"{server.url}/val-0.tar")
        for start, size in draws.integers(len(whole), size=(30, 2)).tolist():
            assert blocks.read_range(url, start, size) == whole[start : start + size]
            for path in cache_folder("blocks").iterdir():
                os.truncate(path, draws.choice([0, 100, path.stat().st_size]))  # as a power cut can leave them


def test_an_epoch_fetches_each_byte_about_once_through_a_small_cache(shards, monkeypatch):
    monkeypatch.setenv("VMT_STREAM_CACHE_GB", "0.0001")
    monkeypatch.setattr(blocks, "_STORES_BETWEEN_SWEEPS", 1)
    size = sum(each.stat().st_size for each in shards.glob("train*"))
    with http(shards) as server:
        source = pictures.Pictures(
            find_splits(Path(server.url), Labelled)["train"].inputs, vmt.create("vit_micro").processor
        )
        server.sent.clear()
        batches = list(Data(source, source, 5).training(0, 0, 9, 0))
    assert sorted(torch.cat([each["index"] for each in batches]).tolist()) == list(range(45))
    assert size / 2 < sum(server.sent) < 1.3 * size
    assert sum(each.stat().st_size for each in cache_folder("blocks").iterdir()) <= 120_000 < size / 2


def test_what_cannot_be_read_is_named_at_once(shards, caplog):
    def refusal(data):
        with pytest.raises(vmt.VmtError) as error:
            contents(data)
        return str(error.value)

    assert "cannot read http://127.0.0.1" in refusal(f"http://127.0.0.1:{free_ports(1)[0]}/a.tar")
    with http(shards) as server:
        assert refusal(f"{server.url}/other.tar") == f"{server.url}/other.tar does not exist"
        assert "no .tar shards" in refusal(f"{server.url}/classes.txt")
        for secret in (f"{server.url}/val-0.tar?token=hush", server.url.replace("//", "//me:hush@") + "/val-0.tar"):
            assert "hush" not in refusal(secret)
        assert len(contents(f"{server.url}/train-{{0..3}}.tar")["train"]) == 45
        assert "train-3.tar is missing" in caplog.text
        assert "other does not exist" in refusal(f"{server.url}/other")
        assert "give their folder or a range" in refusal(f"{server.url}/train-*.tar")
        server.status = 403
        assert "refused: status 403" in refusal(f"{server.url}/val-0.tar")


def test_a_path_that_only_looks_like_a_remote_picture_fetches_nothing(shards):
    with http(shards) as server, pytest.raises(vmt.VmtError, match="No such file"):
        vmt.read_image(f"{server.url}/val-0.tar#1536+100/a.png")
    with pytest.raises(vmt.VmtError, match="a URL; download it first"):
        vmt.read_image(f"{server.url}/a.png")
    assert not server.sent


def test_a_shard_that_changes_stops_the_job_and_is_then_listed_again(shards, tmp_path):
    shard = shutil.copy(shards / "train-0.tar", tmp_path / "a.tar")
    with http(tmp_path) as server:
        path = find_splits(Path(f"{server.url}/a.tar"), Labelled)["train"].inputs[0]
        shutil.rmtree(cache_folder("blocks"))
        os.utime(shutil.copy(shards / "train-1.tar", shard), (0, 0))
        with pytest.raises(Unreachable, match="has changed"):
            vmt.read_image(path)
        assert contents(f"{server.url}/a.tar") == contents(shard)


def at_step(number, action, monkeypatch):
    take = Stepper.take

    def interrupted(stepper, batch):
        if stepper.step == number:
            action()
            shutil.rmtree(cache_folder("blocks"), ignore_errors=True)
        return take(stepper, batch)

    monkeypatch.setattr(Stepper, "take", interrupted)


def test_a_run_saves_when_its_server_stays_away_and_resumes_exactly(shards, cli, tmp_path, monkeypatch):
    def train(data, out):
        return cli("train", "vit_imagenet", "--data", data, "--out", tmp_path / out, *FLAGS.split(), "--workers", 0)

    train(shards / "train-{0..2}.tar", "local")
    monkeypatch.setattr(remote, "_PATIENCE", 0.1)
    with http(shards) as server:
        with monkeypatch.context() as patch:
            at_step(5, lambda: setattr(server, "status", 503), patch)
            stopped = train(data := f"{server.url}/train-{{0..2}}.tar", "remote")
        assert (stopped.status, "saved at step 6" in stopped.err, "skipped" in stopped.err) == (2, True, False)
        server.status = None
        os.utime(shards / "train-1.tar")  # as when the same file is uploaded again
        assert train(data, "remote").status == 0
        assert vmt.evaluate(None, tmp_path / "remote/held-out.csv") == vmt.evaluate(
            None, tmp_path / "local/held-out.csv"
        )
        assert cli("check", data).status == 0
    assert torch.equal(weights(tmp_path / "remote"), weights(tmp_path / "local"))


@pytest.mark.parametrize("workers", [0, 2])
def test_ctrl_c_saves_a_run_that_is_waiting_for_its_server(workers, shards, cli, tmp_path, monkeypatch):
    others = set(multiprocessing.active_children())

    def go_away():
        server.status = 503
        threading.Timer(2, os.kill, (os.getpid(), signal.SIGINT)).start()

    with http(shards) as server:
        at_step(2, go_away, monkeypatch)
        flags = [*FLAGS.split(), "--epochs", 50, "--workers", workers]
        stopped = cli("train", "vit_imagenet", "--data", server.url, "--out", tmp_path / "run", *flags)
    assert (stopped.status, "stopped and saved at step" in stopped.err) == (130, True)
    assert all(wait([each.sentinel], 10) for each in set(multiprocessing.active_children()) - others)


@pytest.mark.slow
def test_a_run_from_s3_outlasts_a_restart_of_the_server(shards, cli, tmp_path, monkeypatch):
    server, flags = S3(tmp_path / "s3"), ["train", "vit_imagenet", *FLAGS.split(), "--workers", 2]
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    cli(*flags, "--data", shards, "--out", tmp_path / "local")
    with server.serving(shards) as url:
        at_step(3, lambda: (server.stop(), threading.Timer(4, server.start).start()), monkeypatch)
        stopped = server.process
        done = cli(*flags, "--data", url, "--out", tmp_path / "remote")
        assert done.status == 0, done.err
        assert server.process is not stopped
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        remote._connected.cache_clear()
        assert "is refused" in cli("check", url).err
    assert torch.equal(weights(tmp_path / "remote"), weights(tmp_path / "local"))
