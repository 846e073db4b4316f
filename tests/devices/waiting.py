"""Where the host waits for the device."""

import sys
import warnings
from contextlib import contextmanager

import torch


def stand_in():
    return sys.modules.get("tests.devices.sim_device")


@contextmanager
def noting_waits(device):
    """Gives a list that has the places once the block ends. Only CUDA and the stand-in can tell."""
    found = []
    if device.type == "cuda":
        torch.cuda.set_sync_debug_mode("warn")
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                yield found
        finally:
            torch.cuda.set_sync_debug_mode("default")
        found += [f"{it.filename}:{it.lineno}" for it in caught if "synchronizing CUDA" in str(it.message)]
    else:
        waits = stand_in().waits if stand_in() else []
        before = len(waits)
        yield found
        found += waits[before:]
