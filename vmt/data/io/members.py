"""Paths of pictures inside other files: `shard.tar#OFFSET+SIZE/name.jpg` and `data.parquet#COLUMN:ROW/name.jpg`."""

import re
from pathlib import Path

from vmt.data.io import blocks, remote
from vmt.data.io.parquet import mean_row_size, read_picture

_IN_TAR = re.compile(r"(.+\.tar)#(\d+)\+(\d+)/.+", re.IGNORECASE | re.DOTALL)
_IN_PARQUET = re.compile(r"(.+\.parquet)#(\d+):(\d+)/.+", re.IGNORECASE | re.DOTALL)


def member_path(shard: str, offset: int, size: int, name: str) -> str:
    return f"{shard}#{offset}+{size}/{name}"


def block_of(path: str) -> tuple[str, int] | None:
    """Its shard, and the number of the block in which it starts there."""
    return (match[1], int(match[2]) // blocks.BLOCK) if (match := _IN_TAR.fullmatch(path)) else None


def remote_checksum(path: str) -> int | None:
    """For a picture in a remote shard, that of the whole shard."""
    return remote.checksums.get(block[0]) if remote.checksums and (block := block_of(path)) else None


def member_size(path: str) -> int | None:
    """In bytes, without reading it; in a Parquet file, that file's mean. None if `path` is an ordinary one."""
    if "#" not in path:
        return None
    if match := _IN_PARQUET.fullmatch(path):
        return mean_row_size(Path(match[1]))
    return int(match[3]) if (match := _IN_TAR.fullmatch(path)) else None


def read_member(path: str) -> bytes | None:
    """None if `path` is an ordinary one."""
    if "#" not in path:
        return None
    if match := _IN_PARQUET.fullmatch(path):
        return read_picture(Path(match[1]), int(match[2]), int(match[3]))
    if not (match := _IN_TAR.fullmatch(path)):
        return None
    if match[1] in remote.versions:
        return blocks.read_range(match[1], int(match[2]), int(match[3]))
    with open(match[1], "rb") as file:
        file.seek(int(match[2]))
        return file.read(int(match[3]))
