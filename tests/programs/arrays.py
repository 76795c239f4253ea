"""A small op with named arrays, and launches that take them in every form."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tilewatch.programs import OpenCLProgram
from tilewatch.programs.tree import TreeFiles
from tilewatch.workloads.op_layer import Made, OpLayer
from tilewatch.workloads.problem import Bound, Problem
from tilewatch.workloads.problem_files import arrays_of

X, GAIN = np.random.default_rng(0).standard_normal((2, 8, 4, 4), np.float32)
SCALE = Problem(inputs={"x": X}, weights={"gain": GAIN}, outputs={"y": X * GAIN})
IN_PLACE = replace(SCALE, outputs={"x": X * GAIN})

# Each kernel multiplies 32 texels. Its name has a letter for each argument: a buffer, a 1D or a 2D image.
_READS = {
    "b": ("global float4 *{}", "{}[i]"),
    "1": ("read_only image1d_buffer_t {}", "read_imagef({}, i)"),
    "2": ("read_only image2d_t {}", "read_imagef({}, (int2)(i % 4, i / 4))"),
}
_WRITES = {
    "b": ("global float4 *c", "c[i] = product"),
    "1": ("write_only image1d_buffer_t c", "write_imagef(c, i, product)"),
    "2": ("write_only image2d_t c", "write_imagef(c, (int2)(i % 4, i / 4), product)"),
}
_STATEFUL = {
    "past_output": "c[i] = product; c[32 + i] = 0;",
    "past_scratch": "c[i] = product; if (!i) state[33].y = 0;",
    "before_scratch": "c[i] = product; if (!i) state[-1].w = 0;",
    "past_scratch_later": "c[i] = product; if (state[i].x) state[32 + i] = 0; state[i] = 1;",
    "remember": "if (!state[i].x) state[i] = product; c[i] = state[i];",
    "if_poisoned": "if (isnan(c[i].x)) c[i] = product;",
    "pack_lazily": "if (!state[i].x) state[i] = b[i]; c[i] = a[i] * state[i];",
    "optional": "c[i] = state ? 0 : product;",
}
SOURCE = "".join(
    f"kernel void times_{a}{b}{c}({_READS[a][0].format('a')}, {_READS[b][0].format('b')}, {_WRITES[c][0]}) "
    f"{{ int i = get_global_id(0); float4 product = {_READS[a][1].format('a')} * {_READS[b][1].format('b')}; "
    f"{_WRITES[c][1]}; }}\n"
    for a, b, c in ("bbb", "111", "222", "b1b", "b2b", "2bb", "bb2")
) + "".join(
    f"kernel void {name}(global float4 *a, global float4 *b, global float4 *c, global float4 *state) "
    f"{{ int i = get_global_id(0); float4 product = a[i] * b[i]; {body} }}\n"
    for name, body in _STATEFUL.items()
)
SOURCE += "kernel void ones(global float4 *c) { c[get_global_id(0)] = 1; }\n"


def launch(kernel, *args, source=SOURCE, **keys):
    return {"source": source, "kernel": kernel, "global": [32], "args": [*args], **keys}


def times(forms, *names):
    shapes = {"1": {"width": 32}, "2": {"width": 4, "height": 8}}
    args = (
        {"image": name, **shapes[form]} if form in shapes else name
        for form, name in zip(forms, names, strict=True)
    )
    return launch(f"times_{forms}", *args)


def layer_of(problem):
    bounds = tuple(Bound(name, None, None) for name in problem.outputs)
    return OpLayer(name="layer", op="op", fields=(), stated=(), made=Made(arrays_of(problem), "", bounds, 0))


def parsed(layer, *launches, **keys):
    return OpenCLProgram.parse({"launches": [*launches], **keys}, layer, TreeFiles(Path(__file__).parent))
