"""Findings in words, shared by every format and the dashboard. All of it is plain, unescaped text."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence

from tilewatch.choice import Choice
from tilewatch.commit import Commit, short
from tilewatch.config import changed_fields, config_from_key
from tilewatch.finding import Finding
from tilewatch.target import Target
from tilewatch.text import csv_text

PROXY_NOTE = "proxy: a rule written for other hardware, measured on this device"

_CSV_COLUMNS = (
    *("commit", "subject", "author", "version", "tags", "layer", "shape", "target", "device", "proxy"),
    *("verdict", "status", "time_ratio", "interval_low", "interval_high", "before_seconds", "after_seconds"),
    *("cause", "before", "after", "reason", "fixed_by", "merged_by", "accepted_why"),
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
        if seconds >= size:
            return f"{figure(seconds / size)} {unit}"
    return f"{figure(seconds * 1e6)} µs"


def age(seconds: float) -> str:
    for unit, size in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return f"{counted(int(seconds // size), unit)} ago"
    return "just now"


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}" if value >= 0.001 else f"{value:.5f}"


def target_label(target: Target, proxy: bool) -> str:
    return f"{target.key} (proxy)" if proxy else target.key


def layer_label(finding: Finding) -> str:
    return finding.layer.name if finding.layer else "(the heuristics command)"


def measured_change(finding: Finding) -> str:
    """The change in time with its interval; empty if nothing was measured."""
    if finding.time_ratio is None:
        return ""
    interval = f" ({' to '.join(map(time_change, finding.interval))})" if finding.interval else ""
    return time_change(finding.time_ratio) + interval


def throughput_change(finding: Finding) -> str:
    if not (finding.layer and finding.before_seconds and finding.after_seconds):
        return ""
    before, after = (
        figure(finding.layer.throughput(s)) for s in (finding.before_seconds, finding.after_seconds)
    )
    return f"{before} → {after} {finding.layer.throughput_unit}"


def field_changes(before: str, after: str, fields: Sequence[str]) -> list[str]:
    """For two configs' keys, lines such as `thread_tile.m 4 → 1`."""
    old, new = config_from_key(before).flat(), config_from_key(after).flat()
    return [f"{field} {config_value(old.get(field))} → {config_value(new.get(field))}" for field in fields]


def choice_change(before: Choice, after: Choice) -> str:
    if before.config and after.config:
        fields = changed_fields(config_from_key(before.config), config_from_key(after.config))
        changes = "; ".join(field_changes(before.config, after.config, fields))
        return f"{changes}; illegal: {after.problem}" if after.problem else changes
    return " → ".join(
        "a config" if choice.config else f"malformed ({choice.problem})" if choice.problem else "unsupported"
        for choice in (before, after)
    )


def config_value(value: object) -> str:
    return "default" if value is None else json.dumps(value, separators=(",", ":")).replace('"', "")


def cause_lines(finding: Finding) -> list[str]:
    """Most to blame first, with the share of the slowdown that putting it back wins."""
    if not finding.configs:
        return []
    if len(finding.blames) < 2:
        return field_changes(*finding.configs, finding.cause)
    return [
        f"{' with '.join(field_changes(*finding.configs, blame.fields))} ({min(max(blame.share, 0), 1):.0%})"
        for blame in finding.blames
    ]


def status_label(finding: Finding) -> str:
    if finding.fixed_by:
        return f"fixed by {short(finding.fixed_by)}"
    return f"accepted: {finding.accepted_why}" if finding.accepted_why else finding.status


def provenance(finding: Finding) -> list[str]:
    """What a reader must know about which commit is to blame."""
    notes = []
    if finding.merged_by:
        notes.append(f"merged by {short(finding.merged_by)}")
    if finding.commits:
        notes.append(f"cumulative over {', '.join(map(short, finding.commits))}")
    if finding.suspects and finding.base and finding.verdict == "regressed":
        notes.append(
            f"{counted(len(finding.suspects), 'earlier commit')} did not run, so the change lies in "
            f"{short(finding.base)}..{short(finding.commit)}"
        )
    return notes


def finding_line(finding: Finding) -> str:
    where = f"{layer_label(finding)} on {target_label(finding.scope.target, finding.proxy)}"
    change = measured_change(finding)
    details = [f"time {change}" if change else "", *cause_lines(finding)[:1], finding.reason]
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
        commit = commits[finding.commit]
        low, high = finding.interval or (None, None)
        fields = finding.to_json() | {
            "subject": commit.subject,
            "author": commit.author,
            "version": commit.version,
            "tags": " ".join(commit.tags),
            "target": finding.scope.target.key,
            "interval_low": low,
            "interval_high": high,
            "cause": " ".join(finding.cause),
            "before": finding.before and (finding.before.config or finding.before.malformed),
            "after": finding.after and (finding.after.config or finding.after.malformed),
        }
        rows.append([fields[column] for column in _CSV_COLUMNS])
    return csv_text(rows)
