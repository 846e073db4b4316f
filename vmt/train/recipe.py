"""What a recipe is made of: named sets of defaults, and flags that win over them."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import field, fields, make_dataclass, replace
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import tyro

from vmt.base.console import log
from vmt.base.errors import choose, require, some
from vmt.base.outputs import check_writable
from vmt.train.run import as_begun
from vmt.train.settings import Settings

_NOT_FLAGS = ("hints", "given")


class Defaults:
    """A named set of values for a recipe's flags, used `when` that is true of a run.

    A value may be a function of the run. Its argument has the flags, the set's other values, and what the
    recipe found out about the data, such as the number of training `samples`.
    """

    def __init__(self, name: str, about: str, when: Callable[[Any], object] = lambda run: True, **values: Any) -> None:
        self.name, self.about, self.when, self.values = name, about, when, values


class _Run:
    """What a computed default sees. Another is worked out when it is read, so their order does not matter."""

    def __init__(self, known: dict[str, Any], defaults: dict[str, Any]) -> None:
        self._values = known | defaults

    def __getattr__(self, name: str) -> Any:
        value = choose("setting or fact", name, self._values)
        return value(self) if callable(value) else value


class Recipe[S: Settings]:
    """The flags of `kind`. Of the sets of `defaults`, the first that applies to a run is used."""

    def __init__(self, kind: type[S], about: str | None, *defaults: Defaults) -> None:
        self.kind, self.about, self.defaults = kind, about or "", defaults

    def parse(self, arguments: list[str] | None = None, init: str | None = None) -> S:
        """The flags alone, which are enough to read the data. `init` is for a run with no --init and no --model."""
        known = {each.name: each for each in fields(self.kind)}
        for name in (name for each in self.defaults for name in each.values):
            choose("setting in the recipe", name, known)
            require(name not in self.kind.before_data, f"{name} is needed before the defaults, so give it as a flag")
        sets = [f"  {each.name}: {each.about}" for each in self.defaults]
        rule = "A flag that you leave out takes its value from the first of these sets that applies:"
        note = "The recipe's file has the formula of each computed value, and a run starts by printing what it uses."
        about = "\n".join([self.about.strip(), "", rule, *sets, "", note])
        parsed = tyro.cli(self._optional_flags(), args=arguments, description=about, config=(tyro.conf.DisallowNone,))
        given = {name: value for name, value in vars(parsed).items() if value is not None and name not in _NOT_FLAGS}
        require(not {"init", "model"} <= given.keys(), "give --model (from scratch) or --init, not both")
        start: dict[str, Any] = {} if "model" in given else {"init": init}
        return self.kind(**start | given, hints=parsed.hints, given=tuple(given))

    def settings(self, flags: S, **facts: Any) -> S:
        """What the run uses: the flags, then what it began with if it is resuming, then the defaults that apply."""
        known = vars(flags) | facts
        chosen = next((each for each in self.defaults if each.when(_Run(known, {}))), Defaults("flags'", ""))
        run = _Run(known, {name: value for name, value in chosen.values.items() if name not in flags.given})
        settings = replace(flags, **{name: self._typed(name, getattr(run, name)) for name in chosen.values})
        named = dict.fromkeys([*chosen.values, *flags.given])
        if unused := [name for name in settings.unused if name in named]:
            log.warning(f"--init brings its own {some(unused)}, so the run does not use the value given for that")
        check_writable(settings.folder)
        settings = as_begun(settings)
        used = ", ".join(f"{name} {_shown(getattr(settings, name))}" for name in named if name not in unused)
        log.info(f"settings, from the {chosen.name} defaults and the flags: {used}")
        return settings

    def _typed(self, name: str, value: Any) -> Any:
        """A recipe's value in the type that the flag would have."""
        kind = self.kind.__dataclass_fields__[name].type
        if get_origin(kind) is tuple:
            return (value,) if isinstance(value, str) else tuple(value)
        return Path(value) if value and Path in get_args(kind) else value

    def _optional_flags(self) -> type[S]:
        """The same flags, None unless they are given, with help that lists each one's default in every set."""

        def optional(name: str, kind: Any, usual: Any) -> tuple[str, Any, Any]:
            users = defaultdict(list)
            for each in self.defaults:
                users[_shown(each.values.get(name, usual))].append(each.name)
            listed = "; ".join(f"{value} for {', '.join(names)}" for value, names in users.items())
            hint = tyro.conf.arg(help_behavior_hint=f"(default: {listed if len(users) > 1 else next(iter(users))})")
            return name, Annotated[kind | None, hint], field(default=None)

        flags = [
            optional(each.name, each.type, each.default) for each in fields(self.kind) if each.name not in _NOT_FLAGS
        ]
        unchecked = {"__post_init__": lambda self: None}
        return make_dataclass("Flags", flags, bases=(self.kind,), namespace=unchecked, frozen=True, kw_only=True)


def _shown(value: Any) -> str:
    if callable(value):
        return "computed"
    if isinstance(value, tuple):
        return " ".join(map(_shown, value)) or "none"
    return f"{value:g}" if isinstance(value, float) else "none" if value in (None, "") else str(value)


def within(least: int, value: float, most: int) -> int:
    """The whole number nearest to `value`, from `least` to `most`."""
    return min(max(round(value), least), most)


def power_of_two(least: int, value: float, most: int) -> int:
    """The power of two nearest to `value`, from `least` to `most`."""
    return within(least, 2 ** round(math.log2(value)), most)
