"""How well `--exclude` tells the photos that show a thing, by COCO's boxes that cover a hundredth of a photo or more.

python -m benchmarks.excluding coco-val/instances.json [MODEL]
"""

import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import vmt

if __name__ == "__main__":
    coco, showing = json.loads(Path(sys.argv[1]).read_text()), defaultdict(set)
    photos, names = ({each["id"]: each for each in coco[part]} for part in ("images", "categories"))
    for box in coco["annotations"]:
        photo = photos[box["image_id"]]
        if box["area"] >= photo["width"] * photo["height"] / 100:
            showing[names[box["category_id"]]["name"].replace("person", "people")].add(Path(photo["file_name"]).name)
    with tempfile.TemporaryDirectory() as folder:
        (index := vmt.Index(folder, *sys.argv[2:])).update(Path(sys.argv[1]).parent)
        for thing in sorted(showing, key=lambda it: -len(showing[it]))[:10]:
            hits = {Path(hit.path).name for hit in index.search("a photo", len(index), exclude=thing)}
            right, shown = len(hits - showing[thing]), showing[thing]
            figures = right / len(hits), right / (len(index) - len(shown)), len(shown - hits), len(shown)
            print(thing, "{:.0%} of hits have none; {:.0%} of those are found; {} of {} left out".format(*figures))
