"""One layer over the commits, and the kernel that it runs."""

from collections.abc import Sequence

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from dashboard import parts, tables, url
from dashboard.catalog import Placement
from dashboard.charts import FASTER, NEUTRAL
from dashboard.finding_detail import config_table
from dashboard.markup import Content, Html, note, section, separated, show, tag
from dashboard.trend_chart import TrendChart, legend, pick_window
from dashboard.view import View, current_view
from tilewatch import wording
from tilewatch.analysis.environment import EnvironmentEvent
from tilewatch.analysis.headroom import Headroom
from tilewatch.analysis.networks import network_of
from tilewatch.commit import short
from tilewatch.config import config_from_key
from tilewatch.errors import IllegalConfig
from tilewatch.finding import Finding
from tilewatch.kernels.generate import plan_kernel
from tilewatch.kernels.legality import check_device
from tilewatch.records.raw_times import raw_times
from tilewatch.text import markdown_text


def show_layer(view: View) -> None:
    if not view.placements:
        st.info("No timed layer matches the filters. Clear them, or measure with `tilewatch run`.")
        return
    *pickers, last = st.columns([4, 4, 2.6, 2.4])
    placement = _pick_placement(view, pickers)
    device, scope, layer = placement
    findings = [f for f in device.findings if f.series == placement.series and f.status != "obsolete"]
    with last:
        window = pick_window(device, findings)
    tuned = next((row for row in device.headroom if row.scope is scope and row.layer is layer), None)
    uses = f"{wording.counted(layer.count, 'use')} a pass in {network_of(layer)}"
    show(
        tag("h1", layer.name),
        note(separated([layer.key, uses, wording.PROXY_NOTE if placement.proxy else ""])),
    )
    _show_trend(view, placement, window, findings, tuned)
    _show_changes(view, findings)
    _show_events([event for event in reversed(view.archive.events) if event.device == device.label])
    _show_kernel(view, placement, tuned)


def _pick_placement(view: View, columns: Sequence[DeltaGenerator]) -> Placement:
    """Each picker narrows the next."""
    found, defaults = view.placements, view.defaults["layer"]
    with columns[0]:
        names = {name: name for name in sorted({placement.layer.name for placement in found})}
        name = url.pick("Layer", "layer", names, defaults["layer"])
    if (wanted := st.query_params.get("layer", name)) != name:
        st.warning(f"No timed layer that the filters select is named {markdown_text(wanted)}.")
    found = [placement for placement in found if placement.layer.name == name]
    with columns[1]:
        label = url.pick("Device", "on", {p.device.label: p.device.label for p in found}, defaults["on"])
    found = [placement for placement in found if placement.device.label == label]
    with columns[2]:
        targets = {p.scope.target.key: wording.target_label(p.scope.target, p.proxy) for p in found}
        target = url.pick("Target", "rule", targets, defaults["rule"])
    return next(placement for placement in found if placement.scope.target.key == target)


def _show_trend(
    view: View, placement: Placement, window: range, findings: Sequence[Finding], tuned: Headroom | None
) -> None:
    device, scope, layer = placement
    unit = layer.throughput_unit
    chart = TrendChart(view, device, window, unit)
    for trend in device.trends:
        if trend.scope is scope:
            chart.add_line(trend, trend.throughput(layer))
    chart.add_findings(findings, most=300)
    chart.add_events()
    lack = next(row.lack for row in device.tip_layers if row.scope is scope and row.layer is layer)
    now = chart.latest
    figures = [
        _figure("At the tip", f"{wording.figure(now)} {unit}", wording.duration(layer.operations / now / 1e9))
        if now
        else _figure("At the tip", "no time", lack)
    ]
    keys = []
    if tuned:
        best = layer.throughput(tuned.best_seconds)
        chart.add_best(best)
        keys.append(("- -", FASTER, "tuned best"))
        detail = f"{wording.duration(tuned.best_seconds)}, {wording.figure(tuned.ratio)}x as fast"
        figures.append(_figure("Tuned best", f"{wording.figure(best)} {unit}", detail))
    else:
        figures.append(_figure("Tuned best", "not tuned", "tilewatch tune searches for it"))
    figures.append(_figure("Config changes", f"{len(findings):,}", parts.badges(findings)))
    show(tag("div.columns", figures))
    with st.container(horizontal=True, vertical_alignment="bottom"):
        section(f"Throughput, {unit}", "Each kernel has one level, from its paired ratios. Higher is faster.")
        raw = url.switch("Raw times", "raw")
    if raw:
        keys.append(("✚", NEUTRAL, "raw time of one run"))
        for commit, timing in raw_times(device, placement.series):
            text = f"raw: {wording.duration(timing.seconds)} on {parts.day(timing.at)}"
            chart.add_raw(commit, layer.throughput(timing.seconds), text)
    with st.container(gap=None):
        chart.show(height=290, ticks=11)
        show(legend(*keys))


def _figure(title: str, value: str, detail: Content) -> Html:
    return tag("div", tag("div.eyebrow", title), tag("div.large", value), note(detail))


def _show_changes(view: View, findings: Sequence[Finding]) -> None:
    def cells(finding: Finding) -> list[Content]:
        return [
            parts.commit_cell(view.commits[finding.commit]),
            [tables.verdict(finding), note(wording.throughput_change(finding)), note(finding.reason[:200])],
            list(map(note, parts.change_lines(finding))),
        ]

    if findings:
        section("Config changes", "Newest first.")
        headers = ("Commit", "Verdict", "Change")
        tables.table("changes", headers, findings, cells, tables.findings_csv(view, findings), rows=8)


def _show_events(events: Sequence[EnvironmentEvent]) -> None:
    if events:
        section(
            "Environment events",
            "No commit is blamed. New drivers or kernels start a new line; the old is thin.",
        )
        tables.table(
            "events",
            ("Date", "Tip", "Event"),
            events,
            lambda event: [parts.day(event.at), parts.hash_link(event.tip), event.description],
            lambda: tables.records_csv(event.to_json() for event in events),
            rows=4,
        )


def _show_kernel(view: View, placement: Placement, tuned: Headroom | None) -> None:
    ledger, layer = placement.device.ledger, placement.layer
    mainline = ledger.lineage.mainline
    choices = {
        short(mainline[step.position]): step.choice
        for step in reversed(ledger.steps[placement.series])
        if step.choice.runnable
    }
    labels = {commit: f"Chosen from {commit} on" for commit in choices}
    if tuned:
        labels["best"] = "Tuned best"
    if not labels:
        return
    section("Kernel", "The OpenCL C that this version of tilewatch generates for the device.")
    left, right = st.columns([2, 3], gap="medium")
    with left:
        chosen = url.pick("Config", "kernel", labels)
        choice = choices.get(chosen)
        config = config_from_key(choice.identity if choice else tuned.best if tuned else "")
        show(note(parts.rule_reason(choice)), config_table({"Value": config}))
    with right:
        try:
            check_device(layer, config, ledger.rig.device)
        except IllegalConfig as error:
            st.warning(f"This device cannot run it: {markdown_text(str(error))}")
            return
        source = plan_kernel(layer, config, ledger.rig.device).source
        st.code(source, None, height=420)  # highlighted, it would be most of the page's elements


show_layer(current_view.get())
