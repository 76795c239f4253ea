import json
import random

import numpy as np
import pytest

from heuristics.gpu import planners, search
from heuristics.protocol import reply_to
from scripts import fit_gpu_rule as fitting
from scripts.unseen_layers import unseen_layers
from tests.kernels.cases import random_layer, with_features
from tilewatch.kernels.config import Config
from tilewatch.kernels.generate import UNROLLED_PRODUCTS
from tilewatch.kernels.legality import check_config
from tilewatch.kernels.tiling import Tiling
from tilewatch.model.hardware import Target
from tilewatch.workloads.dense.layer import DenseLayer

WITHOUT_TENSOR_CORES = {"compute_units": 132, "native_half": True, "int8_dot": True}
H200 = Target("gpu", WITHOUT_TENSOR_CORES | {"tensor_cores": "wgmma", "tensor_shared_bytes": 232448})


def choice(layer, target=H200):
    reply = reply_to(json.dumps({"layer": layer.to_json(), "target": target.request(None)}).encode())
    return Config.parse(reply["config"], layer)


def windowed(op, side, channels, taps, **fields):
    shape = {"height": side, "width": side, "filter_height": taps, "filter_width": taps}
    return DenseLayer(name=op, op=op, dtype="f32", channels=channels, **shape, **fields)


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
        "tensor_cores": ("none", "mma", "wgmma"),
        "tensor_shared_bytes": (0, 0, 101376, 232448),
    }
    few_filters = windowed("conv2d", 200, 255, 3, filters=3)
    kinds = [(op, dtype) for op in ("matmul", "conv2d", "depthwise") for dtype in ("f32", "f16", "i8")]
    odd_ones = [with_features(draw, random_layer(draw, *kind)) for kind in kinds * 6]
    for layer in [*unseen_layers(seed, 60, 0, 10**12), *odd_ones, *[few_filters] * 10]:
        target = Target("gpu", {name: draw.choice(values) for name, values in properties.items()})
        check_config(layer, choice(layer, target), target.limits(None))


@pytest.mark.parametrize("dtype", ["f32", "tf32", "f16", "i8"])
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("second", [{"batch": 12}, {"activation_b": True}])
def test_attention_gets_a_legal_config_that_packs_nothing(dtype, transpose_b, second):
    layer = DenseLayer(
        name="scores", op="matmul", dtype=dtype, m=512, n=512, k=64, transpose_b=transpose_b, **second
    )
    for target in (H200, Target("cpu")):
        check_config(layer, config := choice(layer, target), target.limits(None))
        assert config.weight_layout == "plain"


def test_only_long_sums_with_few_outputs_take_a_second_launch():
    assert choice(windowed("conv2d", 21, 1024, 5, filters=58)).split_reduction > 1
    assert choice(windowed("conv2d", 210, 1024, 5, filters=58)).split_reduction == 1
    assert choice(windowed("conv2d", 21, 64, 5, filters=58)).split_reduction == 1


@pytest.mark.parametrize(
    ("dtype", "tensor_cores", "intrinsic"),
    [
        ("i8", "wgmma", "wgmma"),
        ("bf16", "wgmma", "wgmma"),
        ("f16", "mma", "mma"),
        ("f32", "mma", "fma"),
        ("tf32", "wgmma", "fma"),
        ("f16", "none", None),
    ],
)
def test_a_large_product_gets_the_newest_intrinsic(dtype, tensor_cores, intrinsic):
    layer = DenseLayer(name="large", op="matmul", dtype=dtype, m=512, n=4096, k=4096)
    assert (
        choice(layer, Target("gpu", H200.overrides | {"tensor_cores": tensor_cores})).intrinsic == intrinsic
    )


@pytest.mark.parametrize("channels", [45, 64])
@pytest.mark.parametrize("taps", [3, 7, 11, 15, 31, 65])
def test_a_depthwise_tile_unrolls_at_least_a_row_of_its_filter(taps, channels):
    layer = windowed("depthwise", 300, channels, taps)
    config = choice(layer)
    tiling = Tiling(layer, config)
    assert tiling.rows * tiling.vectors * taps <= UNROLLED_PRODUCTS["gpu"]
    assert config.sliding_filter or tiling.rows * tiling.vectors == 1


def test_the_fit_finds_the_costs_behind_timings():
    draw = np.random.default_rng(0)
    true = fitting.CURRENT + draw.normal(0, 0.5, len(fitting.NAMES))
    timings = []
    for layer in unseen_layers(0, 31, 10**7, 10**10):
        if layer.op != "add":
            estimates = search(
                planners(*fitting.rule_request(layer, H200.request(None))), fitting.as_table(true)
            )
            for option, time in [*estimates.items()][::4]:
                timings.append(fitting.Timed(layer.key, fitting.amounts_of(*option), time))
    amounts, times = np.array([timed.amounts for timed in timings]), [timed.nanoseconds for timed in timings]
    assert fitting.estimates(amounts, fitting.CURRENT) != pytest.approx(times, rel=0.3)
    assert fitting.estimates(amounts, fitting.fit(timings)) == pytest.approx(times, rel=0.05)
