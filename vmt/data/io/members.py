"""Paths of files inside tar shards: `shard.tar#OFFSET+SIZE/name.jpg`."""

import re

_MEMBER = re.compile(r"(.+\.tar)#(\d+)\+(\d+)/.+", re.IGNORECASE | re.DOTALL)


def member_path(shard: str, offset: int, size: int, name: str) -> str:
    return f"{shard}#{offset}+{size}/{name}"


def shard_of(path: str) -> str | None:
    return match[1] if (match := _MEMBER.fullmatch(path)) else None


def read_member(path: str) -> bytes | None:
    """None if `path` is an ordinary one."""
    if not (match := _MEMBER.fullmatch(path)):
        return None
    with open(match[1], "rb") as file:
        file.seek(int(match[2]))
        return file.read(int(match[3]))
