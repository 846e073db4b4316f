"""What a foreign layout is, and the table that maps its settings to ours and back."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from vmt.base.card import with_tuples
from vmt.base.errors import VmtError, some
from vmt.hub.source import Checkpoint
from vmt.hub.weights import Tensors
from vmt.models.base import Model

Settings = dict[str, Any]


class Layout:
    """How another library stores one kind of model."""

    name: str
    marker: str
    """The file by which it is recognised, unless `recognises` looks closer."""

    def recognises(self, checkpoint: Checkpoint) -> bool:
        return checkpoint.has(self.marker)

    def read(self, checkpoint: Checkpoint) -> Model:
        """If its card has `text` and it has no tokenizer, it gets the checkpoint's tokenizer.json.

        Refuse what the settings rule out before touching `checkpoint.tensors`, which downloads the weights.
        """
        raise NotImplementedError


class Unsupported(VmtError):
    """Names a setting, or a value of one, that vmt does not implement."""


@contextmanager
def naming(origin: object) -> Iterator[None]:
    """Say whose setting is missing or refused."""
    try:
        yield
    except KeyError as error:
        raise VmtError(f"{origin} lacks the setting or tensor {error}") from None
    except (TypeError, AttributeError, ZeroDivisionError) as error:
        raise VmtError(f"{origin} has a setting in a form that vmt does not read ({error})") from error
    except Unsupported as error:
        raise VmtError(f"{origin} sets {error}, which vmt does not implement") from None


def expect(settings: Settings, **implemented: Any) -> None:
    """Refuse a setting that is given and is not the one that we implement."""
    for name, value in implemented.items():
        if settings.get(name, value) != value:
            raise Unsupported(f"{name}={settings[name]!r}")


@dataclass(frozen=True)
class Field:
    """The field of our config that one of their keys stands for."""

    ours: str
    read: Callable[[Any, Settings], Any] = lambda value, theirs: value
    """From the key's value and all their settings."""
    write: Callable[[Any], Any] | None = None
    """From our whole config. By default, the field's value."""


Keys = dict[str, str | Field]


@dataclass(frozen=True)
class Table:
    """Their settings against our config, for reading and for writing."""

    keys: Keys
    """The keys that are honoured. Where two stand for one field, they must agree."""
    defaults: Settings = field(default_factory=dict)
    """What their library assumes for a key that the file leaves out."""
    fixed: Settings = field(default_factory=dict)
    """Fields of ours that they have no key for, as their architecture settles them."""
    implemented: Settings = field(default_factory=dict)
    """Keys that are refused at any other value."""
    harmless: tuple[str, ...] | None = None
    """Keys that change no output. Once these are listed, a key that the table does not name is refused."""
    shown: Mapping[str, Callable[[Tensors], Any]] = field(default_factory=dict)
    """Fields of ours that the tensors tell. A key for one of them is only written."""

    def _rows(self) -> list[tuple[str, Field]]:
        return [(key, Field(row) if isinstance(row, str) else row) for key, row in self.keys.items()]

    def read(self, given: Settings) -> Settings:
        """Arguments of our config, but for those that are `shown`. No weights are needed."""
        if self.harmless is not None and (unknown := given.keys() - {*self.keys, *self.implemented, *self.harmless}):
            raise Unsupported(some(sorted(unknown)))
        expect(given, **self.implemented)
        theirs, ours = self.defaults | given, dict(self.fixed)
        for key, row in self._rows():
            if row.ours not in self.shown and (key in theirs or row.ours not in ours):
                value = row.read(theirs[key], theirs)
                if ours.setdefault(row.ours, value) != value:
                    keys = (key for key, other in self._rows() if other.ours == row.ours and key in theirs)
                    raise Unsupported(" with ".join(f"{key}={theirs[key]!r}" for key in keys))
        return with_tuples(ours)

    def write(self, config: Any) -> Settings:
        return {key: row.write(config) if row.write else getattr(config, row.ours) for key, row in self._rows()}
