"""A report as a document, for the terminal and for Markdown."""

import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from tilewatch.analysis import cause_wording, wording
from tilewatch.analysis.conditions import PairReading, cache_note
from tilewatch.analysis.finding import FAILING, Finding, by_commit
from tilewatch.analysis.picks import pick_lines
from tilewatch.analysis.wording import counted, duration, target_label, time_change
from tilewatch.cli.diff_blocks import diff_blocks
from tilewatch.cli.document import Block, Code, Heading, Lines, Table
from tilewatch.cli.measurement_blocks import (
    event_blocks,
    headroom_blocks,
    let_through_blocks,
    throughput_blocks,
)
from tilewatch.commands.report import Report
from tilewatch.model.commit import Commit, short

_COMMITS_IN_FULL, _LAYERS_LISTED, _DOUBTS_LISTED = 10, 15, 3


class ReportBlocks:
    """Unless `everything` is asked for, long lists are cut to their most important rows."""

    def __init__(self, report: Report, *, everything: bool) -> None:
        self._report = report
        self._everything = everything
        self._many_devices = len(report.coverage) > 1
        # In full what needs attention, or all of a gate's own findings; the rest in a line a commit.
        self._detailed: list[list[Finding]] = []
        self._brief = list(by_commit(report.other_changes).values())
        for findings in by_commit(report.findings).values():
            in_full = findings[0].failing or findings[0].undecided or everything or not report.coverage
            (self._detailed if in_full else self._brief).append(findings)

    def verdict(self) -> Heading:
        """The exit status in words."""
        report = self._report
        failing = report.outcome.failing
        undecided = wording.tally([finding for finding in report.findings if finding.undecided])
        if failing:
            commits = [report.span or short(commit) for commit in by_commit(failing)]
            where = ", ".join(commits) if len(commits) <= 3 else counted(len(commits), "commit")
            also = f"; also {undecided}" if undecided else ""
            return Heading(f"Open: {wording.tally(failing)}, in {where}{also}", "red")
        if report.doubt:
            return Heading(f"Cannot tell: {report.doubt}", "yellow")
        changes = [*report.findings, *report.other_changes]
        untimed = sum(finding.verdict == "unmeasured" and finding.status == "open" for finding in changes)
        clean = "No regression is open" if any(f.verdict in FAILING for f in changes) else "Nothing regressed"
        if untimed:
            return Heading(f"{clean} on the timed targets; {counted(untimed, 'other change')} unmeasured")
        return Heading(clean, "green")

    def notes(self) -> Lines:
        report = self._report
        lines = list(report.notes)
        # The heading gives the first doubt, unless something is open.
        doubts = report.outcome.doubts[0 if report.outcome.failing else 1 :]
        listed = doubts if self._everything else doubts[:_DOUBTS_LISTED]
        lines += [f"Also in doubt: {doubt.rstrip('.')}." for doubt in listed]
        if len(listed) < len(doubts):
            lines.append(f"And {counted(len(doubts) - len(listed), 'more doubt')}; --all shows them.")
        for coverage in report.coverage:
            late = " The nightly is late." if coverage.is_stale(time.time()) else ""
            retired = f" Retired: {coverage.retired}" if coverage.retired else ""
            lines.append(
                f"{coverage.device}: {counted(coverage.commits, 'commit')} up to {short(coverage.tip)}, "
                f"{coverage.timed_series} of {coverage.series} series timed at the tip, "
                f"last run {wording.age(time.time() - coverage.last_run)}."
                f" {cache_note(report.conditions[coverage.device].testbed)}{late}{retired}"
            )
        if not report.coverage and any(map(report.pair_of, [*report.findings, *report.other_changes])):
            lines += (cache_note(each.testbed) for each in report.conditions.values())
        measured = (finding for finding in report.findings if finding.time_ratio)
        if any(row.proxy for row in report.tip_layers) or any(finding.proxy for finding in measured):
            lines.append(wording.PROXY_NOTE)
        return Lines(lines)

    def culprits(self) -> Iterator[Block]:
        """An index of the commits that are told in full, where there are several."""
        groups = [
            [
                finding
                for finding in findings
                if _needs_attention(finding) and finding.status == findings[0].status
            ]
            for findings in self._detailed
        ]
        if len(groups) > 1 and any(groups):
            yield Heading("Commits to look at, worst first")
            yield from self._summaries(list(filter(None, groups)))

    def details(self) -> Iterator[Block]:
        for findings in self._detailed if self._everything else self._detailed[:_COMMITS_IN_FULL]:
            yield from self._commit(findings)

    def other_commits(self) -> Iterator[Block]:
        if self._brief:
            yield Heading(
                "Other commits that changed a choice" if self._detailed else "Commits that changed a choice"
            )
            yield from self._summaries(
                sorted(self._brief, key=lambda group: -self._report.commits[group[0].commit].date)
            )

    def let_through(self) -> Iterator[Block]:
        return let_through_blocks(self._report)

    def measurements(self) -> Iterator[Block]:
        yield from throughput_blocks(self._report)
        yield from headroom_blocks(self._report)
        yield from event_blocks(self._report, self._report.events)

    def _summaries(self, groups: Sequence[Sequence[Finding]]) -> Iterator[Block]:
        rows = [_summary(self._report.commits[findings[0].commit], findings) for findings in groups]
        yield from self._table(("Commit", "Version", "Subject", "Findings", "Time"), rows, 25)

    def _commit(self, findings: Sequence[Finding]) -> Iterator[Block]:
        commit, worst = self._report.commits[findings[0].commit], findings[0]
        span = self._report.span
        yield Heading(span or f"{commit.label} {commit.subject}")
        byline = [f"{commit.author}, {_day(commit.date)}"] if commit.author and not span else []
        yield Lines(
            [*byline, *dict.fromkeys(note for finding in findings for note in wording.provenance(finding))]
        )
        yield from self._layers(findings)
        yield self._baselines(findings)
        yield from self._networks(findings)
        explained = list(filter(_needs_attention, findings))
        shown = explained if self._everything else explained[:3]
        yield Lines(
            [line for finding in shown for line in _explanation(finding, self._report.pair_of(finding))]
        )
        yield from diff_blocks(self._report, shown, everything=self._everything)
        if explained:
            yield Lines(["To measure it again:"])
            yield Code(worst.reproduce, "sh")

    def _baselines(self, findings: Sequence[Finding]) -> Lines:
        losses = [(finding, finding.baseline) for finding in findings if finding.baseline]
        commits = {baseline.commit for _, baseline in losses}
        as_in_table = all(f.time_ratio and f.time_ratio == baseline.tip_ratio for f, baseline in losses)
        if len(losses) > 1 and len(commits) == 1 and as_in_table:
            return Lines([f"The open losses also stand at the tip, against the baseline {short(*commits)}."])
        lines = []
        for finding, _ in losses:
            where = (wording.layer_label(finding), finding.scope.target.key, self._device(finding.device))
            lines.append(f"{' on '.join(filter(None, where))}: {wording.baseline_note(finding)}")
        return Lines(lines if self._everything else lines[:_LAYERS_LISTED])

    def _layers(self, findings: Sequence[Finding]) -> Iterator[Block]:
        """Beside timed targets, the others take one line."""
        timed = [finding for finding in findings if finding.scope.timed or finding.verdict != "unmeasured"]
        listed = timed if timed and not self._everything else findings
        rows = [
            (
                wording.layer_label(finding),
                target_label(finding.scope.target, finding.proxy and finding.verdict != "unmeasured"),
                self._device(finding.device),
                finding.verdict,
                time_change(finding.time_ratio) if finding.time_ratio else "",
                " to ".join(map(time_change, finding.interval or ())),
                *wording.throughput_changes(finding),
                self._other_cache(finding),
                _status(finding),
            )
            for finding in listed
        ]
        headers = (
            "Layer",
            "Target",
            "Device",
            "Verdict",
            "Time",
            "Interval",
            "Throughput",
            "Or",
            "Weights",
            "Status",
        )
        optional = ("Or", "Interval", "Throughput")
        yield from self._table(headers, rows, _LAYERS_LISTED, ("Time",), optional)
        if len(listed) < len(findings):
            targets = sorted(
                {f.scope.target.key for f in findings if not f.scope.timed and f.verdict == "unmeasured"}
            )
            number = counted(len(findings) - len(listed), "more change")
            yield Lines([f"{number} unmeasured, for targets that are not timed: {', '.join(targets)}"])

    def _other_cache(self, finding: Finding) -> str:
        """The state of the weights in its pairs, where that is not what the notes say of the device."""
        pair = self._report.pair_of(finding)
        return (
            pair.cache if pair and pair.cache != self._report.conditions[finding.device].testbed.cache else ""
        )

    def _networks(self, findings: Sequence[Finding]) -> Iterator[Block]:
        rows = [
            (
                effect.network,
                target_label(effect.scope.target, effect.proxy),
                self._device(effect.device),
                time_change(effect.time_ratio),
                duration(effect.losses) if effect.losses else "-",
                duration(effect.wins) if effect.wins else "-",
                f"{effect.timed_layers} of {effect.layers}",
            )
            for effect in self._report.effects(findings)
        ]
        figures = ("Time", "Lost", "Won", "Layers")
        yield from self._table(
            ("Network", "Target", "Device", *figures), rows, 8, figures, optional=("Layers",)
        )

    def _device(self, label: str) -> str:
        return label if self._many_devices else ""

    def _table(
        self,
        headers: Sequence[str],
        rows: Sequence[Sequence[str]],
        most: int,
        numeric: Sequence[str] = (),
        optional: Sequence[str] = (),
    ) -> Iterator[Block]:
        yield Table(headers, rows if self._everything else rows[:most], numeric, optional)
        if not self._everything and len(rows) > most:
            yield Lines([f"and {len(rows) - most:,} more; --all shows them"])


def _needs_attention(finding: Finding) -> bool:
    return finding.verdict in FAILING or finding.undecided


def _status(finding: Finding) -> str:
    return wording.let_through_label(finding) if finding.status == "open" else wording.status_label(finding)


def _summary(commit: Commit, findings: Sequence[Finding]) -> tuple[str, ...]:
    ratios = sorted(finding.time_ratio for finding in findings if finding.time_ratio)
    statuses = {*filter(None, map(_status, findings))}
    proxy = " (proxy)" if ratios and all(finding.proxy for finding in findings) else ""
    return (
        short(commit.hash),
        ", ".join(filter(None, [commit.version, *commit.tags])),
        commit.subject,
        "; ".join([wording.tally(findings) + proxy, *sorted(statuses)]),
        " to ".join(dict.fromkeys(map(time_change, ratios[:1] + ratios[-1:]))),
    )


def _explanation(finding: Finding, pair: PairReading | None) -> list[str]:
    where = f"{wording.layer_label(finding)} on {finding.scope.target.key}"
    lines = [": ".join(filter(None, [where, finding.reason]))]
    lines += [f"  changed: {change}" for change in cause_wording.cause_lines(finding)]
    lines += [f"  {doubt}"] if (doubt := cause_wording.cause_doubt(finding)) else []
    for side, picked in pair.picked.items() if pair else ():
        lines += [f"  picked {side}: {line}" for line in pick_lines(picked)]
    before, after = (
        ": ".join(filter(None, [choice.rule, choice.why])) if choice else ""
        for choice in (finding.before, finding.after)
    )
    reasons = {"before and after": after} if before == after else {"before": before, "after": after}
    return [*lines, *(f"  {when}: {reason}" for when, reason in reasons.items() if reason)]


def _day(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d}"
