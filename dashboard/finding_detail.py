"""Everything on record about one finding."""

import streamlit as st

from dashboard import parts, tables
from dashboard.charts import show_pairs
from dashboard.markup import Content, Html, note, section, separated, show, tag
from dashboard.tiling_picture import tiling_pictures
from dashboard.view import View
from tilewatch import wording
from tilewatch.config import Config, config_from_key
from tilewatch.finding import Finding
from tilewatch.layer import Layer
from tilewatch.text import csv_text


def show_finding(view: View, finding: Finding) -> None:
    names = [layer.name for layer in finding.named_layers[1:]]
    facts = [finding.series.layer, f"also {', '.join(names)}" if names else "", *wording.provenance(finding)]
    show(
        tag("div", separated([tables.verdict(finding), wording.throughput_change(finding)])),
        tag("div", finding.reason) if finding.reason else None,
        tag("div", "Fixed by ", parts.commit_cell(view.commits[finding.fixed_by]))
        if finding.fixed_by
        else None,
        tag("div", f"Accepted: {finding.accepted_why}") if finding.accepted_why else None,
        note(separated(facts)),
        note(wording.PROXY_NOTE if parts.is_proxy(finding) else ""),
    )
    sides = {"Before": finding.before, "After": finding.after}
    if finding.layer:
        configs = {title: config_from_key(c.config) for title, c in sides.items() if c and c.config}
        reasons = (
            tag(
                "div",
                tag("div.eyebrow", f"The rule's reason {title.lower()}"),
                parts.rule_reason(choice) or "none given",
            )
            for title, choice in sides.items()
        )
        show(tag("div.columns", reasons))
        if finding.after and finding.after.malformed:
            st.code(finding.after.malformed, "json", wrap_lines=True)
        if configs:
            unknown = finding.verdict == "regressed" and not _guilty_fields(finding)
            doubt = "Which of the changed fields is most to blame was not measured." if unknown else ""
            show(config_table(configs, finding), note(doubt))
            section(
                "Tiling",
                "A corner of the output, parted into workgroups by the heavy lines. The first workgroup is "
                "tinted and split among its threads; the solid part is one thread's share.",
            )
            show(tiling_pictures(finding.layer, configs))
        _show_samples(view, finding, finding.layer)
    section("Measure it again")
    st.code(finding.reproduce, "sh", wrap_lines=True)


def config_table(configs: dict[str, Config], finding: Finding | None = None) -> Html:
    """Changed fields first, then the others that some config sets. `configs` are keyed by their titles."""
    flats = [config.flat() for config in configs.values()]
    spelt = {field for config in configs.values() for field in config.model_dump(exclude_defaults=True)}
    changed = finding.cause if finding else []
    fields = dict.fromkeys([*changed, *(f for flat in flats for f in flat if f.partition(".")[0] in spelt)])
    guilty = _guilty_fields(finding) if finding else ()

    def row(field: str) -> Html:
        values = [wording.config_value(flat.get(field)) for flat in flats]
        kind = (
            "tr.guilty"
            if field in guilty
            else "tr.same"
            if len(values) > 1 and len(set(values)) == 1
            else "tr"
        )
        remark: Content = [
            tag("b.slower", "◀ most to blame  ") if field in guilty else None,
            _share(finding, field),
        ]
        return tag(kind, (tag("td", tag("code", text)) for text in [field, *values]), tag("td", remark))

    header = tag("tr", (tag("th", title) for title in ["Config", *configs, ""]))
    return tag("div.scroll", tag("table.config", header, map(row, fields)))


def _guilty_fields(finding: Finding) -> tuple[str, ...]:
    """Only what was measured, or the one field that changed."""
    if finding.blames:
        return finding.blames[0].fields
    return tuple(finding.cause) if finding.verdict == "regressed" and len(finding.cause) == 1 else ()


def _share(finding: Finding | None, field: str) -> Content:
    blame = next((blame for blame in finding.blames if field in blame.fields), None) if finding else None
    if not blame:
        return None
    others = " and ".join(name for name in blame.fields if name != field)
    together = f" with {others}" if others else ""
    return tag("span.note", f"putting it back{together} wins {parts.share(blame)}")


def _show_samples(view: View, finding: Finding, layer: Layer) -> None:
    evidence = view.catalog.devices[finding.device].ledger.evidence
    if not finding.configs or not (judgement := evidence.judgement(layer.key, *finding.configs)):
        return
    pairs = [(at, *pair) for at, taken in enumerate(judgement.rounds, 1) for pair in taken.pairs]
    rounds = wording.counted(len(judgement.rounds), "round")
    section(
        "Paired samples",
        f"{wording.counted(len(pairs), 'pair')} in {rounds}, each round in a process of its own. "
        "Within a pair the two kernels ran in random order. Higher is faster.",
    )
    samples = [
        {"pair": at, "round": number, "before": layer.throughput(before), "after": layer.throughput(after)}
        for at, (number, before, after) in enumerate(pairs, 1)
    ]
    with st.container(gap=None, horizontal_alignment="right"):
        show_pairs(samples, layer.throughput_unit)
        tables.download("pairs", lambda: csv_text([("round", "before_seconds", "after_seconds"), *pairs]))
