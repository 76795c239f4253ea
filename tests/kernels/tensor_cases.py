"""Seeded random layers and configs with an intrinsic. Run as a module, it checks some in-process."""

import random
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tests.kernels.cases import UNSIGNED
from tilewatch.device.jobs import Job
from tilewatch.kernels.generate import plan_kernel, read_file
from tilewatch.kernels.legality import check_config
from tilewatch.kernels.tensor import DTYPES, TensorTiling, product_loops
from tilewatch.model.errors import IllegalProgram
from tilewatch.model.hardware import Limits
from tilewatch.programs import ConfigProgram
from tilewatch.workloads.dense.layer import ELEMENT_BYTES, DenseLayer
from tilewatch.workloads.dense.operands import random_operands
from tilewatch.workloads.dense.reference import DenseReference

STAND_IN = Path(__file__).with_name("tensor_stand_in.cl").read_text()
KINDS = [
    (intrinsic, dtype, layout)
    for layout in ("plain", "packed", "transposed")
    for intrinsic, dtypes in DTYPES.items()
    for dtype in dtypes
    if (intrinsic, dtype, layout) not in (("wgmma", "i8", "plain"), ("fma", "f32", "transposed"))
    and (dtype != "bf16" or layout == "plain")  # it is laid out as f16 is
]


def random_layer(draw, dtype):
    def size():
        return draw.choice((1, 3, 6, 12, 16, 24, 37, 48, 64, 80, 150))

    fields = {"name": "random", "dtype": dtype, "batch": draw.choice((1, 1, 2))}
    if draw.random() < 0.5:
        k = size() * draw.choice((1, 4))
        return DenseLayer(**fields, op="matmul", m=size(), n=size(), k=k, transpose_b=draw.random() < 0.2)
    fields |= {"height": draw.choice((1, 4, 7)), "width": draw.choice((3, 8, 11))}
    while True:
        window = {side: draw.choice((1, 2, 3)) for side in ("filter_height", "filter_width")}
        for spacing in ("stride_height", "stride_width", "dilation_height", "dilation_width"):
            window[spacing] = draw.choice((1, 1, 2))
        if draw.random() < 0.6:
            window |= {f"pad_{side}": draw.randrange(3) for side in ("top", "bottom", "left", "right")}
        with suppress(ValueError):
            return DenseLayer(**fields, op="conv2d", channels=min(size(), 64), filters=size(), **window)


def random_case(seed, limits=Limits(256, 49152)):  # noqa: B008
    draw = random.Random(seed)
    intrinsic, dtype, layout = KINDS[seed % len(KINDS)]
    signs = [*UNSIGNED, {}][(seed + seed // len(KINDS)) % 4] if dtype == "i8" else {}
    while True:
        layer = random_layer(draw, dtype).changed(**signs)
        rows, columns, reduction = product_loops(layer)
        fields = {
            "intrinsic": intrinsic,
            "workgroup": [draw.choice((32, 32, 64, 96)), draw.choice((1, 2, 3, 4, 8)), 1],
            "subgroup_tile": {rows: draw.choice((16, 16, 32)), columns: draw.choice((16, 32, 48, 64, 128))},
            "thread_tile": {reduction: draw.choice((32, 64, 96, 128, 256)) // ELEMENT_BYTES[dtype]},
            "staging_depth": draw.choice((2, 3, 4)),
            "weight_layout": layout,
            "workgroup_band": draw.choice((1, 2, 3)),
            "split_reduction": draw.choice((1, 1, 1, 3)),
            "reduction_threads": draw.choice((1, 1, 2, 3)),
        }
        with suppress(IllegalProgram):
            check_config(layer, config := ConfigProgram.parse(fields, layer), limits)
            # Most cases should go round their stages.
            if seed % 4 == 3 or TensorTiling(layer, config).steps > config.staging_depth:
                return layer, config


def stand_in_plan(layer, config, device):
    """The kernel with plain OpenCL in place of its PTX instructions. Its times mean nothing."""
    plan = plan_kernel(layer, config, device)
    assert read_file("tensor_ptx") in plan.source
    return replace(plan, source=plan.source.replace(read_file("tensor_ptx"), STAND_IN), build_options=("-w",))


def check_in_process(seeds):
    """On the real instructions where the device has them all."""
    from tilewatch.device.opencl.backend import OpenCLBackend
    from tilewatch.device.opencl.platforms import Platforms

    device = Platforms().devices()[0]
    backend, is_real = OpenCLBackend(device), device.tensor_cores == "wgmma"
    for seed in seeds:
        layer, config = random_case(seed, device.limits) if is_real else random_case(seed)
        plan = (plan_kernel if is_real else stand_in_plan)(layer, config, device)
        operands = random_operands(layer)
        outputs = backend.open(layer, operands).load(Job(layer, config, plan, str(seed))).outputs
        print(
            f"seed {seed} on {device.name}:",
            DenseReference(layer, operands).mismatch(outputs, half_sums=config.half_sums) or "right",
        )


if __name__ == "__main__":
    check_in_process(map(int, sys.argv[1:]))
