"""`Index`: a folder that makes photos searchable."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import compress, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from filelock import Timeout

from vmt.apps.results import Results, preview
from vmt.apps.search.codes import refresh_codes, sample
from vmt.apps.search.store import FILE, Store, below
from vmt.apps.search.update import Changes, Update
from vmt.base.console import log
from vmt.base.errors import VmtError, require, some
from vmt.base.files import PathLike
from vmt.base.outputs import check_writable, folder_lock, remove_partial_files
from vmt.data.io.remote import is_url

if TYPE_CHECKING:
    from vmt.apps.embedder import Embedder
    from vmt.apps.search.exclusion import Exclusion
    from vmt.apps.search.nearest import Nearest
    from vmt.data.io.images import Pictures
    from vmt.infer.optimize import Mode
    from vmt.models.base import Model

Terms = str | Sequence[str] | Mapping[str, float]
MINUS_WEIGHT = 0.5
DUPLICATE_COSINE = 0.96
_OWN_MODEL = "model"


@dataclass(frozen=True, slots=True)
class Hit:
    path: str
    score: float
    """The cosine to the query."""
    id: int
    time: float | None = None
    """In a video, the second at which the scene starts."""

    @property
    def clock(self) -> str:
        """The time as minutes and seconds."""
        return "" if self.time is None else f"{int(self.time) // 60}:{int(self.time) % 60:02}"

    def rows(self) -> list[dict[str, object]]:
        return [{"path": self.path, "score": self.score, **({} if self.time is None else {"time": self.time})}]

    def shown(self, picture: Any) -> tuple[Any, str]:
        if self.time is not None:
            from vmt.data.io.video import frame_at

            with suppress(VmtError):
                picture = frame_at(self.path, self.time + 0.5)
        return preview(picture), f"{self.score:.3f} {self.clock}".strip()


@dataclass(frozen=True)
class Vector:
    """A picture's embedding, to search by in place of the picture."""

    values: np.ndarray


class Index:
    """A searchable index of photos, stored in `folder`.

    An existing index knows its model, and refuses other weights. A new one is made by its first `update`.
    """

    def __init__(
        self, folder: PathLike, model: "PathLike | Model | None" = None, mode: "Mode" = "balanced", device: str = "auto"
    ) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self._model, self._mode, self._device = model, mode, device
        if self.exists and not self._is_recorded_model():
            _ = self.embedder  # refuse other weights now, not when a photo changes

    def __getstate__(self) -> dict[str, Any]:
        """A copy opens the folder and loads the model for itself."""
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("store", "embedder", "_nearest", "_encoded")
        }

    def _is_recorded_model(self) -> bool:
        named = isinstance(self._model, str | os.PathLike)
        return self._model is None or (named and _name_of(self._model) == self.store.fact("model"))

    @property
    def exists(self) -> bool:
        return (self.folder / FILE).is_file()

    @cached_property
    def store(self) -> Store:
        require(self.exists, f"{self.folder} is not an index; make one with `vmt index PHOTOS --index DIR`")
        return Store(self.folder)

    def __len__(self) -> int:
        return self.store.value("SELECT count(vector) FROM photos") if self.exists else 0

    @cached_property
    def embedder(self) -> "Embedder":
        from vmt.apps.embedder import MATCHING_MODEL, Embedder

        if not self.exists:
            return Embedder(MATCHING_MODEL if self._model is None else self._model, self._mode, self._device)
        name, source = self.store.fact("model"), self._model
        if source is None or self._is_recorded_model():  # the very files, though the hub may have newer ones
            files = self.folder / self.store.fact("files")
            source = files if files.is_dir() else name
        try:
            embedder = Embedder(source, self._mode, self._device)
        except VmtError as error:
            raise VmtError(f"{self.folder} was made with {name}, but: {error}") from None
        self._check(embedder)
        return embedder

    def _check(self, embedder: "Embedder") -> None:
        name = self.store.fact("model")
        given = name if self._model is None else _name_of(self._model)
        other = f"the weights of {given} differ" if not self._is_recorded_model() else "its weights have changed since"
        require(
            embedder.runner.fingerprint == self.store.fact("fingerprint"),
            f"{self.folder} was made with {name}, and {other}; give the same weights, or make a new index",
        )
        ours, recorded = _behaviour(embedder.runner.model), self._recorded_behaviour()
        differ = [
            f"{key} was {value}, is {ours[key]}" for key, value in recorded.items() if ours.get(key, value) != value
        ]
        require(not differ, f"{self.folder} was made with these weights in another architecture ({some(differ)})")

    def _recorded_behaviour(self) -> dict[str, Any]:
        """An index that has not noted it yet goes by its model's files, if they are still there."""
        if (noted := self.store.fact("behaviour")) or self._is_recorded_model():
            return noted or {}
        with suppress(VmtError):
            return _behaviour(Index(self.folder, None, "exact", "cpu").embedder.runner.model)
        return {}

    def update(self, *folders: PathLike, prune: bool = False) -> Changes:
        """Add, move and remove photos to match these folders; by default, all that were ever given.

        Photos on a drive that seems unplugged stay, unless `prune`. Another update is waited for.
        """
        require(not any(map(is_url, folders)), "an index takes folders on a local or mounted disk, and no URLs")
        roots = [os.path.realpath(Path(folder).expanduser()) for folder in folders] or self.store.fact("roots")
        for root in roots:
            require(not os.path.isfile(root), f"{root} is a file; give a folder of photos")
            require(os.path.isdir(root) or (prune and self.exists), f"{root} is not there; the index is unchanged")
        check_writable(self.folder)
        if not self.exists:
            held = [path for path in self.folder.glob("[!.]*") if path.name not in (_OWN_MODEL, FILE)]
            require(not held or self.exists, f"{self.folder} holds other things; an index needs a folder of its own")
            _ = self.embedder  # a wrong model should leave nothing behind
        with self._lock():
            self._create_or_check()
            self.store.set_fact("roots", _outermost([*self.store.fact("roots"), *roots], prune))
            changes = Changes()
            updates = [Update(self.store, root, changes) for root in _outermost(roots)]
            for update in updates:
                update.add(lambda: self.embedder, prune)
            for update in updates:
                update.remove(prune)
            self.store.drop_unused_vectors()
            self.store.run("CREATE INDEX IF NOT EXISTS photos_by_time ON photos (modified)")
            refresh_codes(self.store)
            if "embedder" in vars(self) and not self.store.fact("behaviour"):
                self.store.set_fact("behaviour", _behaviour(self.embedder.runner.model))
        return changes

    def _lock(self) -> Any:
        lock = folder_lock(self.folder)
        try:
            return lock.acquire(timeout=0)
        except Timeout:
            log.info(f"waiting for another update of {self.folder}")
            return lock.acquire()

    def _create_or_check(self) -> None:
        remove_partial_files(self.folder)
        if "embedder" not in vars(self):
            return
        runner = self.embedder.runner
        place = {"model": _name_of(self._model or runner.name), "files": str(runner.folder or _OWN_MODEL)}
        if self.exists:
            self._check(self.embedder)  # another process may have made the index meanwhile
            if runner.folder and self._model is not None:  # the same weights, perhaps in a new place
                for name, value in place.items():
                    self.store.set_fact(name, value)
            return
        if runner.folder is None:  # these weights are nowhere else
            from vmt.apps.runner import Runner
            from vmt.hub.folder import CARD
            from vmt.hub.saving import save

            if ((own := self.folder / _OWN_MODEL) / CARD).exists():  # the user's, or a killed update's
                same = Runner(own, "exact", "cpu").fingerprint == runner.fingerprint
                require(same, f"{own} holds another model; an index needs a folder of its own")
            save(runner.model, own)
        about = {"fingerprint": runner.fingerprint, "behaviour": _behaviour(runner.model), "width": self.embedder.width}
        Store.create(self.folder, place | about | {"roots": []})

    def search(
        self,
        text: Terms | None = None,
        top: int = 10,
        *,
        image: "Pictures | Vector | None" = None,
        image_weight: float = 1.0,
        minus: Terms = (),
        exclude: str | Sequence[str] = (),
        within: PathLike | None = None,
        offset: int = 0,
    ) -> Results[Hit]:
        """The best photos and scenes for text, a picture, or a mix. Terms may come with weights, as a mapping.

        `minus` only lowers scores, while `exclude` leaves out what shows any of those things. The first `offset` hits
        are skipped.
        """
        require(offset >= 0, f"offset must be zero or more, not {offset}")
        require(top > 0, f"top must be positive, not {top}")
        store = self.store
        terms = [*_weighted(text or (), 1.0), *((term, -by) for term, by in _weighted(minus, MINUS_WEIGHT))]
        require(terms or image is not None, "give text or a picture to search for")
        vectors = list(self._encoded(tuple(term for term, _ in terms))) if terms else []
        weights = [weight for _, weight in terms]
        if image is not None:
            vectors.append(image.values if isinstance(image, Vector) else self.vector_of(image))
            weights.append(image_weight)
        require(all(map(math.isfinite, weights)) and any(weights), "weights must be finite, and not all zero")
        stacked, scaled = np.stack(vectors), np.array(weights, np.float32)
        if len(stacked) > 1 and len(known := sample(store, 1000)) > 2:
            # A picture's cosines spread far wider than a text's, and would drown it in a plain sum.
            scaled /= (known @ stacked.T).std(0).clip(min=1e-4)
        query = scaled @ stacked
        query /= max(np.linalg.norm(query), 1e-9)
        return Results(self.nearest(query, top, within, offset=offset, exclusion=self.exclusion(exclude)))

    @cached_property
    def _encoded(self) -> Callable[[tuple[str, ...]], np.ndarray]:
        """Each further page of hits has the same texts."""
        return lru_cache(64)(lambda texts: self.embedder.texts(texts).numpy())

    def exclusion(self, things: str | Sequence[str]) -> "Exclusion | None":
        from vmt.apps.search.exclusion import Exclusion

        terms = [term for term, _ in _weighted(things, 1.0)]
        return Exclusion(self.store, self.embedder, terms, self._encoded) if terms else None

    def nearest(
        self,
        query: np.ndarray,
        top: int = 10,
        within: PathLike | None = None,
        *,
        offset: int = 0,
        exclusion: "Exclusion | None" = None,
    ) -> list[Hit]:
        """The best photos and scenes for a vector of unit length."""
        span, among = self.span(within), None if within is None else self._vector_ids(within, scenes=True)
        count = offset + top
        while True:  # ask for more while some of the vectors are excluded, or turn out to have no photo left
            found = self._nearest(query.astype(np.float32), count, among)
            allowed = list(compress(found, exclusion.allowed([each for each, _ in found]))) if exclusion else found
            hits = self._hits(allowed, span, offset, top)
            if len(hits) == top or len(found) < count:
                return hits
            count *= 4

    def duplicates(self, threshold: float = DUPLICATE_COSINE, within: PathLike | None = None) -> list[list[Hit]]:
        """Groups of copies and near copies, the largest first. Scores are cosines to a group's first photo."""
        from vmt.apps.search.duplicates import group_numbers

        require(0 < threshold <= 1, f"the threshold must be above 0 and at most 1, not {threshold}")
        span = self.span(within)
        ids, vectors = self.store.vectors(self._vector_ids(within).tolist())
        videos = np.isin(ids, list(self.store.scenes_of(ids.tolist())))  # one alike scene makes no near copy
        numbers = np.arange(len(ids)) + len(ids)
        numbers[~videos] = group_numbers(vectors[~videos], threshold)
        copied = self.store.run("SELECT vector FROM photos WHERE vector GROUP BY vector HAVING count(*) > 1")
        rows = defaultdict(list)
        for row in np.flatnonzero((np.bincount(numbers)[numbers] > 1) | np.isin(ids, [each for (each,) in copied])):
            rows[numbers[row]].append(row)
        groups = []
        for members in rows.values():
            cosines = vectors[members].astype(np.float32) @ vectors[members[0]].astype(np.float32)
            scored = zip(ids[members].tolist(), cosines.clip(max=1).tolist(), strict=True)
            groups.append(self._hits(list(scored), span))
        return sorted((group for group in groups if len(group) > 1), key=len, reverse=True)

    def rank_captions(self, image: "Pictures", captions: Sequence[str], top: int = 10) -> list[tuple[str, float]]:
        """The captions that fit a picture best, with their cosines."""
        require(top > 0 and captions, "give captions to rank, and a positive top")
        scores = self.embedder.texts(captions).numpy() @ self.vector_of(image)
        return [(captions[row], float(scores[row])) for row in np.argsort(-scores, kind="stable")[:top]]

    def vector_of(self, image: "Pictures") -> np.ndarray:
        from vmt.data.io.images import each_picture

        pictures = list(islice(each_picture(image), 2))
        require(len(pictures) == 1, f"a query takes one picture, not {'several' if pictures else 'none'}")
        return self.embedder.images(pictures)[0].numpy()

    @cached_property
    def _nearest(self) -> "Nearest":
        from vmt.apps.search.nearest import Nearest

        return Nearest(self.store)

    def span(self, within: PathLike | None) -> tuple[bytes, bytes]:
        """The paths in a folder, which may be named from here or from an indexed folder."""
        if within is None:
            return b"", b"\xff"
        require("\0" not in str(within), "a folder's name cannot hold a zero byte")
        given = Path(os.path.expanduser(within))
        places = [os.path.realpath(given), *(os.path.normpath(root / given) for root in self.store.fact("roots"))]
        for span in map(below, places):
            if self.store.value("SELECT 1 FROM photos WHERE path >= ? AND path < ? LIMIT 1", *span):
                return span
        raise VmtError(f"the index has no photos in {within}")

    def _vector_ids(self, within: PathLike | None, scenes: bool = False) -> np.ndarray:
        wanted = "SELECT vector FROM photos WHERE path >= ?1 AND path < ?2 AND vector"
        if scenes and self.store.has_scenes:
            wanted += f" UNION ALL SELECT vector FROM scenes WHERE first IN ({wanted})"
        return np.unique(np.fromiter((vector for (vector,) in self.store.run(wanted, *self.span(within))), int))

    def _hits(
        self, scored: list[tuple[int, float]], span: tuple[bytes, bytes], offset: int = 0, most: int = -1
    ) -> list[Hit]:
        """The files of these vectors, in their order."""
        scenes = self.store.scenes_of([vector for vector, _ in scored])
        owners = [scenes.get(vector, (vector, None)) for vector, _ in scored]
        rows = self.store.run(
            "SELECT key, photos.path, photos.id FROM json_each(?) CROSS JOIN photos ON vector = value "
            "WHERE +photos.path >= ? AND +photos.path < ? ORDER BY key, photos.path LIMIT ? OFFSET ?",
            *(json.dumps([vector for vector, _ in owners]), *span, most, offset),
        )
        return [Hit(os.fsdecode(path), scored[rank][1], number, owners[rank][1]) for rank, path, number in rows]


def _behaviour(model: "Model") -> dict[str, Any]:
    from vmt.hub.identity import behaviour

    return behaviour(model)


def _name_of(model: "PathLike | Model") -> str:
    if not isinstance(model, str | os.PathLike):
        return "a model given in memory"
    return os.path.realpath(path) if (path := Path(model).expanduser()).is_dir() else str(model)


def _weighted(terms: Terms, weight: float) -> list[tuple[str, float]]:
    if not isinstance(terms, Mapping):
        terms = dict.fromkeys([terms] if isinstance(terms, str) else terms, weight)
    return [(term, by) for term, by in terms.items() if term.strip()]


def _outermost(roots: list[str], existing_only: bool = False) -> list[str]:
    roots = [root for root in dict.fromkeys(roots) if not existing_only or os.path.isdir(root)]
    return [root for root in roots if not any(Path(other) in Path(root).parents for other in roots)]
