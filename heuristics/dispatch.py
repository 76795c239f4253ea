"""Which rule answers for which target."""

from collections.abc import Callable

from heuristics import cpu, gpu
from heuristics.config import Choice
from heuristics.layer import Layer
from heuristics.target import Target

_RULES: dict[str, Callable[[Layer, Target], Choice]] = {
    "cpu": cpu.choose,
    "gpu": gpu.choose,
}


def choose(layer: Layer, target: Target | str) -> Choice:
    """The config for a layer, with the rule that chose it and its reason. Raises `Unsupported`."""
    if isinstance(target, str):
        target = Target.named(target)
    layer.check()
    target.check()
    return _RULES[target.name](layer, target)
