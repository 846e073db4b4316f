"""SmolVLM's BLEU-4 on Flickr8k before and after the captioning recipe, with one tile a picture in both.

python -m benchmarks.caption_tuning flickr8k OUT [--train 250] [--test 120]
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import tyro

import vmt
from vmt.apps.captioning.captioner import DEFAULT_MODEL
from vmt.apps.evaluation import evaluate_writing
from vmt.base.outputs import write_csv
from vmt.data.captioned import Captioned
from vmt.data.formats.recognise import read_split


def main(data: Path, out: Path, /, train: int = 250, test: int = 120) -> None:
    some, dev = (
        read_split(data / name, Captioned).take(np.arange(n)) for name, n in (("train.csv", train), ("dev.csv", test))
    )
    rows = ((Path(some.paths[picture]).resolve(), some.captions[caption]) for picture, caption in some.pairs)
    write_csv(out / "train.csv", ("image", "caption"), rows)
    flags = ["--data", out / "train.csv", "--init", DEFAULT_MODEL, "--out", out / "run"]
    subprocess.run([sys.executable, "-m", "vmt", "train", "captioning", *flags], check=True)
    for model in (out / "run/best", DEFAULT_MODEL):
        print(model, evaluate_writing(vmt.Captioner(model, image_size=512), dev).scores, flush=True)


if __name__ == "__main__":
    tyro.cli(main)
