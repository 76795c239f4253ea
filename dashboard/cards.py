"""One commit's entry on the overview: what got slower, by how much, and why."""

from collections.abc import Sequence
from dataclasses import replace

from dashboard import parts
from dashboard.catalog import Range
from dashboard.finding_tables import Findings, commit_column, finding_values
from dashboard.markup import Content, Html, note, separated, tag
from dashboard.tables import Column, Record, table
from dashboard.view import View
from tilewatch.analysis import cause_wording, wording
from tilewatch.analysis.finding import Finding
from tilewatch.analysis.networks import NetworkEffect
from tilewatch.programs import ConfigProgram
from tilewatch.store.device_record import effects_on

_NETWORKS_SHOWN = 4


def network_effects(view: View, commit: str, *, now: bool) -> tuple[list[NetworkEffect], int]:
    """Worst first, and how many the filters hide. A network's time is always that of all its layers.

    With `now`, each loss counts only for what is left of it at the tip.
    """
    findings = view.catalog.by_commit.get(commit, [])
    if now:
        findings = [replace(f, time_ratio=1.0 if f.fixed_by else f.ratio_now) for f in findings]
    effects = [each for each in effects_on(view.store.devices, findings) if each.wins or each.losses]
    shown = [e for e in effects if view.admits_network(e.device, e.scope, e.network)]
    return sorted(shown, key=lambda effect: -effect.time_ratio), len(effects) - len(shown)


def commit_card(view: View, findings: Sequence[Finding]) -> Html:
    """`findings` are the commit's open ones, worst first."""
    worst, commit = findings[0], view.catalog.culprit(*findings)
    everything = [finding for finding in view.catalog.by_commit[commit.hash] if not finding.only_read]
    is_new = any(map(view.catalog.is_new, findings))
    new = tag("span.badge.new", "new in the last run") if is_new else None
    # The title and the byline of a range say that it is one.
    is_range = isinstance(commit, Range)
    provenance = [line for line in wording.provenance(worst) if not (is_range and commit.label in line)]
    return tag(
        "div.card" if worst.failing else "div.card.doubt",
        tag(
            "div.pair.wraps",
            tag("h3", parts.subject_link(commit)),
            tag("span", new, " ", parts.badges(everything)),
        ),
        note(separated([parts.byline(commit), *provenance])),
        parts.hidden_note(view, everything),
        tag(
            "div.columns",
            tag("div", _worst_layer(worst)),
            tag("div", _why(worst)),
            tag("div", tag("div.eyebrow", "Time per network now"), _networks(view, worst, _NETWORKS_SHOWN)),
        ),
    )


def commit_rows(view: View, name: str, groups: Sequence[Findings]) -> None:
    """The cards' content in brief."""

    def worst(findings: Findings) -> Content:
        first, others = findings[0], len(findings) - 1
        more = f"and {others} more open" if others else ""
        return [
            parts.verdict(first),
            tag("div", parts.finding_layer(first)),
            note(parts.where(first)),
            note(more),
        ]

    def networks(findings: Findings) -> Record:
        effects, _ = network_effects(view, findings[0].commit, now=True)
        texts = (
            f"{e.network}, {e.scope.target.key} on {e.device}: {wording.time_change(e.time_ratio)}"
            for e in effects
        )
        return {"time_per_network": "; ".join(texts)}

    columns: list[Column[Findings]] = [
        commit_column(view),
        Column(
            "Worst layer",
            worst,
            lambda findings: {**finding_values(findings[0]), "open": len(findings)},
            "long",
        ),
        Column("Time per network now", lambda findings: _networks(view, findings[0], 2), networks, "long"),
    ]
    table(name, groups, columns, rows=4)


def _worst_layer(finding: Finding) -> Content:
    size = wording.slowdown(finding.ratio_now) if finding.ratio_now and finding.failing else finding.verdict
    return [
        tag("div.eyebrow", "Worst layer"),
        tag("div.large.slower" if finding.failing else "div.large.alert", size),
        tag("div", parts.finding_layer(finding)),
        note(_at_its_commit(finding)),
        note(parts.sentence(wording.baseline_note(finding))),
        note(separated([parts.where(finding), tag("a", "details", href=parts.finding_href(finding))])),
    ]


def _at_its_commit(finding: Finding) -> str:
    if finding.time_ratio and wording.change_now(finding):
        return f"It was {wording.slowdown(finding.time_ratio)} at first."
    return wording.throughput_change(finding) if finding.failing else wording.measured_change(finding)


def _why(finding: Finding) -> Content:
    after = finding.after
    reason = parts.rule_reason(after) if after and (after.why or after.unsupported or after.rule) else ""
    speaker = after.program.words.speaker if after and after.program else ConfigProgram.words.speaker
    return [
        tag("div.eyebrow", "Why"),
        tag("div.clamp", finding.reason, title=finding.reason) if finding.reason else None,
        [tag("div", tag("code", line)) for line in cause_wording.main_change_lines(finding)],
        note(cause_wording.explained(finding)),
        tag("div.note.clamp", f"{speaker}: {reason}", title=reason) if reason else None,
    ]


def _networks(view: View, worst: Finding, most: int) -> Content:
    effects, hidden = network_effects(view, worst.commit, now=True)
    targets = {worst.scope.target, *(effect.scope.target for effect in effects)}

    def line(effect: NetworkEffect) -> Html:
        target = wording.target_label(effect.scope.target, effect.proxy)
        where = [
            target if len(targets) > 1 else "proxy" if effect.proxy else "",
            wording.device_name(effect.device) if len(view.catalog.devices) > 1 else "",
        ]
        name = [effect.network, tag("span.note", "  ", separated(where, ", "))]
        title = f"{target} on {effect.device}"
        return tag("div.pair", tag("span", name, title=title), parts.time_change(effect.time_ratio))

    others = len(effects) - most
    return [
        list(map(line, effects[:most])) or note("" if hidden else "not measured"),
        note(f"and {others} more" if others > 0 else ""),
        note(f"The filters hide {hidden} more." if hidden else ""),
    ]
