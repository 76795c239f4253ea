"""The losses that a layer's own threshold, or `least_loss`, keeps from counting."""

from dashboard import parts
from dashboard.markup import Content, note, section, separated
from dashboard.tables import Column, Record, number, table
from dashboard.view import View
from tilewatch.analysis import wording
from tilewatch.analysis.let_through import LetThrough
from tilewatch.analysis.outcome import Outcome


def show_let_through(view: View, outcome: Outcome) -> None:
    def layer(row: LetThrough) -> Content:
        link = parts.layer_link(row.layer.label, row.scope.target, row.device)
        return [link, note(separated([row.scope.target.key, row.device]))]

    def names(row: LetThrough) -> Record:
        return {"layer": row.layer.name, "target": row.scope.target.key, "device": row.device}

    columns: list[Column[LetThrough]] = [
        Column("Layer", layer, names, "long"),
        Column("Baseline", lambda row: parts.hash_link(row.baseline), lambda row: {"baseline": row.baseline}),
        number("Time", "time_ratio", lambda row: row.time_ratio, parts.time_change),
        number("Lost a use", "lost_seconds", lambda row: row.lost_seconds, wording.duration),
        Column("Let through by", wording.leniency, lambda row: {"by": row.by, "limit": row.limit}, "long"),
    ]
    if everything := outcome.let_through:
        rows = [r for r in everything if view.admits(device=r.device) and view.admits_layer(r.scope, r.layer)]
        hidden = len(everything) - len(rows)
        section(
            "Let through",
            "The tip is behind these baselines, and that fails nothing. Most time lost first.",
            f" The filters hide {hidden:,} of {len(everything):,}." if hidden else "",
        )
        table("let-through", rows, columns, rows=5)
