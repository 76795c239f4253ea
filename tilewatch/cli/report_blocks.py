"""A report as a document, for the terminal and for Markdown."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from tilewatch import wording
from tilewatch.analysis.headroom import Headroom, NetworkHeadroom, network_headroom
from tilewatch.analysis.networks import network_of
from tilewatch.analysis.tip import TipLayer
from tilewatch.cli.document import Block, Code, Heading, Lines, Table
from tilewatch.commit import short
from tilewatch.finding import FAILING, Finding, by_commit
from tilewatch.wording import counted, duration, figure, target_label, time_change
from tilewatch.workflows.report import Report


class ReportBlocks:
    """Unless `everything` is asked for, long lists are cut to their most important rows."""

    def __init__(self, report: Report, *, everything: bool) -> None:
        self._report = report
        self._everything = everything
        self._many_devices = len(report.coverage) > 1

    def conclusion(self) -> list[Block]:
        report = self._report
        failing = [finding for finding in report.findings if finding.failing]
        undecided = [finding for finding in report.findings if finding.undecided]
        lines = list(report.notes)
        if failing:
            headline = f"Open: {wording.tally(failing)}, in {counted(len(by_commit(failing)), 'commit')}"
            lines += [f"Also undecided: {wording.tally(undecided)}."] if undecided else []
        elif undecided or report.doubt:
            headline = f"Cannot tell: {wording.tally(undecided) or report.doubt}"
        elif any(finding.verdict in FAILING for finding in report.findings):
            headline = "No regression is open"
        else:
            headline = (
                "Nothing regressed"
                if report.findings or report.other_changes
                else "Nothing regressed: no choice changed"
            )
        if report.doubt and (failing or undecided):
            lines.append(f"Note: {report.doubt}.")
        for coverage in report.coverage:
            late = " The nightly is late." if coverage.is_stale(time.time()) else ""
            lines.append(
                f"{coverage.device}: {counted(coverage.commits, 'commit')} up to {short(coverage.tip)}, "
                f"{coverage.timed_series} of {coverage.series} series timed at the tip, "
                f"last run {wording.age(time.time() - coverage.last_run)}.{late}"
            )
        if any(row.proxy for row in report.tip_layers) or any(
            f.proxy and f.time_ratio for f in report.findings
        ):
            lines.append(wording.PROXY_NOTE)
        return [Heading(headline), Lines(lines)]

    def findings(self) -> Iterator[Block]:
        """In full what needs attention, or all of a gate's own findings; the rest in a line a commit."""
        report = self._report
        detailed: list[list[Finding]] = []
        brief = list(by_commit(report.other_changes).values())
        for findings in by_commit(report.findings).values():
            urgent = findings[0].failing or findings[0].undecided
            (detailed if urgent or self._everything or not report.coverage else brief).append(findings)
        shown = detailed if self._everything else detailed[:10]
        if brief := [*detailed[len(shown) :], *brief]:
            yield Heading("Other commits that changed a choice" if shown else "Commits that changed a choice")
            brief.sort(key=lambda findings: -report.commits[findings[0].commit].date)
            yield from self._table(
                ("Commit", "Subject", "Findings", "Time"), list(map(self._summary, brief)), 25
            )
        for findings in shown:
            yield from self._commit(findings)

    def measurements(self) -> Iterator[Block]:
        report = self._report
        if report.tip_layers:
            yield Heading("Throughput at the tip")
            yield from self._throughput(report.tip_layers)
        if report.headroom:
            yield from self.headroom()
        if report.events:
            yield Heading("Environment events (no commit is blamed)")
            rows = [
                (_day(e.at), self._device(e.device), short(e.tip), e.description) for e in report.events[::-1]
            ]
            yield from self._table(("Date", "Device", "Tip", "Event"), rows, 5)

    def headroom(self) -> Iterator[Block]:
        figures = ("Chosen", "Best", "Headroom")
        rows = self._report.headroom

        def cells(row: Headroom | NetworkHeadroom) -> tuple[str, ...]:
            chosen, best = row.chosen_seconds, row.best_seconds
            return duration(chosen), duration(best), f"{chosen / best:.2f}x"

        yield Heading("Headroom: chosen time over the best known")
        layers = [
            (r.layer.name, target_label(r.scope.target, r.proxy), self._device(r.device), *cells(r))
            for r in rows
        ]
        yield from self._table(("Layer", "Target", "Device", *figures), layers, 20, figures)
        networks = [
            (r.network, target_label(r.target, r.proxy), self._device(r.device), str(r.layers), *cells(r))
            for r in network_headroom(rows)
        ]
        yield from self._table(
            ("Network", "Target", "Device", "Layers", *figures), networks, 20, ("Layers", *figures)
        )

    def _summary(self, findings: Sequence[Finding]) -> tuple[str, ...]:
        commit = self._report.commits[findings[0].commit]
        ratios = sorted(finding.time_ratio for finding in findings if finding.time_ratio)
        statuses = {wording.status_label(f) for f in findings if f.status != "open"}
        return (
            commit.label,
            commit.subject,
            "; ".join([wording.tally(findings), *sorted(statuses)])
            + (" (proxy)" if all(f.proxy for f in findings) and ratios else ""),
            " to ".join(dict.fromkeys(map(time_change, ratios[:1] + ratios[-1:]))),
        )

    def _commit(self, findings: Sequence[Finding]) -> Iterator[Block]:
        commit, worst = self._report.commits[findings[0].commit], findings[0]
        yield Heading(f"{commit.label} {commit.subject}")
        byline = [f"{commit.author}, {_day(commit.date)}"] if commit.author else []
        yield Lines(
            [*byline, *dict.fromkeys(note for finding in findings for note in wording.provenance(finding))]
        )
        rows = [
            (
                wording.layer_label(finding),
                target_label(finding.scope.target, finding.proxy and finding.scope.timed),
                self._device(finding.device),
                finding.verdict,
                wording.measured_change(finding),
                wording.throughput_change(finding),
                "" if finding.status == "open" else wording.status_label(finding),
            )
            for finding in findings
        ]
        yield from self._table(
            ("Layer", "Target", "Device", "Verdict", "Time", "Throughput", "Status"), rows, 15
        )
        yield from self._networks(findings)
        explained = [f for f in findings if f.verdict in FAILING or f.undecided]
        for finding in explained if self._everything else explained[:3]:
            yield Lines(_explanation(finding))
        if worst.verdict in FAILING and (patch := self._report.patches.get(commit.hash)):
            hunks = [
                line for line in patch.splitlines() if not line.startswith(("diff --git ", "index ", "--- "))
            ]
            cut = len(hunks) if self._everything else 40
            yield Code(
                "\n".join([*hunks[:cut], *(["[--all shows the rest]"] if hunks[cut:] else [])]), "diff"
            )
        if explained:
            yield Lines(["To measure it again:"])
            yield Code(worst.reproduce, "sh")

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
        yield from self._table(("Network", "Target", "Device", *figures), rows, 8, figures)

    def _throughput(self, layers: Sequence[TipLayer]) -> Iterator[Block]:
        """A row a layer while that fits a screen or two; then a row a network, or a target of proxies."""
        per_layer = self._everything or len(layers) <= 40
        groups: dict[tuple[str, str, str], list[TipLayer]] = defaultdict(list)
        for row in layers:
            name = row.layer.name if per_layer else "all layers" if row.proxy else network_of(row.layer)
            groups[name, target_label(row.scope.target, row.proxy), self._device(row.device)].append(row)
        rows = []
        for key, group in groups.items():
            timed = [
                (row.layer, 1 if per_layer else row.layer.count, row.timing) for row in group if row.timing
            ]
            seconds = sum(uses * timing.seconds for _, uses, timing in timed)
            operations = sum(uses * layer.operations for layer, uses, _ in timed)
            units = {layer.throughput_unit for layer, _, _ in timed}
            unit = units.pop() if len(units) == 1 else "GOP/s"
            figures = (
                (duration(seconds), f"{figure(operations / seconds / 1e9)} {unit:7}") if timed else ("", "")
            )
            lacks = [row.lack for row in group if row.lack]
            note = (
                ""
                if not lacks
                else lacks[0]
                if per_layer
                else f"{len(lacks)} of {len(group)} layers: {lacks[0]}"
            )
            rows.append((*key, *figures, note))
        headers = ("Layer" if per_layer else "Network", "Target", "Device", "Time", "Throughput", "Not timed")
        yield Table(headers, rows, ("Time", "Throughput"))

    def _device(self, label: str) -> str:
        return label if self._many_devices else ""

    def _table(
        self, headers: Sequence[str], rows: Sequence[Sequence[str]], most: int, numeric: Sequence[str] = ()
    ) -> Iterator[Block]:
        yield Table(headers, rows if self._everything else rows[:most], numeric)
        if not self._everything and len(rows) > most:
            yield Lines([f"and {len(rows) - most:,} more; --all shows them"])


def _explanation(finding: Finding) -> list[str]:
    details = [*filter(None, [finding.reason]), *wording.cause_lines(finding)]
    lines = [f"{wording.layer_label(finding)} on {finding.scope.target.key}: {'; '.join(details)}"]
    for when, choice in (("before", finding.before), ("after", finding.after)):
        if choice and (choice.rule or choice.why):
            lines.append(f"  {when}: {': '.join(filter(None, [choice.rule, choice.why]))}")
    return lines


def _day(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d}"
