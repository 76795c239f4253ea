"""The ways in which the demo's commits differ from the real heuristics package, as source edits."""

from typing import NamedTuple


class Edit(NamedTuple):
    """Puts `instead` in the place of `real`, which occurs once in the package's `file`."""

    file: str
    real: str
    instead: str


Variant = tuple[Edit, ...]


def _untiled(condition: str, why: str) -> Variant:
    """One output per workgroup is slow on any device. It goes ahead of the `cpu` and `gpu` rules."""
    imports = "from heuristics.config import Choice"
    call = "        return _OWN_RULES[target.name](layer, target)\n"
    exception = (
        f'        if {condition}:\n            return Choice(Config((1, 1, 1), {{}}), "untiled", "{why}")\n'
    )
    return Edit("dispatch.py", imports, f"{imports}, Config"), Edit("dispatch.py", call, exception + call)


UNTILED_DEPTHWISE = _untiled('layer.op == "depthwise"', "depthwise layers have no rule yet")
UNTILED_MATMULS = _untiled('layer.op == "matmul"', "the driver is trusted to tile matmuls")
UNTILED_STRIDES = _untiled('layer.op == "conv2d" and layer.stride > 1', "strided windows are hard to tile")

HALVINGS_BY_LOOP = (
    Edit(
        "arithmetic.py",
        "    return [start >> shift for shift in range(start.bit_length()) if start >> shift >= least]\n",
        "    sizes = []\n"
        "    while start >= least:\n"
        "        sizes.append(start)\n"
        "        start //= 2\n"
        "    return sizes\n",
    ),
)
BIT_TRICKS = (
    Edit("arithmetic.py", "number.bit_count() == 1", "number > 0 and number & (number - 1) == 0"),
    Edit("intel/walk_order.py", "used[1:] == (1, 1)", "used[1] * used[2] == 1"),
)
BARE_NUMBERS = (
    Edit("iree/conv.py", "_GENERIC_THREADS = 32\n", ""),
    Edit("iree/conv.py", "return _GENERIC_THREADS if", "return 32 if"),
    Edit("iree/fallback.py", "_LEAST_INEXACT_THREADS = 32\n", ""),
    Edit("iree/fallback.py", "max(subgroup, _LEAST_INEXACT_THREADS)", "max(subgroup, 32)"),
)

# IREE at 29a0b471, before the fix in 96264e53.
BATCH_LOOP_TILED = (
    Edit("iree/fallback_2021.py", "_VECTORS = (4,)", "_VECTORS = (4, 2)"),
    Edit(
        "iree/fallback_2021.py",
        "    # Thread axes go to the outermost three tiled loops, so a fourth would take x away.\n"
        "    tiled = [*loops][-3:]\n",
        "    tiled = [*loops]\n",
    ),
)
# IREE at f1b71b19, before the fix in f8851888.
BUDGET_FROM_INPUT_WIDTH = (
    Edit(
        "iree/conv.py",
        'layer.output_bits, f"{layer.output_dtype} accumulators"',
        'layer.input_bits, f"{layer.dtype} inputs"',
    ),
)
NO_NARROW_MALI_ROWS = (
    Edit(
        "iree/mali_table.py",
        "    _Row(m=24, n=8, k=4, x=2, y=8),\n"
        "    _Row(m=40, n=8, k=4, x=2, y=8),\n"
        "    _Row(m=32, n=8, k=4, x=2, y=8),\n"
        "    _Row(m=16, n=8, k=4, x=2, y=8),\n",
        "",
    ),
)
# Arm Compute Library before 3394f3e3.
OLD_G78_BLOCKS = (
    Edit(
        "valhall.py",
        "    _Row(_POINTWISE_TO_4, pixels=1, oc=4, ic=None),\n"
        "    _Row(_POINTWISE_TO_FEW, pixels=1, oc=1, ic=None),\n"
        "    _Row(_FEW_CHANNELS, pixels=1, oc=None, ic=None),\n"
        "    _Row(_FEW_PIXELS, pixels=1, oc=1, ic=None),\n"
        "    _Row(_UNDER_16_CHANNELS, pixels=2, oc=8, ic=None),\n"
        "    _Row(_MANY_PIXELS, pixels=6, oc=8, ic=4),\n"
        "    _Row(_OTHERWISE, pixels=5, oc=8, ic=4),\n",
        "    _Row(_POINTWISE_TO_4, pixels=1, oc=4, ic=16),\n"
        "    _Row(_POINTWISE_TO_FEW, pixels=1, oc=1, ic=16),\n"
        "    _Row(_FEW_CHANNELS, pixels=1, oc=None, ic=16),\n"
        "    _Row(_FEW_PIXELS, pixels=1, oc=1, ic=16),\n"
        "    _Row(_OVER_16_CHANNELS, pixels=4, oc=4, ic=8),\n"
        "    _Row(_OTHERWISE, pixels=4, oc=4, ic=16),\n",
    ),
)
TILED_LANES_ON_BUFFERS = (
    Edit(
        "intel/settings.py",
        "EnableNewTileYCheck: int = PLATFORM_DECIDES  # every platform: on",
        "EnableNewTileYCheck: int = OFF",
    ),
)
COLUMNS_FIRST = (
    Edit("intel/settings.py", "WalkOrderEnable: bool = False", "WalkOrderEnable: bool = True"),
    Edit(
        "intel/settings.py", "OverrideCsWalkOrder: int = 0", 'OverrideCsWalkOrder: int = ORDERS.index("YXZ")'
    ),
)
