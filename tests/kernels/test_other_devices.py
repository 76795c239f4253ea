"""Paths for devices that no test machine has, compiled by clang as those devices' drivers would."""

import re
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from tests.device.fixtures import timed_here
from tests.kernels.cases import UNSIGNED, random_case
from tests.kernels.preprocessor import DEVICES, PACKED_DOT, tokens
from tests.tools import need
from tilewatch import kernels
from tilewatch.kernels.generate import plan_kernel
from tilewatch.programs import ConfigProgram
from tilewatch.workloads.dense.layer import DenseLayer

ARM_DOT = "cl_arm_integer_dot_product_int8"
TARGETS = {
    "khronos": ["-target", "spir64"],
    "arm": ["-target", "spir64", f"-D{ARM_DOT}"],
    "nvidia": ["-target", "nvptx64-nvidia-nvcl"],
}


def paths(layer, config):
    """What selects among the device-specific parts of a kernel."""
    switches = (config.native_half, config.int8_dot, config.weights_as_image, bool(config.staging_depth))
    return layer.dtype, *switches, config.vector(layer) > 1, config.split_reduction > 1


CASES = [*{paths(*case): case for case in map(random_case, range(1000))}.values()]
PARTICULAR = [case for case in CASES if case[1].native_half or case[1].int8_dot or case[1].weights_as_image]
MATMUL = DenseLayer(name="matmul", op="matmul", dtype="i8", m=4, n=4, k=8)
DOT = ConfigProgram.parse({"workgroup": [1, 1, 1], "thread_tile": {"n": 4, "k": 4}, "int8_dot": True}, MATMUL)

# The extensions' dot products, after their specifications.
DOTS_IN_C = f"""
#define {PACKED_DOT} 1
#define DOT(a, b) ({{ const int4 p = convert_int4(a) * convert_int4(b); p.x + p.y + p.z + p.w; }})
#undef arm_dot
#define arm_dot DOT
#define dot_4x8packed_us_int(a, b) DOT(as_uchar4(a), as_char4(b))
#define dot_4x8packed_su_int(a, b) DOT(as_char4(a), as_uchar4(b))
#define dot_4x8packed_uu_uint(a, b) DOT(as_uchar4(a), as_uchar4(b))
"""


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """LLVM's assembly. As in a driver, the language is OpenCL C 1.2 unless the options say otherwise."""

    def clang(device, options, source, *arguments):
        command = [need("clang"), "-x", "cl", "-cl-std=CL1.2", *options, *TARGETS[device], "-O0"]
        command += ["-cl-no-stdinc", "-S", *arguments]
        return subprocess.run(command, input=source, capture_output=True, text=True)

    @cache
    def header(device, options, prologue):
        """Only this one declares the built-in functions of every extension. It is slow to parse."""
        path = tmp_path_factory.mktemp("header") / "built_ins.h"
        path.write_text(f"{prologue}#include <opencl-c.h>\n")
        result = clang(device, options, "", "-Xclang", "-emit-pch", "-o", f"{path}.pch", path)
        assert result.returncode == 0, result.stderr
        return f"{path}.pch"

    def assembly(layer, config, device, prologue=""):
        plan = plan_kernel(layer, config, DEVICES[device][0])
        arguments = ["-include-pch", header(device, plan.build_options, prologue), "-emit-llvm", "-o-", "-"]
        result = clang(device, plan.build_options, plan.source, *arguments)
        assert result.returncode == 0, f"{layer.key} {config.key}\n{result.stderr}"
        return result.stdout

    return assembly


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        ("khronos", ["dot_4x8packed_ss_int", "x half>", "read_imagef"]),
        ("arm", ["arm_dot"]),
        ("nvidia", ["dp4a.s32.s32", "fma.rn.f16x2", "fma.rn.f16 ", "cvt.rn.f16.f32"]),
    ],
)
def test_every_path_of_a_device_compiles(compiled, device, expected):
    cases = [case for case in PARTICULAR if device != "arm" or case[1].int8_dot]
    code = "".join(compiled(layer, config, device) for layer, config in cases)
    assert [name for name in expected if name not in code] == []


@pytest.mark.parametrize("signs", UNSIGNED, ids="+".join)
def test_every_dot_product_takes_unsigned_operands(compiled, driver, signs):
    layer = MATMUL.changed(**signs)
    a, b = ("u" if flag else "s" for flag in (layer.unsigned_a, layer.unsigned_b))
    assert f"dp4a.{a}32.{b}32" in compiled(layer, DOT, "nvidia")
    for device, function in (("arm", "arm_dot"), ("khronos", f"dot_4x8packed_{a}{b}_")):
        assert function in compiled(layer, DOT, device)
        plan = plan_kernel(layer, DOT, DEVICES[device][0])
        plan = replace(plan, source=DOTS_IN_C + plan.source, build_options=("-w",))
        assert min(timed_here(driver, layer, DOT, lambda *_, plan=plan: plan)) > 0


def test_a_driver_without_the_packed_dot_product_multiplies_by_shifts(compiled):
    prologue = f"#include <opencl-c-base.h>\n#undef {PACKED_DOT}\n"
    assert "dot_4x8packed" not in compiled(MATMUL, DOT, "khronos", prologue)


def test_no_kernel_uses_a_reserved_word():
    """Clang accepts these, and stricter compilers do not. OpenCL C 1.2, section 6.1.4."""
    reserved = r"(bool\d+|quad\d*|complex|imaginary|(float|double)\d+x\d+|u?long long|long double)"
    for path in Path(kernels.__file__).parent.glob("cl/*.cl"):
        code = re.sub(r"//.*", "", path.read_text())
        assert not re.search(rf"\b{reserved}\b", code), path.name


def test_samplers_are_declared_outside_functions():
    layer, config = next(case for case in CASES if case[1].weights_as_image)
    words = tokens(plan_kernel(layer, config, DEVICES["khronos"][0]).source, [])
    before = words[: words.index("sampler_t")]
    assert before.count("{") == before.count("}")
