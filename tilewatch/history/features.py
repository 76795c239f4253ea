"""Keeps from a command the layers that it might take for others."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from tilewatch.history.command import CommandFailure
from tilewatch.workloads.dense.layer import FEATURE_FIELDS, DenseLayer
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.op_layer import ANY_OP

# Request lines in, as many reply lines out.
Ask = Callable[[Sequence[str]], Iterable[str]]


def ask_where_known(ask: Ask, layers: Sequence[Layer], requests: Sequence[str]) -> Iterator[str]:
    """The reply to each layer's request. One with a feature that the command does not name is not sent.

    A command ignores keys that it does not know, so it would take a grouped convolution for a plain one. So
    it is first asked which features it knows, in a request that is also an ordinary one.
    """
    if not any(layer.features for layer in layers):
        return iter(ask(requests))
    known = _known_features(ask, layers, requests)
    settled: dict[int, str] = {}  # replies, by position
    on_trial: dict[str, list[int]] = {}  # positions, by op
    for position, layer in enumerate(layers):
        if ANY_OP in (unknown := [name for name in layer.features if name not in known]):
            on_trial.setdefault(layer.op, []).append(position)
        elif unknown:
            names = " and ".join(f'"{name}"' for name in unknown)
            settled[position] = _unsupported(
                f'the command does not name {names} when asked for its "features"'
            )
    for op, positions in on_trial.items():
        settled.update(zip(positions, _try_op(ask, op, [requests[at] for at in positions]), strict=True))
    sent = [request for position, request in enumerate(requests) if position not in settled]
    replies = iter(ask(sent) if sent else ())
    return (settled.get(position) or next(replies) for position in range(len(requests)))


def _try_op(ask: Ask, op: str, requests: Sequence[str]) -> list[str]:
    """In a process of its own. A command that has never heard of the op may crash, or answer for a matmul."""
    try:
        lines = list(ask(requests))
    except CommandFailure as failure:
        return [_unsupported(f"the command fails on {op}: {failure}")] * len(requests)
    answered = next((request for request, line in zip(requests, lines, strict=True) if _chooses(line)), None)
    if answered and _answers_any_op(ask, json.loads(answered)):
        reason = f'the command answers a made-up op as it does {op}, and does not name the feature "{ANY_OP}"'
        return [_unsupported(reason)] * len(requests)
    return [line if _chooses(line) else _unsupported(_reason_in(line)) for line in lines]


def _answers_any_op(ask: Ask, request: dict[str, Any]) -> bool:
    made_up = request["layer"] | {"op": f"no_such_{request['layer']['op']}"}
    try:
        return all(map(_chooses, list(ask([json.dumps(request | {"layer": made_up})]))))
    except CommandFailure:
        return False


def _chooses(line: str) -> bool:
    """A config is no choice here, since the bundled kernels run no op function."""
    return _parsed(line).get("program") is not None


def _reason_in(line: str) -> str:
    return str(_parsed(line).get("unsupported") or "the reply has no program")


def _parsed(line: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(reply := json.loads(line), dict):
            return reply
    return {}


def _known_features(ask: Ask, layers: Sequence[Layer], requests: Sequence[str]) -> list[object]:
    index = min(range(len(layers)), key=lambda at: (ANY_OP in layers[at].features, bool(layers[at].features)))
    ordinary = json.loads(requests[index]) | {"layer": _without_features(layers[index]).to_json()}
    try:
        (line,) = ask([json.dumps(ordinary | {"ask": "features"})])
    except CommandFailure:
        # It may only object to the new key. If no other request will show whether it works, this one must.
        if layers[index].features and ANY_OP not in layers[index].features:
            list(ask([json.dumps(ordinary)]))
        return []
    named = _parsed(line).get("features")
    return named if isinstance(named, list) else []


def _without_features(layer: Layer) -> Layer:
    if not isinstance(layer, DenseLayer):
        return layer
    fields: dict[str, Any] = layer.piece.to_json()
    if layer.dtype in FEATURE_FIELDS:
        fields["dtype"] = "f32"
    for name in (name for names in FEATURE_FIELDS.values() for name in names):
        fields.pop(name, None)
    return DenseLayer.model_construct(**fields)


def _unsupported(reason: str) -> str:
    return json.dumps({"unsupported": reason})
