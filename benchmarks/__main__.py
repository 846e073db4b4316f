"""vmt and its peers in turn, in one run, on the same photos.

python -m benchmarks IMAGENET_PHOTOS [vit swin clip siglip] [speed accuracy]
"""

import sys
from pathlib import Path

from benchmarks import accuracy, pictures
from benchmarks.peers import MODELS
from benchmarks.timing import hardware

photos, words = Path(sys.argv[1]), sys.argv[2:]
kinds = [word for word in words if word in MODELS] or list(MODELS)
parts = {
    "speed": lambda: pictures.main(photos, kinds),
    "accuracy": lambda: accuracy.main(photos, kinds),
}
print(hardware())
for part in [word for word in words if word not in MODELS] or parts:
    parts[part]()
