"""Cards that this machine does not have, as far as choosing and seeding one goes."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch

import vmt
from vmt.base import hardware


def test_a_card_whose_driver_is_too_old_is_passed_over_and_named(monkeypatch, caplog):
    def fail(*_, device):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040).\nPlease update")

    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "zeros", fail)
    hardware._warn_once.cache_clear()
    assert hardware.pick_device().type == "cpu"
    assert "running on the CPU, as the device cuda cannot be used: The NVIDIA driver" in caplog.text
    with pytest.raises(vmt.VmtError, match="too old"):
        hardware.pick_device("cuda")


def test_the_chosen_card_is_the_one_that_is_seeded(monkeypatch):
    current, seeds = [0], {}

    @contextmanager
    def device(index):
        current.append(index)
        yield
        current.pop()

    cards = SimpleNamespace(
        device=device, device_count=lambda: 2, manual_seed=lambda it: seeds.update({current[-1]: it})
    )
    monkeypatch.setattr(torch, "get_device_module", lambda _: cards)
    hardware.seed_device(torch.device("cuda:1"), 7)
    assert (seeds, current) == ({1: 7}, [0])


def test_exact_turns_off_tf32(accelerator, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    vmt.optimize(vmt.create("vit_micro"), "exact", device=accelerator)
    assert not torch.backends.cudnn.allow_tf32
