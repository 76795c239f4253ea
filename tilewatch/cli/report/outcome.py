"""A report's outcome in words, and what a reader must know beside it."""

import time

from tilewatch.analysis import wording
from tilewatch.analysis.conditions import cache_note
from tilewatch.analysis.finding import FAILING, by_commit
from tilewatch.analysis.wording import counted
from tilewatch.cli.document import Heading, Lines
from tilewatch.commands.report import Report
from tilewatch.model.commit import short
from tilewatch.store.device_record import Coverage


def verdict(report: Report) -> Heading:
    """The exit status in words."""
    if failing := report.outcome.failing:
        groups = [*by_commit(failing).values()]
        names = [report.culprit(findings)[0] for findings in groups]
        where = ", ".join(names) if len(names) <= 2 else counted(len(names), "commit")
        also = f"; also {wording.tally(undecided)}" if (undecided := report.outcome.undecided) else ""
        return Heading(f"Not clean: {wording.tally(failing)}, in {where}{also}", "red")
    if report.doubt:
        return Heading(f"Cannot tell: {report.doubt}", "yellow")
    changes = [*report.findings, *report.other_changes]
    untimed = sum(finding.verdict == "unmeasured" and finding.status == "open" for finding in changes)
    # A report that is narrowed to one commit has not seen whether another regressed.
    had_losses = (report.commit and report.coverage) or any(finding.verdict in FAILING for finding in changes)
    clean = "Clean: no regression is open" if had_losses else "Clean: nothing regressed"
    if untimed:
        return Heading(f"{clean} on the timed targets; {counted(untimed, 'other change')} unmeasured")
    return Heading(clean, "green")


def notes(report: Report, most_doubts: int | None) -> Lines:
    """Undecided findings are left to their commits."""
    # The verdict gives the first doubt, unless something is open.
    gaps = report.outcome.gaps[0 if report.outcome.failing else 1 :]
    lines = [f"Also in doubt: {gap.rstrip('.')}." for gap in gaps[:most_doubts]]
    if more := len(gaps) - len(lines):
        lines.append(f"And {counted(more, 'more doubt')}; --all shows them.")
    lines += [*report.notes, *map(_coverage, report.coverage)]
    findings = [*report.findings, *report.other_changes]
    caches = {
        device: cache_note(conditions.testbed)
        for device, conditions in report.conditions.items()
        if report.coverage or any(map(report.pair_of, findings))
    }
    if len({*caches.values()}) > 1:
        lines += (f"{device}: {note}" for device, note in caches.items())
    else:
        lines += {*caches.values()}
    if any(row.proxy for row in report.tip_layers) or any(f.proxy and f.time_ratio for f in findings):
        lines.append(wording.PROXY_NOTE)
    return Lines(lines)


def _coverage(coverage: Coverage) -> str:
    late = " The nightly is late." if coverage.is_stale(time.time()) else ""
    retired = f" Retired: {coverage.retired}" if coverage.retired else ""
    return (
        f"{coverage.device}: {counted(coverage.commits, 'commit')} up to {short(coverage.tip)}, "
        f"{coverage.timed_series} of {coverage.series} series timed at the tip, "
        f"last run {wording.age(time.time() - coverage.last_run)}.{late}{retired}"
    )
