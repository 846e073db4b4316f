"""Formats that vmt knows and does not read, so that a message can name them."""

import re
from itertools import islice
from pathlib import Path

from vmt.data.io.walk import files_below

_BOXES = "export it as COCO, YOLO or Pascal VOC"
_PICTURES = "export the pictures as files, or as Parquet"
_BY_NAME = {
    r"\.(zip|rar|7z|tgz|tar\.(gz|bz2|xz|zst))$": ("a compressed archive", "unpack it"),
    r"\.(csv|tsv|jsonl?)\.(gz|bz2|xz|zst)$": ("a compressed table", "unpack it"),
    r"\.tfrecords?(-\d+-of-\d+)?$": ("TFRecord", _PICTURES),
    r"\.arrow$": ("Hugging Face's Arrow", "write it with `to_parquet`"),
    r"\.(mdb|lmdb)$": ("LMDB", _PICTURES),
    r"\.(h5|hdf5)$": ("HDF5", _PICTURES),
    r"\.rec$": ("MXNet's RecordIO", _PICTURES),
    r"(\.(npy|npz|pkl|pickle|pt|mat)|data_batch_\d|-ubyte(\.gz)?)$": ("arrays in a file", _PICTURES),
    r"\.numbers$": ("Apple's Numbers", "export it as Excel or CSV"),
}
_BY_CONTENT = {
    (".xml", rb"<annotations>"): ("CVAT's own XML", _BOXES),
    (".json", rb'"shapes"\s*:'): ("LabelMe's JSON", _BOXES),
    (".json", rb'(?s)^\W*\[.*"coordinates"\s*:'): ("Create ML's JSON", _BOXES),
    (".json", rb'(?s)^\W*\[.*"(annotations|completions)"\s*:.*"result"\s*:'): (
        "Label Studio's full JSON",
        "export it as JSON-MIN, CSV, COCO or YOLO",
    ),
    (".json", rb'"_via_|"shape_attributes"'): ("VGG Image Annotator's JSON", _BOXES),
    (".json", rb'(?s)"categories"\s*:\s*\{\s*"label"'): ("Datumaro's JSON", _BOXES),
    (".jsonl", rb"<loc\d{4}>"): ("PaliGemma's boxes", _BOXES),
    (".jsonl", rb'"(messages|conversations)"\s*:'): ("chat messages", "make a table of image, question and answer"),
    (".txt", rb"(?i)\.(jpe?g|png) \d+,\d+,\d+,\d+,\d+"): ("YOLO Keras's list of boxes", _BOXES),
    (".txt", rb"^\W*[A-Za-z_]+( -?[\d.]+){14}"): ("KITTI's labels", _BOXES),
    (".txt", rb"(?m)^(-?[\d.]+ ){8}[A-Za-z]"): ("DOTA's oriented boxes", _BOXES),
    (".txt", rb"(?im)^[^,;\t|]+\.(jpe?g|png)( \d+)+\s*$"): ("a list with spaces between its columns", "save it as CSV"),
    (".txt", rb"^\W*\S+\.jpg#\d\t"): ("Flickr's file of tokens", "remove each #0 to #4, and save it as captions.tsv"),
    (".csv", rb"^\W*Pixel Value"): ("segmentation masks", _BOXES),
    (".csv", rb"(?i)^\s*[^,]+\.(jpe?g|png)(,\d+){4},\w"): ("RetinaNet's table of boxes", _BOXES),
}
_FILES_PROBED = 200


def unread_format(data: Path) -> str | None:
    """A message that names the format of `data`, or of a file in it, if it is one of these."""
    files = [data]
    if data.is_dir():  # the first files of each part, as one with many pictures would hide the others
        parts = [path for path in sorted(data.iterdir()) if path.is_dir()][:20]
        below = (Path(path) for part in (data, *parts) for path in islice(files_below(part), _FILES_PROBED))
        near = [path for folder in (data, *parts) for path in islice(folder.glob("[!.]*annotations*.*"), 5)]
        files = list(dict.fromkeys((*near, *below)))
    for file in filter(Path.is_file, files):
        found = [about for pattern, about in _BY_NAME.items() if re.search(pattern, file.name.lower())]
        if marks := {mark: about for (suffix, mark), about in _BY_CONTENT.items() if suffix == file.suffix.lower()}:
            with file.open("rb") as opened:
                start = opened.read(1 << 14)
            found += [about for mark, about in marks.items() if re.search(mark, start)]
        if found:
            return f"{file} is {found[0][0]}, which vmt does not read; {found[0][1]}"
    return None
