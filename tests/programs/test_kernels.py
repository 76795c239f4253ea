"""A team's kernels on real OpenCL: every part of a program, and every way in which one goes wrong."""

import pytest

from tests.device.fixtures import timed_here
from tests.programs.team import MATMUL, launch, parsed
from tilewatch.device.child import Failure
from tilewatch.device.faults import BrokenKernel
from tilewatch.device.worker import Worker
from tilewatch.workloads.dense.layer import DenseLayer

BUFFERS = "__global float *a, __global float *b, __global float *c"
# The strides are arguments, so one build serves every layout.
STRIDED = f"""
__kernel void run({BUFFERS}, int am, int ak, int bk, int bn, int cm, int cn) {{
    for (int z = 0; z < 2; z++) for (int m = 0; m < 5; m++) for (int n = 0; n < 6; n++) {{
        float sum = 0;
        for (int k = 0; k < 7; k++) sum += a[z * 35 + m * am + k * ak] * b[z * 42 + k * bk + n * bn];
        c[z * 30 + m * cm + n * cn] = sum;
    }}
    /* then */
}}"""
CONV = DenseLayer(
    name="c",
    op="conv2d",
    dtype="i8",
    height=4,
    width=5,
    channels=3,
    filters=6,
    filter_height=2,
    filter_width=4,
)
CONVOLVE = """
__kernel void run(__global char *a, __global char *b, __global int *c, int ah, int aw, int ac,
                  int bh, int bw, int bi, int bo, int ch, int cw, int cc) {
    for (int y = 0; y < 3; y++) for (int x = 0; x < 2; x++) for (int o = 0; o < 6; o++) {
        int sum = 0;
        for (int h = 0; h < 2; h++) for (int w = 0; w < 4; w++) for (int i = 0; i < 3; i++)
            sum += a[(y + h) * ah + (x + w) * aw + i * ac] * b[h * bh + w * bw + i * bi + o * bo];
        c[y * ch + x * cw + o * cc] = sum;
    }
}"""
STRIDES = {
    "matmul": {
        "input": {"mk": (7, 1), "km": (1, 5)},
        "weights": {"kn": (6, 1), "nk": (1, 7)},
        "output": {"mn": (6, 1), "nm": (1, 5)},
    },
    "conv2d": {
        "input": {"nhwc": (15, 3, 1), "nchw": (5, 1, 20)},
        "weights": {"hwio": (72, 18, 6, 1), "ohwi": (12, 3, 1, 24), "oihw": (4, 1, 8, 24)},
        "output": {"nhwc": (12, 6, 1), "nchw": (2, 1, 6)},
    },
}


def arguments(op="matmul", layouts=("mk", "kn", "mn")):
    strides = (STRIDES[op][buffer][layout] for buffer, layout in zip(STRIDES[op], layouts, strict=True))
    return [*STRIDES[op], *({"i32": stride} for each in strides for stride in each)]


@pytest.mark.parametrize(
    "layouts", ["mk kn mn", "km kn nm", "mk nk nm", "nhwc hwio nchw", "nchw ohwi nhwc", "nchw oihw nchw"]
)
def test_every_layout(driver, tmp_path, layouts):
    layer, source = (MATMUL, STRIDED) if len(layouts) == 8 else (CONV, CONVOLVE)
    program = parsed(
        tmp_path,
        launch(source, args=arguments(layer.op, layouts.split())),
        layer=layer,
        layouts=dict(zip(STRIDES[layer.op], layouts.split(), strict=True)),
    )
    assert min(timed_here(driver, layer, program)) > 0


def test_prepare_scratch_local_memory_scalars_and_several_launches(driver, tmp_path):
    scale = """
    __kernel void run(__global float *from, __global float *to, __local float *staged, float by, long first,
                      uint count) {
        staged[get_local_id(0)] = get_global_id(0) < count ? from[first + get_global_id(0)] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (get_global_id(0) < count) to[get_global_id(0)] = staged[get_local_id(0)] * by * SIGN;
    }"""

    def scaling(source, destination, by, count):
        args = [source, destination, {"local": 32}, {"f32": by}, {"i64": 0}, {"u32": count}]
        return launch(scale, args=args, options=["-DSIGN=-1"], local=[8], **{"global": [88]})

    program = parsed(
        tmp_path,
        launch(STRIDED, args=["input", "packed", "partial", *arguments()[3:]]),
        scaling("partial", "output", 0.25, 60),
        prepare=[scaling("weights", "packed", 4, 84)],
        scratch={"packed": 84 * 4, "partial": 60 * 4},
    )
    assert min(timed_here(driver, MATMUL, program)) > 0


@pytest.mark.parametrize(
    ("then", "words"),
    [
        ("c[59] += 1;", "wrong output"),
        ("c[60] = 0;", "outside the output buffer, 1 or more elements past the end"),
        ("c[-3] = 0;", "outside the output buffer, 3 or more elements before"),
        ("a[0] += 1;", "overwrote its input"),
        ('\n#include "bad.h"\n', "cl/bad.h:2:"),
        ('\n#include "fine.h"\nunknown;', "cl/run.cl:10:"),
        ('\n#include "gone.h"\n', "gone.h"),
    ],
)
def test_a_fault_is_explained(driver, tmp_path, then, words):
    files = {
        "cl/run.cl": STRIDED.replace("/* then */", then),
        "cl/bad.h": "\nundeclared;",
        "cl/fine.h": "\n\n",
    }
    program = parsed(tmp_path, launch(file="cl/run.cl", args=arguments()), files=files)
    with pytest.raises(Failure) as fault:
        timed_here(driver, MATMUL, program)
    assert words in str(fault.value)


@pytest.mark.parametrize(
    ("keys", "words"),
    [({"kernel": "gemm"}, "gemm"), ({"args": arguments()[:-1]}, "9 arguments")],
)
def test_a_launch_that_does_not_fit_its_kernel_is_explained(device, tmp_path, keys, words):
    program = parsed(tmp_path, launch(STRIDED, args=arguments()) | keys)
    with pytest.raises(BrokenKernel, match=words):
        Worker(device).rehearse(MATMUL, program)


@pytest.mark.parametrize(
    ("then", "words"),
    [("c[(long)am << 40] = 0;", "crashed"), ("while (am) *(volatile __global float *)c = 0;", "hung")],
)
def test_a_crash_or_a_hang_is_broken_and_the_next_kernel_runs(
    device, known_to_work, tmp_path, monkeypatch, then, words
):
    good, bad = (
        parsed(tmp_path, launch(STRIDED.replace("/* then */", c), args=arguments())) for c in ("", then)
    )
    if words == "hung":
        monkeypatch.setenv("TILEWATCH_KERNEL_TIMEOUT", "6")
    with Worker(device) as worker:
        with pytest.raises(BrokenKernel, match=words):
            worker.time(MATMUL, bad, 1)
        monkeypatch.undo()
        assert min(worker.time(MATMUL, good, 2)) > 0
