"""One layer over the commits, and the kernel that it runs."""

from collections.abc import Callable, Sequence

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from dashboard import parts, url
from dashboard.baselines import distance
from dashboard.catalog import Placement
from dashboard.finding_tables import commit_values, finding_values
from dashboard.markup import Content, Html, note, section, separated, show, tag
from dashboard.problem_view import show_problem
from dashboard.program_view import fields_table, show_source, what_runs
from dashboard.tables import Column, table
from dashboard.trend_chart import TrendChart, legend, pick_window
from dashboard.view import View, current_view, named_for
from tilewatch.analysis import cause_wording, wording
from tilewatch.analysis.conditions import Reading, cache_note, change_notes, reading_notes
from tilewatch.analysis.environment import EnvironmentEvent
from tilewatch.analysis.finding import Finding
from tilewatch.analysis.headroom import Headroom
from tilewatch.analysis.networks import network_of
from tilewatch.model.commit import short
from tilewatch.model.errors import IllegalProgram
from tilewatch.model.text import markdown_text
from tilewatch.programs.choices import THE_COMMAND
from tilewatch.store.device_record import raw_times
from tilewatch.workloads.work import Work


def show_layer(view: View) -> None:
    if not view.placements:
        st.info("No timed layer matches the filters. Clear them, or measure with `tilewatch run`.")
        return
    *pickers, last = st.columns(4)
    placement = _pick_placement(view, pickers)
    device, scope, layer = placement
    findings = [
        named_for(f, layer)
        for f in device.findings
        if f.series == placement.series and f.status != "obsolete"
    ]
    with last:
        window = pick_window(device, findings)
    headroom = next((row for row in device.headroom if row.scope is scope and row.layer is layer), None)
    uses = f"{wording.counted(layer.count, 'use')} a pass in {network_of(layer)}"
    others = [other.label for other in scope.layers_by_shape[layer.key] if other is not layer]
    shared = f"the same shape and kernel as {wording.in_brief(others, 4)}" if others else ""
    show(
        tag("h1", layer.label),
        note(separated([layer.key, uses, shared, wording.PROXY_NOTE if placement.proxy else ""])),
        note(f"Unlike the model: {layer.differs}.") if layer.differs else None,
        note(parts.runner_note(device.history)),
        _conditions(placement),
        tag("div.alert", f"Retired: {placement.retired}") if placement.retired else None,
    )
    _show_failure(view, placement)
    _show_trend(view, placement, window, findings, headroom)
    _show_changes(view, findings)
    _show_events([event for event in reversed(view.store.events) if event.device == device.label])
    show_problem(layer, of_calls=device.history.testbed.times_calls)
    _show_kernel(view, placement, headroom)


def _conditions(placement: Placement) -> Content:
    if not (reading := placement.at_tip.reading):
        return None
    seconds = reading.setup.load_seconds
    load = f" The tip's kernel takes {wording.duration(seconds)} to build or load." if seconds else ""
    notes = reading_notes(reading.testbed, [reading])
    return [note(cache_note(reading.testbed, reading.cache, placement.layer), load), map(note, notes)]


def _show_failure(view: View, placement: Placement) -> None:
    """Of the heuristics or of the kernel, at the tip."""
    history, at_tip = placement.device.history, placement.at_tip
    if not at_tip.lack:
        return
    answered = history.owners[placement.series].choice(history.tip, placement.layer.key)
    findings = placement.device.findings_of(placement.series if answered else THE_COMMAND)
    lasting = (f for f in findings if f.verdict == "broken" and f.status not in ("fixed", "obsolete"))
    if broken := max(lasting, key=lambda finding: history.lineage.order[finding.commit], default=None):
        details = tag("a", "details", href=parts.finding_href(broken))
        blame = ["Broken since ", parts.commit_cell(view.catalog.culprit(broken))]
        show(tag("div.alert", blame), note(separated([*wording.provenance(broken), details])))
    elif at_tip.error:
        show(tag("div.alert", "It failed at the tip, ", parts.commit_cell(view.commits[history.tip])))
    if at_tip.error:
        st.code(at_tip.error, None, wrap_lines=True)


def _pick_placement(view: View, columns: Sequence[DeltaGenerator]) -> Placement:
    """Each picker narrows the next."""
    found, everything = view.placements, view.catalog.placements
    pickers: list[tuple[str, str, Callable[[Placement], str], list[str]]] = [
        ("Layer", "layer", lambda placement: placement.layer.label, ["kernel"]),
        ("Device", "on", lambda placement: placement.device.label, ["rule", "kernel"]),
        ("Target", "rule", lambda placement: placement.scope.target.key, ["kernel"]),
    ]
    for column, (label, parameter, value_of, resets) in zip(columns, pickers, strict=True):
        options = {value: value for value in sorted(map(value_of, found))}
        if parameter == "rule":
            options = {value_of(p): wording.target_label(p.scope.target, p.proxy) for p in found}
        elif parameter == "on":
            options = {value_of(p): parts.device_label(p.device) for p in found}
        with column:
            default, unfiltered = view.defaults["layer"][parameter], set(map(value_of, everything))
            value = url.pick(
                label, parameter, options, default, unfiltered=unfiltered, resets=resets, pinned=True
            )
        found, everything = ([p for p in some if value_of(p) == value] for some in (found, everything))
    return found[0]


def _show_trend(
    view: View, placement: Placement, window: range, findings: Sequence[Finding], headroom: Headroom | None
) -> None:
    device, scope, layer = placement
    work = Work.of(layer)
    scale, unit = work.leading, work.leading.unit
    chart = TrendChart(view, device, window, unit)
    for trend in device.trends:
        if trend.scope is scope:
            chart.add_line(trend, trend.throughput(layer))
    chart.add_findings(findings, most=300)
    chart.add_events()
    if timing := placement.at_tip.timing:
        figures = [_speed_figure("At the tip", work, timing.seconds)]
    else:
        figures = [_figure("At the tip", "no time", "" if placement.at_tip.error else placement.lack)]
    if baseline := placement.baseline:
        held_to = ["The tip's time against the kernel of ", parts.hash_link(baseline.commit), ". "]
        held_to.append(wording.threshold_note(device.history.thresholds[placement.series]))
        figures.append(_figure("Against the baseline", distance(placement, baseline), held_to))
    keys = []
    if headroom:
        chart.add_best(scale.speed(headroom.best_seconds))
        keys.append(("- -", "faster", "best known"))
        gain = f"{wording.figure(headroom.ratio)}x as fast"
        figures.append(_speed_figure("Best known", work, headroom.best_seconds, gain, headroom.provenance))
    else:
        hint = "It takes a time at the tip." if placement.lack else "tilewatch tune searches for it."
        figures.append(_figure("Best known", "not known", hint))
    figures.append(_figure("Changes of choice", f"{len(findings):,}", parts.badges(findings)))
    show(tag("div.columns.figures", figures))
    with st.container(horizontal=True, vertical_alignment="bottom"):
        section(
            f"Throughput, {unit}",
            "Pairs place each earlier kernel against the tip's newest time. Higher is faster.",
        )
        raw = url.switch("Raw times", "raw")
    if raw:
        keys.append(("✚", "neutral", "raw time of one run"))
        for commit, timing in raw_times(device, placement.series):
            testbed = device.testbeds[timing.testbed]
            cache = Reading.of(device.history.evidence, testbed, layer, timing.program, timing.seconds).cache
            text = f"raw: {wording.duration(timing.seconds)} on {wording.day(timing.at)}, {cache} weights"
            chart.add_raw(commit, scale.speed(timing.seconds), text)
    with st.container(gap=None):
        chart.show(height=290, ticks=11)
        show(legend(*keys))


def _figure(title: str, value: Content, detail: Content) -> Html:
    return tag("div", tag("div.eyebrow", title), tag("div.large", value), note(detail))


def _speed_figure(title: str, work: Work, seconds: float, *details: str) -> Html:
    leading, other = wording.speeds(work, seconds)
    first, *rest = filter(None, [leading, wording.duration(seconds), other, *details])
    return _figure(title, first, ", ".join(rest))


def _show_changes(view: View, findings: Sequence[Finding]) -> None:
    def verdict(finding: Finding) -> Content:
        return [
            separated([parts.verdict(finding), tag("a", "details", href=parts.finding_href(finding))]),
            note(wording.throughput_change(finding)),
            note(finding.reason[:200]),
            map(note, change_notes([pair])) if (pair := view.catalog.pair_of(finding)) else None,
            parts.fixes(view.catalog.fixed_by(finding)),
        ]

    columns: list[Column[Finding]] = [
        Column(
            "Commit",
            lambda f: parts.commit_cell(view.catalog.culprit(f)),
            lambda f: commit_values(view.catalog.culprit(f)),
            "long",
        ),
        Column("Verdict", verdict, finding_values, "long"),
        Column("Change", lambda finding: list(map(note, cause_wording.change_lines(finding))), style="long"),
    ]
    if findings:
        section("Changes of choice", "Newest first.")
        table("changes", findings, columns, rows=8)


def _show_events(events: Sequence[EnvironmentEvent]) -> None:
    columns: list[Column[EnvironmentEvent]] = [
        Column("Date", lambda event: wording.day(event.at)),
        Column("Tip", lambda event: parts.hash_link(event.tip), lambda event: {"tip": event.tip}),
        Column("Event", lambda event: event.description, style="long"),
    ]
    if events:
        section(
            "Environment events",
            "No commit is blamed. A new driver, timer or cache state starts a new line; the old is thin.",
        )
        table("events", events, columns, rows=4)


def _show_kernel(view: View, placement: Placement, headroom: Headroom | None) -> None:
    history, layer = placement.device.history, placement.layer
    mainline, steps = history.lineage.mainline, history.steps[placement.series]
    at_tip = history.owners[placement.series].choice(history.tip, layer.key)
    choices = {
        short(mainline[step.position]): step.choice for step in reversed(steps) if step.choice.runnable
    }
    labels = {commit: f"Earlier: chosen at {commit}" for commit in choices}
    if at_tip and at_tip.runnable:
        # The same kernel may have been worded otherwise when it was first chosen.
        newest = short(mainline[steps[-1].position])
        choices[newest], labels[newest] = at_tip, f"Current: chosen since {newest}"
    if baseline := placement.baseline:
        choices["baseline"], labels["baseline"] = (
            baseline.choice,
            f"Baseline: chosen at {short(baseline.commit)}",
        )
    if headroom:
        labels["best"] = "Best known"
    if not labels:
        return
    section("Kernel")
    if placement.at_tip.error or not (at_tip and at_tip.runnable):
        st.warning("The tip has no working kernel for this layer.")
    chosen = url.pick("Kernel", "kernel", labels, pinned=True)
    choice = choices.get(chosen)
    if not (program := choice.program if choice else headroom and headroom.programs[1]):
        return
    device, outline = history.testbed.device, program.outline(layer)
    show(
        note(parts.rule_reason(choice)),
        tag("div.columns", fields_table({"Value": program}), outline and tag("div", what_runs(outline))),
    )
    try:
        program.check_device(layer, device)
    except IllegalProgram as error:
        st.warning(f"This device cannot run it: {markdown_text(str(error))}")
        return
    show(map(note, program.notes(layer)), note(program.words.source))
    show_source(layer, program, device)


show_layer(current_view.get())
