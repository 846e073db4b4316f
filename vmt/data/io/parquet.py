"""Parquet files, and the pictures inside them."""

import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from vmt.base.errors import VmtError
from vmt.base.files import cache_folder, state_of
from vmt.base.outputs import claimed, replacing
from vmt.base.threads import chunks

_ROWS_AT_ONCE = 256


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    with path.open("rb") as file:
        try:
            yield ParquetFile(file, buffer_size=1 << 20, page_checksum_verification=True)
        except (pyarrow.ArrowException, OSError) as error:
            if getattr(error, "errno", None):  # a full cache is no fault of the file's
                raise
            raise VmtError(f"{path} is not a Parquet file that can be read: {error}") from None


def parquet_columns(path: Path) -> tuple[list[str], list[Iterable[Any]], set[int]]:
    """The headers, each column's values, and which columns hold pictures.

    Class numbers become the names that Hugging Face stores for them, and pictures become paths into this file.
    """
    from pyarrow import types

    with _opened(path) as file:
        schema, count = file.schema_arrow, file.metadata.num_rows
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        columns: list[Iterable[Any]] = []
        embedded = set()
        for at, each in enumerate(schema):
            if _holds_bytes(each.type) and (present := _present(file, each.name)) and any(present):
                embedded.add(at)
                columns.append(_member_paths(file, path, at, present))
            elif types.is_floating(getattr(each.type, "value_type", each.type)) and types.is_nested(each.type):
                columns.append([None] * count)  # embeddings, which are large and never labels
            else:
                columns.append(_named(file.read([each.name])[0].to_pylist(), features.get(each.name)))
    return schema.names, columns, embedded


def _holds_bytes(kind: Any) -> bool:
    from pyarrow import types

    if types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind)


def _pictures(file: Any, name: str) -> Iterator[Any]:
    """The column's bytes, a batch at a time."""
    from pyarrow import compute, types

    for batch in file.iter_batches(_ROWS_AT_ONCE, columns=[name], use_threads=False):
        yield compute.struct_field(batch[0], "bytes") if types.is_struct(batch[0].type) else batch[0]


def _present(file: Any, name: str) -> list[bool]:
    """Which rows have bytes. The file's statistics mostly tell, so that no picture need be read."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    leaves = (group.column(at) for group in groups for at in range(group.num_columns))
    counts = [leaf.statistics for leaf in leaves if leaf.path_in_schema in (name, f"{name}.bytes")]
    if all(each is not None and each.has_null_count and not each.null_count for each in counts):
        return [True] * file.metadata.num_rows
    return [valid for batch in _pictures(file, name) for valid in batch.is_valid().to_pylist()]


def _member_paths(file: Any, path: Path, column: int, present: list[bool]) -> list[str]:
    field, names = file.schema_arrow[column], [None] * len(present)
    if field.type.num_fields and field.type.get_field_index("path") >= 0:
        names = [each and each["path"] for each in file.read([f"{field.name}.path"])[0].to_pylist()]
    return [
        f"{path}#{column}:{row}/{PurePosixPath(name or '').name or field.name}" if there else ""
        for row, (name, there) in enumerate(zip(names, present, strict=True))
    ]


def _named(values: list[Any], feature: Any) -> list[Any]:
    """A `ClassLabel`, or a list of them in any of the forms that `datasets` has written. -1 is no label."""
    while isinstance(feature, list) or (isinstance(feature, dict) and "feature" in feature):
        feature = feature[0] if isinstance(feature, list) else feature["feature"]
    if not (isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and feature.get("names")):
        return values
    names = {-1: None} | dict(enumerate(feature["names"]))

    def name(value: Any) -> Any:
        return list(map(name, value)) if isinstance(value, list) else names.get(value, value)

    return list(map(name, values))


def mean_row_size(path: Path) -> int:
    about = path.stat()
    return about.st_size // max(_row_count(path, about.st_mtime_ns), 1)


@lru_cache(maxsize=64)
def _row_count(path: Path, modified: int) -> int:
    with _opened(path) as file:
        return file.metadata.num_rows


def read_picture(path: Path, column: int, row: int) -> bytes:
    """Parquet decodes whole groups of rows, so a file's pictures are copied once to where each can be read alone."""
    path = path.resolve()
    copy = cache_folder("parquet") / f"{hashlib.sha256(bytes(path)).hexdigest()[:32]}-{column}.arrow"
    state = state_of(path)

    def from_copy() -> bytes | None:
        with suppress(Exception):  # a damaged copy can fail in any way
            stated, batches = _mapped(copy, state_of(copy))
            batch = batches[row // _ROWS_AT_ONCE]
            content, crc = (each[row % _ROWS_AT_ONCE].as_py() for each in batch.columns)
            if stated == state and zlib.crc32(content, row + 1) == crc:
                return content
        return None

    if (content := from_copy()) is None:
        from filelock import FileLock

        copy.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(copy.with_suffix(".lock")):  # of the threads and workers that need it, one writes it
            if (content := from_copy()) is None:
                _unpack(path, column, copy, state)
                content = from_copy()
    if content is None:
        raise ValueError("the Parquet file has no such row")
    return content


@lru_cache(maxsize=4096)
def _mapped(copy: Path, state: str) -> tuple[str, list[Any]]:
    """The state of the Parquet file that it was made from, and its batches."""
    import pyarrow

    with pyarrow.memory_map(str(copy)) as source:
        reader = pyarrow.ipc.open_file(source, options=pyarrow.ipc.IpcReadOptions(use_threads=False))
        batches = [reader.get_batch(number) for number in range(reader.num_record_batches)]
        for batch in batches:
            batch.validate(full=True)  # a damaged offset must not be followed
        return reader.schema.metadata[b"state"].decode(), batches


def _unpack(path: Path, column: int, copy: Path, state: str) -> None:
    import pyarrow

    schema = pyarrow.schema({"bytes": pyarrow.large_binary(), "crc": pyarrow.uint32()}, {"state": state})
    with _opened(path) as file, replacing(copy, claimed) as partial, pyarrow.ipc.new_file(partial, schema) as writer:
        rows = (each or b"" for batch in _pictures(file, file.schema_arrow.names[column]) for each in batch.to_pylist())
        for chunk in chunks(enumerate(rows), _ROWS_AT_ONCE):
            sums = [zlib.crc32(content, row + 1) for row, content in chunk]
            writer.write_batch(pyarrow.record_batch([[content for _, content in chunk], sums], schema))
