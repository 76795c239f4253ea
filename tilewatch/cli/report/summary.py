"""A report on one screen: the outcome, and for each open commit what it costs now, why, and what to do."""

import shlex
import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from tilewatch.analysis import wording
from tilewatch.analysis.cause_wording import cause_in_brief
from tilewatch.analysis.finding import Finding, by_commit, severity
from tilewatch.analysis.wording import counted, time_change
from tilewatch.cli.document import Block, Card, Heading, Lines, Table
from tilewatch.cli.report.measurements import event_blocks, let_through_blocks
from tilewatch.cli.report.outcome import notes, verdict
from tilewatch.commands.report import Report
from tilewatch.model.commit import short
from tilewatch.model.text import in_brief

_LONGEST_REASON = 160


class Room(NamedTuple):
    """How many of each are shown. None is all of them."""

    cards: int | None = None  # open commits in full; the rest take a row each
    layers: int | None = None  # on a card
    open_rows: int | None = None
    other_commits: int | None = None
    remarks: int | None = None  # of each kind: doubts, events, and losses that were let through


ALL = Room()
# The largest first. What is closed gives way before what is open.
ROOMS = (
    Room(10, 3, 25, 8, 3),
    Room(10, 3, 25, 3, 3),
    Room(10, 3, 25, 0, 3),
    *(Room(cards, 2, 25, 0, 2) for cards in (10, 6, 4, 3, 2)),
    *(Room(cards, 1, rows, 0, 1) for cards, rows in ((2, 25), (1, 25), (1, 10), (1, 5))),
)


class _Commit(NamedTuple):
    report: Report  # the nightly's, or that of the comparison which raised the findings
    findings: Sequence[Finding]  # worst first


def summary(report: Report, room: Room) -> Iterator[Block]:
    opened, closed = _open_and_closed([report])
    raised, raised_and_closed = _open_and_closed(report.raised)
    yield verdict(report)
    yield from _open_commits(opened, room)
    if raised:
        yield Heading("Found by compare or bisect, and not judged by a nightly")
        yield from [_rows(raised, room.remarks)] if report.coverage else _open_commits(raised, room)
    closed += [] if report.coverage else raised_and_closed
    if others := _worth_a_row(report, closed, room, beside_open=bool(opened or raised)):
        yield Heading(f"{'Other commits' if opened or raised else 'Commits'} that changed a choice")
        yield _rows(others, None)
    yield from let_through_blocks(report, room.remarks)
    # A loss lasts, but a change of the machine is news only until the tip moves on.
    tips = {coverage.device: coverage.tip for coverage in report.coverage}
    events = [e for e in report.events if room == ALL or e.time_ratio or e.tip == tips.get(e.device)]
    yield from event_blocks(report, events, room.remarks)
    left_out = {"other commit": len(closed) - len(others), "earlier event": len(report.events) - len(events)}
    yield Lines([*notes(report, room.remarks).lines, *(() if room == ALL else _more(report, left_out))])


def _open_and_closed(reports: Sequence[Report]) -> tuple[list[_Commit], list[_Commit]]:
    """Worst first. An open commit comes with its open findings alone."""
    opened: list[_Commit] = []
    closed: list[_Commit] = []
    for report in reports:
        for findings in by_commit([*report.findings, *report.other_changes]).values():
            pressing = [finding for finding in findings if finding.pressing]
            (opened if pressing else closed).append(_Commit(report, pressing or findings))
    return sorted(opened, key=lambda commit: severity(commit.findings[0])), closed


def _worth_a_row(report: Report, closed: list[_Commit], room: Room, *, beside_open: bool) -> list[_Commit]:
    if report.coverage:
        newest = sorted(closed, key=lambda each: -report.commits[each.findings[0].commit].date)
        return [] if beside_open and room != ALL else newest[: room.other_commits]
    # Whoever bisects is after losses, even those that were won back.
    losses = [each for each in closed if each.findings[0].notable]
    return (losses if beside_open and room != ALL else closed)[: room.other_commits]


def _open_commits(commits: Sequence[_Commit], room: Room) -> Iterator[Block]:
    cards = commits[: room.cards]
    yield from (_card(*commit, room.layers) for commit in cards)
    if rest := commits[len(cards) :]:
        yield Heading("Also open")
        yield _rows(rest, room.open_rows)


def _card(report: Report, findings: Sequence[Finding], most: int | None) -> Card:
    lines, shown = [report.origin] * bool(report.origin), findings[:most]
    for why, alike in groupby(shown, _why):
        lines += (_layer_line(report, each, in_range=not report.own_commit(findings)) for each in alike)
        lines += [f"  {why}"] * bool(why)
    if rest := findings[len(shown) :]:
        unseen = sorted({each.device for each in rest} - {each.device for each in shown})
        where = f", including on {in_brief([*map(report.device_name, unseen)], 3)}" if unseen else ""
        lines.append(f"also {wording.tally(rest)}{where}")
    command = shlex.join(["tilewatch", "report", short(findings[0].commit), *report.options])
    return Card(report.title(findings), lines, command, "red" if findings[0].failing else "yellow")


def _layer_line(report: Report, finding: Finding, *, in_range: bool) -> str:
    then, now = finding.time_ratio, finding.ratio_now
    remarks = [
        f"at first {time_change(then)}" if then and wording.change_now(finding) else "",
        f"in {wording.blamed(finding)}" if wording.is_range(finding) and not in_range else "",
        f"over {len(finding.commits)} commits" if finding.commits[1:] and not finding.unread else "",
    ]
    size = wording.slowdown(now) if now and finding.failing else finding.verdict
    if now and not finding.failing:
        size += f" at {time_change(now)}"
    where = [wording.target_label(finding.scope.target, finding.proxy), report.device_name(finding.device)]
    line = f"{size}: {wording.layer_label(finding)} on {', '.join(filter(None, where))}"
    return "; ".join([line, *filter(None, remarks)])


def _why(finding: Finding) -> str:
    cause = cause_in_brief(finding) if finding.verdict == "regressed" else ""
    return textwrap.shorten(cause or finding.reason, _LONGEST_REASON, placeholder=" …")


def _rows(commits: Sequence[_Commit], most: int | None) -> Table:
    headers = ("Commit", "Version", "Subject", "Findings", "Time")
    return Table(headers, [_row(*commit) for commit in commits], optional=("Version",), most=most)


def _row(report: Report, findings: Sequence[Finding]) -> tuple[str, ...]:
    commit, (name, subject) = report.own_commit(findings), report.culprit(findings)
    ratios = sorted(finding.ratio_now for finding in findings if finding.ratio_now)
    statuses = {*filter(None, map(wording.status_remark, findings))}
    proxy = " (proxy)" if ratios and all(finding.proxy for finding in findings) else ""
    return (
        name,
        ", ".join(filter(None, [commit.version, *commit.tags])) if commit else "",
        subject,
        "; ".join([wording.tally(findings) + proxy, *sorted(statuses)]),
        " to ".join(dict.fromkeys(map(time_change, ratios[:1] + ratios[-1:]))),
    )


def _more(report: Report, left_out: dict[str, int]) -> list[str]:
    parts = [counted(number, noun) for noun, number in left_out.items() if number]
    parts += ["throughput"] * bool(report.tip_layers) + ["headroom"] * bool(report.headroom)
    return [f"--all adds {', '.join(parts)} and all details."] if parts else []
