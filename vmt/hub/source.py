"""Where a checkpoint's files are: a folder, or a repository on huggingface.co."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from vmt.base.errors import VmtError, require
from vmt.base.files import PathLike, cache_folder, read_json
from vmt.base.outputs import claimed, write_json
from vmt.hub.weights import Tensors, read_tensors

_WEIGHTS = ("open_clip_model.safetensors", "model.safetensors", "model.safetensors.index.json")
_NO_SAFETENSORS = "has no safetensors weights, and vmt does not unpickle .bin or .pt files"


class Checkpoint:
    def __init__(self, source: PathLike, files: Iterable[str]) -> None:
        """Of a repository, the weights are downloaded, and those of `files` that it has."""
        self.name, path = str(source), Path(source).expanduser()
        require(not path.is_file(), f"{source} is a file; give the model's folder")
        self.source: str | Path = path.resolve() if path.is_dir() else self.name
        if not path.is_dir():
            like_id = isinstance(source, str) and re.fullmatch(r"\w+([.-]\w+)*/\w+([.-]\w+)*", source, re.ASCII)
            require(like_id, f"{source} is neither a folder nor a hub id such as 'owner/name' or 'timm/name'")
            path = _fetch(self.name, files)
        self.folder = path

    def __str__(self) -> str:
        return self.name

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def json(self, name: str) -> dict[str, Any]:
        require(self.has(name), f"{self} lacks {name}")
        return read_json(self.folder / name)

    def json_or_empty(self, name: str) -> dict[str, Any]:
        return self.json(name) if self.has(name) else {}

    @cached_property
    def model_type(self) -> str | None:
        """The kind of model that transformers' config.json states, if any."""
        return self.json_or_empty("config.json").get("model_type")

    @cached_property
    def tensors(self) -> Tensors:
        files = _weight_files(self.folder)
        require(files, f"{self} {_NO_SAFETENSORS}")
        return {name: tensor for file in files for name, tensor in read_tensors(file).items()}


def _weight_files(folder: Path) -> list[Path]:
    found = [folder / name for name in _WEIGHTS if (folder / name).is_file()][:1]
    if found and found[0].suffix == ".json":
        return [folder / Path(name).name for name in sorted(set(read_json(found[0])["weight_map"].values()))]
    return found


def _fetch(repository: str, files: Iterable[str]) -> Path:
    """The repository's folder in huggingface_hub's cache. Once it is whole, no network is touched."""
    from huggingface_hub import try_to_load_from_cache

    cached = (try_to_load_from_cache(repository, name) for name in _WEIGHTS)
    folder = next((Path(path).parent for path in cached if isinstance(path, str)), None)
    if folder and _is_whole(folder):
        return folder
    return _download(repository, files)


def _is_whole(folder: Path) -> bool:
    """Another library may have fetched the weights but not what prepares the input."""
    present = {path.name for path in (*folder.iterdir(), *_weight_files(folder)) if path.is_file()}
    if not present >= {path.name for path in _weight_files(folder)}:
        return False
    with suppress(OSError, VmtError):
        return present >= set(read_json(_listing(folder)))
    if "open_clip_model.safetensors" in present:
        return present >= {"open_clip_config.json", "tokenizer.json"}
    settings = read_json(folder / "config.json") if "config.json" in present else {}
    if "clip" in settings.get("architecture", ""):  # timm fetches only the image tower of these
        return False
    text = "text_config" in settings or "vocab_size" in settings
    pictures = "vision_config" in settings or not text
    inputs = {"tokenizer.json"} if text and "vocab.txt" not in present else set()
    if text and settings.get("is_encoder_decoder"):
        inputs.add("generation_config.json")
    if pictures and "architecture" not in settings:
        inputs.add("preprocessor_config.json")
    return bool(settings) and present >= inputs


def _listing(folder: Path) -> Path:
    """Where the names of the files that a revision needs are noted."""
    return cache_folder("hub") / f"{folder.name}.json"


def _download(repository: str, files: Iterable[str]) -> Path:
    from huggingface_hub import errors, hf_hub_download, model_info

    try:
        # Unlike listing its files, this gives up at once when there is no network.
        offered = [file.rfilename for file in model_info(repository, timeout=30).siblings or ()]
        weights = [name for name in _WEIGHTS if name in offered][:1]
        require(weights, f"{repository} {_NO_SAFETENSORS}")
        names = [*(name for name in dict.fromkeys(files) if name in offered), *weights]
        folder, *_ = (Path(hf_hub_download(repository, name)).parent for name in names)
        for shard in _weight_files(folder):
            hf_hub_download(repository, shard.name)
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise VmtError(f"{repository} is not a folder here, nor a model open to you on huggingface.co") from None
    except VmtError:
        raise
    except Exception as error:  # the HTTP client's errors differ between huggingface_hub's versions
        cause = (str(error).strip() or repr(error)).splitlines()[0]
        raise VmtError(
            f"{repository} is not a folder here, is not cached, and cannot be downloaded ({cause}); "
            "check the name, connect once, or give a model folder"
        ) from None
    with suppress(OSError):
        write_json(_listing(folder), names, claimed)
    return folder
