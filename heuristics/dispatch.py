"""Which rule answers for which target."""

from collections.abc import Callable

from heuristics import cpu, gpu, valhall
from heuristics.config import Choice, Unsupported
from heuristics.intel import rule as intel
from heuristics.iree.fallback_2021 import fallback_2021
from heuristics.iree.order import choose_2023, choose_mali_2021
from heuristics.layer import Layer
from heuristics.target import Target

_Rule = Callable[[Layer, Target], Choice]

_OWN_RULES: dict[str, _Rule] = {"cpu": cpu.choose, "gpu": gpu.choose}
_PUBLISHED_RULES: dict[str, _Rule] = {
    "amd": choose_2023,
    "adreno": choose_2023,
    "apple": choose_2023,
    "mali": choose_2023,
    "nvidia": choose_2023,
    "generic": choose_2023,
    "mali-2021": choose_mali_2021,
    "adreno-2021": fallback_2021,
    "valhall-g78": valhall.choose,
    "valhall-g57": valhall.choose,
    "intel": intel.choose,
}


def choose(layer: Layer, target: Target | str) -> Choice:
    """The config for a layer, with the rule that chose it and its reason. Raises `Unsupported`."""
    if isinstance(target, str):
        target = Target.named(target)
    layer.check()
    target.check()
    if target.name in _OWN_RULES:
        if layer.dtype == "tf32":
            layer = layer._replace(dtype="f32")  # the kernels compute it as that
        return _OWN_RULES[target.name](layer, target)
    return _published_choice(layer, target)


def _published_choice(layer: Layer, target: Target) -> Choice:
    # No published rule reads strides or dilations, so they may differ by axis. Nor do their sources tell
    # unsigned bytes from signed ones.
    uncovered = {
        "grouped convolutions": layer.groups > 1,
        "transposed convolutions": layer.transposed,
        "transposed operands": layer.transpose_a or layer.transpose_b,
        "bf16": layer.dtype == "bf16",
        "tf32": layer.dtype == "tf32",
    }
    for kind, is_one in uncovered.items():
        if is_one:
            raise Unsupported(f"the published rules for {target.name} do not cover {kind}")
    choice = _PUBLISHED_RULES[target.name](layer, target)
    if layer.dtype != "f16":
        return choice
    # The published tiles were sized for half-precision registers.
    return choice._replace(config=choice.config._replace(native_half=True))
