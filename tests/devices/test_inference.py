"""Applications and commands on an accelerator, beside the same on the CPU."""

import numpy as np
import pytest
import torch

import vmt
from tests.devices.runs import train
from tests.devices.waiting import noting_waits, stand_in
from tests.helpers import noise, scrambled, tiny_clip
from vmt.apps.cli import COMMANDS
from vmt.base.card import Generation
from vmt.base.transfers import has_streams
from vmt.infer import replaying, streams
from vmt.infer.generation import Sampling, generate

LINES = [
    "classify {colours}/red --model {finetune}",
    "classify two --model {texts}",
    "zero-shot {colours}/red --labels red blue --model {clip}",
    "generate two --model {translation} --beams 2",
    "generate two --model {language} --max-tokens 30",
    "detect {colours}/red --model {detr} --threshold 0",
    "caption {colours}/red --model {captioning}",
    "ask {colours}/red/0.png --question which --choices red blue --model {captioning}",
    "eval {colours} --model {finetune} --report {out}",
    "eval {captions} --model {clip}",
    "eval {captions} --model {captioning}",
    "embed {colours}/red --model {clip} --out {out}/vectors.npz",
    "attention {colours}/red/0.png --model {finetune} --out {out}/look.png",
    "attention {colours}/red/0.png --model {swin} --out {out}/look.png",
    "audit {colours} --model {finetune} --out {out}",
    "index {colours} --model {clip} --index {out}/index && search red --index {out}/index",
]


@pytest.fixture(scope="module")
def trained(inputs, accelerator, tmp_path_factory):
    class Trained(dict):
        def __missing__(self, name):
            if name == "detr":
                pytest.importorskip("albumentations")
            train(name, inputs, "--out", out := tmp_path_factory.mktemp(name), "--device", "cpu", "--workers", 0)
            return self.setdefault(name, out / "best")

    return Trained(inputs)


def test_the_lines_cover_every_command_that_runs_a_model():
    covered = {part.split()[0] for line in LINES for part in line.split(" && ")}
    assert COMMANDS.keys() - covered == {"serve", "train", "check", "export", "merge", "models"}


def numbers_and_shape(value):
    """The floats in a command's JSON, and the rest of it."""
    if isinstance(value, dict | list):
        parts = [numbers_and_shape(each) for each in (value.values() if isinstance(value, dict) else value)]
        return [number for numbers, _ in parts for number in numbers], [shape for _, shape in parts]
    return ([value], None) if isinstance(value, float) else ([], type(value))


@pytest.mark.parametrize("line", LINES)
def test_a_command_gives_what_it_does_on_the_cpu(line, trained, accelerator, cli, tmp_path):
    def run(device, mode):
        trained["out"] = tmp_path / f"{device.type}-{mode}"
        trained["out"].mkdir()
        for part in line.format_map(trained).split(" && "):
            flags = [] if part.startswith("attention") else ["--mode", mode, *["--json"] * (part[:5] != "embed")]
            done = cli(*part.split(), "--device", device, *flags)
            assert done.status == 0, done.err
        if line.startswith("embed"):
            return np.load(trained["out"] / "vectors.npz")["vectors"].flatten().tolist(), None
        assert done.lines or any(trained["out"].iterdir())
        return numbers_and_shape(done.lines)

    (expected, shape), (found, found_shape) = run(torch.device("cpu"), "exact"), run(accelerator, "exact")
    assert found_shape == shape
    assert found == pytest.approx(expected, abs=2e-3, rel=1e-3)
    if not line.startswith("attention"):
        run(accelerator, "balanced"), run(accelerator, "fastest")


def test_the_server_searches_and_classifies(inputs, accelerator, cli, tmp_path, monkeypatch):
    from fastapi.testclient import TestClient

    answers, photo = [], (inputs["colours"] / "red/0.png").read_bytes()

    def visit(server, *_, **__):
        with TestClient(server.config.app, base_url="http://127.0.0.1") as client:
            answers.append(client.get("/api/search", params={"q": "red", "exclude": "blue"}))
            answers.append(client.post("/api/zero-shot", params={"label": ["red", "blue"]}, content=photo))

    monkeypatch.setattr("uvicorn.Server.run", visit)
    where = "--index", tmp_path / "index", "--device", accelerator
    assert cli("index", inputs["colours"], "--model", inputs["clip"], *where).status == 0
    assert cli("serve", *where, "--port", 0).status == 0
    assert cli("serve", "--model", inputs["clip"], "--device", accelerator, "--port", 0).status == 0
    assert [each.status_code for each in answers] == [200, 200, 404, 200], [each.text for each in answers]


@pytest.mark.parametrize("tower", ["vit_micro", "swin_micro"])
def test_batches_overlap_and_keep_their_order(tower, device, monkeypatch):
    monkeypatch.setattr(streams, "_GPU_BATCH", 8)
    monkeypatch.setattr("vmt.base.transfers._WORTH_A_STREAM", 1000)
    model, pictures, texts = tiny_clip(image=tower), [noise(seed) for seed in range(36)], ["red", "a blue thing"]
    embedder = vmt.Embedder(model, device=str(device))
    embedder.images(pictures[:1])
    with noting_waits(device) as waits:
        found = embedder.images(pictures)
    assert (found * model.encode_image(model.processor.images(pictures))).sum(1).min() > 0.999
    assert (embedder.texts(texts) * model.encode_text(model.processor.texts(texts))).sum(1).min() > 0.999
    assert len(waits) <= 5
    assert not has_streams(device) or all("an event" in each for each in waits)


def test_a_fastest_model_goes_to_the_device_that_is_asked_for(accelerator, tmp_path):
    model, pictures = scrambled(vmt.create("vit_micro")), [noise(seed) for seed in range(4)]
    vmt.save(vmt.optimize(model, "fastest"), tmp_path)
    expected = vmt.Embedder(model, "exact", "cpu").images(pictures)
    for given in (tmp_path, vmt.load(tmp_path)):
        embedder = vmt.Embedder(given, device=str(accelerator))
        assert (embedder.runner.for_files.device, embedder.runner.mode) == (accelerator, "fastest")
        assert (embedder.images(pictures) * expected).sum(1).min() > 0.99
    with pytest.raises(vmt.VmtError, match="optimized for cpu"):
        vmt.Embedder(vmt.optimize(model), device=str(accelerator))


@pytest.mark.parametrize("search", ["greedy", "sampled", "beams"])
@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("transformer_tiny", {"positions": "relative"}),
        ("gpt_tiny", {"positions": "rotary"}),
        ("gpt_tiny", {"kernel": "longformer", "span": 4}),
        ("flamingo_micro", {}),
    ],
)
def test_decoding_replays_a_graph_and_gives_the_same_tokens(preset, changes, search, device, monkeypatch):
    model = scrambled(vmt.create(preset, vocabulary=30, depth=2, **changes), 0.3)
    prompts, sampling = [[5, 6, 7, 3], [9, 3], [4, 8, 3]], Sampling(2.0) if search == "sampled" else None
    rules = Generation((2,), max_tokens=40, min_tokens=12, beams=3 if search == "beams" else 1, no_repeat=2)
    captured, capture = [], replaying.Replayed._capture
    monkeypatch.setattr(replaying.Replayed, "_capture", lambda *given: captured.append(capture(*given)))
    found = generate(vmt.optimize(model, "exact", device=device), prompts, rules, sampling)
    assert found == generate(model, prompts, rules, sampling)
    assert bool(captured) == replaying.has_graphs(device)
    assert not (stand_in() and stand_in().slow_attention)


def test_a_step_that_waits_runs_without_a_graph(accelerator):
    if not replaying.has_graphs(accelerator):
        pytest.skip("it has no graphs")
    total = torch.zeros(1, device=accelerator)
    step = replaying.Replayed(lambda x: total.add_(x) * x.item())
    found = [step(torch.full((1,), 2.0, device=accelerator)).item() for _ in range(12)]
    assert found == [4.0 * count for count in range(1, 13)]
    assert 0 < torch.rand(99, device=accelerator).mean().item() < 1
