"""Whether last night was clean and, if not, which commit, which layers, how much and why."""

from collections.abc import Sequence

import streamlit as st

from dashboard import parts, url
from dashboard.baselines import show_baselines
from dashboard.cards import commit_card, commit_rows
from dashboard.catalog import pressing
from dashboard.finding_tables import commits_table, raised_table
from dashboard.heat_map import heat_map
from dashboard.let_through import show_let_through
from dashboard.markup import note, section, show, tag
from dashboard.status import show_status
from dashboard.trend_chart import TrendChart, legend, pick_window
from dashboard.view import View, current_view, named_for
from tilewatch.analysis import wording
from tilewatch.analysis.finding import Finding, by_commit, severity
from tilewatch.analysis.networks import by_network
from tilewatch.programs.choices import Scope
from tilewatch.store.device_record import DeviceRecord
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.work import Work

_CARDS, _PANELS, _MARKERS = 3, 9, 20
_HEAT_COLUMNS, _HEAT_ROWS = 36, 30


def show_overview(view: View) -> None:
    outcome = view.store.outcome()
    show_status(view, outcome)
    groups = list(by_commit(pressing(view.findings)).values())
    if groups:
        _show_open(view, groups)
    raised_table(view, pressing(view.catalog.raised))
    show_let_through(view, outcome)
    if view.placements:
        _show_history(view, groups[0][0] if groups else None)
    catalog = view.catalog
    changed, shown = (
        {f.commit for f in some if f.status != "obsolete"} for some in (catalog.findings, view.findings)
    )
    if changed:
        read = " that the search read" if any(catalog.unread.values()) else ""
        merges = ", except by merging these" if any(f.merged_by for f in catalog.findings) else ""
        hidden = f" The filters hide {len(changed - shown):,} of {len(changed):,}." if changed - shown else ""
        section(
            "Commits that changed a choice",
            f"Newest first. No other commit{read} changed a kernel{merges}.{hidden}",
        )
        commits_table(view, "commits", [catalog.by_commit[c] for c in catalog.newest_first if c in shown])


def _show_open(view: View, groups: Sequence[list[Finding]]) -> None:
    """A card for the worst few and for the last run's news; a row for each of the others."""
    new = [group for group in groups[_CARDS:] if any(map(view.catalog.is_new, group))][:_CARDS]
    show(commit_card(view, findings) for findings in [*groups[:_CARDS], *new])
    if others := [group for group in groups[_CARDS:] if group not in new]:
        section("Also open", "Worst first.")
        commit_rows(view, "open", others)


def _show_history(view: View, worst: Finding | None) -> None:
    section("Throughput per network", "One pass through all of the network's timed layers. Higher is faster.")
    first, second, third = st.columns(3, gap="medium")
    with first:
        labels = {p.device.label: parts.device_label(p.device) for p in view.placements}
        default = worst.device if worst else ""
        device = view.catalog.devices[
            url.pick("Device", "on", labels, default, unfiltered=view.catalog.devices, resets=["rule"])
        ]
    placements = [placement for placement in view.placements if placement.device is device]
    findings = [
        f for f in view.findings if f.device == device.label and not f.only_read and f.status != "obsolete"
    ]
    with second:
        targets = {p.scope.target.key: wording.target_label(p.scope.target, p.proxy) for p in placements}
        default = worst.scope.target.key if worst else ""
        unfiltered = {row.scope.target.key for row in device.tip_layers}
        target = url.pick("Target", "rule", targets, default, unfiltered=unfiltered)
    with third:
        window = pick_window(device, findings)
    placements = [placement for placement in placements if placement.scope.target.key == target]
    networks = [
        (scope, network, layers)
        for scope in dict.fromkeys(placement.scope for placement in placements)
        for network, layers in by_network(r.layer for r in device.tip_layers if r.scope is scope).items()
        if view.admits_network(device.label, scope, network)
    ]
    limit = url.row_limit("networks", _PANELS)
    with st.container(horizontal=True, gap="medium", key="panels"):
        for scope, network, layers in networks[:limit]:
            with st.container(gap=None):
                _show_network(view, device, window, scope, network, layers, findings)
    url.more_button("networks", limit, len(networks))
    at_tip = [
        r.reading
        for r in device.tip_layers
        if r.reading and r.scope.target.key == target and view.admits_layer(r.scope, r.layer)
    ]
    crowded = len({finding.commit for finding in findings}) > _MARKERS
    show(
        legend(),
        note("A line has gaps where the search read no commit." if view.catalog.unread[device.label] else ""),
        parts.hidden_note(view, (f for f in device.findings if not f.only_read and f.status != "obsolete")),
        note(f"A chart marks its {_MARKERS} most pressing commits at most." if crowded else ""),
        note(wording.PROXY_NOTE if placements[0].proxy else ""),
        map(note, device.effects.conditions.nightly_notes(findings, at_tip)),
    )
    show_baselines(view, [placement for placement in view.placements if placement.device is device])
    _show_heat_map(view, device, window, findings)


def _show_network(
    view: View,
    device: DeviceRecord,
    window: range,
    scope: Scope,
    network: str,
    layers: Sequence[Layer],
    findings: Sequence[Finding],
) -> None:
    at_tip = {row.layer: row.timing.seconds for row in device.tip_layers if row.scope is scope and row.timing}
    timed = [layer for layer in layers if layer in at_tip]
    work = Work.of_pass(timed or layers)
    chart = TrendChart(view, device, window, work.leading.unit)
    for trend in device.trends:
        if trend.scope is scope:
            chart.add_line(trend, trend.network_throughput(layers, in_bytes=work.limited_by_memory))
    shapes = {layer.key: layer for layer in reversed(layers)}
    target = scope.target.key
    own = (f for f in findings if not f.layer or (f.layer.key in shapes and f.scope.target.key == target))
    chart.add_findings((named_for(f, shapes[f.layer.key]) if f.layer else f for f in own), _MARKERS)
    chart.add_events()
    seconds = sum(layer.count * at_tip[layer] for layer in timed)
    now = (wording.speeds(work, seconds)[0] or wording.duration(seconds)) if timed else "no time at the tip"
    some = f"{len(timed)} of " if 0 < len(timed) < len(layers) else ""
    name = tag(
        "span", tag("b", network), tag("span.note", f"  {some}{wording.counted(len(layers), 'layer')}")
    )
    show(tag("div.pair", name, tag("span", now)))
    chart.show(height=170, ticks=3)


def _show_heat_map(view: View, device: DeviceRecord, window: range, findings: Sequence[Finding]) -> None:
    lineage = device.history.lineage
    inside = sorted((f for f in findings if lineage.landing[f.commit] in window), key=severity)
    if not inside:
        return
    # When not all fit, commits with an open finding stay, and then the newest.
    urgent = {finding.commit for finding in pressing(inside)}
    changing = sorted({f.commit for f in inside}, key=lambda c: (c in urgent, lineage.order[c]))
    commits = sorted(changing[-_HEAT_COLUMNS:], key=lineage.order.__getitem__)
    cells = [finding for finding in inside if finding.commit in commits]
    series = list(dict.fromkeys(finding.series for finding in cells))
    limit = url.row_limit("layers", _HEAT_ROWS)
    shown = set(series[:limit])
    cut = f" Showing {len(commits)} of {len(changing):,} commits." if len(commits) < len(changing) else ""
    section(
        "Layers by commit",
        f"What each commit did to a layer's time on {device.label}, oldest first. "
        f"Outlined cells are open. Where there is no cell, the choice did not change.{cut}",
    )
    with st.container(gap=None):
        columns = [view.commits[commit] for commit in commits]
        show(heat_map([f for f in cells if f.series in shown], columns, view.catalog.pair_of))
        url.more_button("layers", limit, len(series))


show_overview(current_view.get())
