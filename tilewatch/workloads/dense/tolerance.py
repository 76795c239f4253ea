"""How far honest rounding can take a float output from the right one, on the values that are timed."""

from math import prod, sqrt

from tilewatch.workloads.dense.layer import DenseLayer, Dtype
from tilewatch.workloads.dense.operands import LARGEST_DEVIATION
from tilewatch.workloads.reference import Tolerance

# A unit in the last place of an output is at most this share of it.
LAST_PLACE: dict[Dtype, float] = {"f32": 2**-23, "tf32": 2**-23, "f16": 2**-10, "bf16": 2**-7}
# Half the error of rounding one operand to TF32, and a third of that of rounding both.
_BETTER_THAN_TF32 = 1e-4
# Truncating both operands to TF32 costs 7.7e-4, and rounding both to bf16 2.3e-3.
_TF32_OPERANDS = 1.2e-3
# Errors have long tails: the worst of 10^8 is up to 20 times the typical one, which is half the allowed one.
_WORST_TO_OVERALL = 16
# The outputs' own size says little while they are fewer than this.
_FEW_OUTPUTS = 8


def tolerance(
    layer: DenseLayer, dtype: Dtype, product_size: float, output_size: float, *, half_sums: bool
) -> Tolerance:
    """The sizes are root mean squares. Outputs at a border, or of a transposed layer, have fewer products."""
    length, outputs = layer.reduction_length, prod(layer.output_loops.values())
    share = _relative_error(layer, dtype, half_sums=half_sums)
    whole_sum = product_size * sqrt(length)
    typical = sqrt((outputs * output_size**2 + _FEW_OUTPUTS * whole_sum**2) / (outputs + _FEW_OUTPUTS))
    # In a short sum, one product can be much larger than the typical result.
    largest = max(typical, product_size * sqrt(length + LARGEST_DEVIATION**4))
    return Tolerance(
        rtol=LAST_PLACE[dtype],
        atol=share * largest * _WORST_TO_OVERALL,
        overall=share * typical * (1 + 6 / sqrt(outputs)),
    )


def _relative_error(layer: DenseLayer, dtype: Dtype, *, half_sums: bool) -> float:
    """The root mean square error that is allowed, as a share of the outputs' size."""
    length = layer.reduction_length
    # Room for Winograd's transforms, and for several roundings at each step of a sum in f32.
    rounded_sum = 2**-24 * (128 + 2 * sqrt(length))
    # Tensor cores truncate the sum after every few products, and those errors do not cancel.
    truncated_sum = rounded_sum + 2**-24 * length / 4
    if dtype == "f32":
        return max(rounded_sum, min(truncated_sum, _BETTER_THAN_TF32))
    if dtype == "tf32":
        return _TF32_OPERANDS + truncated_sum / 3
    if layer.op == "add":
        return rounded_sum
    rounding = LAST_PLACE[dtype] / 2
    if dtype == "f16" and half_sums:
        return min(0.5, rounding * (2 + 0.6 * sqrt(length)))
    # Products, or the parts of a split sum, may be rounded to 16 bits. A longer sum may have more parts.
    return truncated_sum + rounding * min(0.8, max(0.15, 0.05 * sqrt(length)))
