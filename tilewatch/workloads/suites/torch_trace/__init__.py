"""The layers in a trace of PyTorch's profiler.

`events` streams the file, `nesting` finds the calls that did the work, and `ops` gives their layers.
"""

import json
import re
from collections.abc import Iterable

from tilewatch.model.text import terminal_text
from tilewatch.workloads.fields import shape_name
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.model_layers import ModelLayers, NoLayer, Skipped, macs_of
from tilewatch.workloads.suites.listing import MAX_LAYERS
from tilewatch.workloads.suites.source import Source
from tilewatch.workloads.suites.torch_trace.events import SHORTER, load_trace
from tilewatch.workloads.suites.torch_trace.names import Role
from tilewatch.workloads.suites.torch_trace.nesting import Use, uses_in
from tilewatch.workloads.suites.torch_trace.operands import NO_SHAPES, Call
from tilewatch.workloads.suites.torch_trace.ops import GRADIENT, OPS, QUANTISED

# An object, whose events may come after the long metadata of a large job, or a bare list of events.
_TRACE = re.compile(r'(?s)\s*(\{.*"(traceEvents|deviceProperties)"\s*:|\[\s*\{(?=.*"ph"\s*:).*"aten::)')
_UNSEEN = {
    Role.COMPILED: "compiled code may hide products; to see all, record the model uncompiled",
    Role.GRAPH: "a graph hides its products; to see them, record without CUDA graphs",
    Role.CUSTOM: "a custom op may hide products",
}
_KERNEL = "a custom GPU kernel may hide products"


def is_trace(source: Source) -> bool:
    return bool(_TRACE.match(source.head))


def read_trace(source: Source) -> ModelLayers:
    """Equal calls are merged into counts, which cover the whole trace."""
    trace = load_trace(source)
    layers: list[Layer] = []
    skipped: list[Skipped] = []
    notes: list[str] = []
    for use, times in uses_in(trace.spans()).items():
        try:
            layers += [layer.changed(count=layer.count * times) for layer in _layers_of(use, notes)]
        except NoLayer as error:
            reason = GRADIENT if use.is_gradient and str(error) != NO_SHAPES else str(error)
            name = terminal_text(use.kind.name.removeprefix("aten::"))
            skipped.append(Skipped(name, name, reason, error.macs and error.macs * times, times))
    if not layers:
        raise ValueError(_why_none(skipped))
    if len(trace.steps) > 1:
        notes.append(f"The counts are totals over the trace's {len(trace.steps):,} steps.")
    network = re.sub(r"(?i)(\.pt)?(\.trace)?(\.json)?(\.gz)?$", "", terminal_text(source.path.name))[:200]
    return ModelLayers(_merged(layers, network or "trace"), _totals(skipped), tuple(dict.fromkeys(notes)))


def _layers_of(use: Use, notes: list[str]) -> list[Layer]:
    role, name, operands = use.kind
    if not role.multiplies:
        raise NoLayer(_UNSEEN.get(role, _KERNEL))
    if name not in OPS:
        raise NoLayer(QUANTISED if re.search("quant|::q", name) else "no layer is known for it")
    call = Call(json.loads(operands), OPS[name].arguments, use.caller, use.is_tf32)
    try:
        layers = OPS[name].layers(call)
    except NoLayer:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        raise NoLayer("its recorded arguments fit no layer") from None
    if use.is_gradient:
        raise NoLayer(GRADIENT, sum(layer.count * (macs_of(layer) or 0) for layer in layers))
    notes += call.notes
    return layers


def _why_none(skipped: list[Skipped]) -> str:
    if any(each.reason == NO_SHAPES for each in skipped):
        return "it has no shapes; record it again with torch.profiler.profile(record_shapes=True)"
    if all(each.reason == _KERNEL for each in skipped):
        return (
            "it has no matmul, convolution or attention of PyTorch's; "
            "record the model with ProfilerActivity.CPU among the activities, and with record_shapes=True"
        )
    first = {each.reason: each.op for each in reversed(skipped)}
    return "no call can be timed. " + " ".join(f"{op}: {reason}." for reason, op in list(first.items())[:10])


def _merged(layers: Iterable[Layer], network: str) -> tuple[Layer, ...]:
    """Each is named after its shape, so that another trace of the model gives the same names."""
    by_name: dict[str, Layer] = {}
    for layer in layers:
        name = f"{network}.{shape_name(layer)}{'_act' * layer.activation_b}"
        if first := by_name.get(name):
            layer = first.changed(count=first.count + layer.count).differing(layer.differs)
        by_name[name] = layer
    if len(by_name) > MAX_LAYERS:
        raise ValueError(f"it passes the limit of {MAX_LAYERS:,} layers; {SHORTER}")
    return tuple(layer.changed(name=name, network=network) for name, layer in by_name.items())


def _totals(skipped: Iterable[Skipped]) -> tuple[Skipped, ...]:
    """One for each op and reason, and another for those of its calls whose work is unknown."""
    groups: dict[tuple[str, str, bool], list[Skipped]] = {}
    for each in skipped:
        groups.setdefault((each.op, each.reason, each.macs is None), []).append(each)
    return tuple(
        Skipped(
            op,
            op,
            reason,
            None if is_unknown else sum(each.macs or 0 for each in group),
            sum(each.count for each in group),
        )
        for (op, reason, is_unknown), group in groups.items()
    )
