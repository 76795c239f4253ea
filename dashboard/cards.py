"""One commit's entry on the overview: what got slower, by how much, and why."""

from collections.abc import Sequence

from dashboard import parts, tables
from dashboard.catalog import only_read
from dashboard.markup import Content, Html, note, separated, tag
from dashboard.view import View
from tilewatch import wording
from tilewatch.analysis.networks import NetworkEffect
from tilewatch.finding import Finding

ROW_HEADERS = ("Commit", "Worst layer", "Time per network")
_NETWORKS_SHOWN = 4


def network_effects(view: View, commit: str) -> list[NetworkEffect]:
    """Worst first. The op and dtype filters do not apply: a network's time is that of all its layers."""
    effects = view.archive.effects(view.catalog.by_commit.get(commit, []))
    shown = (e for e in effects if view.admits(device=e.device, target=e.scope.target.key, network=e.network))
    return sorted(shown, key=lambda effect: -effect.time_ratio)


def commit_card(view: View, findings: Sequence[Finding]) -> Html:
    """`findings` are the commit's open ones, worst first."""
    worst, commit = findings[0], view.commits[findings[0].commit]
    everything = [f for f in view.filtered(view.catalog.by_commit[commit.hash]) if not only_read(f)]
    is_new = any(map(view.catalog.is_new, findings))
    new = tag("span.badge.new", "new in the last run") if is_new else None
    return tag(
        "div.card" if worst.failing else "div.card.doubt",
        tag(
            "div.pair", tag("h3", parts.subject_link(commit)), tag("span", new, " ", parts.badges(everything))
        ),
        note(separated([parts.byline(commit), *wording.provenance(worst)])),
        tag(
            "div.columns",
            tag("div", _worst_layer(worst)),
            tag("div", _why(worst)),
            tag("div", tag("div.eyebrow", "Time per network"), _networks(view, worst, _NETWORKS_SHOWN)),
        ),
    )


def commit_row(view: View, findings: Sequence[Finding]) -> list[Content]:
    """A card's content in brief, under `ROW_HEADERS`."""
    worst = findings[0]
    return [
        parts.commit_cell(view.commits[worst.commit]),
        [tables.verdict(worst), tag("div", parts.finding_layer(worst)), note(_where(worst))],
        _networks(view, worst, 2),
    ]


def _where(finding: Finding) -> str:
    return f"{parts.finding_target(finding)} on {finding.device}"


def _worst_layer(finding: Finding) -> Content:
    size = parts.slowdown(finding.time_ratio) if finding.time_ratio and finding.failing else finding.verdict
    return [
        tag("div.eyebrow", "Worst layer"),
        tag("div.large.slower" if finding.failing else "div.large.alert", size),
        tag(
            "div",
            parts.finding_layer(finding),
        ),
        note(wording.throughput_change(finding) if finding.failing else wording.measured_change(finding)),
        note(_where(finding)),
    ]


def _why(finding: Finding) -> Content:
    reason = parts.rule_reason(finding.after)
    return [
        tag("div.eyebrow", "Why"),
        tag("div.clamp", finding.reason, title=finding.reason) if finding.reason else None,
        [tag("div", tag("code", line)) for line in parts.main_change_lines(finding)],
        note(f"That explains {parts.share(finding.blames[0])}." if len(finding.blames) > 1 else ""),
        tag("div.note.clamp", f"The heuristics say: {reason}", title=reason) if reason else None,
    ]


def _networks(view: View, worst: Finding, most: int) -> Content:
    effects = network_effects(view, worst.commit)
    targets = {worst.scope.target, *(effect.scope.target for effect in effects)}

    def line(effect: NetworkEffect) -> Html:
        target = wording.target_label(effect.scope.target, effect.proxy)
        where = [
            target if len(targets) > 1 else "proxy" if effect.proxy else "",
            parts.device_name(effect.device) if len(view.devices) > 1 else "",
        ]
        name = [effect.network, tag("span.note", "  ", separated(where, ", "))]
        title = f"{target} on {effect.device}"
        return tag("div.pair", tag("span.cut", name, title=title), parts.time_change(effect.time_ratio))

    others = len(effects) - most
    return [
        list(map(line, effects[:most])) or note("not measured"),
        note(f"and {others} more" if others > 0 else ""),
    ]
