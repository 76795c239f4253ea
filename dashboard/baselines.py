"""The kernel that each series is held to, and how far the tip is from it."""

from collections.abc import Sequence

from dashboard import parts
from dashboard.catalog import Placement
from dashboard.markup import Content, note, section, tag
from dashboard.tables import Column, Record, table
from dashboard.view import View
from tilewatch.analysis import wording
from tilewatch.analysis.finding import Baseline

_Row = tuple[Placement, Baseline]


def distance(placement: Placement, baseline: Baseline) -> Content:
    """Of the tip's time, from pairs of the two kernels themselves."""
    if placement.lack:
        return "no time at the tip"
    if baseline.tip_ratio is None:
        return "not paired yet"
    if not baseline.interval:
        same = baseline.tip_ratio == 1
        return "the same kernel" if same else f"{wording.time_change(baseline.tip_ratio)}, from too few pairs"
    interval = " to ".join(map(wording.time_change, baseline.interval))
    return [parts.time_change(baseline.tip_ratio), " ", tag("span.note.phrase", f"({interval})")]


def show_baselines(view: View, placements: Sequence[Placement]) -> None:
    """`placements` are of one device."""

    def layer(row: _Row) -> Content:
        (device, scope, layer), retired = row[0], " · retired" if row[0].retired else ""
        target = parts.target_label(scope.target, row[0].proxy)
        return [parts.layer_link(layer.label, scope.target, device.label), note(target, retired)]

    def names(row: _Row) -> Record:
        device, scope, layer = row[0]
        return {
            "layer": layer.name,
            "target": scope.target.key,
            "device": device.label,
            "retired": row[0].retired,
        }

    def figures(row: _Row) -> Record:
        low, high = row[1].interval or (None, None)
        return {
            "tip_over_baseline": row[1].tip_ratio,
            "interval_low": low,
            "interval_high": high,
            "lack": row[0].lack,
        }

    columns: list[Column[_Row]] = [
        Column("Layer", layer, names, "long"),
        Column(
            "Baseline",
            lambda row: parts.commit_cell(view.catalog.culprit_at(row[1].commit)),
            lambda row: {
                "baseline_commit": row[1].commit,
                "subject": view.catalog.culprit_at(row[1].commit).subject,
            },
            "long",
        ),
        Column("Time at the tip", lambda row: distance(*row), figures, "long"),
    ]
    device = placements[0].device
    rows = [(placement, baseline) for placement in placements if (baseline := placement.baseline)]
    rows.sort(key=lambda row: (bool(row[0].retired), -(row[1].tip_ratio or 1), bool(row[1].tip_ratio)))
    hidden = len(device.tip_layers) - len(placements)
    section(
        "Baselines",
        f"The kernel that each layer is held to on {device.label}: ",
        "its best since the last loss that was accepted. ",
        "Farthest first." if rows else "None is on record; the next run sets them.",
        f" The filters hide {hidden:,} of {len(device.tip_layers):,}." if hidden else "",
    )
    table("baselines", rows, columns, rows=5)
