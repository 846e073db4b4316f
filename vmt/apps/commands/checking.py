"""`vmt check`."""

from pathlib import Path
from typing import Any

from vmt.apps.commands.common import print_json, print_table
from vmt.base.console import printable


def check(data: Path, /, val: Path | None = None, captions: bool = False, json: bool = False) -> int:
    """Report class counts, unreadable files, broken boxes, classes that a split lacks, and pictures that come twice.

    The exit status is 1 if anything is wrong.

    Args:
        data: What a recipe's --data takes.
        val: What a recipe's --val takes.
        captions: Of a table that has both labels and captions, check the captions' rows.
        json: Print JSON lines, not a table.
    """
    from vmt.apps.checking import box_findings, class_findings, picture_findings
    from vmt.data.captioned import find_captioned, has_captions, read_captioned
    from vmt.data.formats.box_layouts import box_splits, read_boxed
    from vmt.data.formats.layouts import find_splits, read_labelled

    splits: dict[str, Any]
    if splits := box_splits(data):
        splits |= {"val": read_boxed(val)} if val else {}
        findings = [*class_findings(splits), *box_findings(splits)]
    elif captions or has_captions(data):
        splits, findings = find_captioned(data) | ({"val": read_captioned(val)} if val else {}), []
    else:
        splits = find_splits(data) | ({"val": read_labelled(val)} if val else {})
        findings = list(class_findings(splits))
    findings += picture_findings(splits)
    problems = [finding for finding in findings if finding["kind"] != "class"]
    if json:
        for finding in findings:
            print_json(finding)
        return int(bool(problems))
    classes = [finding for finding in findings if finding["kind"] == "class"]
    rows = [
        (each["class"], *each["counts"].values(), each["name"] * (each["name"] != each["class"])) for each in classes
    ]
    print_table(("class" * bool(classes), *splits, ""), [*rows, ("pictures", *map(len, splits.values()), "")])
    wording = {
        "unreadable": "unreadable: {path}: {error}",
        "missing": "missing: {split} has no picture of {class}",
        "annotation": "broken: {error}",
        "conflict": "as {classes[0]} and {classes[1]}: {paths[0]} = {paths[1]}",
        "copy": "in {splits[0]} and {splits[1]}: {paths[0]} = {paths[1]}",
    }
    print("", *(printable(wording[each["kind"]].format(**each)) for each in problems), sep="\n")
    print(f"{len(problems):,} problem{'s' * (len(problems) != 1)} found")
    return int(bool(problems))
