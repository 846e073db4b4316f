"""Declarative maps between another library's tensor names and ours."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from vmt.base.errors import require, some
from vmt.hub.weights import Tensors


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


@cache
def _pattern(name: str) -> re.Pattern[str]:
    return re.compile(r"(\d+)".join(map(re.escape, name.split("{}"))) + r"(?:[._](weight|bias))?")


def drop(theirs: str, reason: str) -> Rule:
    return Rule(theirs, (), reason=reason)


def under(theirs: str, ours: str, rules: Iterable[Rule]) -> list[Rule]:
    """The same rules, below a prefix on each side."""
    return [
        replace(rule, theirs=theirs + rule.theirs, ours=tuple(ours + name for name in rule.targets)) for rule in rules
    ]


def _as_kernel(weight: Tensor) -> Tensor:
    side = math.isqrt(weight.shape[1] // 3)
    return weight.view(-1, 3, side, side)


ROWS = Change(lambda tensor: tensor.reshape(-1, tensor.shape[-1]), lambda rows: rows[None])
ONE_ROW = Change(ROWS.read, lambda rows: rows[0])
FLAT = Change(lambda kernel: kernel.flatten(1), _as_kernel)
"""A patch convolution's kernel as a linear layer's weight."""
TRANSPOSED = Change(lambda matrix: matrix.T.contiguous(), lambda matrix: matrix.T)

_QKV = str | tuple[str, str, str]
_Pair = tuple[str, str]
_UNTIED = "has values of its own in {}, which vmt ties to another tensor as tie_word_embeddings does"
WINDOWED = "attention.branch.attention."
"""Where a block with windows has its attention."""


def attention_rules(qkv: _QKV, out: str, ours: str = "attention.branch.") -> list[Rule]:
    """From one fused projection or three separate ones, and the output projection."""
    names = tuple(f"{ours}project.{name}" for name in ("query", "key", "value"))
    inputs = [Rule(qkv, names)] if isinstance(qkv, str) else list(map(Rule, qkv, names))
    return [*inputs, Rule(out, f"{ours}out")]


def block_rules(qkv: _QKV, out: str, norms: _Pair, mlp: _Pair, attention: str = "attention.branch.") -> list[Rule]:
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
            if match := _pattern(rule.theirs).fullmatch(name):
                *numbers, leaf = match.groups()
                if rule.change and leaf != "bias":
                    tensor = rule.change.read(tensor)
                parts = tensor.chunk(len(rule.targets)) if len(rule.targets) > 1 else [tensor]
                for target, part in zip(rule.targets, parts, strict=False):
                    first = converted.setdefault(target.format(*numbers) + (f".{leaf}" if leaf else ""), part)
                    require(first is part or torch.equal(first, part), f"{origin} {_UNTIED.format(name)}")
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
    require(not left, f"no place for {some(left, 3)}")
    return theirs
