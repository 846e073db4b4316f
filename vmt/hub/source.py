"""Where a checkpoint's files are: a folder, or a repository on huggingface.co."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

from vmt.base.errors import VmtError, require
from vmt.base.files import PathLike, read_json
from vmt.hub.weights import Tensors, read_tensors

_WEIGHTS = ("open_clip_model.safetensors", "model.safetensors", "model.safetensors.index.json")
_SETTINGS = (
    *(
        "card.json",
        "config.json",
        "open_clip_config.json",
        "preprocessor_config.json",
        "processor_config.json",
    ),
    *("generation_config.json", "tokenizer.json", "tokenizer_config.json"),
)


class Checkpoint:
    def __init__(self, source: PathLike) -> None:
        self.name, path = str(source), Path(source).expanduser()
        require(not path.is_file(), f"{source} is a file; give the model's folder")
        if not path.is_dir():
            like_id = isinstance(source, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source)
            require(like_id, f"{source} is neither a folder nor a hub id such as 'owner/name'")
            path = _cached(self.name) or _download(self.name)
        self.folder = path

    def __str__(self) -> str:
        return self.name

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def json(self, name: str) -> dict[str, Any]:
        require(self.has(name), f"{self} lacks {name}")
        return read_json(self.folder / name)

    @cached_property
    def weight_files(self) -> list[Path]:
        files = _weight_files(self.folder)
        require(files, f"{self} has no safetensors weights, and vmt does not unpickle .bin or .pt files")
        return files

    @cached_property
    def tensors(self) -> Tensors:
        return {name: tensor for file in self.weight_files for name, tensor in read_tensors(file).items()}


def _weight_files(folder: Path) -> list[Path]:
    found = [folder / name for name in _WEIGHTS if (folder / name).is_file()][:1]
    if found and found[0].suffix == ".json":
        return [folder / Path(name).name for name in sorted(set(read_json(found[0])["weight_map"].values()))]
    return found


def _cached(repository: str) -> Path | None:
    """The repository's folder if all that we need of it is on disk, so that no network is touched."""
    from huggingface_hub import try_to_load_from_cache

    for name in _WEIGHTS:
        if isinstance(path := try_to_load_from_cache(repository, name), str):
            folder = Path(path).parent
            # Another library may have fetched the weights alone. The cache also remembers absent files.
            settled = all(try_to_load_from_cache(repository, name) for name in _SETTINGS)
            return folder if settled and all(file.is_file() for file in _weight_files(folder)) else None
    return None


def _download(repository: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    def fetch(name: str) -> Path | None:
        try:
            return Path(hf_hub_download(repository, name))
        except errors.RemoteEntryNotFoundError:
            return None

    try:
        found = [path for path in map(fetch, _SETTINGS) if path]
        require(found, f"{repository} holds no model that vmt knows")
        if next(filter(None, map(fetch, _WEIGHTS)), None):
            for shard in _weight_files(found[0].parent):
                fetch(shard.name)
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise VmtError(
            f"{repository} is not a folder here, nor a model open to you on huggingface.co"
        ) from None
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError, errors.OfflineModeIsEnabled) as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise VmtError(
            f"{repository} is not a folder here, is not cached, and cannot be downloaded ({cause}); "
            "check the name, connect once, or give a model folder"
        ) from None
    return found[0].parent
