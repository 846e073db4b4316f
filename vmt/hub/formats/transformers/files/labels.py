"""What config.json says of a classifier's outputs."""

from vmt.data.imagenet import class_name, imagenet_ids
from vmt.hub.formats.layout import Settings


def read_labels(settings: Settings, classes: int) -> Settings:
    """Fields of the card. ImageNet's classes, which transformers knows by name only, get their WordNet ids."""
    names = [str((settings.get("id2label") or {}).get(str(index), index)) for index in range(classes)]
    ids = imagenet_ids(classes)
    if not ids or sum(class_name(id_) == name for id_, name in zip(ids, names, strict=True)) < 0.9 * classes:
        ids = names if len(set(names)) == classes else list(map(str, range(classes)))
    problem = settings.get("problem_type") if classes else None
    sigmoid = problem == "multi_label_classification" or (classes == 1 and problem != "regression")
    return {"labels": names, "label_ids": list(ids), "multi_label": sigmoid, "regression": problem == "regression"}
