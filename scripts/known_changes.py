"""Real config changes whose true effect is known: none at all, or a slowdown that was measured at length."""

import math
import random
from collections.abc import Sequence
from contextlib import suppress
from itertools import permutations
from statistics import median
from typing import NamedTuple

from scripts.dense_suites import dense_suite
from scripts.tuned import first_choice
from tilewatch.device.faults import BeyondDevice
from tilewatch.device.precompile import precompile
from tilewatch.device.worker import Worker
from tilewatch.model.errors import IllegalProgram
from tilewatch.model.hardware import DeviceInfo, Target
from tilewatch.programs import ConfigProgram
from tilewatch.programs.config import ConfigSpace
from tilewatch.workloads.dense.layer import DenseLayer

# A slowdown stands for a level only if its measured ratio is this close; for a small one, closer.
TOLERANCE = 0.01


class KnownChange(NamedTuple):
    layer: DenseLayer
    before: ConfigProgram
    after: ConfigProgram
    ratio: float


def twin(layer: DenseLayer, config: ConfigProgram, device: DeviceInfo) -> ConfigProgram:
    """Swapping y and z in the walk moves no lane while one of them has one thread, but is other source."""
    if not _has_twin(layer, config, device):
        raise ValueError(f"{layer.name} has no equally fast twin")
    return config.replace(walk_order="XZY")


def _has_twin(layer: DenseLayer, config: ConfigProgram, device: DeviceInfo) -> bool:
    if 1 in config.workgroup[1:] and config.walk_order == "XYZ":
        with suppress(IllegalProgram):
            other = config.replace(walk_order="XZY")
            other.check(layer, Target(device.kind).limits(device))
            return other.plan(layer, device) != config.plan(layer, device)
    return False


def equal_changes(device: DeviceInfo, count: int) -> list[KnownChange]:
    """On layers spread evenly over the `standard` suite, from the project's own choices."""
    shapes = list({layer.key: layer for layer in dense_suite("standard")}.values())
    chosen = [(layer, first_choice(layer, device)) for layer in shapes]
    usable = [(layer, config) for layer, config in chosen if _has_twin(layer, config, device)]
    spread = [usable[index * len(usable) // count] for index in range(count)]
    return [KnownChange(layer, config, twin(layer, config, device), 1.0) for layer, config in spread]


def arbitrary_changes(device: DeviceInfo, count: int, seed: int = 0) -> list[KnownChange]:
    """The tuner's moves from the project's own choices, on layers of `standard`. No ratio is known."""
    draw = random.Random(seed)
    shapes = list({layer.key: layer for layer in dense_suite("standard")}.values())
    chosen = [(layer, first_choice(layer, device)) for layer in draw.sample(shapes, count)]
    return [
        KnownChange(layer, config, draw.choice(ConfigSpace().neighbours(layer, config, device)), math.nan)
        for layer, config in chosen
    ]


def slowdowns(device: DeviceInfo, count: int, levels: Sequence[float]) -> dict[float, list[KnownChange]]:
    """For each level, matmuls with two configs that far apart.

    After a screening, the nearest are timed at length, in three fresh processes, for their true ratio.
    """
    pools = dict(
        (_gpu_pool if device.kind == "gpu" else _cpu_pool)(device, number) for number in range(count)
    )
    precompile(device, [(layer, config) for layer, pool in pools.items() for config in pool])
    screening = 8 if device.kind == "gpu" else 24
    nearest: dict[tuple[DenseLayer, ConfigProgram, ConfigProgram], list[float]] = {}
    with Worker(device) as worker:
        for layer, pool in pools.items():
            times = {}
            for config in pool:
                with suppress(BeyondDevice):
                    pairs = worker.pairs(layer, pool[0], config, screening)
                    times[config] = median(new / old for old, new in pairs)
            for level in levels:
                misses = {
                    pair: abs(times[pair[1]] / times[pair[0]] - level) for pair in permutations(times, 2)
                }
                nearest[layer, *min(misses, key=misses.__getitem__)] = []
        for _ in range(3):
            worker.restart()
            for change, ratios in nearest.items():
                ratios += [new / old for old, new in worker.pairs(*change, 60)]
    known = [KnownChange(*change, median(ratios)) for change, ratios in nearest.items()]
    return {level: _nearest_per_layer(known, level) for level in levels}


def _cpu_pool(_: DeviceInfo, number: int) -> tuple[DenseLayer, list[ConfigProgram]]:
    """A workgroup tile that the thread tile does not divide computes rows in vain."""
    layer = DenseLayer(name=f"matmul{number}", op="matmul", dtype="f32", m=4000, n=32, k=64 + 8 * number)
    base = {"workgroup": [1, 1, 1], "thread_tile": {"m": 4, "n": 16}}
    rows = (63, 41, 37, 33, 29, 25, 21, 13)
    return layer, [ConfigProgram.parse(base | {"workgroup_tile": {"m": size}}, layer) for size in rows]


def _gpu_pool(device: DeviceInfo, number: int) -> tuple[DenseLayer, list[ConfigProgram]]:
    """Idle rows cost a GPU little, so these are the project's own choice and the tuner's moves from it."""
    layer = DenseLayer(name=f"matmul{number}", op="matmul", dtype="f32", m=2048, n=512, k=128 + 32 * number)
    chosen = first_choice(layer, device)
    return layer, [chosen, *ConfigSpace().neighbours(layer, chosen, device)[:13]]


def _nearest_per_layer(known: Sequence[KnownChange], level: float) -> list[KnownChange]:
    # A large slowdown only has to be large.
    tolerance = (
        min(TOLERANCE, (level - 1) / 10) if level < 1.05 else TOLERANCE if level < 1.15 else level - 1.12
    )
    close = sorted(
        (c for c in known if abs(c.ratio - level) <= tolerance), key=lambda c: -abs(c.ratio - level)
    )
    return list({change.layer.name: change for change in close}.values())
