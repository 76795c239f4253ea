"""The edits behind a commit's findings."""

from collections.abc import Iterator, Sequence

from tilewatch.analysis import wording
from tilewatch.analysis.finding import FAILING, Finding
from tilewatch.analysis.hunks import unseen_hunks
from tilewatch.cli.document import Block, Code, Lines
from tilewatch.commands.report import Report
from tilewatch.programs.team import SOURCE


def diff_blocks(report: Report, findings: Sequence[Finding], *, everything: bool) -> Iterator[Block]:
    """For findings of one commit: its patch, and then what is still unseen of each kernel's source."""
    seen = ""
    if findings and findings[0].verdict in FAILING and (patch := report.patches.get(findings[0].commit)):
        yield (code := _diff(patch, everything))
        seen = code.text
    for finding in findings:
        if SOURCE in finding.cause and (diff := unseen_hunks(finding.source_diff, seen)):
            yield Lines([f"The kernel's source, for {wording.layer_label(finding)}:"])
            yield _diff(diff, everything)
            seen += f"\n{diff}"


def _diff(patch: str, everything: bool) -> Code:
    hunks = [line for line in patch.splitlines() if not line.startswith(("diff --git ", "index ", "--- "))]
    cut = len(hunks) if everything else 40
    return Code("\n".join([*hunks[:cut], *(["[--all shows the rest]"] if hunks[cut:] else [])]), "diff")
