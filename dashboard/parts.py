"""The small pieces that several pages show alike."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import streamlit as st

from dashboard import url
from dashboard.catalog import only_read
from dashboard.markup import Html, join, note, separated, tag
from dashboard.view import View
from tilewatch import wording
from tilewatch.choice import Choice
from tilewatch.commit import Commit, short
from tilewatch.files import digest
from tilewatch.finding import Finding, Status, Verdict
from tilewatch.measurement import Blame
from tilewatch.target import Target
from tilewatch.text import markdown_text

GLYPHS: dict[Verdict, str] = {
    "regressed": "▼",
    "broken": "✕",
    "suspected": "?",
    "inconclusive": "?",
    "unmeasured": "?",
    "improved": "▲",
    "equivalent": "=",
}
_TONES = {"▼": "slower", "✕": "slower", "?": "alert", "▲": "faster", "=": "neutral"}
# A longer list makes the picker slow; any other commit can be typed.
_LISTED_COMMITS = 300


def day(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d}"


def badge(verdict: Verdict, status: Status = "open", count: int | None = None) -> Html:
    glyph = GLYPHS[verdict]
    text = f"{glyph} {verdict}" if count is None else f"{glyph} {count} {verdict}"
    if status == "open":
        return tag(f"span.badge.{_TONES[glyph]}", text)
    return tag(f"span.badge.settled.{_TONES[glyph]}", f"{text}, {status}")


def untimed_changes(findings: Iterable[Finding]) -> list[Finding]:
    """Each change once, however many devices read it."""
    return list({(f.commit, f.series, f.change_key): f for f in findings if only_read(f)}.values())


def badges(findings: Sequence[Finding]) -> Html:
    """Changes for targets that are not timed are only counted, so that they do not drown the others."""
    counts = Counter((finding.verdict, finding.status) for finding in findings if not only_read(finding))
    untimed = len(untimed_changes(findings))
    rest = tag("span.badge.neutral", f"? {untimed} not timed") if untimed else None
    return separated([*(badge(*kind, count) for kind, count in counts.items()), rest], " ")


def time_change(ratio: float) -> Html:
    tone = "b.slower" if ratio >= 1.01 else "b.faster" if ratio <= 0.99 else "span"
    return tag(tone, wording.time_change(ratio))


def target_label(target: Target, proxy: bool) -> Html:
    return tag("span", wording.target_label(target, proxy), title=wording.PROXY_NOTE if proxy else "")


def is_proxy(finding: Finding) -> bool:
    return finding.proxy and not only_read(finding)


def finding_target(finding: Finding) -> str:
    return wording.target_label(finding.scope.target, is_proxy(finding))


def finding_id(finding: Finding) -> str:
    """Tells the findings of one commit apart in a URL."""
    return digest(finding.device, finding.series, bool(finding.commits))[:8]


def finding_href(finding: Finding) -> str:
    return url.href("commit", commit=finding.commit[:12], finding=finding_id(finding))


def hash_link(commit: str) -> Html:
    return tag("a", tag("code", short(commit)), href=url.href("commit", commit=commit[:12]))


def subject_link(commit: Commit) -> Html:
    return tag("a", commit.subject or "(no subject)", href=url.href("commit", commit=commit.hash[:12]))


def byline(commit: Commit) -> Html:
    return separated([commit.label, commit.author, day(commit.date)])


def commit_cell(commit: Commit) -> Html:
    return join([subject_link(commit), note(byline(commit))])


def layer_link(name: str, target: Target, device: str) -> Html:
    return tag("a", name, href=url.href("layer", layer=name, rule=target.key, on=device))


def finding_layer(finding: Finding) -> Html:
    if finding.layer and finding.scope.timed and finding.status != "obsolete":
        return layer_link(finding.layer.name, finding.scope.target, finding.device)
    return join(wording.layer_label(finding))


def change_lines(finding: Finding) -> list[str]:
    """A line for each changed field, most to blame first."""
    if finding.configs:
        return wording.field_changes(*finding.configs, finding.cause)
    return [wording.choice_change(finding.before, finding.after)] if finding.before and finding.after else []


def main_change_lines(finding: Finding) -> list[str]:
    """The fields that were measured to be most to blame, or else the first three."""
    lines = change_lines(finding)
    if finding.blames:
        return lines[: len(finding.blames[0].fields)]
    return lines if len(lines) <= 4 else [*lines[:3], f"and {len(lines) - 3} more"]


def unbroken(lines: Iterable[str]) -> Html:
    """On as few lines as fit, breaking only between them."""
    return separated((tag("span.phrase", line) for line in lines), "; ")


def share(blame: Blame) -> str:
    return f"{min(max(blame.share, 0), 1):.0%} of the loss"


def rule_reason(choice: Choice | None) -> str:
    if not choice:
        return ""
    reason = choice.why or choice.unsupported or "no reason given"
    return f"{reason} (rule {choice.rule})" if choice.rule else reason


def pick_commit(view: View, label: str, parameter: str, listed: Sequence[str], default: str) -> str | None:
    """None, after saying so, if the URL or the user names a commit that is not on record."""
    wanted = st.query_params.get(parameter) or default
    commit = view.catalog.resolve(wanted)
    options = {
        each[:12]: f"{view.commits[each].label}  {view.commits[each].subject}"
        for each in [*listed[:_LISTED_COMMITS], *filter(None, [commit])]
    }
    if not commit:
        options[wanted] = wanted
    url.select(label, parameter, options, commit[:12] if commit else wanted, typed=True)
    if not commit:
        st.warning(
            f"No single commit on record matches {markdown_text(wanted[:80])}. "
            "Type more of its hash, or a tag; `tilewatch run` records new commits."
        )
    return commit


def slowdown(ratio: float) -> str:
    """As in `12% slower`. It speaks of time: 100% slower is half the throughput."""
    return f"{wording.time_change(ratio).lstrip('+')} slower"


def device_name(label: str) -> str:
    """Without its machine."""
    return label.rpartition(" @ ")[0]


def series_label(finding: Finding) -> str:
    return f"{wording.layer_label(finding)} · {finding_target(finding)}"
