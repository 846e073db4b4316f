"""Training a captioner: its flags, data and starting model."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from filelock import FileLock

from vmt.base.card import Generation, TextInput
from vmt.base.console import log, track
from vmt.base.errors import UnreadableFile, require
from vmt.base.files import checksum
from vmt.base.outputs import claimed, replacing
from vmt.base.ranges import Positive
from vmt.data.augment import Augmentation
from vmt.data.batches import Data
from vmt.data.captioned import ANSWER, Captioned
from vmt.data.sources.describing import DescribedPictures
from vmt.data.splits import Splits
from vmt.data.strings import Strings
from vmt.data.text import END_ID, Sequences, train_tokenizer
from vmt.hub.identity import fingerprint
from vmt.hub.loading import load
from vmt.infer.optimize import for_inference
from vmt.infer.streams import map_inputs
from vmt.models.clip import image_tower
from vmt.models.decoder import Decoder
from vmt.models.flamingo import Flamingo
from vmt.ops.prefixes import shared_length
from vmt.tasks.captioning.objective import Captioning
from vmt.tasks.captioning.prompts import Seeing, Seen, prompt_ids, request_for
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


def follows_instructions(flags: CaptioningSettings) -> bool:
    """Whether --init is a model such as SmolVLM."""
    return bool(flags.init and load(flags.init).can("answer"))


def captioner_for(config: CaptioningSettings, splits: Splits[Captioned]) -> Seeing:
    """Around --tower and --language; or --init; or the preset --model, all of which then trains."""
    if config.init or config.model:
        tokenizer = None if config.init else train_tokenizer(splits.train.captions, 1024, "none")
        name = config.init or config.model

        def freeze(model: Seeing) -> None:
            require(model.can("caption"), f"{name} does not write about pictures; see --tower and --language")
            if config.init:
                model.freeze_pretrained()

        model = cast(Seeing, starting_model(config, freeze, vocabulary=tokenizer and tokenizer.size))
        if tokenizer:
            freeze(model)
            model.tokenizer = tokenizer
            model.update_card(text=TextInput(model.config.length, padding="longest"), generation=Generation((END_ID,)))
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


def captioning_task(model: Seeing, splits: Splits[Captioned], config: CaptioningSettings) -> tuple[Captioning, Data]:
    frozen = not any(each.requires_grad for each in model.image.parameters())
    model.image.update_card(image=model.card.image)
    objective, picture = Captioning(model), Seen(torch.empty(1, 0, 0))
    if model.can("answer"):
        with torch.no_grad():
            picture = Seen(model.look(torch.zeros(1, 3, *model.processor.image.size)))
        starts = [prompt_ids(model, [picture, text]) for text in ("a", "\n.")]
        objective.shared = shared_length(starts) - 1

    def source(data: Captioned, augmentation: Augmentation | None) -> DescribedPictures:
        features = _encode_once(model, data.paths, config) if frozen else None
        pairs = [(request_for(model, it[0]), it[2]) for it in (text.rpartition(ANSWER) for text in data.captions)]
        lengths = {question: len(prompt_ids(model, [picture, question])) for question in dict(pairs)}
        texts = Sequences(prompt_ids(model, [picture, it[0]], it[1])[: model.config.length] for it in pairs)
        asked = torch.tensor([lengths[question] for question, _ in pairs])
        return DescribedPictures(data, model.processor, augmentation, config.captions, texts, asked, features)

    sources = source(splits.train, config), source(splits.val, None)
    return objective, splits.as_data(*sources, config.batch_size)


def _encode_once(model: Seeing, paths: Strings, config: Settings) -> Path:
    """What the frozen part makes of each picture, in a file that a resumed run uses again if it is sound."""
    tower = model.image
    digest = hashlib.sha256(f"{fingerprint(tower)} {paths.digest()}".encode())
    for path in filter(os.path.isfile, paths):
        digest.update(f"{os.path.getsize(path)} {os.path.getmtime(path)}".encode())
    file = config.folder / "features" / f"{digest.hexdigest()[:16]}.npy"
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_suffix(".lock")):  # of several processes, one does it
        seal = file.with_suffix(".crc")
        if not (file.exists() and seal.exists() and seal.read_bytes() == b"%08x" % checksum(file)):
            fast: Any = for_inference(model if model.can("answer") else tower, "balanced", config.device, share=True)
            encode, read = fast.look if model.can("answer") else fast.tokens, 0
            shape = encode(torch.zeros(1, 3, *fast.processor.image.size, device=fast.device)).shape[1:]
            outcomes = map_inputs(encode, paths, fast.processor.pictures, fast, quick=True)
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
