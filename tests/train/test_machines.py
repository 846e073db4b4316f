"""Two machines, as network namespaces with a cable between them, that train from S3."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import psutil
import pytest
import torch

import vmt
from tests.helpers import ROOT, history
from tests.servers import S3

pytestmark = pytest.mark.slow
ADDRESSES = ("10.0.0.1", "10.0.0.2")


@pytest.fixture
def machines():
    """The command prefix of each."""
    names = [f"vmt-{os.getpid()}-{number}" for number in range(2)]

    def ip(line):
        subprocess.run(["ip", *line.split()], check=True)

    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[0]]).returncode:
        pytest.skip("network namespaces need iproute2 and root")
    with ExitStack() as made:
        made.callback(ip, f"netns delete {names[0]}")
        ip(f"netns add {names[1]}")
        made.callback(ip, f"netns delete {names[1]}")
        ip(f"link add cable netns {names[0]} type veth peer name cable netns {names[1]}")
        for name, address in zip(names, ADDRESSES, strict=True):
            for line in (f"address add {address}/24 dev cable", "link set cable up", "link set lo up"):
                ip(f"-n {name} {line}")
        yield [["ip", "netns", "exec", name] for name in names]


def kill(job):
    for process in [*psutil.Process(job.pid).children(recursive=True), job] if job.poll() is None else ():
        process.kill()


def test_two_machines_train_from_s3_and_resume_after_one_is_killed(machines, shards, tmp_path):
    server = S3(tmp_path / "s3", ADDRESSES[0], machines[0])

    def launch(out, port):
        jobs = []
        for rank, machine in enumerate(machines):
            own = {"VMT_CACHE": str(tmp_path / f"cache-{rank}"), "GLOO_SOCKET_IFNAME": "cable", "OMP_NUM_THREADS": "1"}
            line = (
                f"-m torch.distributed.run --nnodes 2 --node-rank {rank} --master-addr {ADDRESSES[0]}"
                f" --master-port {port} recipes/vit_imagenet.py --data {url} --out {out} --model vit_micro"
                " --device cpu --workers 0 --batch-size 8 --epochs 12 --evaluations 2 --save-every 5"
            )
            environment = os.environ | server.environment | own
            log = running.enter_context((tmp_path / f"{port}-{rank}.log").open("w"))
            jobs.append(
                subprocess.Popen([*machine, sys.executable, *line.split()], cwd=ROOT, env=environment, stderr=log)
            )
            running.callback(kill, jobs[-1])
        return jobs

    with server.serving(shards) as url, ExitStack() as running:
        assert [job.wait(300) for job in launch(tmp_path / "whole", 29500)] == [0, 0]
        first, second = launch(tmp_path / "resumed", 29501)
        while not (tmp_path / "resumed/last/card.json").exists():
            assert first.poll() is None
            time.sleep(0.02)
        kill(second)
        assert first.wait(120)
        assert "another process of this job has ended" in (tmp_path / "29501-0.log").read_text()
        shutil.rmtree(tmp_path / "cache-1")  # its replacement has nothing
        assert [job.wait(300) for job in launch(tmp_path / "resumed", 29502)] == [0, 0]
    assert any(0 < line.get("resumed_from", 0) < 60 for line in history(tmp_path / "resumed"))
    assert max(line.get("val_top1", 0) for line in history(tmp_path / "resumed")) > 0.9
    for pair in zip(*(vmt.load(tmp_path / name / "last").parameters() for name in ("whole", "resumed")), strict=True):
        torch.testing.assert_close(*pair, rtol=0, atol=0)
