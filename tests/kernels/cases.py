"""Seeded random layers and legal configs, with awkward sizes. Run as a module, it checks some in-process."""

import random
import sys
from contextlib import suppress
from typing import get_args

from tilewatch.kernels.config import LaneLayout, WalkOrder, WeightLayout
from tilewatch.kernels.legality import check_config
from tilewatch.model.errors import IllegalProgram
from tilewatch.model.hardware import Limits
from tilewatch.programs import ConfigProgram
from tilewatch.workloads.dense.layer import DenseLayer

FIRST_SEED_WITH_FEATURES = 10_000
SEEDS_WITH_FEATURES = range(FIRST_SEED_WITH_FEATURES, FIRST_SEED_WITH_FEATURES + 42)
UNSIGNED = [{"unsigned_a": True}, {"unsigned_b": True}, {"unsigned_a": True, "unsigned_b": True}]
KINDS = [
    (op, dtype)
    for op in ("matmul", "conv2d", "depthwise", "conv2d", "matmul", "add", "conv2d")
    for dtype in ("f32", "f16", "i8")
]


def random_layer(draw, op, dtype):
    def size():
        return draw.choice((1, 3, 4, 7, 8, 12, 13, 16, 20, 37))

    fields = {"name": "random", "op": op, "dtype": dtype, "batch": draw.choice((1, 1, 2, 3))}
    if op == "matmul":
        return DenseLayer(**fields, m=size(), n=size(), k=size() * draw.choice((1, 4)))
    fields |= {"height": draw.choice((1, 3, 4, 7)), "width": draw.choice((1, 3, 8, 11)), "channels": size()}
    if op == "add":
        return DenseLayer(**fields)
    if op == "conv2d":
        fields["filters"] = size()
    while True:
        window = {side: draw.choice((1, 1, 2, 3)) for side in ("filter_height", "filter_width")}
        window |= {spacing: draw.choice((1, 1, 2)) for spacing in ("stride", "dilation")}
        if draw.random() < 0.6:
            window |= {f"pad_{side}": draw.randrange(3) for side in ("top", "bottom", "left", "right")}
        with suppress(ValueError):
            return DenseLayer(**fields, **window)


def with_features(draw, layer):
    """`layer` with some of the features that its op can have."""
    while True:
        options = [{"dtype": "bf16"}] if layer.dtype != "i8" else []
        if layer.op == "matmul":
            options += [{"transpose_a": True}, {"transpose_b": True}]
        if layer.filter_height:
            options += [
                {f"{name}_{axis}": draw.choice((1, 2, 3)) for axis in ("height", "width")} | {name: 1}
                for name in ("stride", "dilation")
            ]
            options.append(
                {"transposed": True}
                | {f"output_pad_{axis}": draw.randrange(2) for axis in ("height", "width")}
            )
        if layer.op == "conv2d":
            groups = draw.choice((2, 3))
            options.append(
                {"groups": groups, "channels": layer.channels * groups, "filters": layer.filters * groups}
            )
        fields = layer.to_json()
        for option in options or [{"dtype": "bf16"}]:
            if draw.random() < 0.5:
                fields |= option
        with suppress(ValueError):
            if DenseLayer(**fields).features:
                return DenseLayer(**fields)


def random_config(draw, layer):
    loops = [*layer.output_loops]
    if "oh" in loops and draw.random() < 0.4:
        loops = ["b", "pixels", "oc"]
    fields = {
        "workgroup": [draw.choice(sizes) for sizes in ((1, 2, 3, 4, 8), (1, 2, 4, 6), (1, 1, 2))],
        "thread_tile": {loop: draw.choice((1, 1, 2, 3, 5)) for loop in loops[:-1]}
        | {loops[-1]: draw.choice((1, 2, 3, 4, 8, 16))},
    }
    options = {
        "walk_order": draw.choice(get_args(WalkOrder)),
        "lane_layout": draw.choice(get_args(LaneLayout)),
        "thread_axes": draw.sample([*loops, None], 3),
        "workgroup_tile": {loop: draw.choice((1, 3, 8, 32)) for loop in draw.sample(loops, 2)},
        "vector_width": draw.choice((1, 2, 4, 8, 16)),
        "native_half": True,
        "weight_layout": draw.choice(get_args(WeightLayout)[1:]),
        "staging_depth": draw.choice((1, 2, 3)),
        "store_stage": 0,
        "weights_as_image": True,
        "int8_dot": True,
        "split_reduction": draw.choice((2, 3)),
        "reduction_threads": draw.choice((2, 3, 4)),
        "x86_dot": True,
    }
    if layer.reduction_loop:
        fields["thread_tile"][layer.reduction_loop] = draw.choice((1, 3, 4, 4, 8, 16))
    rarely_legal = ("weights_as_image", "int8_dot", "x86_dot")
    for name, value in options.items():
        if draw.random() < (0.8 if name in rarely_legal else 0.4):
            with suppress(IllegalProgram):
                check_config(layer, ConfigProgram.parse(fields | {name: value}, layer), Limits(256, 32768))
                fields[name] = value
    if layer.op == "depthwise" and "oh" in loops and not layer.transposed:
        fields["sliding_filter"] = draw.random() < 0.5
    return ConfigProgram.parse(fields, layer)


def random_case(seed):
    draw = random.Random(seed)
    layer = random_layer(draw, *KINDS[seed % len(KINDS)])
    if seed >= FIRST_SEED_WITH_FEATURES:
        layer = with_features(draw, layer)
    if seed >= FIRST_SEED_WITH_FEATURES and layer.dtype == "i8":
        layer = layer.changed(**[*UNSIGNED, {}][seed // 3 % 4])
    return layer, random_config(draw, layer)


def check_in_process(seeds):
    from tilewatch.device.bench import Bench
    from tilewatch.device.opencl.platforms import Platforms
    from tilewatch.device.opencl.runner import OpenCLRunner

    device = Platforms().devices()[0]
    bench = Bench(device, OpenCLRunner.backend)
    for seed in seeds:
        layer, config = random_case(seed)
        bench.select(layer, [config.key], "cold")
        bench.load(OpenCLRunner().job(layer, config, device), True)
        print(f"seed {seed} is right on {device.name}")


if __name__ == "__main__":
    check_in_process(map(int, sys.argv[1:]))
