"""Everything on record about one finding."""

from collections.abc import Mapping, Sequence

import streamlit as st

from dashboard import parts, tables
from dashboard.charts import show_pairs
from dashboard.commands import show_commands
from dashboard.diffs import show_edits
from dashboard.markup import Content, Html, note, section, separated, show, tag
from dashboard.program_view import fields_table, what_runs
from dashboard.tiling_picture import tiling_pictures
from dashboard.view import View
from tilewatch.analysis import cause_wording, wording
from tilewatch.analysis.conditions import cache_note, judgement_behind
from tilewatch.analysis.finding import Finding
from tilewatch.analysis.picks import Picked
from tilewatch.programs import ConfigProgram
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.work import Work


def show_finding(view: View, finding: Finding) -> None:
    facts = [parts.where(finding), finding.series.layer, *wording.provenance(finding)]
    facts += [f"unlike the model, {finding.layer.differs}"] if finding.layer and finding.layer.differs else []
    origin = view.catalog.raised_by(finding)
    show(
        tag("h3", parts.finding_layer(finding)),
        tag("div", separated([parts.verdict(finding), wording.throughput_change(finding)])),
        tag("div", finding.reason) if finding.reason else None,
        _fix(view, finding),
        tag("div", f"Accepted: {finding.accepted_why}") if finding.accepted_why else None,
        tag("div", f"Retired: {finding.retired_why}") if finding.retired_why else None,
        note(parts.sentence(wording.baseline_note(finding))),
        note(f"Raised by {parts.comparison_label(origin)}.") if origin else None,
        parts.fixes(view.catalog.fixed_by(finding)),
        note(separated([*facts, parts.runner_note(view.catalog.history_of(finding))])),
        _conditions(view, finding),
        map(note, parts.labels(finding).values()),
        note(wording.PROXY_NOTE if parts.is_proxy(finding) else ""),
    )
    if finding.layer:
        _show_choices(view, finding, finding.layer)
    show_edits(view, finding)
    if finding.layer:
        _show_samples(view, finding, finding.layer)
    section("Measure it again")
    show_commands([finding.reproduce])


def _fix(view: View, finding: Finding) -> Content:
    if not finding.fixed_by:
        return None
    if finding.fixed_since:
        return tag("div", "Fixed somewhere in ", parts.fix_link(view, finding))
    fixer = view.commits[finding.fixed_by]
    return tag("div", "Fixed by ", parts.fix_link(view, finding), f", “{fixer.subject}” ({fixer.author})")


def _conditions(view: View, finding: Finding) -> Content:
    if not (pair := view.catalog.pair_of(finding)):
        return None
    load = f" Time to build or load: {pair.load_change}." if pair.load_change else ""
    threshold = wording.threshold_note(view.catalog.history_of(finding).thresholds[finding.series])
    return [
        note(threshold, " ", cache_note(pair.after.testbed, pair.cache, finding.layer), load),
        map(note, pair.notes),
    ]


def _show_choices(view: View, finding: Finding, layer: Layer) -> None:
    sides = {"Before": finding.before, "After": finding.after}
    programs = {title: choice.program for title, choice in sides.items() if choice and choice.program}
    heading = next(iter(programs.values()), ConfigProgram).words.reason
    reasons = {
        f"{heading} {title.lower()}": parts.rule_reason(c) or "none given" for title, c in sides.items()
    }
    show(_side_by_side(reasons))
    if finding.after and finding.after.malformed:
        st.code(finding.after.malformed, "json", wrap_lines=True)
    if not programs:
        return
    show(fields_table(programs, finding), note(parts.sentence(cause_wording.cause_doubt(finding))))
    if pictures := tiling_pictures(layer, programs):
        section(
            "Tiling",
            "A corner of the output, parted into workgroups by the heavy lines. The first workgroup is "
            "tinted and split among its threads; the solid part is one thread's share, or with an "
            "intrinsic one subgroup's.",
        )
        show(pictures)
    if outlines := {title: found for title, each in programs.items() if (found := each.outline(layer))}:
        listed = len(outlines) > 1 and any(any(each.listings.values()) for each in outlines.values())
        section("What runs", "A bar marks what only that side has." if listed else "")
        show(
            _side_by_side({title: what_runs(each, [*outlines.values()]) for title, each in outlines.items()})
        )
    if (pair := view.catalog.pair_of(finding)) and any((picked := pair.picked).values()):
        section(
            "What the autotuner picked", "It picks anew in each process, and the interval allows for that."
        )
        show(_side_by_side({side.capitalize(): _picks(each) for side, each in picked.items()}))


def _picks(picked: Sequence[Picked]) -> Content:
    return [
        tag(
            "div.launch",
            tag("code", f"{each.kernel}: {each.candidate}"),
            note(f"in {each.often}"),
        )
        for each in picked
    ] or note("Nothing is autotuned.")


def _side_by_side(panels: Mapping[str, Content]) -> Html:
    return tag("div.columns", (tag("div", tag("div.eyebrow", title), body) for title, body in panels.items()))


def _show_samples(view: View, finding: Finding, layer: Layer) -> None:
    judgement = judgement_behind(view.catalog.history_of(finding), finding)
    # A verdict may come by way of other kernels, whose pairs are not these two's.
    if (
        not judgement
        or (judgement.paired_runs[0].before, judgement.paired_runs[0].after) != finding.program_keys
    ):
        return
    pairs = [(at, *pair) for at, taken in enumerate(judgement.paired_runs, 1) for pair in taken.pairs]
    paired_runs = wording.counted(len(judgement.paired_runs), "round")
    where = f" Paired on {wording.in_brief(judgement.cards, 4)}." if judgement.cards else ""
    section(
        "Paired samples",
        f"{wording.counted(len(pairs), 'pair')} in {paired_runs}, each round in a process of its own. "
        f"Within a pair the two kernels ran in random order. Higher is faster.{where}",
    )
    scale = Work.of(layer).leading
    samples = [
        {"pair": at, "round": number, "before": scale.speed(before), "after": scale.speed(after)}
        for at, (number, before, after) in enumerate(pairs, 1)
    ]
    with st.container(gap=None, horizontal_alignment="right"):
        show_pairs(samples, scale.unit)
        names = ("round", "before_seconds", "after_seconds")
        tables.download("pairs", lambda: (dict(zip(names, pair, strict=True)) for pair in pairs))
