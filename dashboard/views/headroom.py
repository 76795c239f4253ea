"""The speed that the heuristics leave unused."""

from collections.abc import Callable
from typing import TypeVar

import streamlit as st

from dashboard import parts
from dashboard.commands import command, show_commands
from dashboard.markup import Content, note, section, separated, show, tag
from dashboard.tables import Column, Record, number, table
from dashboard.view import View, current_view
from tilewatch.analysis import field_wording, wording
from tilewatch.analysis.headroom import Headroom, NetworkHeadroom, network_headroom
from tilewatch.analysis.networks import network_of
from tilewatch.model.text import markdown_text
from tilewatch.store.device_record import DeviceRecord

Row = TypeVar("Row", Headroom, NetworkHeadroom)


def show_headroom(view: View) -> None:
    show(
        tag("h1", "Headroom"),
        note(
            "The time that a pass through each network would save with each layer's best known program. "
            "Only what was measured with the tip's code, on today's driver, counts."
        ),
    )
    for at, device in enumerate(sorted(view.devices, key=lambda d: (bool(d.retired), not d.headroom))):
        _show_device(view, device, f"headroom{at or ''}")
    if hidden := len(view.catalog.devices) - len(view.devices):
        st.info(f"The filters hide {wording.counted(hidden, 'device')}.")


def _show_device(view: View, device: DeviceRecord, name: str) -> None:
    known = device.headroom
    rows = [row for row in known if view.admits_layer(row.scope, row.layer)]
    section(
        parts.device_label(device),
        f"A faster program is known for {sum(row.ratio > 1 for row in known)} of "
        f"{wording.counted(len(device.tip_layers), 'timed layer')}.",
        f" {parts.cache_label(device.history.testbed)}.",
        f" The filters hide {wording.counted(len(known) - len(rows), 'row')}."
        if len(rows) < len(known)
        else "",
    )
    if not any(row.timing for row in device.tip_layers) and device.tip_layers:
        st.warning(markdown_text(f"Nothing has a time at the tip: {device.tip_layers[0].lack}"))
        return
    if rows:
        table(name, rows, _layer_columns(known[0].seconds_saved or 1.0), rows=10)
        _show_networks(view, device, f"network-{name}")
    tuned = {(row.scope, row.layer) for row in known if row.is_tuned}
    # As in `tune`, rules for other hardware count only where the device has no other.
    own = [row for row in device.tip_layers if not row.proxy] or device.tip_layers
    untuned = [row for row in own if row.timing and (row.scope, row.layer) not in tuned]
    if untuned and not device.retired:
        show(note(f"Not tuned with today's code: {wording.counted(len(untuned), 'layer')}. To search:"))
        scopes = dict.fromkeys(row.scope for row in untuned)
        show_commands(command(device, scope, "tune", "--budget=10m") for scope in scopes)


def _figures(saved: Callable[[Row], float], spelt: Callable[[float], Content]) -> list[Column[Row]]:
    return [
        number("Chosen", "chosen_seconds", lambda row: row.chosen_seconds, wording.duration),
        number("Best", "best_seconds", lambda row: row.best_seconds, wording.duration),
        number(
            "Speed-up",
            "speed_up",
            lambda row: row.chosen_seconds / row.best_seconds,
            lambda ratio: f"{wording.figure(ratio)}x",
        ),
        number("Saved a pass", "seconds_saved", saved, spelt),
    ]


def _saving(seconds: float) -> Content:
    return tag("b", wording.duration(seconds)) if seconds else "none"


def _layer_columns(most: float) -> list[Column[Headroom]]:
    def layer(row: Headroom) -> Content:
        uses = f"{network_of(row.layer)}, {wording.counted(row.layer.count, 'use')}"
        return [
            parts.layer_link(row.layer.label, row.scope.target, row.device),
            note(separated([parts.target_label(row.scope.target, row.proxy), uses])),
        ]

    def values(row: Headroom) -> Record:
        where = {"target": row.scope.target.key, "device": row.device, "proxy": row.proxy}
        return {"layer": row.layer.name, **where, "network": network_of(row.layer), "uses": row.layer.count}

    def with_bar(seconds: float) -> Content:
        return [_saving(seconds), tag("div.track", tag("div.bar", style=f"width:{seconds / most:.1%}"))]

    def provenance(row: Headroom) -> Content:
        return ["chosen at ", parts.hash_link(row.best_commit)] if row.best_commit else row.provenance

    def changes(row: Headroom) -> list[str]:
        return field_wording.field_changes(*row.programs) or ["already the best known"]

    return [
        Column("Layer", layer, values, "long"),
        *_figures(lambda row: row.seconds_saved, with_bar),
        Column(
            "To get there",
            lambda row: [note(parts.unbroken(changes(row))), note(provenance(row) if row.ratio > 1 else "")],
            lambda row: {
                "to_get_there": "; ".join(changes(row)),
                "best": row.programs[1].to_json(),
                "best_from": row.best_from,
                "best_commit": row.best_commit,
            },
            "long",
        ),
    ]


def _show_networks(view: View, device: DeviceRecord, name: str) -> None:
    """Each over all of its timed layers, whatever the filters."""

    def saved(row: NetworkHeadroom) -> float:
        return row.chosen_seconds - row.best_seconds

    shown = {
        (r.scope.target, network_of(r.layer)) for r in device.headroom if view.admits_layer(r.scope, r.layer)
    }
    every = network_headroom(device.headroom, device.tip_layers)
    networks = [row.whole for row in every if (row.target, row.network) in shown]
    columns: list[Column[NetworkHeadroom]] = [
        Column(
            "Network", lambda row: row.network, lambda row: {"network": row.network, "device": row.device}
        ),
        Column("Target", lambda row: parts.target_label(row.target, row.proxy)),
        number("Layers listed", "layers_listed", lambda row: row.layers, str),
        *_figures(saved, _saving),
    ]
    table(name, sorted(networks, key=saved, reverse=True), columns, rows=8)


show_headroom(current_view.get())
