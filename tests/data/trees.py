"""Writing small data sets, and saying plainly what vmt reads from them."""

import json
import os
import zlib

from tests.helpers import write_picture
from vmt.data.boxed import Boxed
from vmt.data.captioned import Captioned
from vmt.data.formats.hints import Hints
from vmt.data.formats.recognise import ANY_KIND, find_any


def tree(folder, pictures):
    """`pictures` are names with spaces between them, or a list. Each gets pixels of its own."""
    for name in pictures.split() if isinstance(pictures, str) else pictures:
        write_picture(folder / name, zlib.crc32(name.encode()))
    return folder


def write(folder, files):
    """Text, bytes, or anything else as JSON. Gives the last file's path."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def described(data, root):
    """For each picture, by its path below `root`: its labels, its captions, or its objects' names and corners."""
    names = [os.path.relpath(path, root) for path in data.inputs]
    if isinstance(data, Captioned):
        return {name: [data.captions[text] for at, text in data.pairs if at == row] for row, name in enumerate(names)}
    if isinstance(data, Boxed):
        return {
            name: [(data.classes[int(each[1])], *each[2:6].round(3).tolist()) for each in data.of(row)]
            for row, name in enumerate(names)
        }
    return {name: [data.classes[at] for at in row if at >= 0] for name, row in zip(names, data.labels, strict=True)}


def read(data, kinds=ANY_KIND, val=None, **hints):
    """By split, unless there is only one."""
    hints["columns"] = tuple(hints.get("columns", "").split())
    splits = find_any(data, kinds, Hints(**hints), val)
    found = {split: described(each, data if data.is_dir() else data.parent) for split, each in splits.items()}
    return found["train"] if found.keys() == {"train"} else found
