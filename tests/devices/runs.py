"""Short runs that between them use every recipe, every family, and each option that changes a step."""

import os
from unittest import mock

from vmt.apps.cli import dispatch
from vmt.data.batches import Data

LONG = os.environ.get("SIM", "bf16") == "bf16"
"""Whether runs are long enough to learn. To save time, those on the other stand-ins are not."""
SMALL_TEXT = "--set width=32 depth=2"
RUNS = {
    "vit": "vit_imagenet --mixup 0.2 --cutmix 1 --randaugment 9 --erase 0.5 --drop-path 0.1 --accumulate 2",
    "finetune": "finetune --data {colours} --init {vit} --batch-size 12 --epochs 4 --drop-path 0.1",
    "lora": "finetune --data {colours} --init {vit} --batch-size 12 --epochs 4 --lora 2 --checkpointing",
    "swin": "swin_imagenet --data {colours} --init {swin} --batch-size 12 --epochs 4",
    "clip": "clip_contrastive --accumulate 2",
    "clip_tuned": "clip_contrastive --data {captions} --init {clip} --batch-size 12 --epochs 4",
    "translation": f"translation {SMALL_TEXT} positions=relative",
    "language": f"language_model {SMALL_TEXT} positions=rotary",
    "masked": f"language_model --masked {SMALL_TEXT} kernel=bigbird span=16",
    "texts": "text_classification",
    "detr": "detr_coco",
    "captioning": "captioning",
    "distill": "distill",
}


def train(name, inputs, *flags):
    """One epoch of 20 steps at most, unless the run or `flags` ask for more."""
    recipe, *own = RUNS[name].format(**inputs).split()
    plan = Data.__post_init__

    def shortened(data):
        plan(data)
        data.steps_per_epoch = min(data.steps_per_epoch, 20 if LONG else 12)

    with mock.patch.object(Data, "__post_init__", shortened):
        dispatch(["train", recipe, "--epochs", "1", *own, *map(str, flags)])
