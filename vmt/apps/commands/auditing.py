"""`vmt audit`."""

import sys
from dataclasses import asdict
from pathlib import Path

from vmt.apps.commands.common import ModelFlags, print_json, print_table
from vmt.base.console import log, printable
from vmt.base.errors import require
from vmt.base.outputs import check_writable
from vmt.data.formats.hints import NO_HINTS, Hints

_MOST_LISTED = 10


def audit(
    data: Path, /, flags: ModelFlags, out: Path | None = None, top: int | None = None, hints: Hints = NO_HINTS
) -> int:
    """Rank the labels that are likely to be wrong, and list outliers and near copies. The default model is DINOv2-S.

    Args:
        data: Labelled pictures. All of their splits are audited together.
        out: A folder for the tables and contact sheets; by default NAME-audit, after the data.
        top: The most labels to print. By default, the table has the likely wrong ones, and --json has all.
        hints: For data that could be read in more than one way.
    """
    require(top is None or top > 0, f"--top must be positive, not {top}")
    from vmt.apps import auditing
    from vmt.apps.runner import Runner
    from vmt.data.formats.recognise import find_splits
    from vmt.data.labelled import Labelled

    source = data.resolve()
    out = out or (source.parent if Path.cwd().is_relative_to(source) else Path()) / f"{source.stem}-audit"
    require(not out.resolve().is_relative_to(source), f"{out} is inside {data}, where its tables would pass for labels")
    check_writable(out)
    pictures = auditing.together(find_splits(data, Labelled, hints))
    found = auditing.audit(pictures, Runner(flags.model or auditing.DEFAULT_MODEL, flags.mode, flags.device))
    auditing.write_audit(found, out)

    likely = [each for each in found.suspects if each.score >= auditing.LIKELY]
    if flags.json:
        for each in found.suspects[:top]:
            print_json(asdict(each))
    else:
        rows = [(f"{it.score:4.0%}", it.label, it.suggested, it.path) for it in found.suspects[: top or len(likely)]]
        print_table(("wrong", "label", "suggested", "path"), rows)
    lines = [f"outlier: {each.path}" for each in found.outliers[:_MOST_LISTED]]
    lines += [f"near copies: {', '.join(each.path for each in group[:4])}" for group in found.copies[:_MOST_LISTED]]
    for line in lines:
        print(printable(line), file=sys.stderr if flags.json else sys.stdout, flush=True)
    log.info(
        f"of {len(found.suspects):,} pictures: likely wrong labels {len(likely):,}, outliers {len(found.outliers):,}, "
        f"groups of near copies {len(found.copies):,}; the whole lists and their contact sheets are in {out}"
    )
    return int(found.failed > 0)
