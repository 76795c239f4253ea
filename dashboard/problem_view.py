"""What a layer computes, as the records have it: its fields and its arrays."""

import json

from dashboard.markup import note, section, separated, show, tag
from dashboard.tables import Column, number, table
from tilewatch.workloads.arrays import SHORT_TYPES, ArraySpec
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.signature import COMMON_FIELDS


def show_problem(layer: Layer, *, of_calls: bool) -> None:
    arrays = layer.arrays
    if layer.operations:
        work = f"One use takes {layer.operations:,} operations."
    elif layer.moved_bytes:
        work = "The op does not count its operations, so its speed is in GB/s."
    else:
        work = "The op names no inputs or weights and counts no operations, so only its time is given."
    section("Fields and arrays", work)
    fields = (
        tag("code.phrase", f"{name}={json.dumps(value, ensure_ascii=False)}")
        for name, value in layer.to_json().items()
        if name not in COMMON_FIELDS
    )
    reader = "Its function gets" if of_calls else "The heuristics get"
    show(note(f"{reader} these fields: ", separated(fields, ", ")))
    columns: list[Column[ArraySpec]] = [
        Column("Array", lambda array: tag("code", array.name), style="long"),
        Column("Role", lambda array: arrays.roles[array.name]),
        Column("Type", lambda array: SHORT_TYPES.get(array.type, array.type)),
        Column("Shape", lambda array: str(list(array.shape))),
        number("Bytes", "bytes", lambda array: array.bytes, "{:,}".format),
    ]
    table("arrays", [*arrays.by_name.values()], columns)
