"""All that a report knows of one commit's findings."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilewatch.analysis import cause_wording, wording
from tilewatch.analysis.conditions import PairReading
from tilewatch.analysis.finding import FAILING, Finding
from tilewatch.analysis.picks import pick_lines
from tilewatch.analysis.wording import counted, duration, target_label, time_change
from tilewatch.cli.document import Block, Code, Heading, Lines, Table
from tilewatch.cli.report.diffs import diff_blocks
from tilewatch.commands.report import Report
from tilewatch.model.commit import WORKING_TREE, short


class Depth(NamedTuple):
    """How many of each are shown. None is all of them."""

    layers: int | None = None
    networks: int | None = None
    explained: int | None = None  # layers with their causes
    diff_lines: int | None = None


# The largest first. Even the last has room for the changed lines of a small commit.
DEPTHS = (Depth(15, 8, 3, 40), Depth(10, 4, 2, 30), Depth(8, 3, 1, 24), Depth(4, 2, 1, 24))


def commit_blocks(report: Report, findings: Sequence[Finding], depth: Depth) -> Iterator[Block]:
    """`findings` come worst first."""
    yield Heading(report.title(findings))
    provenance = dict.fromkeys(note for finding in findings for note in wording.provenance(finding))
    yield Lines([*filter(None, [report.origin]), *provenance])
    yield from _layers(report, findings, depth.layers)
    yield Lines(_baselines(report, findings)[: depth.explained])
    yield _networks(report, findings, depth.networks)
    explained = [f for f in findings if f.verdict in FAILING or f.undecided][: depth.explained]
    yield Lines([line for f in explained for line in _explanation(f, _where(report, f), report.pair_of(f))])
    yield from diff_blocks(report, explained, depth.diff_lines)
    if explained:
        worst = findings[0]
        accepts = worst.failing and worst.commit != WORKING_TREE
        yield Lines([f"To measure it again{', or to accept it' * accepts}:"])
        commands = [worst.reproduce, *[f"tilewatch accept {short(worst.commit)} --why REASON"] * accepts]
        yield Code("\n".join(commands), "sh")


def _layers(report: Report, findings: Sequence[Finding], most: int | None) -> Iterator[Block]:
    """Beside timed targets, the others take one line."""
    untimed = [finding for finding in findings if finding.only_read]
    apart = untimed if most and len(untimed) < len(findings) else []
    rows = [
        (
            wording.layer_label(finding),
            target_label(finding.scope.target, finding.proxy and finding.verdict != "unmeasured"),
            report.device_name(finding.device),
            finding.verdict,
            time_change(finding.time_ratio) if finding.time_ratio else "",
            " to ".join(map(time_change, finding.interval or ())),
            wording.change_now(finding),
            short(finding.baseline.commit) if finding.baseline and report.coverage else "",
            *wording.throughput_changes(finding),
            _other_cache(report, finding),
            wording.status_remark(finding),
        )
        for finding in findings
        if not (apart and finding.only_read)
    ]
    figures = ("Time", "Interval", "Now", "Baseline", "Throughput", "Or")
    headers = ("Layer", "Target", "Device", "Verdict", *figures, "Weights", "Status")
    yield Table(headers, rows, ("Time", "Now"), ("Or", "Interval", "Throughput"), most)
    if apart:
        targets = ", ".join(sorted({finding.scope.target.key for finding in apart}))
        yield Lines([f"{counted(len(apart), 'more change')} that no device has timed, for {targets}"])


def _other_cache(report: Report, finding: Finding) -> str:
    """The state of the weights in its pairs, where that is not what the notes say of the device."""
    pair = report.pair_of(finding)
    return pair.cache if pair and pair.cache != report.conditions[finding.device].testbed.cache else ""


def _baselines(report: Report, findings: Sequence[Finding]) -> list[str]:
    """Only where the tip's distance from its baseline is not the one in the table."""
    return [
        f"{_where(report, finding)}: {wording.baseline_note(finding)}"
        for finding in findings
        if finding.baseline and finding.baseline.tip_ratio != finding.ratio_now
    ]


def _networks(report: Report, findings: Sequence[Finding], most: int | None) -> Table:
    rows = [
        (
            effect.network,
            target_label(effect.scope.target, effect.proxy),
            report.device_name(effect.device),
            time_change(effect.time_ratio),
            duration(effect.losses) if effect.losses else "-",
            duration(effect.wins) if effect.wins else "-",
            f"{effect.timed_layers} of {effect.layers}",
        )
        for effect in report.effects(findings)
    ]
    figures = ("Time", "Lost", "Won", "Layers")
    return Table(("Network", "Target", "Device", *figures), rows, figures, ("Layers",), most)


def _where(report: Report, finding: Finding) -> str:
    place = filter(None, [finding.scope.target.key, report.device_name(finding.device)])
    return f"{wording.layer_label(finding)} on {', '.join(place)}"


def _explanation(finding: Finding, where: str, pair: PairReading | None) -> list[str]:
    lines = [": ".join(filter(None, [where, finding.reason]))]
    lines += (
        [f"  unlike the model: {finding.layer.differs}"] if finding.layer and finding.layer.differs else []
    )
    lines += [f"  changed: {change}" for change in cause_wording.cause_lines(finding)]
    lines += [f"  {doubt}"] if (doubt := cause_wording.cause_doubt(finding)) else []
    if cards := pair and pair.judgement.cards:
        lines.append(f"  paired on: {wording.in_brief(cards, 4)}")
    for side, picked in pair.picked.items() if pair else ():
        lines += [f"  picked {side}: {line}" for line in pick_lines(picked)]
    before, after = (
        ": ".join(filter(None, [choice.rule, choice.why])) if choice else ""
        for choice in (finding.before, finding.after)
    )
    reasons = {"before and after": after} if before == after else {"before": before, "after": after}
    return [*lines, *(f"  {when}: {reason}" for when, reason in reasons.items() if reason)]
