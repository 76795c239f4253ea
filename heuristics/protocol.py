"""Requests and replies as JSON."""

import json
from typing import Any

from heuristics.config import Unsupported
from heuristics.dispatch import choose
from heuristics.layer import Layer
from heuristics.target import Target

_LAYER_FIELDS = frozenset(Layer._fields)
# tilewatch sends a layer that uses one of these only to heuristics that name it when asked.
FEATURES = (
    "groups",
    "stride_by_axis",
    "dilation_by_axis",
    "transposed",
    "transpose_a",
    "transpose_b",
    "bf16",
    "tf32",
    "unsigned_a",
    "unsigned_b",
)


def reply_to(line: bytes) -> dict[str, object]:
    """A bad request gets a reply too, so that later replies stay in step with their requests."""
    try:
        request = json.loads(line)
    except (ValueError, RecursionError) as error:
        return {"unsupported": f"the request is not JSON: {error}"}
    if isinstance(request, dict) and request.get("ask") == "features":
        return {"features": FEATURES}
    try:
        choice = choose(*_parse(request))
    except Unsupported as reason:
        return {"unsupported": str(reason)}
    return {"config": choice.config.to_json(), "rule": choice.rule, "why": choice.why}


def _parse(request: object) -> tuple[Layer, Target]:
    match request:
        case {"layer": {"op": _, "dtype": _} as layer, "target": {"name": name} as target}:
            fields: dict[str, Any] = {key: value for key, value in layer.items() if key in _LAYER_FIELDS}
            overrides = {str(key): value for key, value in target.items() if key != "name"}
            return Layer(**fields), Target.named(name, **overrides)
    raise Unsupported('a request needs a "layer" with "op" and "dtype", and a "target" with a "name"')
