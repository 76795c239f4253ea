"""The convolution search: share a budget of threads and of outputs per thread among OC, OW and OH."""

from math import isqrt
from typing import NamedTuple

from heuristics.arithmetic import halvings, is_power_of_two, power_of_two_at_most
from heuristics.config import Choice, Config
from heuristics.iree.common import LOAD_BITS, Declined, distribute, wide_vector
from heuristics.layer import Layer
from heuristics.target import Target


class _Outputs(NamedTuple):
    """Outputs per thread, counted in 32-bit elements."""

    usual: int
    padded: int | None = None
    depthwise: int | None = None


class _Share(NamedTuple):
    threads: int
    tile: int


_GENERIC_THREADS = 32
OUTPUTS = {
    "amd": _Outputs(32, padded=16),
    "adreno": _Outputs(32, depthwise=16),
    "apple": _Outputs(16),
    "mali": _Outputs(16, padded=8),
    "generic": _Outputs(32),
}
_OUTPUTS_2021 = {"mali": 16, "generic": 32}
_VECTOR_2021 = 4


def search_2023(layer: Layer, target: Target, vendor: str) -> Choice:
    bases = OUTPUTS[vendor]
    base, kind = bases.usual, ""
    if bases.padded and layer.padded:
        base, kind = bases.padded, " with a padded input"
    elif bases.depthwise and layer.op == "depthwise":
        base, kind = bases.depthwise, " in a depthwise layer"
    bits, source = layer.output_bits, f"{layer.output_dtype} accumulators"
    threads, outputs = _threads(target, vendor), base * (32 // bits)
    vector = LOAD_BITS // layer.output_bits
    config, how = _search(layer, threads, outputs, vector)
    step = {"ic": vector} if layer.op == "conv2d" else {}
    return Choice(
        config._replace(thread_tile={**config.thread_tile, **step}, vector_width=wide_vector(layer)),
        "iree.conv",
        f"{vendor} budget of {threads} threads and {outputs} outputs each, from {source}{kind}; {how}",
    )


def search_2021(layer: Layer, target: Target, vendor: str) -> Choice:
    threads, outputs = _threads(target, vendor), _OUTPUTS_2021[vendor]
    config, how = _search(layer, threads, outputs, _VECTOR_2021)
    why = f"{vendor} budget of {threads} threads and {outputs} outputs each; {how}"
    return Choice(config, "iree-2021.conv", why)


def _threads(target: Target, vendor: str) -> int:
    return _GENERIC_THREADS if vendor == "generic" else target.subgroup_size


def _search(layer: Layer, threads: int, outputs: int, vector: int) -> tuple[Config, str]:
    if layer.op == "conv2d" and layer.channels >= 4 and layer.channels % vector:
        raise Declined(f"{layer.channels} input channels do not fill vectors of {vector}")
    channels = _vector_step(layer.out_channels, threads, vector)
    threads, outputs = threads // channels.threads, outputs // vector

    if square := _square_step(layer, threads, outputs):
        width, height, rest = square, square, "square patches"
    else:
        width = _plain_step(layer.out_width, threads, outputs)
        height = _plain_step(layer.out_height, threads // width.threads, outputs // width.tile)
        rest = "what divides the width, then the height"

    config = distribute(
        layer,
        workgroup=(channels.threads, width.threads, height.threads),
        thread_tile={"oh": height.tile, "ow": width.tile, "oc": vector},
        group_tile={"b": layer.batch},
    )
    return config, f"{channels.threads} threads take {vector} channels each, and the rest goes to {rest}"


def _vector_step(extent: int, threads: int, vector: int) -> _Share:
    for count in halvings(threads, least=2):
        if extent % (count * vector) == 0:
            return _Share(count, vector)
    raise Declined(f"{extent} output channels do not split among threads in vectors of {vector}")


def _plain_step(extent: int, threads: int, outputs: int) -> _Share:
    """More threads always win over a larger tile."""
    return next(
        _Share(count, tile)
        for count in halvings(threads)
        for tile in halvings(outputs)
        if extent % (count * tile) == 0
    )


def _square_step(layer: Layer, threads: int, outputs: int) -> _Share | None:
    side = isqrt(threads)
    if layer.out_height != layer.out_width or side < 2 or side**2 != threads or not is_power_of_two(side):
        return None
    tiles = halvings(power_of_two_at_most(isqrt(outputs)))
    return next((_Share(side, tile) for tile in tiles if layer.out_width % (side * tile) == 0), None)
