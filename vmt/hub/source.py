"""Where a checkpoint's files are: a folder, or one commit of a repository on huggingface.co."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from vmt.base.errors import VmtError, require
from vmt.base.files import PathLike, read_json, remembered
from vmt.hub.weights import Tensors, read_tensors

_WEIGHTS = ("open_clip_model.safetensors", "model.safetensors", "model.safetensors.index.json")
_SETTINGS = ("card.json", "open_clip_config.json", "config.json", "tokenizer_config.json")
_NAME = r"\w+(?:[.-]+\w+)*"
_HUB_ID = re.compile(rf"(?:hf[-_]hub:)?(?P<repository>{_NAME}/{_NAME})(?:@(?P<revision>{_NAME}(?:/{_NAME})*))?", re.A)


class Checkpoint:
    """A repository's files are downloaded as they are asked for, so a refused model costs only its settings."""

    def __init__(self, source: PathLike) -> None:
        self.name, path = str(source), Path(source).expanduser()
        require(not path.is_file(), f"{source} is a file; give the model's folder")
        self.source: str | Path = path.resolve() if path.is_dir() else self.name
        self.folder, self._repository, self._offered = path, "", list[str]()
        if not path.is_dir():
            if not (isinstance(source, str) and (named := _HUB_ID.fullmatch(source))):
                raise VmtError(f"{source} is neither a folder, a hub id such as 'owner/name', nor a name of timm's")
            self._repository = named["repository"]
            self.folder, self._offered = _snapshot(self._repository, named["revision"])

    def __str__(self) -> str:
        return self.name

    def has(self, name: str) -> bool:
        """Whether the file is in `folder`, after downloading it if need be."""
        if name in self._offered and not (self.folder / name).is_file():
            from huggingface_hub import hf_hub_download

            with _explained(self._repository, f"lacks {name} in the cache"):
                hf_hub_download(self._repository, name, revision=self.folder.name)
        return (self.folder / name).is_file()

    def path(self, name: str) -> Path:
        require(self.has(name), f"{self} lacks {name}")
        return self.folder / name

    def json(self, name: str) -> Any:
        return read_json(self.path(name))

    def json_or_empty(self, name: str) -> dict[str, Any]:
        return self.json(name) if self.has(name) else {}

    @cached_property
    def model_type(self) -> str | None:
        """The kind of model that transformers' config.json states, if any."""
        return self.json_or_empty("config.json").get("model_type")

    @property
    def weights_are_here(self) -> bool:
        return not self._offered or any((self.folder / name).is_file() for name in _WEIGHTS)

    @cached_property
    def tensors(self) -> Tensors:
        names = [next(filter(self.has, _WEIGHTS), "")]
        require(names[0], f"{self} has no safetensors weights, and vmt does not unpickle .bin or .pt files")
        if names[0].endswith(".json"):
            names = sorted({Path(shard).name for shard in self.json(names[0])["weight_map"].values()})
        return {name: tensor for file in names for name, tensor in read_tensors(self.path(file)).items()}


def _snapshot(repository: str, revision: str | None) -> tuple[Path, list[str]]:
    """The commit's folder in huggingface_hub's cache, and the files that it has on the hub.

    A cached revision stays at its commit. Its list of files is kept, and after that no network is touched.
    """
    from huggingface_hub import try_to_load_from_cache

    cached = (try_to_load_from_cache(repository, name, revision=revision) for name in (*_SETTINGS, *_WEIGHTS))
    known = next((Path(path).parent for path in cached if isinstance(path, str)), None)
    folder = known or _first_download(repository, revision)
    try:
        return folder, remembered("hub", [repository, folder.name], lambda: _listing(repository, folder.name))
    except VmtError:
        if not known:
            raise
    return folder, []  # offline, what another library has fetched must do


def _listing(repository: str, revision: str | None) -> list[str]:
    from huggingface_hub import model_info

    with _explained(repository, "is not a folder here, is not cached"):
        # Unlike `list_repo_files`, this gives up at once when there is no network.
        return [file.rfilename for file in model_info(repository, revision=revision, timeout=15).siblings or ()]


def _first_download(repository: str, revision: str | None) -> Path:
    """One small file, which makes the cache note the commit that the revision stands for."""
    from huggingface_hub import hf_hub_download

    offered = _listing(repository, revision)
    names = [name for name in (*_SETTINGS, *offered) if name in offered and name.endswith(".json") and "/" not in name]
    require(names, f"{repository} has no config.json, so vmt cannot tell what model it holds")
    with _explained(repository, "is not a folder here, is not cached"):
        return Path(hf_hub_download(repository, names[0], revision=revision)).parent


@contextmanager
def _explained(repository: str, state: str) -> Iterator[None]:
    from huggingface_hub import errors

    log_in = "log in with `hf auth login`, or set HF_TOKEN"
    try:
        yield
    except errors.GatedRepoError:
        page = f"https://huggingface.co/{repository}"
        raise VmtError(f"{repository} is gated: accept its terms at {page}, and then {log_in}") from None
    except errors.RevisionNotFoundError:
        raise VmtError(f"{repository} has no such branch, tag or commit") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        unknown = f"{repository} is not a folder here, nor a model open to you on huggingface.co"
        raise VmtError(f"{unknown}; for a private one, {log_in}") from None
    except Exception as error:  # the HTTP client's errors differ between huggingface_hub's versions
        cause = (str(error).strip() or repr(error)).splitlines()[0]
        advice = "check the name, connect once, or give a model folder"
        raise VmtError(f"{repository} {state}, and cannot be downloaded ({cause}); {advice}") from None
