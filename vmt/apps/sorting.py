"""Sorting files into a folder for each label. The originals stay as they are."""

import filecmp
import os
import re
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path

from vmt.apps.classifier import NONE, UNSURE, Result
from vmt.base.card import Card
from vmt.base.console import log
from vmt.base.outputs import check_writable, free_name, replacing


class Sorter:
    """Gives each file a hard link in its label's folder or, with `copy` or across disks, a copy.

    With `several`, a file goes under each of its labels, and not only under the best.
    """

    def __init__(self, folder: Path, card: Card, several: bool, copy: bool = False) -> None:
        check_writable(folder)
        if folder.is_dir() and any(folder.iterdir()):
            log.warning(f"{folder} is not empty; what is there stays, also where the answers have changed")
        self.folder, self.several, self.copy = folder, several, copy
        self.counts: Counter[str] = Counter()
        self._names, taken = {NONE: NONE}, {UNSURE, NONE}
        for label_id, label in zip(card.label_ids, card.labels, strict=True):
            name = plain = _folder_name(label)
            number = 1
            while name.casefold() in taken:  # some disks ignore case
                name = f"{plain}-{(number := number + 1)}"
            taken.add(name.casefold())
            self._names[label_id] = name

    def add(self, result: Result) -> None:
        labels = result.labels if self.several else result.labels[:1]
        for name in [self._names[each.id] for each in labels] or [UNSURE]:
            self._place(Path(result.path), self.folder / name)
            self.counts[name] += 1

    def _place(self, source: Path, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        name = os.fsdecode(os.fsencode(source.stem)[:230]) + source.suffix  # with room for a number
        target = free_name(folder / name, lambda old: old.samefile(source) or filecmp.cmp(old, source, False))
        if target.exists():  # from an earlier run
            return
        if not self.copy:
            with suppress(OSError):
                os.link(source.resolve(), target)
                return
        with replacing(target) as partial:
            shutil.copyfile(source, partial)
        shutil.copystat(source, target)


def _folder_name(label: str) -> str:
    """A label is text: it can neither leave the folder nor hide in it."""
    name = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", label).encode(errors="replace")[:120].decode(errors="ignore")
    return re.sub(r"^\.|[. ]$|^$", "_", name)
