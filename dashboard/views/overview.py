"""Whether last night was clean and, if not, which commit, which layers, how much and why."""

from collections.abc import Sequence
from functools import partial

import streamlit as st

from dashboard import tables, url
from dashboard.cards import ROW_HEADERS, commit_card, commit_row
from dashboard.catalog import only_read
from dashboard.charts import show_heat_map
from dashboard.markup import note, section, show, tag
from dashboard.status import show_status
from dashboard.trend_chart import TrendChart, legend, pick_window
from dashboard.view import View, current_view
from tilewatch import wording
from tilewatch.analysis.networks import by_network
from tilewatch.choice import Scope
from tilewatch.finding import Finding, by_commit, severity
from tilewatch.layer import Layer
from tilewatch.records.device_record import DeviceRecord

_CARDS, _PANELS, _MARKERS = 3, 9, 20
_HEAT_COLUMNS, _HEAT_ROWS = 36, 30


def show_overview(view: View) -> None:
    show_status(view)
    pressing = by_commit(finding for finding in view.findings if finding.failing or finding.undecided)
    groups = list(pressing.values())
    if groups:
        _show_open(view, groups)
    if view.placements:
        _show_history(view, groups[0][0] if groups else None)
    changed = by_commit(finding for finding in view.findings if finding.status != "obsolete")
    if changed:
        section("Commits that changed a choice", "Newest first. No other commit can have changed a kernel.")
        tables.commits_table(view, "commits", [changed[c] for c in view.catalog.newest_first if c in changed])


def _show_open(view: View, groups: Sequence[list[Finding]]) -> None:
    """A card for the worst few and for the last run's news; a row for each of the others."""
    new = [group for group in groups[_CARDS:] if any(map(view.catalog.is_new, group))][:_CARDS]
    show(commit_card(view, findings) for findings in [*groups[:_CARDS], *new])
    if others := [group for group in groups[_CARDS:] if group not in new]:
        section("Also open", "Worst first.")
        csv = tables.findings_csv(view, [finding for group in groups for finding in group])
        tables.table("open", ROW_HEADERS, others, partial(commit_row, view), csv, rows=4)


def _show_history(view: View, worst: Finding | None) -> None:
    section("Throughput per network", "One pass through the network's timed layers. Higher is faster.")
    first, second, third = st.columns(3, gap="medium")
    with first:
        labels = {placement.device.label: placement.device.label for placement in view.placements}
        default = worst.device if worst else ""
        device = view.catalog.devices[url.pick("Device", "on", labels, default)]
    placements = [placement for placement in view.placements if placement.device is device]
    findings = [
        f for f in view.findings if f.device == device.label and not only_read(f) and f.status != "obsolete"
    ]
    with second:
        targets = {p.scope.target.key: wording.target_label(p.scope.target, p.proxy) for p in placements}
        default = worst.scope.target.key if worst else ""
        target = url.pick("Target", "rule", targets, default)
    with third:
        window = pick_window(device, findings)
    placements = [placement for placement in placements if placement.scope.target.key == target]
    networks = [
        (scope, network, layers)
        for scope in dict.fromkeys(placement.scope for placement in placements)
        for network, layers in by_network(p.layer for p in placements if p.scope is scope).items()
    ]
    limit = url.row_limit("networks", _PANELS)
    across = len(networks) if len(networks) <= 4 else 3
    for start in range(0, min(limit, len(networks)), across):
        for column, (scope, network, layers) in zip(
            st.columns(across, gap="medium"), networks[start:], strict=False
        ):
            with column, st.container(gap=None):
                _show_network(view, device, window, scope, network, layers, findings)
    url.more_button("networks", limit, len(networks))
    crowded = len({finding.commit for finding in findings}) > _MARKERS
    show(
        legend(),
        note(f"A chart marks its {_MARKERS} most pressing commits at most." if crowded else ""),
        note(wording.PROXY_NOTE if placements[0].proxy else ""),
    )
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
    units = {layer.throughput_unit for layer in layers}
    unit = units.pop() if len(units) == 1 else "GOP/s"
    chart = TrendChart(view, device, window, unit)
    for trend in device.trends:
        if trend.scope is scope:
            chart.add_line(trend, trend.network_throughput(layers))
    shapes = {layer.key for layer in layers}
    target = scope.target.key
    own = (f for f in findings if not f.layer or (f.layer.key in shapes and f.scope.target.key == target))
    chart.add_findings(own, _MARKERS)
    chart.add_events()
    now = f"{wording.figure(chart.latest)} {unit}" if chart.latest else "no time at the tip"
    name = tag("span", tag("b", network), tag("span.note", f"  {wording.counted(len(layers), 'layer')}"))
    show(tag("div.pair", name, tag("span", now)))
    chart.show(height=170, ticks=3)


def _show_heat_map(view: View, device: DeviceRecord, window: range, findings: Sequence[Finding]) -> None:
    lineage = device.ledger.lineage
    inside = sorted((f for f in findings if lineage.landing[f.commit] in window), key=severity)
    if not inside:
        return
    # When not all fit, commits with an open finding stay, and then the newest.
    pressing = {finding.commit for finding in inside if finding.failing or finding.undecided}
    changing = sorted({f.commit for f in inside}, key=lambda c: (c in pressing, lineage.order[c]))
    commits = sorted(changing[-_HEAT_COLUMNS:], key=lineage.order.__getitem__)
    cells = [finding for finding in inside if finding.commit in commits]
    series = list(dict.fromkeys(finding.series for finding in cells))
    limit = url.row_limit("layers", _HEAT_ROWS)
    shown = set(series[:limit])
    cut = f" Showing {len(commits)} of {len(changing):,} commits." if len(commits) < len(changing) else ""
    section(
        "Layers by commit",
        f"What each commit did to a layer's time on {device.label}, oldest on the left. "
        f"Outlined cells are open; an empty one is an unchanged choice.{cut}",
    )
    with st.container(gap=None):
        show_heat_map([f for f in cells if f.series in shown], [view.commits[commit] for commit in commits])
        url.more_button("layers", limit, len(series))


show_overview(current_view.get())
