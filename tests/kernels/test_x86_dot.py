"""x86's dot products: as this processor runs them, as clang assembles them, and with C in place of VNNI."""

import re
import subprocess
from dataclasses import replace

import pytest

from tests.device.fixtures import timed_here
from tests.kernels.cases import UNSIGNED
from tests.kernels.preprocessor import DEVICES
from tests.kernels.test_outputs import WINDOW, case, image, matmul
from tests.tools import need
from tilewatch.kernels.generate import plan_kernel
from tilewatch.kernels.legality import check_config

DOT = {"x86_dot": True, "int8_dot": True}
CASES = {
    "sums that wrap while inputs are raised": case(
        matmul("i8", 4, 16, 100_000), [1, 2, 1], {"n": 16, "k": 8}, vector_width=16, **DOT
    ),
    "padding, a leftover loop and a shared reduction": case(
        image("conv2d", "i8", 20, filters=11, **WINDOW),
        [1, 2, 1],
        {"pixels": 4, "oc": 8, "ic": 8},
        vector_width=8,
        weight_layout="packed",
        split_reduction=2,
        reduction_threads=2,
        **DOT,
    ),
    "packed groups": case(
        image("conv2d", "i8", 24, filters=39, groups=3, **WINDOW),
        [2, 1, 1],
        {"pixels": 3, "oc": 8, "ic": 4},
        vector_width=4,
        weight_layout="packed",
        **DOT,
    ),
    "a packed batch": case(
        matmul("i8", 5, 37, 12, batch=3), [1, 1, 1], {"m": 2, "n": 16, "k": 4}, weight_layout="packed", **DOT
    ),
    **{
        f"groups of {channels} channels, filled up to fours": case(
            image("conv2d", "i8", 2 * channels, filters=18, groups=2, **WINDOW),
            [1, 2, 1],
            {"pixels": 3, "oc": 8, "ic": step},
            weight_layout="packed",
            split_reduction=split,
            **DOT,
        )
        for channels, step, split in ((3, 4, 1), (14, 8, 1), (21, 4, 2))
    },
    "transposed operands": case(
        matmul("i8", 7, 9, 24, batch=2, transpose_a=True, transpose_b=True),
        [1, 1, 1],
        {"m": 3, "n": 8, "k": 16},
        **DOT,
    ),
    "three channels": case(
        image("conv2d", "i8", 3, filters=20, **WINDOW),
        [1, 1, 1],
        {"pixels": 5, "oc": 16, "ic": 3},
        vector_width=8,
        x86_dot=True,
    ),
}
UNSIGNED_CASES = [
    (CASES[name][0].changed(**signs), CASES[name][1])
    for name, pairs in {
        "a packed batch": UNSIGNED,
        "sums that wrap while inputs are raised": UNSIGNED[2:],
    }.items()
    for signs in pairs
]
# As in Intel's manual. Each reads `a` and `b`, and adds to `sum`; none saturates.
IN_C = {
    "vpxord": "raised = a ^ (int)0x80808080;",
    "vpdpbusd": "for (int s = 0; s < 32; s += 8) sum += (a >> s & 255) * (b << (24 - s) >> 24);",
    "vpdpwssd": "sum += (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);",
}


def with_vnni_in_c(layer, config, device):
    plan = plan_kernel(layer, config, replace(device, vnni=True))

    def in_c(found):
        operands = dict(zip("ab", re.findall(r'"v"\((.+?)\)[,)]', found[0]), strict=True))
        return re.sub(r"\b[ab]\b", lambda name: operands[name[0]], IN_C[found[1]])

    source = re.sub(rf'__asm__\("({"|".join(IN_C)}) .*', in_c, plan.source)
    assert not re.search("|".join(IN_C), source)
    return replace(plan, source=source.replace("defined(__AVX512BW__)", "1"))


@pytest.mark.parametrize("planner", [plan_kernel, with_vnni_in_c])
def test_output_is_exact(driver, planner):
    for layer, config in (*CASES.values(), *UNSIGNED_CASES):
        check_config(layer, config, driver.device.limits)
        assert min(timed_here(driver, layer, config, planner)) > 0


def test_unsigned_operands_are_exact_without_vnni(driver):
    def without_vnni(layer, config, device):
        return plan_kernel(layer, config, replace(device, vnni=False))

    for layer, config in UNSIGNED_CASES[:2]:
        assert min(timed_here(driver, layer, config, without_vnni)) > 0


@pytest.mark.parametrize(
    ("name", "processor", "vnni", "expected"),
    [
        ("transposed operands", "skylake-avx512", True, {"vpdpbusd"}),
        ("three channels", "skylake-avx512", True, {"vpdpwssd"}),
        ("transposed operands", "skylake-avx512", False, {"vpmaddwd"}),
        ("transposed operands", "haswell", True, {"vpmaddwd"}),
        ("transposed operands", "sandybridge", True, set()),
    ],
)
def test_only_instructions_that_the_device_has_are_assembled(name, processor, vnni, expected):
    plan = plan_kernel(*CASES[name], replace(DEVICES["x86"][0], vnni=vnni))
    command = [
        need("clang"),
        "-x",
        "cl",
        "-target",
        "x86_64",
        f"-march={processor}",
        "-O0",
        "-S",
        "-o",
        "-",
        "-",
    ]
    result = subprocess.run(command, input=plan.source, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert set(re.findall(r"vpdp\w+|vpmaddwd", result.stdout)) == expected
