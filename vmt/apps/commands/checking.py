"""`vmt check`."""

from pathlib import Path

from vmt.apps.commands.common import print_json, print_table
from vmt.base.console import faults, printable
from vmt.data.formats.hints import NO_HINTS, Hints


def check(
    data: Path, /, val: Path | None = None, captions: bool = False, json: bool = False, hints: Hints = NO_HINTS
) -> int:
    """Report class counts, unreadable files, broken boxes, classes that a split lacks, and pictures that come twice.

    The exit status is 1 if anything is wrong.

    Args:
        data: What a recipe's --data takes.
        val: What a recipe's --val takes.
        captions: Of a table that has both labels and captions, check the captions' rows.
        json: Print JSON lines, not a table.
        hints: For data that could be read in more than one way.
    """
    from vmt.apps.checking import box_findings, class_findings, picture_findings
    from vmt.data.boxed import Boxed
    from vmt.data.captioned import Captioned
    from vmt.data.formats.recognise import ANY_KIND, find_any

    with faults() as lost:
        splits = find_any(data, [Captioned] if captions else ANY_KIND, hints, val)
    kind = type(next(iter(splits.values())))
    findings = [] if kind is Captioned else list(class_findings(splits))
    findings += ({"kind": "incomplete", "error": each} for each in dict.fromkeys(lost))
    findings += box_findings(splits) if kind is Boxed else ()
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
        "incomplete": "incomplete: {error}",
        "annotation": "broken: {error}",
        "conflict": "as {classes[0]} and {classes[1]}: {paths[0]} = {paths[1]}",
        "copy": "in {splits[0]} and {splits[1]}: {paths[0]} = {paths[1]}",
    }
    print("", *(printable(wording[each["kind"]].format(**each)) for each in problems), sep="\n")
    print(f"{len(problems):,} problem{'s' * (len(problems) != 1)} found")
    return int(bool(problems))
