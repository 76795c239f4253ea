"""The speed that the heuristics leave unused."""

import streamlit as st

from dashboard import parts, tables
from dashboard.markup import Content, note, section, separated, show, tag
from dashboard.view import View, current_view
from tilewatch import wording
from tilewatch.analysis.headroom import Headroom, NetworkHeadroom, network_headroom
from tilewatch.analysis.networks import network_of
from tilewatch.config import changed_fields, config_from_key
from tilewatch.records.device_record import DeviceRecord

_FIGURES = ("Chosen", "Best", "Speed-up", "Saved a pass")


def show_headroom(view: View) -> None:
    show(
        tag("h1", "Headroom"),
        note(
            "The time that a pass through each network would save with the best known config of each layer."
        ),
    )
    for number, device in enumerate(sorted(view.devices, key=lambda device: not device.headroom)):
        _show_device(view, device, f"headroom{number or ''}")
    if not view.devices:
        st.info("No device matches the filters.")


def _show_device(view: View, device: DeviceRecord, name: str) -> None:
    rows = [row for row in device.headroom if view.admits_layer(row.scope, row.layer)]
    timed = sum(placement.device is device for placement in view.placements)
    section(device.label, f"{len(rows)} of {wording.counted(timed, 'timed layer')} tuned.")
    if not rows:
        st.info(
            "No tuned config is on record for these layers with this driver and these kernels. To search:"
        )
        st.code("tilewatch tune --budget 10m", "sh")
        return
    most = rows[0].seconds_saved or 1.0

    def figures(row: Headroom | NetworkHeadroom, saved: float) -> list[Content]:
        chosen, best = row.chosen_seconds, row.best_seconds
        return [
            wording.duration(chosen),
            wording.duration(best),
            f"{wording.figure(chosen / best)}x",
            tag("b", wording.duration(saved)) if saved else "none",
        ]

    def layer_cells(row: Headroom) -> list[Content]:
        fields = changed_fields(config_from_key(row.chosen), config_from_key(row.best))
        uses = f"{network_of(row.layer)}, {wording.counted(row.layer.count, 'use')}"
        return [
            [
                parts.layer_link(row.layer.name, row.scope.target, row.device),
                note(separated([parts.target_label(row.scope.target, row.proxy), uses])),
            ],
            *figures(row, row.seconds_saved),
            tag("div.track", tag("div.bar", style=f"width:{row.seconds_saved / most:.1%}")),
            note(
                parts.unbroken(wording.field_changes(row.chosen, row.best, fields))
                or "already the best known"
            ),
        ]

    def network_cells(row: NetworkHeadroom) -> list[Content]:
        target = parts.target_label(row.target, row.proxy)
        return [row.network, target, str(row.layers), *figures(row, row.chosen_seconds - row.best_seconds)]

    tables.table(
        name,
        ("Layer", *_FIGURES, "", "To get there"),
        rows,
        layer_cells,
        lambda: tables.records_csv(row.to_json() | {"seconds_saved": row.seconds_saved} for row in rows),
        numeric=_FIGURES,
        rows=10,
    )
    networks = sorted(network_headroom(rows), key=lambda row: row.best_seconds - row.chosen_seconds)
    tables.table(
        f"network-{name}",
        ("Network", "Target", "Layers tuned", *_FIGURES),
        networks,
        network_cells,
        lambda: tables.records_csv(row.to_json() for row in networks),
        numeric=("Layers tuned", *_FIGURES),
        rows=8,
    )


show_headroom(current_view.get())
