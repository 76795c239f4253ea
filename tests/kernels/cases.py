"""Seeded random layers and legal configs, with awkward sizes. Run as a module, it checks some in-process."""

import random
import sys
from contextlib import suppress
from typing import get_args

from tilewatch.config import LaneLayout, WalkOrder, WeightLayout, parse_config
from tilewatch.errors import IllegalConfig
from tilewatch.hardware import Limits
from tilewatch.kernels.legality import check_config
from tilewatch.layer import Layer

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
        return Layer(**fields, m=size(), n=size(), k=size() * draw.choice((1, 4)))
    fields |= {"height": draw.choice((1, 3, 4, 7)), "width": draw.choice((1, 3, 8, 11)), "channels": size()}
    if op == "add":
        return Layer(**fields)
    if op == "conv2d":
        fields["filters"] = size()
    while True:
        window = {side: draw.choice((1, 1, 2, 3)) for side in ("filter_height", "filter_width")}
        window |= {spacing: draw.choice((1, 1, 2)) for spacing in ("stride", "dilation")}
        if draw.random() < 0.6:
            window |= {f"pad_{side}": draw.randrange(3) for side in ("top", "bottom", "left", "right")}
        with suppress(ValueError):
            return Layer(**fields, **window)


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
    }
    if layer.reduction_loop:
        fields["thread_tile"][layer.reduction_loop] = draw.choice((1, 3, 4, 4, 8, 16))
    rarely_legal = ("weights_as_image", "int8_dot")
    for name, value in options.items():
        if draw.random() < (0.8 if name in rarely_legal else 0.4):
            with suppress(IllegalConfig):
                check_config(layer, parse_config(fields | {name: value}, layer), Limits(256, 32768))
                fields[name] = value
    return parse_config(fields, layer)


def random_case(seed):
    draw = random.Random(seed)
    layer = random_layer(draw, *KINDS[seed % len(KINDS)])
    return layer, random_config(draw, layer)


def check_in_process(seeds):
    from tilewatch.device.bench import Bench
    from tilewatch.device.platforms import Platforms
    from tilewatch.kernels.generate import plan_kernel

    device = Platforms().devices()[0]
    bench = Bench(device)
    for seed in seeds:
        layer, config = random_case(seed)
        bench.select(layer)
        bench.load(config, plan_kernel(layer, config, device))
        print(f"seed {seed} is right on {device.name}")


if __name__ == "__main__":
    check_in_process(map(int, sys.argv[1:]))
