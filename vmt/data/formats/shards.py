"""WebDataset's tar shards. Their headers and labels are read once; pictures are read in place as needed."""

import json
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from braceexpand import braceexpand

from vmt.base.console import log, track
from vmt.base.errors import require
from vmt.base.files import remembered, state_of
from vmt.data.formats.split_names import split_named
from vmt.data.io.members import member_path
from vmt.data.io.walk import is_litter, is_picture_name

_NOTES = {"cls": "label", "class": "label", "label": "label", "txt": "caption", "text": "caption", "caption": "caption"}
_LONGEST_NOTE = 1 << 20


def shards_in(data: Path) -> list[Path]:
    """The shards that `data` names: one, a pattern such as `train-{000..099}.tar`, or a folder of them."""
    packed = data.name.lower().endswith((".tar.gz", ".tgz"))
    require(not packed, f"{data} is compressed, so it cannot be read in place; gunzip it")
    if data.is_dir():
        return sorted(path for path in data.glob("*.[tT][aA][rR]") if not is_litter(path.name))
    if data.suffix.lower() != ".tar":
        return []
    found = [data] if data.exists() else list(map(Path, braceexpand(str(data), escape=False)))
    require(any(map(Path.exists, found)), f"{data} does not exist")
    return found


def shards_by_split(shards: list[Path]) -> dict[str, list[Path]]:
    """A shard's name tells its split."""
    splits: dict[str, list[Path]] = {}
    for shard in shards:
        splits.setdefault(split_named(shard.stem) or "train", []).append(shard)
    return dict(sorted(splits.items()))


def has_notes(shards: list[Path], kind: str) -> bool:
    """Whether the first samples have a `label` or a `caption`."""
    first: list[dict[str, Any]] = next((samples for shard in shards if (samples := _listing(shard)["samples"])), [])
    return any(kind in sample for sample in first)


def noted_pictures(shards: list[Path], kind: str) -> Iterator[tuple[str, str]]:
    """Each picture's path with its `label` or `caption`, or "" if it has none. Damage is logged."""
    for shard in track(shards, "listing", "shards", len(shards)):
        listing = _listing(shard)
        if listing["damage"]:
            log.warning(
                f"{shard} is damaged ({listing['damage']}); using its first {len(listing['samples']):,} samples"
            )
        for sample in listing["samples"]:
            yield member_path(str(shard), *sample["picture"]), sample.get(kind, "")


def _listing(shard: Path) -> dict[str, Any]:
    try:
        state, length = state_of(shard.resolve()), shard.stat().st_size
    except OSError as error:
        return {"samples": [], "damage": error.strerror}
    return remembered("shards", state, lambda: _scan(shard, length))


def _scan(shard: Path, length: int) -> dict[str, Any]:
    """A sample is the files whose names agree up to the first dot."""
    samples: dict[str, dict[str, Any]] = {}
    damage = None
    try:
        with shard.open("rb") as file, tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                folder, _, name = member.name.rpartition("/")
                if member.offset_data + member.size > length:
                    raise EOFError("it is cut short")
                if member.isfile() and not is_litter(name):
                    stem, _, suffix = name.partition(".")
                    sample = samples.setdefault(f"{folder}/{stem}", {})
                    if is_picture_name(name):
                        sample.setdefault("picture", (member.offset_data, member.size, member.name))
                    elif member.size <= _LONGEST_NOTE and suffix.lower() in (*_NOTES, "json"):
                        file.seek(member.offset_data)
                        sample |= _notes(suffix.lower(), file.read(member.size), sample)
            file.seek(archive.offset)  # tarfile takes a broken header for the end
            if file.read(512) != bytes(512):
                raise EOFError("it is cut short, or a header is broken")
    except (tarfile.TarError, EOFError, OSError, ValueError) as error:
        damage = str(error)
        if samples:
            samples.popitem()  # it may lack some of its files
    return {"samples": [sample for sample in samples.values() if "picture" in sample], "damage": damage}


def _notes(suffix: str, content: bytes, known: dict[str, Any]) -> dict[str, str]:
    text = content.decode("utf-8-sig", "replace")
    if suffix != "json":
        return {_NOTES[suffix]: text.strip()}
    fields = json.loads(text)
    named = {
        _NOTES[name]: str(fields[name]) for name in _NOTES if isinstance(fields, dict) and fields.get(name) is not None
    }
    return {kind: value for kind, value in named.items() if kind not in known}
