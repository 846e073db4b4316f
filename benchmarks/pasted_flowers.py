"""A synthetic detection set in COCO's format: flower photos pasted on others. No photo is in both splits.

python -m benchmarks.pasted_flowers FLOWERS BACKGROUNDS OUT
"""

import random
import sys
from pathlib import Path

import vmt
from vmt.base.outputs import claimed, write_json
from vmt.data.io.walk import walk
from vmt.data.splits import labelled_splits

COUNTS = {"train": 1200, "val": 100}


def main(flowers: Path, backgrounds: Path, out: Path) -> None:
    draws, splits, scenes = random.Random(0), labelled_splits(flowers, None, 0), list(walk(backgrounds))
    draws.shuffle(scenes)
    for split, photos, behind in (("train", splits.train, scenes[100:]), ("val", splits.val, scenes[:100])):
        (out / split).mkdir(parents=True, exist_ok=True)
        images, notes = [], []
        for number in range(COUNTS[split]):
            width, height = draws.choice(((320, 256), (256, 320), (288, 288)))
            scene, taken = vmt.read_image(behind[number % len(behind)]).resize((width, height)), []
            for _ in range(draws.randint(1, 5)):
                index, side = draws.randrange(len(photos)), draws.randint(64, 160)
                photo = vmt.read_image(photos.inputs[index])
                photo.thumbnail((side, side))
                x, y = draws.randint(0, width - photo.width), draws.randint(0, height - photo.height)
                w, h = photo.size
                if all(x >= a + c or a >= x + w or y >= b + d or b >= y + h for a, b, c, d in taken):
                    scene.paste(photo, (x, y))
                    taken.append((x, y, w, h))
                    kind = 10 * int(photos.labels[index, 0])
                    notes.append({"id": len(notes), "image_id": number, "category_id": kind, "bbox": taken[-1]})
            scene.save(out / split / f"{number}.jpg", quality=92)
            images.append({"id": number, "file_name": f"{number}.jpg", "width": width, "height": height})
        categories = [{"id": 10 * number, "name": name} for number, name in enumerate(photos.classes)]
        write_json(
            out / f"instances_{split}.json", {"images": images, "annotations": notes, "categories": categories}, claimed
        )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
