"""Findings in words, shared by every format and the dashboard. All of it is plain, unescaped text."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

from tilewatch.analysis.cause_wording import cause_in_brief
from tilewatch.analysis.finding import Finding
from tilewatch.analysis.let_through import LetThrough
from tilewatch.analysis.statistics import Threshold
from tilewatch.model.commit import Commit, short
from tilewatch.model.hardware import Target
from tilewatch.model.text import csv_text
from tilewatch.model.text import in_brief as in_brief
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.work import Scale, Work

PROXY_NOTE = "proxy: a rule written for other hardware, measured on this device"

_WAYS_LISTED = 5
_COMMITS_LISTED = 12
_MUCH_THE_SAME = 1.05
_CSV_COLUMNS = (
    *("commit", "subject", "author", "version", "tags", "layer", "shape", "target", "device", "proxy"),
    *("verdict", "status", "time_ratio", "interval_low", "interval_high", "before_seconds", "after_seconds"),
    *("cause", "before", "after", "reason", "fixed_by", "merged_by", "accepted_why"),
    *("baseline_commit", "tip_over_baseline", "ratio_now", "range"),
)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def time_change(ratio: float) -> str:
    """New time over old, as in `+12%` or `31.0x`."""
    if ratio >= 2:
        return f"{ratio:.1f}x"
    return f"{ratio - 1:+z.{1 if abs(ratio - 1) < 0.1 else 0}%}"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= 0.9995 * size:  # or it would round to 1,000 of the next unit
            return f"{figure(seconds / size)} {unit}"
    return f"{figure(seconds * 1e6)} µs"


def age(seconds: float) -> str:
    for unit, size in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return f"{counted(int(seconds // size), unit)} ago"
    return "just now"


def day(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d}"


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}" if value >= 0.001 else f"{value:.5f}"


def target_label(target: Target, proxy: bool) -> str:
    return f"{target.key} (proxy)" if proxy else target.key


def device_name(label: str) -> str:
    """Without its machine."""
    return label.rpartition(" @ ")[0]


def layer_label(finding: Finding) -> str:
    return finding.layer.label if finding.layer else "(the heuristics command)"


def measured_change(finding: Finding) -> str:
    """The change in time with its interval; empty if nothing was measured."""
    if finding.time_ratio is None:
        return ""
    interval = f" ({' to '.join(map(time_change, finding.interval))})" if finding.interval else ""
    return time_change(finding.time_ratio) + interval


def speed(scale: Scale, *seconds: float) -> str:
    """As in `12.0 GB/s`, or for two times `12.0 → 6.00 GB/s`."""
    return f"{' → '.join(figure(scale.speed(each)) for each in seconds)} {scale.unit}"


def speeds(work: Work, *seconds: float) -> tuple[str, str]:
    """On the scale that the work leads with, and on the other. One that it lacks is empty."""
    told = (speed(scale, *seconds) for scale in work.scales)
    return next(told, ""), next(told, "")


def throughput_changes(finding: Finding) -> tuple[str, str]:
    """Empty if nothing was measured. The times stand in where the work is not known."""
    if not (finding.layer and finding.before_seconds and finding.after_seconds):
        return "", ""
    times = finding.before_seconds, finding.after_seconds
    leading, other = speeds(Work.of(finding.layer), *times)
    return leading or " → ".join(map(duration, times)), other


def throughput_change(finding: Finding) -> str:
    leading, other = throughput_changes(finding)
    return f"{leading} ({other})" if other else leading


def is_range(*findings: Finding) -> bool:
    """Whether earlier commits, which were not read or did not run, may have made each of these changes."""
    return all(f.base and (f.unread or (f.suspects and f.verdict == "regressed")) for f in findings)


def blamed(finding: Finding) -> str:
    """The commit that made the change, or the range that holds it."""
    return f"{short(finding.base or '')}.." * is_range(finding) + short(finding.commit)


def culprit(findings: Sequence[Finding], commit: Commit) -> tuple[str, str]:
    """For findings of one commit: its hash and subject, or else their widest range and why it is one."""
    if not is_range(*findings):
        return short(commit.hash), commit.subject
    widest = max(findings, key=lambda finding: len(finding.unread or finding.suspects))
    if widest.unread:
        size, unknown = len(widest.commits), f"the search did not read {len(widest.unread):,}"
    else:
        size, unknown = len(widest.suspects) + 1, f"{len(widest.suspects):,} did not run"
    return blamed(widest), f"Somewhere in {size:,} commits, of which {unknown}"


def change_now(finding: Finding) -> str:
    """What an open loss costs at the tip. Empty if that is much the same as at its commit."""
    then, now = finding.time_ratio, finding.ratio_now
    return time_change(now) if then and now and max(then / now, now / then) > _MUCH_THE_SAME else ""


def slowdown(ratio: float) -> str:
    """As in `12% slower`. It speaks of time: 100% slower is half the throughput."""
    return f"{time_change(ratio).lstrip('+')} slower"


def fixer(finding: Finding) -> str:
    """The commit that fixed it, or the range that holds the fix."""
    return "..".join(map(short, filter(None, [finding.fixed_since, finding.fixed_by])))


def status_label(finding: Finding) -> str:
    if finding.fixed_by:
        return f"fixed {'in' if finding.fixed_since else 'by'} {fixer(finding)}"
    if finding.status == "retired":
        return f"retired: {finding.retired_why}"
    if finding.left_open:
        return "obsolete: the layer left the suite with this open"
    return f"accepted: {finding.accepted_why}" if finding.accepted_why else finding.status


def threshold_note(threshold: Threshold) -> str:
    least = f" and {duration(threshold.least_loss)} a use" if threshold.least_loss else ""
    return f"A loss counts beyond {100 * threshold.share:g}%{least}."


def leniency(row: LetThrough) -> str:
    if row.by == "threshold":
        return f"its threshold of {100 * row.limit:g}%"
    return f"least_loss of {duration(row.limit)}"


def let_through_label(finding: Finding) -> str:
    """Empty unless the step would otherwise be a loss."""
    by = {"threshold": "its threshold", "least_loss": "least_loss"}.get(finding.let_through_by or "")
    return f"let through by {by}" if by else ""


def status_remark(finding: Finding) -> str:
    """Empty for a finding that is plainly open."""
    return let_through_label(finding) if finding.status == "open" else status_label(finding)


def provenance(finding: Finding) -> list[str]:
    """What a reader must know about which commit is to blame."""
    notes = []
    if finding.merged_by:
        notes.append(f"merged by {short(finding.merged_by)}")
    if finding.unread and finding.base:
        notes.append(
            f"somewhere in {short(finding.base)}..{short(finding.commit)}, where the search did not read "
            f"{counted(len(finding.unread), 'commit')}"
        )
    elif len(finding.commits) > _COMMITS_LISTED:
        first, last = short(finding.commits[0]), short(finding.commits[-1])
        notes.append(f"cumulative over {counted(len(finding.commits), 'commit')}, from {first} to {last}")
    elif len(finding.commits) > 1:
        notes.append(f"cumulative over {', '.join(map(short, finding.commits))}")
    if finding.undone_by:
        notes.append(f"won back for a time, and lost again in {short(finding.undone_by)}")
    if finding.suspects and finding.base and finding.verdict == "regressed" and not finding.unread:
        notes.append(
            f"{counted(len(finding.suspects), 'earlier commit')} did not run, so the change lies in "
            f"{short(finding.base)}..{short(finding.commit)}"
        )
    return notes


def baseline_note(finding: Finding) -> str:
    """How far the tip is from the baseline; empty unless the finding is an open loss."""
    if not (baseline := finding.baseline):
        return ""
    if baseline.tip_ratio is None:
        return f"the tip is not paired with its baseline {short(baseline.commit)}"
    return (
        f"the tip takes {time_change(baseline.tip_ratio)} time against its baseline {short(baseline.commit)}"
    )


def finding_line(finding: Finding) -> str:
    where = f"{layer_label(finding)} on {target_label(finding.scope.target, finding.proxy)}"
    change = measured_change(finding)
    details = [
        f"time {change}" if change else "",
        cause_in_brief(finding),
        finding.reason,
        baseline_note(finding),
    ]
    return f"{where} {finding.verdict}: {'; '.join(filter(None, details))}"


def tally(findings: Sequence[Finding]) -> str:
    """As in `2 regressed, 1 improved`."""
    return ", ".join(
        f"{number} {verdict}" for verdict, number in Counter(f.verdict for f in findings).items()
    )


def findings_csv(findings: Sequence[Finding], commits: Mapping[str, Commit]) -> str:
    """A row for each finding. New columns go at the end."""
    rows: list[Sequence[object]] = [_CSV_COLUMNS]
    for finding in findings:
        commit = Commit("") if finding.unblamed or is_range(finding) else commits[finding.commit]
        low, high = finding.interval or (None, None)
        fields = finding.to_json() | {
            "subject": commit.subject,
            "author": commit.author,
            "version": commit.version,
            "tags": " ".join(commit.tags),
            "target": finding.scope.target.key,
            "baseline_commit": finding.baseline and finding.baseline.commit,
            "tip_over_baseline": finding.baseline and finding.baseline.tip_ratio,
            "range": blamed(finding) if is_range(finding) else None,
            "interval_low": low,
            "interval_high": high,
            "cause": " ".join(finding.cause),
            "before": finding.before and (finding.before.program_key or finding.before.malformed),
            "after": finding.after and (finding.after.program_key or finding.after.malformed),
        }
        rows.append([fields[column] for column in _CSV_COLUMNS])
    return csv_text(rows)


def unread_note(count: int) -> str:
    return (
        f"The search did not read {counted(count, 'commit')}. A loss that came and went among them "
        "is not shown. A gain that came and went is missed too, so the tip is not held to it."
    )


def out_of_scope_notes(unsupported: int, beyond_device: int) -> list[str]:
    parts = [
        *([f"{counted(unsupported, 'layer')} that the heuristics never supported"] if unsupported else []),
        *([f"{counted(beyond_device, 'layer')} that the device could never run"] if beyond_device else []),
    ]
    return [f"Out of scope: {' and '.join(parts)}."] if parts else []


def import_notes(timed: Iterable[Layer], lacking_ops: Iterable[str]) -> list[str]:
    """On where the timed layers are not just what a model runs. The stand-ins come first."""
    notes = []
    if differing := sorted({(not x.role, x.label, x.differs) for x in timed if x.differs}):
        ways = Counter(way for *_, differs in differing for way in differs.split("; "))
        listed = in_brief([f"{way} ({number})" for way, number in ways.items()], _WAYS_LISTED)
        notes.append(f"Not exactly what the model runs, in {counted(len(differing), 'layer')}: {listed}.")
    if ops := " and ".join(sorted({*lacking_ops})):
        notes.append(f"Not timed: the model's {ops}, for which the heuristics have no answer.")
    return notes


def edited_notes(layers: Sequence[str]) -> list[str]:
    text = "Earlier kernels that fail it are neither blamed nor compared with."
    return [f"The problem of {in_brief(layers, 5)} has changed. {text}"] if layers else []


def left_open_notes(findings: Sequence[Finding]) -> list[str]:
    losses = dict.fromkeys(
        f"{layer_label(finding)} on {finding.scope.target.key} ({finding.verdict} in {blamed(finding)})"
        for finding in findings
        if finding.left_open
    )
    listed = in_brief([*losses], 5)
    return [f"Left the suite with an open loss, which returns with the layer: {listed}."] if losses else []
