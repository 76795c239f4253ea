"""What a kernel is once its macros are expanded. Run as a module, it pins today's kernels in the fixture."""

import hashlib
import json
import re
import subprocess
from dataclasses import astuple, replace
from pathlib import Path

from tests.tools import need
from tilewatch.kernels.generate import plan_kernel
from tilewatch.model.files import digest
from tilewatch.model.hardware import DeviceInfo
from tilewatch.programs import ConfigProgram
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.dense.operands import random_operands

PINNED = Path(__file__).parents[1] / "fixtures" / "released-kernels.jsonl"
GPU = DeviceInfo("", "", "", "", "gpu", 64, 1, 32, 1024, 49152, 2**32, 2**33, 8192, 8192, False, "none", 1)
PACKED_DOT = "__opencl_c_integer_dot_product_input_4x8bit_packed"
# Each with the macros that its compiler defines.
DEVICES = {
    "x86": (
        replace(GPU, kind="cpu", vector_width=16, vnni=True),
        ["-D__AVX2__", "-D__AVX512BW__", "-D__F16C__"],
    ),
    "other cpu": (replace(GPU, kind="cpu", vector_width=4), []),
    "nvidia": (replace(GPU, platform="NVIDIA CUDA", native_half=True, int8_dot="nvidia"), []),
    "khronos": (replace(GPU, native_half=True, int8_dot="khronos"), [f"-D{PACKED_DOT}"]),
    "arm": (replace(GPU, native_half=True, int8_dot="arm"), []),
}


def tokens(source, macros):
    command = [need("clang"), "-E", "-P", "-undef", "-w", "-x", "c", *macros, "-"]
    text = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    return re.findall(r"\w+|\S", text)


def fingerprint(case):
    layer = DenseLayer(**case["layer"])
    config = ConfigProgram.parse(case["config"], layer)
    device, macros = DEVICES[case["device"]]
    plan, operands = plan_kernel(layer, config, device), random_operands(layer)
    data = b"".join(plan.buffers[name].contents(layer, operands).tobytes() for name in ("input", "weights"))
    return {
        "source": digest(tokens(plan.source, macros)),
        "launch": digest(
            [(*astuple(launch)[:3], launch.buffers) for launch in plan.launches], plan.scratch_bytes
        ),
        "options": list(plan.build_options),
        "data": hashlib.sha256(data).hexdigest()[:16],
    }


def pinned_cases():
    return [json.loads(line) for line in PINNED.read_text().splitlines()]


if __name__ == "__main__":
    PINNED.write_text("".join(json.dumps(case | {"is": fingerprint(case)}) + "\n" for case in pinned_cases()))
