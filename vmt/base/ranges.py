"""Types for flags that say which values they take."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

T = TypeVar("T")


@dataclass(frozen=True)
class Range:
    wanted: str
    holds: Callable[[Any], bool]


Positive = Annotated[T, Range("positive", lambda value: 0 < value < math.inf)]
NotNegative = Annotated[T, Range("zero or more", lambda value: value >= 0)]
BelowOne = Annotated[float, Range("at least 0 and below 1", lambda value: 0 <= value < 1)]
Share = Annotated[float, Range("above 0 and at most 1", lambda value: 0 < value <= 1)]
ImageSize = Annotated[int | None, Range("from 1 to 4096", lambda value: 1 <= value <= 4096)]


def ranges_of(kind: Any) -> list[Range]:
    """What a type asks of a value. A recipe's own values pass no parser, so choices and whole numbers count too."""
    if get_origin(kind) is Literal:
        return [Range(" or ".join(get_args(kind)), get_args(kind).__contains__)]
    if kind in (int, bool):
        return [Range("a whole number" if kind is int else "True or False", lambda value: isinstance(value, Integral))]
    nested = ([each] if isinstance(each, Range) else ranges_of(each) for each in get_args(kind))
    return [each for ranges in nested for each in ranges]
