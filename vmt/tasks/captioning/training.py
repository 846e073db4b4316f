"""Training a captioner: its flags, data and starting model."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
import torch
from filelock import FileLock

from vmt.base.card import Generation, TextInput
from vmt.base.console import log, track
from vmt.base.errors import UnreadableFile, require
from vmt.base.files import checksum
from vmt.base.hardware import pick_device
from vmt.base.outputs import claimed, replacing
from vmt.base.ranges import Positive
from vmt.data.augment import Augmentation
from vmt.data.batches import Data
from vmt.data.captioned import Captioned
from vmt.data.sources.describing import DescribedPictures
from vmt.data.splits import Splits
from vmt.data.strings import Strings
from vmt.data.text import END_ID, train_tokenizer
from vmt.hub.identity import fingerprint
from vmt.hub.loading import load
from vmt.infer.optimize import optimize
from vmt.infer.streams import map_inputs
from vmt.models.base import ImageModel
from vmt.models.clip import image_tower
from vmt.models.decoder import Decoder
from vmt.models.flamingo import Flamingo
from vmt.tasks.captioning.objective import Captioning
from vmt.tasks.pictures import FramingSettings, set_input
from vmt.train.settings import Settings
from vmt.train.starting import config_changes, starting_model


@dataclass(frozen=True, kw_only=True)
class CaptioningSettings(FramingSettings):
    tower: str = "timm/vit_base_patch32_clip_224.openai"
    """The image model, which stays frozen."""
    language: str = "distilbert/distilgpt2"
    """The language model, which stays frozen."""
    captions: Positive[int] = 5
    """The most texts of one picture in a step."""
    gate_rate: Positive[float] = 20.0
    """The gates' learning rate over --lr. They start shut, and nothing else learns until they open."""
    beams: int = 3
    """For the final BLEU, and as the model's default."""

    @property
    def rates(self) -> dict[str, float]:
        return {".gate.": self.gate_rate}


def captioner_for(config: CaptioningSettings, splits: Splits[Captioned]) -> Flamingo:
    """Around --tower and --language; or --init; or the preset --model, all of which then trains."""
    if config.init or config.model:
        tokenizer = None if config.init else train_tokenizer(splits.train.captions, 1024, "none")
        model = cast(Flamingo, starting_model(config, vocabulary=tokenizer and tokenizer.size))
        name = config.init or config.model
        require(model.can("caption"), f"{name} does not write about pictures; see --tower and --language")
        if tokenizer:
            model.tokenizer = tokenizer
            model.update_card(text=TextInput(model.config.length, padding="longest"), generation=Generation((END_ID,)))
        else:
            model.freeze_tower_and_language()
    else:
        language = cast(Decoder, load(config.language))
        require(
            language.can("continue_text"), f"--language must continue text, as GPT-2 does; {config.language} does not"
        )
        torch.manual_seed(config.seed)
        model = Flamingo.around(image_tower(load(config.tower)), language, **config_changes(config))
    set_input(model, config)
    model.update_card(generation=replace(model.card.generation or Generation(), beams=config.beams))
    return model


def captioning_task(model: Flamingo, splits: Splits[Captioned], config: CaptioningSettings) -> tuple[Captioning, Data]:
    frozen = not any(each.requires_grad for each in model.image.parameters())
    model.image.update_card(image=model.card.image)

    def source(data: Captioned, augmentation: Augmentation | None) -> DescribedPictures:
        features = _encode_once(model.image, data.paths, config) if frozen else None
        return DescribedPictures(
            data, model.processor, augmentation, config.captions, model.config.picture_id, features
        )

    sources = source(splits.train, config), source(splits.val, None)
    return Captioning(model), splits.as_data(*sources, config.batch_size)


def _encode_once(tower: ImageModel, paths: Strings, config: Settings) -> Path:
    """The tower's tokens for each picture, in a file of the run's folder that a resumed run uses if it is sound."""
    digest = hashlib.sha256(f"{fingerprint(tower)} {paths.digest()}".encode())
    for path in filter(os.path.isfile, paths):
        digest.update(f"{os.path.getsize(path)} {os.path.getmtime(path)}".encode())
    file = config.folder / "features" / f"{digest.hexdigest()[:16]}.npy"
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_suffix(".lock")):  # of several processes, one does it
        seal = file.with_suffix(".crc")
        if not (file.exists() and seal.exists() and seal.read_bytes() == b"%08x" % checksum(file)):
            fast, read = optimize(tower, device=pick_device(config.device)), 0
            shape = fast.tokens(torch.zeros(1, 3, *fast.processor.image.size, device=fast.device)).shape[1:]
            outcomes = map_inputs(fast.tokens, paths, fast.processor.pictures, fast, quick=True)
            with replacing(file, claimed) as partial, partial.open("wb") as rows:
                header = {"descr": "<f2", "fortran_order": False, "shape": (len(paths), *shape)}
                np.lib.format.write_array_header_1_0(rows, header)
                for _, row in track(outcomes, "encoding", "pictures", len(paths)):
                    if isinstance(row, UnreadableFile):
                        log.warning(f"skipped {row}")
                        row = torch.full(shape, torch.nan)
                    read += bool(row[0, 0].isfinite())
                    rows.write(row.half().contiguous().numpy().data)
                require(read, "none of the pictures could be read")
            seal.write_bytes(b"%08x" % checksum(file))
    return file
