"""Requests and replies as JSON."""

import json
from typing import Any

from heuristics.config import Unsupported
from heuristics.dispatch import choose
from heuristics.layer import Layer
from heuristics.target import Target

_LAYER_FIELDS = frozenset(Layer._fields)


def reply_to(line: bytes) -> dict[str, object]:
    """A bad request gets a reply too, so that later replies stay in step with their requests."""
    try:
        choice = choose(*_parse(line))
    except Unsupported as reason:
        return {"unsupported": str(reason)}
    return {"config": choice.config.to_json(), "rule": choice.rule, "why": choice.why}


def _parse(line: bytes) -> tuple[Layer, Target]:
    try:
        request = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise Unsupported(f"the request is not JSON: {error}") from None
    match request:
        case {"layer": {"op": _, "dtype": _} as layer, "target": {"name": name} as target}:
            fields: dict[str, Any] = {key: value for key, value in layer.items() if key in _LAYER_FIELDS}
            overrides = {str(key): value for key, value in target.items() if key != "name"}
            return Layer(**fields), Target.named(name, **overrides)
    raise Unsupported('a request needs a "layer" with "op" and "dtype", and a "target" with a "name"')
