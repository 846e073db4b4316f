"""WebDataset's tar shards. Their headers and labels are read once; pictures are read in place as needed."""

import io
import json
import os
import tarfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from braceexpand import braceexpand

from vmt.base.console import FAULT, log, track
from vmt.base.errors import VmtError, require, some
from vmt.base.files import remembered, state_of
from vmt.base.threads import ordered_map
from vmt.data.captioned import Captioned, collect_captions
from vmt.data.formats.class_names import class_names
from vmt.data.formats.hints import Hints
from vmt.data.formats.split_names import split_in_cell, split_named
from vmt.data.formats.tables.cells import as_list
from vmt.data.io import remote
from vmt.data.io.blocks import checksum_of, open_remote
from vmt.data.io.members import member_path
from vmt.data.io.remote import Url, located
from vmt.data.io.tables import as_cell
from vmt.data.io.text import decode
from vmt.data.io.walk import files_in, is_litter, is_picture_name
from vmt.data.labelled import Labelled

_FIELDS = {
    "label": ("cls", "class", "label", "labels"),
    "text": ("txt", "text", "caption", "captions"),
    "split": ("split",),
}
_LONGEST_NOTE = 1 << 20
_LISTING_VERSION = 3
_MISSING = "missing"
Samples = Iterable[tuple[str, dict[str, Any]]]


class _Member(NamedTuple):
    offset: int
    size: int
    name: str


def shards_in(data: Path) -> list[Path]:
    """The shards that `data` names: one, a pattern such as `train-{000..099}.tar`, or a folder of them."""
    if isinstance(data := located(data), Url):
        return _remote_shards(data)[0]
    if data.is_dir():
        return files_in(data, ".tar")
    if data.suffix.lower() != ".tar":
        return []
    found = [data] if data.exists() else list(map(Path, braceexpand(str(data), escape=False)))
    require(any(map(Path.exists, found)), _absent(data))
    return found


def _absent(data: Path) -> str:
    advice = "; for several shards, give their folder or a range such as 'train-{000..099}.tar'"
    return f"{data} does not exist" + advice * ("*" in data.name)


def _remote_shards(data: Url) -> tuple[list[Path], list[str]]:
    """A folder's own shards or, if it has none, those of its subfolders that are named after splits; and the rest."""
    if data.suffix.lower() == ".tar":
        found: list[Path] = [Url(each) for each in braceexpand(str(data), escape=False)]
        require(any(remote.look_up(str(each)) for each in found), _absent(data))
        return found, []
    names = [Path(name) for name in remote.files_under(str(data))]
    require(names or remote.look_up(str(data)), f"{data} does not exist, or the server does not list it")
    names = [name for name in names if name.suffix.lower() == ".tar" and not any(map(is_litter, name.parts))]
    used = [name for name in names if not name.parent.name] or [it for it in names if split_named(it.parent.name)]
    others = sorted({name.parent.name for name in names} - {name.parent.name for name in used})
    require(used or not others, f"{data} has shards only in {some(others)}, which are no splits; name one of those")
    require(used, f"{data} has no .tar shards, which is all that vmt reads from a server")
    return [data / name for name in used], others


def read_shards(data: Path, hints: Hints, kinds: Collection[type]) -> dict[str, Any]:
    """A shard's name tells its split. A classes.txt beside the shards names the labels that are numbers."""
    shards, others = _remote_shards(data) if isinstance(data, Url) else (shards_in(data), [])
    if others:
        log.warning(f"{data}: left out {some(others)}, which are in no split")
    first: list[Any] = next((samples for shard in shards if (samples := _listing(shard, hints)["samples"])), [])
    labelled = Labelled in kinds and any("label" in sample for sample in first)
    captioned = Captioned in kinds and any("text" in sample for sample in first)
    if not (labelled or captioned):
        return {}
    splits = _by_split(shards, hints, any("split" in sample for sample in first))
    if not labelled or (captioned and hints.roles.keys() & {"label", "text"} == {"text"}):
        return {split: collect_captions(_captions(each), data) for split, each in sorted(splits.items())}
    folder = shards[0].parent if isinstance(shards[0], Url) else shards[0].absolute().parent
    listed = class_names([folder, folder.parent] if split_named(folder.name) else [folder], hints.encoding)
    names = {str(number): name for number, name in enumerate(listed)}
    return {split: _labelled(each, names) for split, each in sorted(splits.items())}


def _by_split(shards: list[Path], hints: Hints, marked: bool) -> dict[str, Samples]:
    """By the names of the shards or their folders or, if those tell none, by each `marked` sample's `split`."""
    named: dict[str, list[Path]] = {}
    apart = len({shard.parent for shard in shards}) > 1
    for shard in shards:
        named.setdefault((apart and split_named(shard.parent.name)) or split_named(shard.stem) or "train", []).append(
            shard
        )
    (given,) = hints.roles.get("split", [""])
    if given == "none" or not (given or (marked and named.keys() == {"train"})):
        return {split: samples_in(each, hints) for split, each in named.items()}
    found: dict[str, Any] = {}
    for path, sample in samples_in(shards, hints):
        split = split_in_cell(" ".join(sample.get("split", ())))
        require(split, f"{path} has no {given or 'split'!r} of train, val or test; --columns split=none ignores that")
        found.setdefault(split or "", []).append((path, sample))
    return found


def _captions(samples: Samples) -> Iterator[tuple[str, str, str]]:
    for path, sample in samples:
        yield from ((path, path, text) for text in sample.get("text") or [""])


def _labelled(samples: Samples, names: dict[str, str]) -> Labelled:
    bare = []

    def pairs() -> Iterator[tuple[str, str]]:
        for path, sample in samples:
            labels = sample.get("label", [""])
            if labels in ([""], ["-1"]):
                bare.append(path)
            else:
                yield from ((path, names.get(label, label)) for label in labels or [""])

    found = Labelled.from_pairs(pairs())
    if bare:
        log.warning(f"left out, as they have no label: {some(bare, 3)}")
    return found


def samples_in(shards: list[Path], hints: Hints) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each picture's path, with the lists `label` and `text` if it has them. What is left out is logged."""
    listings = ordered_map(lambda shard: _listing(shard, hints), shards, 8 if isinstance(shards[0], Url) else 1)
    for shard, listing in zip(shards, track(listings, "listing", "shards", len(shards)), strict=True):
        if listing["damage"]:
            damaged = f"is damaged ({listing['damage']}); using its first {len(listing['samples']):,} samples"
            log.warning(f"{shard} {'is missing' if listing['damage'] == _MISSING else damaged}", extra=FAULT)
        if listing["bare"]:
            log.warning(f"{shard}: left out, as they have no picture: {some(listing['bare'], 3)}")
        for sample in listing["samples"]:
            yield member_path(str(shard), *sample["picture"]), sample


def _listing(shard: Path, hints: Hints) -> dict[str, Any]:
    if isinstance(shard, Url):
        state = version.key if (version := remote.look_up(str(shard))) else None
    else:
        state = state_of(shard.resolve()) if os.path.exists(shard) else None
    if state is None:
        return {"samples": [], "bare": [], "damage": _MISSING}
    key = [_LISTING_VERSION, state, hints.encoding, hints.roles]
    listing = remembered("shards", key, lambda: _scan(shard, hints))
    if isinstance(shard, Url):  # now, while its blocks are in the cache
        remote.checksums[str(shard)] = remembered("shard checksums", state, lambda: checksum_of(str(shard)))
    return listing


def _scan(shard: Path, hints: Hints) -> dict[str, Any]:
    members, damage, samples, bare = [], None, [], []
    with open_remote(str(shard)) if isinstance(shard, Url) else shard.open("rb") as file:
        length = file.seek(0, os.SEEK_END)
        file.seek(0)
        try:
            with tarfile.open(fileobj=file, mode="r:") as archive:
                for member in archive:
                    if member.offset_data + member.size > length:
                        raise EOFError("it is cut short")
                    if member.isfile() and not any(map(is_litter, Path(member.name).parts)):
                        members.append(_Member(member.offset_data, member.size, member.name))
                file.seek(archive.offset)  # tarfile takes a broken header for the end
                if file.read(512) != bytes(512):
                    raise EOFError("it is cut short, or a header is broken")
        except (tarfile.TarError, EOFError, OSError, ValueError) as error:
            damage = str(error)

        def text_of(member: _Member) -> str:
            file.seek(member.offset)
            content = io.BytesIO(file.read(member.size * (member.size <= _LONGEST_NOTE)))
            return "".join(decode(content, f"{shard}: {member.name}", hints.encoding)).strip()

        for fields in _grouped(members)[: -1 if damage else None]:  # the last may lack some of its files
            if picture := _picture(fields, hints, shard):
                samples.append({"picture": picture} | _notes(fields, hints, text_of))
            elif fields.keys() & {"json", *_FIELDS["label"], *_FIELDS["text"]}:
                bare.append(next(iter(fields.values())).name)
    return {"samples": samples, "bare": bare, "damage": damage}


def _grouped(members: list[_Member]) -> list[dict[str, _Member]]:
    """Each sample's files, by what follows its key: the name up to the first dot.

    Where a picture has notes under its whole name, as `a.b.jpg` has `a.b.txt`, that name is the key.
    """
    stems = [(member.name.rpartition(".")[0], is_picture_name(member.name)) for member in members]
    noted = {stem for stem, picture in stems if picture} & {stem for stem, picture in stems if not picture}
    samples: dict[tuple[str, int], dict[str, _Member]] = {}
    repeats = Counter[str]()  # joined shards may use a key again
    for member, (stem, _) in zip(members, stems, strict=True):
        folder, slash, name = member.name.rpartition("/")
        short = folder + slash + name.partition(".")[0]
        key = stem if stem in noted and short not in noted else short
        repeats[member.name] += 1
        samples.setdefault((key, repeats[member.name]), {})[member.name[len(key) + 1 :].lower()] = member
    return list(samples.values())


def _picture(fields: dict[str, _Member], hints: Hints, shard: Path) -> _Member | None:
    """`0.jpg` is the picture, and `0.depth.png` only goes with it."""
    if given := hints.roles.get("path"):
        return fields.get(given[0].lower().lstrip("."))
    pictures = [field for field in fields if is_picture_name(f".{field}")]
    candidates = [field for field in pictures if "." not in field] or pictures
    if len(candidates) > 1:
        names = some(fields[field].name for field in candidates)
        raise VmtError(
            f"{shard} has several pictures in a sample ({names}); choose with --columns path={candidates[0]}"
        )
    return fields[candidates[0]] if candidates else None


def _notes(fields: dict[str, _Member], hints: Hints, text_of: Callable[[_Member], str]) -> dict[str, list[str]]:
    """From a file such as `0.cls` or `0.txt`, else from a key of `0.json`."""
    record: dict[str, Any] | None = None
    found = {}
    for role, usual in _FIELDS.items():
        names = hints.roles.get(role) or usual
        named = (
            member for name in names for field, member in fields.items() if f".{field}".endswith(f".{name.lower()}")
        )
        if member := fields.get(names[0]) or next(named, None):
            text = text_of(member)
            found[role] = (as_list(text) if role == "label" else None) or [text]
        elif "json" in fields:
            if record is None:
                record = {}
                with suppress(ValueError, TypeError):  # then it has no label, which is reported
                    record = dict(json.loads(text_of(fields["json"])))
            if (value := next((record[name] for name in names if record.get(name) is not None), None)) is not None:
                found[role] = list(map(as_cell, value if isinstance(value, list) else [value]))
    return found
