"""The flags that every recipe takes."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import tyro

from vmt.base import world
from vmt.base.errors import require
from vmt.base.hardware import pick_device
from vmt.base.ranges import BelowOne, NotNegative, Positive, Share, ranges_of
from vmt.data.formats.hints import NO_HINTS, Hints
from vmt.data.io.remote import Url, located


@dataclass(frozen=True, kw_only=True)
class Settings:
    before_data: ClassVar[tuple[str, ...]] = ("data", "val", "hints", "init", "seed")
    """What a recipe needs to read its data or to choose its defaults, which therefore cannot set it."""

    data: Path | None = None
    """Training data; tar shards may be an s3:// or https:// URL. Without it, a small built-in sample is used."""
    val: Path | None = None
    """Validation data. By default the data's own or, if it has none, a seeded share of it."""
    hints: Annotated[Hints, tyro.conf.OmitArgPrefixes] = NO_HINTS
    """For data that could be read in more than one way."""
    out: Path | None = None
    """Folder for the run; by default one in runs/, named after the data and the model."""
    model: str = ""
    """A preset to train from scratch (see `vmt models`)."""
    init: str | None = None
    """Weights to start from: a model folder or a hub id."""
    set: tuple[str, ...] = ()
    """Changes to the preset's config, such as depth=24 positions=rotary."""
    epochs: Positive[int] = 10
    """Passes over the training data."""
    batch_size: Positive[int] = 64
    """Samples in one optimizer step, over all processes. In translation, tokens."""
    lr: Positive[float] = 1e-3
    """Peak learning rate."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """Muon takes the matrices of the blocks, and leaves the other weights to AdamW."""
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: NotNegative[float] = 0.05
    """Decoupled, as in AdamW, and on the weights of linear layers only."""
    layer_decay: Share = 1.0
    """Layer-wise learning rate decay: each block's rate over that of the block above it."""
    warmup: NotNegative[float] = 0.1
    """Steps of warm-up or, if below 1, their share of the run."""
    schedule: Literal["cosine", "linear", "inverse_sqrt"] = "cosine"
    """How the learning rate falls after the warm-up."""
    clip: NotNegative[float] = 1.0
    """Gradient clipping: the largest norm; 0 is no limit."""
    average: BelowOne = 0.0
    """Decay of an exponential moving average (EMA) of the weights, which competes for best/; 0 is none."""
    evaluations: Positive[int] = 15
    """The most times that the run is evaluated along the way. It is also evaluated at its end."""
    accumulate: NotNegative[int] = 0
    """Gradient accumulation: the micro-batches in a step; 0 picks the fewest that fit in memory."""
    checkpointing: bool = False
    """Activation checkpointing: compute activations twice, to hold less memory."""
    compile: Literal["auto", "on", "off", "graphs"] = "auto"
    """Whether to use torch.compile; auto does for long runs on a GPU where it works, and graphs adds CUDA graphs."""
    parallel: Literal["ddp", "fsdp"] = "ddp"
    """Under torchrun: whether each process holds all the weights, or a shard of them."""
    tensor_parallel: Positive[int] = 1
    """Under torchrun: the processes that each layer is split between."""
    lora: NotNegative[int] = 0
    """Train only LoRA adapters of this rank, and the head; 0 trains all the weights of --init."""
    importance: bool = False
    """At the end, record in best/ how much each weight matters to this data, for a later --ewc."""
    ewc: NotNegative[float] = 0.0
    """Elastic weight consolidation: how firmly to hold the weights that mattered to --init's data; 0 is not at all."""
    seed: NotNegative[int] = 0
    device: str = "auto"
    """auto, or any device that torch has, such as cpu, cuda, cuda:1, mps or xpu."""
    workers: NotNegative[int | None] = None
    """Processes that load data. The result does not depend on it."""
    save_every: NotNegative[int] = 0
    """Steps between saves. A run also saves after evaluations, and every ten minutes."""
    tensorboard: bool = False
    """Also log to OUT/tensorboard."""
    json: bool = False
    """Also print the lines of OUT/metrics.jsonl."""
    given: tyro.conf.Suppress[tuple[str, ...]] = ()
    """The settings that came from flags."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, Path):
                object.__setattr__(self, field.name, located(value))
            for each in ranges_of(field.type) if value is not None else ():
                self.check(each.holds(value), field.name, each.wanted)
        self.check(not isinstance(self.out, Url), "out", "a folder on a local or mounted disk")
        require(not (self.init and self.set), "--set changes a preset, so it cannot go with --init")
        for name in ("lora", "ewc"):
            require(self.init or not getattr(self, name), f"--{name} needs --init")
        divides = world.size() % self.tensor_parallel == 0
        self.check(divides, "tensor_parallel", f"a divisor of the number of processes ({world.size()})")
        pick_device(self.device)

    def check(self, condition: bool, name: str, wanted: str) -> None:
        require(condition, f"--{name.replace('_', '-')} must be {wanted}, not {getattr(self, name)}")

    @property
    def unused(self) -> tuple[str, ...]:
        """The settings that this run has no use for."""
        return ("model",) if self.init else ()

    @property
    def folder(self) -> Path:
        model = "-".join(Path(self.init).parts[-2:]) if self.init else self.model or "model"
        return self.out or Path("runs", f"{self.data.resolve().stem if self.data else 'sample'}-{model}")
