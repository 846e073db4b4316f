"""These tests run on the accelerator that torch has, or else on the CPU. None needs a network."""

import pytest
import torch

import vmt
from tests.helpers import tiny_clip
from vmt.base.hardware import pick_device


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The longest tests go early and apart, so that no worker is left to run them alone at the end."""
    for number, item in enumerate(
        [each for each in items if each.originalname == "test_every_recipe_and_command_runs"]
    ):
        items.remove(item)
        items.insert(number * (len(items) + 1) // 4, item)


@pytest.fixture(scope="session")
def device():
    return pick_device()


@pytest.fixture(scope="session")
def accelerator(device):
    if device.type == "cpu":
        pytest.skip("no accelerator; test_stand_in.py runs this on a stand-in")
    return device


@pytest.fixture(scope="session")
def inputs(colours, tmp_path_factory):
    """Starting weights and small data, by the names that `RUNS` uses."""
    folder = tmp_path_factory.mktemp("inputs")
    torch.manual_seed(0)
    vmt.save(vmt.create("vit_micro", depth=12, width=16, heads=2, image_size=128, patch_size=16), folder / "vit")
    vmt.save(vmt.create("swin_micro", image_size=64), folder / "swin")
    vmt.save(tiny_clip(), folder / "clip")
    rows = (f"{path},a {path.parent.name} thing" for path in sorted(colours.glob("*/*")))
    (folder / "captions.csv").write_text("\n".join(["path,caption", *rows]))
    return {"colours": colours} | {each.stem: each for each in folder.iterdir()}
