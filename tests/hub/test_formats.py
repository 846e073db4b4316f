"""The registry of foreign layouts, their tables of settings, and how the writer picks one."""

import json

import pytest
import torch
from safetensors.torch import save_file

import vmt
from tests.helpers import scrambled
from vmt.hub.formats import LAYOUTS, write_transformers
from vmt.hub.formats.layout import Field, Layout, Table
from vmt.hub.formats.rules import Rule, convert
from vmt.hub.weights import assemble
from vmt.models import PRESETS

T5_SHAPED = {"norm": "rms", "positions": "relative", "bias": False, "attention_scale": 1.0, "scale_embeddings": False}


class Acme(Layout):
    """A ViT with other names for three settings and for its head."""

    name, marker = "acme", "acme.json"
    table = Table(
        {"layers": "depth", "outputs": "num_classes", "dim": Field("width", lambda dim, _: int(dim))},
        defaults={"layers": 1},
        implemented={"channels": 3},
        harmless=("author",),
    )

    def read(self, checkpoint):
        config = PRESETS["vit_micro"].but(**self.table.read(checkpoint.json("acme.json")))
        kept = [Rule(name, name) for name in checkpoint.tensors]
        return assemble(config, convert(checkpoint.tensors, [Rule("fc", "head"), *kept], checkpoint), checkpoint)


@pytest.fixture
def acme(tmp_path):
    model = scrambled(vmt.create("vit_micro", depth=1, width=16, num_classes=3))
    tensors = {name.replace("head.", "fc."): tensor for name, tensor in model.state_dict().items()}
    save_file(tensors, tmp_path / "model.safetensors")
    (tmp_path / "acme.json").write_text(json.dumps({"dim": "16", "outputs": 3, "author": "me"}))
    LAYOUTS.append(Acme())
    yield model
    LAYOUTS.pop()


def test_a_layout_from_outside_loads_its_checkpoint(acme, tmp_path):
    (tmp_path / "config.json").write_text('{"architecture": "acme"}')  # timm's layout recognises this too
    loaded, pixels = vmt.load(tmp_path), torch.randn(2, 3, 32, 32)
    assert loaded.config == acme.config
    assert torch.equal(loaded(pixels), acme(pixels))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dim": "16"}, "lacks the setting or tensor 'outputs'"),
        ({"dim": "16", "outputs": 3, "channels": 1}, "sets channels=1, which vmt does not implement"),
        ({"dim": "16", "outputs": 3, "rope": True}, "sets rope, which vmt does not implement"),
    ],
)
def test_a_table_refuses_by_name(settings, message, acme, tmp_path):
    (tmp_path / "acme.json").write_text(json.dumps(settings))
    with pytest.raises(vmt.VmtError, match=message):
        vmt.load(tmp_path)


def encoder_decoder(**changes):
    return scrambled(vmt.create("transformer_tiny", depth=1, width=16, vocabulary=30, **changes))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"positions": "rotary"}, "no rotary positions"),
        ({"bias": True}, "no place for bias=True"),
        ({"attention_scale": None}, "no place for attention_scale=None"),
        ({"scale_embeddings": True}, "no place for scale_embeddings=True"),
    ],
)
def test_rms_norm_does_not_make_a_model_t5(changes, reason, tmp_path):
    message = rf"no class for this encoder_decoder model \(T5: {reason}; Bart: .*no rms norm.*\); export it as ONNX"
    with pytest.raises(vmt.VmtError, match=message):
        write_transformers(encoder_decoder(**T5_SHAPED | changes), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("mlp", [{}, {"activation": "gelu_tanh"}, {"activation": "gelu_tanh", "gated_mlp": True}])
def test_a_model_of_t5s_shape_is_written_as_t5(mlp, tmp_path):
    vmt.export(encoder_decoder(**T5_SHAPED | mlp), tmp_path, "transformers")
    assert json.loads((tmp_path / "config.json").read_text())["model_type"] == "t5"


def test_keys_that_stand_for_one_field_must_agree(tmp_path):
    bart = encoder_decoder(positions="learned", post_norm=True, input_norm=True)
    write_transformers(bart, tmp_path)
    settings = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(settings | {"decoder_attention_heads": 2}))
    with pytest.raises(vmt.VmtError, match="with decoder_attention_heads=2"):
        vmt.load(tmp_path)
