import json
import random

import pytest

from heuristics.protocol import reply_to
from scripts.unseen_layers import unseen_layers
from tilewatch.config import parse_config
from tilewatch.kernels.generate import _UNROLLED_PRODUCTS
from tilewatch.kernels.legality import check_config
from tilewatch.kernels.tiling import Tiling
from tilewatch.layer import Layer
from tilewatch.target import Target

H200 = Target("gpu", {"compute_units": 132, "native_half": True, "int8_dot": True})


def choice(layer, target=H200):
    reply = reply_to(json.dumps({"layer": layer.to_json(), "target": target.request(None)}).encode())
    return parse_config(reply["config"], layer)


def windowed(op, side, channels, taps, **fields):
    shape = {"height": side, "width": side, "filter_height": taps, "filter_width": taps}
    return Layer(name=op, op=op, dtype="f32", channels=channels, **shape, **fields)


@pytest.mark.parametrize("seed", range(4))
def test_drawn_layers_get_legal_configs_on_drawn_targets(seed):
    draw = random.Random(seed)
    properties = {
        "compute_units": (1, 7, 40, 132, 304),
        "subgroup_size": (1, 6, 8, 32, 64, 128),
        "max_workgroup_threads": (1, 3, 24, 64, 100, 256, 1024),
        "shared_memory_bytes": (0, 100, 1024, 5000, 16384, 32768, 49152),
        "native_half": (False, True),
        "int8_dot": (False, True),
    }
    few_filters = windowed("conv2d", 200, 255, 3, filters=3)
    for layer in [*unseen_layers(seed, 100, 0, 10**12), *[few_filters] * 10]:
        target = Target("gpu", {name: draw.choice(values) for name, values in properties.items()})
        check_config(layer, choice(layer, target), target.limits(None))


def test_only_long_sums_with_few_outputs_take_a_second_launch():
    assert choice(windowed("conv2d", 21, 1024, 5, filters=58)).split_reduction > 1
    assert choice(windowed("conv2d", 210, 1024, 5, filters=58)).split_reduction == 1
    assert choice(windowed("conv2d", 21, 64, 5, filters=58)).split_reduction == 1


@pytest.mark.parametrize("channels", [45, 64])
@pytest.mark.parametrize("taps", range(3, 16, 2))
def test_a_depthwise_tile_stays_small_enough_to_unroll(taps, channels):
    layer = windowed("depthwise", 300, channels, taps)
    tiling = Tiling(layer, choice(layer))
    assert tiling.rows * tiling.vectors * taps**2 <= _UNROLLED_PRODUCTS["gpu"]
