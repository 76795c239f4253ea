"""The project's own rule for GPUs: give every compute unit a share, and enough threads to hide latency."""

from math import gcd, prod

from heuristics.arithmetic import power_of_two_at_least, power_of_two_within
from heuristics.config import Choice, Config
from heuristics.gpu_product import choose_product
from heuristics.layer import Layer
from heuristics.target import Target

# The most vector products of one thread that a kernel unrolls.
_UNROLLED_PRODUCTS = 1024


def choose(layer: Layer, target: Target) -> Choice:
    choice = {"add": _add, "depthwise": _depthwise}.get(layer.op, choose_product)(layer, target)
    native_half = layer.dtype == "f16" and target.native_half
    return choice._replace(config=choice.config._replace(native_half=native_half))


def _outputs_per_unit(layer: Layer, target: Target) -> int:
    return prod(layer.output_loops.values()) // target.compute_units


def _add(layer: Layer, target: Target) -> Choice:
    vector = gcd(layer.channels, 4)
    wanted = _outputs_per_unit(layer, target) // vector // 512
    pixels = power_of_two_within(wanted, 1, 8 if layer.dtype == "f16" else 2)
    threads = target.threads_in(16)
    across = min(threads, 64, power_of_two_at_least(layer.channels // vector))
    config = Config((across, threads // across, 1), {"pixels": pixels, "oc": vector})
    return Choice(config, "gpu.add", "few and large workgroups, as there is little to do but start them")


def _depthwise_tile(layer: Layer, outputs_per_unit: int) -> tuple[int, int, int, int]:
    """A thread's rows, columns and channels, and the subgroups of a workgroup.

    Neighbouring pixels share inputs, so tiles grow as far as that leaves enough threads. Small layers
    get one subgroup, which leaves the compiler the registers to start many loads at once.
    """
    taps = layer.filter_height * layer.filter_width
    if layer.filter_height == 1 and outputs_per_unit >= 1000:
        return 1, 8, 4, 2
    if layer.filter_width <= 3 and layer.stride == 1:
        return (4, 2, 2, 1) if outputs_per_unit < 6000 else (4, 2, 4, 4)
    if layer.filter_width <= 3:
        return (1 if outputs_per_unit < 3000 else 2, 1, 4, 4) if outputs_per_unit < 12000 else (4, 2, 2, 4)
    # A tile whose products are too many to unroll is several times slower.
    if outputs_per_unit < 20 * taps or 8 * taps > _UNROLLED_PRODUCTS:
        return 1, 4, 1, 1
    if outputs_per_unit < 4000:
        return 2, 4, 1, 1
    if 16 * taps > _UNROLLED_PRODUCTS:
        return 4, 2, 2, 4
    return (4, 4, 2, 4) if taps <= 25 or layer.channels % 4 else (2, 4, 4, 2)


def _depthwise(layer: Layer, target: Target) -> Choice:
    rows, columns, channels, subgroups = _depthwise_tile(layer, _outputs_per_unit(layer, target))
    vector, threads = gcd(layer.channels, channels), target.threads_in(subgroups)
    vectors = layer.channels // vector
    across = min(threads, 32, power_of_two_at_least(vectors))
    while across > 8 and -vectors % across > vectors // 5:
        across //= 2
    down = min(threads // across, 2)
    config = Config((across, threads // across // down, down), {"oh": rows, "ow": columns, "oc": vector})
    why = f"{rows}x{columns} pixels a thread share inputs, and leave every compute unit enough threads"
    return Choice(config, "gpu.depthwise", why)
