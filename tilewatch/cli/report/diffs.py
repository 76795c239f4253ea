"""The edits behind a commit's findings."""

import sys
from collections.abc import Iterator, Sequence

from tilewatch.analysis.diffs.excerpts import Excerpt, excerpts_for, rest_label
from tilewatch.analysis.diffs.hunks import as_diff
from tilewatch.analysis.finding import Finding
from tilewatch.analysis.wording import counted, layer_label
from tilewatch.cli.document import Block, Code, Lines
from tilewatch.commands.report import Report
from tilewatch.model.text import in_brief

# A diff that is cut to fewer would be only a file's name and some context.
_FEWEST_LINES = 6


def diff_blocks(report: Report, findings: Sequence[Finding], most_lines: int | None) -> Iterator[Block]:
    """Layers with the same excerpt share it. `most_lines` is for all the diffs together."""
    layers: dict[Excerpt, dict[str, None]] = {}
    rest = ""
    for finding in (finding for finding in findings if not finding.harmless):
        found = excerpts_for(finding, report.patches)
        rest = rest or found.rest
        for excerpt in found.shown:
            layers.setdefault(excerpt, {})[layer_label(finding)] = None
    room, cut = most_lines or sys.maxsize, 0
    for excerpt, names in layers.items():
        lines = as_diff(excerpt.hunks).split("\n")
        if len(lines) > room:  # context gives way before any changed line
            lines = [line for line in lines if not line.startswith(" ")]
        shown = lines if len(lines) <= room else lines[:room] if room >= _FEWEST_LINES else []
        room, cut = room - len(shown), cut + len(lines) - len(shown)
        if shown:
            yield Lines([f"{excerpt.title}, for {in_brief([*names], 3)}:"])
            yield Code("\n".join(shown), "diff")
    notes = [f"--all shows {counted(cut, 'more line')}."] if cut else []
    if rest:
        notes.append(f"{rest_label(layers)}: {rest}")
    yield Lines([" ".join(notes)] if notes else [])
