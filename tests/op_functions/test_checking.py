"""The tolerances of an op's outputs, and what a mismatch says."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from tilewatch import Problem
from tilewatch.workloads.op_functions import bounds_of
from tilewatch.workloads.problem_files import arrays_of
from tilewatch.workloads.reference import Reference, poisoned

VALUES = np.random.default_rng(0).standard_normal((300, 400))


def mismatch(expected, got, **bounds):
    problem = Problem(outputs=expected, **bounds)
    return Reference(problem, bounds_of(problem)).mismatch(got, half_sums=True)


def test_a_mismatch_names_the_output_the_index_both_values_and_the_tolerance():
    expected = {"y": VALUES, "sums": np.full((3, 50_000), 2, np.float32)}
    got = {"y": VALUES, "sums": expected["sums"].copy()}
    got["sums"][2, 7:9] = 2.5
    assert mismatch(expected, got, rtol={"sums": 0.01}, atol=0.125) == (
        "2 of 150000 outputs are wrong; the first, sums[2, 7], is 2.5, not 2.0 "
        "(float32, rtol 0.01, atol 0.125)"
    )
    assert mismatch(expected, got, rtol={"sums": 0.2}, atol=0.125) is None
    assert mismatch(expected, got, rtol={"y": 0.2}, atol={"y": 1})


@pytest.mark.parametrize("size", [1e-3, 1, 100])
@pytest.mark.parametrize(
    ("dtype", "passes", "fails"),
    [
        (np.float64, 1e-11, 1e-7),
        (np.float32, 1e-5, 1e-3),
        (np.float16, 1e-3, 0.03),
        (ml_dtypes.bfloat16, 4e-3, 0.1),
    ],
)
def test_the_default_follows_the_type_and_the_size_of_the_values(dtype, passes, fails, size):
    def with_error(error):
        return {"y": (size * (VALUES + error * VALUES[::-1])).astype(dtype)}

    assert mismatch(with_error(0), with_error(passes)) is None
    assert mismatch(with_error(0), with_error(fails))


def test_fp8_may_be_off_by_its_last_place():
    expected, near, far = ({"y": np.array([4, x], ml_dtypes.float8_e4m3fn)} for x in (1, 1.125, 2))
    assert mismatch(expected, near) is None
    assert "y[1], is 2, not 1" in mismatch(expected, far)


@pytest.mark.parametrize("value", [np.int8(-128), np.uint64(2**63 + 1), np.int64(2**62 + 1)])
def test_integers_are_exact_unless_the_op_says_otherwise(value):
    expected, got = {"y": np.array([value])}, {"y": np.array([value]) + 1}
    assert mismatch(expected, expected) is None
    assert mismatch(expected, got)
    assert mismatch(expected, got, atol=1) is None


def test_an_infinity_matches_only_itself():
    expected = {"y": np.array([1, -np.inf], np.float32)}
    assert mismatch(expected, expected) is None
    for wrong in ([1, np.inf], [1, -3e38], [1, np.nan], [2, -np.inf], [np.inf, -np.inf]):
        assert mismatch(expected, {"y": np.array(wrong, np.float32)})


@pytest.mark.parametrize(
    "dtype", [bool, np.uint8, np.int32, np.float16, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16]
)
def test_an_output_that_is_left_unwritten_is_wrong(dtype):
    expected = {"y": np.ones(4, dtype)}
    assert "4 of 4" in mismatch(expected, {"y": poisoned(*arrays_of(Problem(outputs=expected)).outputs)})


def test_no_tolerance_lets_zeros_pass():
    assert "all zeros" in mismatch({"y": VALUES}, {"y": 0 * VALUES}, atol=100)


def test_no_process_waits_for_ml_dtypes_before_it_meets_such_a_type():
    names = ("ops", "device.op_host", "device.opencl.backend", "commands.diff")
    code = (
        "".join(f"import tilewatch.{name}; " for name in names)
        + "import sys; sys.exit('ml_dtypes' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
