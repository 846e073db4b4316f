import os
from pathlib import Path

import pytest
import torch

from tests.awkward import write_awkward_pictures
from tests.helpers import SWIN_T, VIT_S, tiny_clip, write_classes

SMALL_MODELS = {VIT_S, SWIN_T, "facebook/dinov2-small", "facebook/detr-resnet-50", "google-t5/t5-small"}  # 0.7 GB


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that downloads is `slow`, unless its mark or its parameters name only small models."""
    for item in items:
        if mark := item.get_closest_marker("hub"):
            values = item.callspec.params.values() if hasattr(item, "callspec") else ()
            named = {*mark.args, *(each for each in values if isinstance(each, str) and "/" in each)}
            if not (named and named <= SMALL_MODELS):
                item.add_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["VMT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # no test may ask the host for its credentials
    os.environ.pop("VMT_DEBUG", None)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("VMT_DATA"):
        pytest.skip("VMT_DATA is not set")
    return Path(os.environ["VMT_DATA"])


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    return write_awkward_pictures(tmp_path_factory.mktemp("awkward"))


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """Class folders red/, green/ and blue/ of 20 pictures each. Tests must not change them."""
    return write_classes(tmp_path_factory.mktemp("colours"), red=20, green=20, blue=20)


@pytest.fixture(scope="session")
def shards(colours, tmp_path_factory):
    """The colours as webdataset writes them: three shards to train on, and one to validate on."""
    import webdataset

    folder, paths = tmp_path_factory.mktemp("shards"), sorted(colours.glob("*/*"))
    for number, name in enumerate(("train-0", "train-1", "train-2", "val-0")):
        with webdataset.TarWriter(str(folder / f"{name}.tar")) as shard:
            for path in paths[number::4]:
                colour = path.parent.name
                notes = {"cls": ["blue", "green", "red"].index(colour), "txt": f"so {colour}, ça"}
                shard.write({"__key__": f"{colour}/{path.stem}", "png": path.read_bytes(), **notes})
    (folder / "classes.txt").write_text("blue\ngreen\nred\n")
    return folder


@pytest.fixture(scope="session")
def clip_folder(tmp_path_factory):
    import vmt

    folder = tmp_path_factory.mktemp("clip")
    vmt.save(tiny_clip(), folder)
    return folder


@pytest.fixture(scope="session")
def colour_run(colours, tmp_path_factory):
    """A finished run that tells the colours apart."""
    from recipes import vit_imagenet

    out = tmp_path_factory.mktemp("run")
    flags = f"--data {colours} --out {out} --model vit_micro --epochs 8 --batch-size 16 --device cpu"
    vit_imagenet.main([*flags.split(), "--workers", "0", "--tensorboard"])
    return out


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs `vmt ARGUMENTS` in this process, and gives its status and what it printed."""
    import json
    from types import SimpleNamespace

    from vmt.apps.cli import main
    from vmt.base.console import log

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["vmt", *map(str, arguments)])
        capsys.readouterr()
        with monkeypatch.context() as undo, pytest.raises(SystemExit) as stop:
            for name in ("handlers", "propagate", "level"):
                undo.setattr(log, name, getattr(log, name))
            main()
        out, err = capsys.readouterr()
        lines = [json.loads(line) for line in out.splitlines()] if "--json" in arguments else None
        return SimpleNamespace(status=stop.value.code, out=out, err=err, lines=lines)

    return run
