"""The modules that sentence-transformers runs after the encoder."""

from dataclasses import dataclass, field

from vmt.base.errors import choose
from vmt.hub.formats.layout import Settings, Unsupported, expect
from vmt.hub.source import Checkpoint
from vmt.hub.weights import Tensors, read_tensors

_POOLS = {"cls": "token", "mean": "average", "max": "max"}
_FLAGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}
_ACTIVATIONS = {"Tanh": "tanh", "Identity": "none", "ReLU": "relu", "GELU": "gelu", "SiLU": "silu"}


@dataclass
class SentenceModules:
    fields: Settings = field(default_factory=dict)
    """Of the encoder's config."""
    tensors: Tensors = field(default_factory=dict)


def read_sentence_modules(checkpoint: Checkpoint) -> SentenceModules:
    found, dense = SentenceModules(), list[tuple[int, str]]()
    modules = checkpoint.json("modules.json") if checkpoint.has("modules.json") else []
    kinds = [each["type"].rpartition(".")[2] for each in modules]
    if not modules:
        return found
    if kinds[:2] != ["Transformer", "Pooling"] or set(kinds[2 : len(kinds) - (kinds[-1] == "Normalize")]) - {"Dense"}:
        raise Unsupported(f"the sentence-transformers modules {', '.join(kinds)}")
    prompts = checkpoint.json_or_empty("config_sentence_transformers.json")
    if (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")):
        raise Unsupported(f"default_prompt_name={prompts['default_prompt_name']!r}")
    expect(prompts, truncate_dim=None)
    found.fields["sentence_pool"] = _pool(checkpoint.json(f"{modules[1]['path']}/config.json"))
    for path in (each["path"] for each, kind in zip(modules, kinds, strict=True) if kind == "Dense"):
        settings = checkpoint.json(f"{path}/config.json")
        expect(settings, use_residual=False, module_input_name="sentence_embedding")
        name = settings.get("activation_function", "Tanh").rpartition(".")[2]
        stored = read_tensors(checkpoint.path(f"{path}/model.safetensors"))
        weight = stored["linear.weight"]
        found.tensors[f"dense.{2 * len(dense)}.weight"] = weight
        found.tensors[f"dense.{2 * len(dense)}.bias"] = stored.get("linear.bias", weight.new_zeros(len(weight)))
        dense.append((len(weight), choose("activation of a Dense module", name, _ACTIVATIONS)))
    found.fields |= {"dense_widths": tuple(it[0] for it in dense), "dense_activations": tuple(it[1] for it in dense)}
    return found


def _pool(settings: Settings) -> str:
    flagged = [
        key.removeprefix("pooling_mode_") for key, on in settings.items() if key.startswith("pooling_mode_") and on
    ]
    modes = settings.get("pooling_mode") or [_FLAGS.get(each, each) for each in flagged] or "mean"
    modes = [modes] if isinstance(modes, str) else modes
    if len(modes) != 1 or modes[0] not in _POOLS:
        raise Unsupported(f"pooling by {' and '.join(modes)}")
    return _POOLS[modes[0]]
