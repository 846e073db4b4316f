"""Declarative maps from another library's tensor names to ours."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vmt.base.card import Generation, ImageInput, TextInput
from vmt.base.errors import require, some
from vmt.data.text import Tokenizer
from vmt.hub.weights import Tensors
from vmt.models.base import Config


class Change(NamedTuple):
    read: Callable[[Tensor], Tensor]
    write: Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Rule:
    """Renames a tensor, or all the tensors of a module. `{}` stands for a layer's number.

    With several names of ours, the tensor is split between them. `change` spares biases.
    """

    theirs: str
    ours: str | tuple[str, ...]
    change: Change | None = None
    reason: str = ""

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.ours,) if isinstance(self.ours, str) else self.ours

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return _pattern(self.theirs)


def _pattern(name: str) -> re.Pattern[str]:
    return re.compile(r"(\d+)".join(map(re.escape, name.split("{}"))) + r"(?:[._](weight|bias))?")


def drop(theirs: str, reason: str) -> Rule:
    return Rule(theirs, (), reason=reason)


def under(theirs: str, ours: str, rules: Iterable[Rule]) -> list[Rule]:
    """The same rules, below a prefix on each side."""
    return [
        replace(rule, theirs=theirs + rule.theirs, ours=tuple(ours + name for name in rule.targets)) for rule in rules
    ]


def with_head(prefix: str, body: list[Rule], *head: Rule) -> list[Rule]:
    """For a bare model, and for one with a head, which keeps the bare one's tensors under a prefix."""
    return [*body, *under(prefix, "", body), *head]


def _as_kernel(weight: Tensor) -> Tensor:
    side = math.isqrt(weight.shape[1] // 3)
    return weight.view(-1, 3, side, side)


ROWS = Change(lambda tensor: tensor.reshape(-1, tensor.shape[-1]), lambda rows: rows[None])
ONE_ROW = Change(ROWS.read, lambda rows: rows[0])
FLAT = Change(lambda kernel: kernel.flatten(1), _as_kernel)
"""A patch convolution's kernel as a linear layer's weight."""
TRANSPOSED = Change(lambda matrix: matrix.T.contiguous(), lambda matrix: matrix.T)

WINDOWED = "attention.branch.attention."
"""Where a block with windows has its attention."""


def attention_rules(qkv: str | tuple[str, str, str], out: str, ours: str = "attention.branch.") -> list[Rule]:
    """From one fused projection or three separate ones, and the output projection."""
    names = tuple(f"{ours}project.{name}" for name in ("query", "key", "value"))
    inputs = [Rule(qkv, names)] if isinstance(qkv, str) else list(map(Rule, qkv, names))
    return [*inputs, Rule(out, f"{ours}out")]


def block_rules(
    qkv: str | tuple[str, str, str],
    out: str,
    norms: tuple[str, str],
    mlp: tuple[str, str],
    attention: str = "attention.branch.",
) -> list[Rule]:
    return [
        *attention_rules(qkv, out, attention),
        *map(Rule, norms, ("attention.norm", "mlp.norm")),
        *map(Rule, mlp, ("mlp.branch.up", "mlp.branch.down")),
    ]


def convert(tensors: Mapping[str, Tensor], rules: list[Rule], origin: object) -> Tensors:
    """Every tensor is mapped or dropped by a rule; any other is an error."""
    converted: Tensors = {}
    unknown = []
    for name, tensor in tensors.items():
        for rule in rules:
            if match := rule.pattern.fullmatch(name):
                *numbers, leaf = match.groups()
                if rule.change and leaf != "bias":
                    tensor = rule.change.read(tensor)
                parts = tensor.chunk(len(rule.targets)) if len(rule.targets) > 1 else [tensor]
                for target, part in zip(rule.targets, parts, strict=False):
                    converted[target.format(*numbers) + (f".{leaf}" if leaf else "")] = part
                break
        else:
            unknown.append(name)
    require(not unknown, f"{origin} has weights for parts that vmt does not implement: {some(unknown, 3)}")
    return converted


def revert(tensors: Mapping[str, Tensor], rules: Iterable[Rule]) -> Tensors:
    """The inverse of `convert`. Where several rules give one of our names, the first counts."""
    left, theirs = dict(tensors), {}
    for rule in rules:
        pattern = _pattern(rule.targets[0]) if rule.targets else None
        for match in [found for name in left if pattern and (found := pattern.fullmatch(name))]:
            *numbers, leaf = match.groups()
            parts = [left.pop(name.format(*numbers) + (f".{leaf}" if leaf else "")) for name in rule.targets]
            tensor = torch.cat(parts) if len(parts) > 1 else parts[0]
            joint = "_" if rule.theirs.endswith("in_proj") else "."  # as torch's MultiheadAttention has it
            name = rule.theirs.format(*numbers) + (joint + leaf if leaf else "")
            theirs[name] = rule.change.write(tensor) if rule.change and leaf != "bias" else tensor
    require(not left, f"that layout has no place for {some(left, 3)}")
    return theirs


def expect(settings: Mapping[str, Any], origin: object, **implemented: Any) -> None:
    """Refuse a setting that is given and is not the one that we implement."""
    for name, value in implemented.items():
        found = settings.get(name, value)
        require(found == value, f"{origin} sets {name}={found!r}, which vmt does not implement")


def only(settings: Mapping[str, Any], origin: object, known: Iterable[str]) -> None:
    """Refuse any setting but these."""
    unknown = sorted(settings.keys() - set(known))
    require(not unknown, f"{origin} sets {some(unknown)}, which vmt does not implement")


@dataclass(frozen=True)
class Conversion:
    """What a converter makes of a checkpoint."""

    config: Config
    tensors: Tensors
    image: ImageInput | None = None
    labels: dict[str, str] | None = None
    """Names by id, in the order of the outputs."""
    multi_label: bool = False
    text: TextInput | None = None
    generation: Generation | None = None
    tokenizer: Tokenizer | None = None
    """Where it is not simply the checkpoint's tokenizer.json."""
