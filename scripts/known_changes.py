"""Real config changes whose true effect is known: none at all, or a slowdown that was measured at length."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import heuristics
from tilewatch.config import Config, config_from_key, parse_config
from tilewatch.device.precompile import precompile
from tilewatch.device.worker import Worker
from tilewatch.hardware import DeviceInfo
from tilewatch.kernels.generate import plan_kernel
from tilewatch.layer import Layer
from tilewatch.suites import load_suite
from tilewatch.target import Target

# A slowdown stands for a level only if its measured ratio is this close.
TOLERANCE = 0.01


class KnownChange(NamedTuple):
    layer: Layer
    before: Config
    after: Config
    ratio: float


def own_choice(layer: Layer, device: DeviceInfo) -> Config:
    request = Target(device.kind).request(device)
    target = heuristics.Target.named(str(request.pop("name")), **request)
    fields = {key: value for key, value in layer.to_json().items() if key in heuristics.Layer._fields}
    return parse_config(heuristics.choose(heuristics.Layer(**fields), target).config.to_json(), layer)


def twin(layer: Layer, config: Config, device: DeviceInfo) -> Config:
    """Swapping y and z in the walk moves no lane while one of them has one thread, but is other source."""
    other = config.replace(walk_order="XZY")
    if 1 not in config.workgroup[1:] or plan_kernel(layer, other, device) == plan_kernel(
        layer, config, device
    ):
        raise ValueError(f"{layer.name} has no equally fast twin")
    return other


def equal_changes(device: DeviceInfo, count: int) -> list[KnownChange]:
    """On layers spread evenly over the `standard` suite, from the project's own choices."""
    shapes = list({layer.key: layer for layer in load_suite("standard")}.values())
    chosen = [(layer, own_choice(layer, device)) for layer in shapes]
    usable = [(layer, config) for layer, config in chosen if 1 in config.workgroup[1:]]
    spread = [usable[index * len(usable) // count] for index in range(count)]
    return [KnownChange(layer, config, twin(layer, config, device), 1.0) for layer, config in spread]


def slowdowns(device: DeviceInfo, count: int, levels: Sequence[float]) -> dict[float, list[KnownChange]]:
    """For each level, the matmuls that have a config that much slower.

    A workgroup tile that the thread tile does not divide computes rows in vain. The candidates are
    screened, and the nearest are timed again, at length and in three fresh processes, for their true ratio.
    """
    on_gpu = device.kind == "gpu"
    shape = {"m": 65536, "n": 128} if on_gpu else {"m": 4000, "n": 32}
    layers = [
        Layer(name=f"k{k}", op="matmul", dtype="f32", k=k, **shape) for k in range(64, 64 + 8 * count, 8)
    ]
    base = {"workgroup": [32 if on_gpu else 1, 1, 1], "thread_tile": {"m": 4, "n": 4 if on_gpu else 16}}

    def covering(rows: int) -> Config:
        return parse_config(base | {"workgroup_tile": {"m": rows}}, layers[0])

    before = covering(63)
    candidates = [covering(rows) for rows in (13, 21, 25, 29, 33, 37, 41)]
    precompile(device, [(layer, config) for layer in layers for config in (before, *candidates)])

    with Worker(device) as worker:

        def ratios(layer: Layer, after: Config, pairs: int) -> list[float]:
            return [new / old for old, new in worker.pairs(layer, before, after, pairs)]

        nearest: dict[tuple[Layer, str], list[float]] = {}
        for layer in layers:
            screened = {config.key: median(ratios(layer, config, 24)) for config in candidates}
            for level in levels:
                nearest[layer, min(screened, key=lambda key: abs(screened[key] - level))] = []
        for _ in range(3):
            worker.restart()
            for (layer, key), taken in nearest.items():
                taken += ratios(layer, config_from_key(key), 60)
    known = [
        KnownChange(layer, before, config_from_key(key), median(r)) for (layer, key), r in nearest.items()
    ]
    return {level: _nearest_per_layer(known, level) for level in levels}


def _nearest_per_layer(known: Sequence[KnownChange], level: float) -> list[KnownChange]:
    # A large slowdown only has to be large.
    tolerance = TOLERANCE if level < 1.15 else level - 1.12
    close = sorted(
        (c for c in known if abs(c.ratio - level) <= tolerance), key=lambda c: -abs(c.ratio - level)
    )
    return list({change.layer.name: change for change in close}.values())
