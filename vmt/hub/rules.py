"""Declarative maps from another library's tensor names to ours."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from torch import Tensor

from vmt.base.card import Generation, ImageInput, TextInput
from vmt.base.errors import require, some
from vmt.data.text import Tokenizer
from vmt.hub.weights import Tensors
from vmt.models.base import Config


@dataclass(frozen=True)
class Rule:
    """Renames a tensor, or all the tensors of a module. `{}` stands for a layer's number.

    With several names of ours, the tensor is split between them. `change` spares biases.
    """

    theirs: str
    ours: str | tuple[str, ...]
    change: Callable[[Tensor], Tensor] | None = None
    reason: str = ""

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.ours,) if isinstance(self.ours, str) else self.ours

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(r"(\d+)".join(map(re.escape, self.theirs.split("{}"))) + r"(?:[._](weight|bias))?")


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


def rows(tensor: Tensor) -> Tensor:
    """(..., width) to (rows, width)."""
    return tensor.reshape(-1, tensor.shape[-1])


def flat(tensor: Tensor) -> Tensor:
    """A patch convolution's kernel as a linear layer's weight."""
    return tensor.flatten(1)


def transposed(tensor: Tensor) -> Tensor:
    return tensor.T.contiguous()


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
                    tensor = rule.change(tensor)
                parts = tensor.chunk(len(rule.targets)) if len(rule.targets) > 1 else [tensor]
                for target, part in zip(rule.targets, parts, strict=False):
                    converted[target.format(*numbers) + (f".{leaf}" if leaf else "")] = part
                break
        else:
            unknown.append(name)
    require(not unknown, f"{origin} has weights for parts that vmt does not implement: {some(unknown, 3)}")
    return converted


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
