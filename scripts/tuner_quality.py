"""How close the tuner comes to trying every config, on layers small enough for that.

The tuner gets no seeds. Both winners are timed again, in pairs, in fresh processes.
"""

import argparse
from statistics import median

from tilewatch.commands.tuning.search import Task, search
from tilewatch.commands.tuning.turns import OneCard
from tilewatch.device.faults import BeyondDevice
from tilewatch.device.lock import device_lock
from tilewatch.device.opencl.discovery import select_device
from tilewatch.device.precompile import CompilePool
from tilewatch.device.worker import Worker
from tilewatch.kernels.space import all_configs
from tilewatch.programs import ConfigProgram
from tilewatch.programs.config import ConfigSpace
from tilewatch.workloads.dense.layer import DenseLayer

TARGET = 1.05
LAYERS = [
    DenseLayer(name="classifier", op="matmul", dtype="f32", m=1, n=1000, k=512),
    DenseLayer(name="projection", op="matmul", dtype="f32", m=4, n=256, k=512),
    DenseLayer(
        name="conv",
        op="conv2d",
        dtype="f32",
        batch=8,
        height=4,
        width=4,
        channels=128,
        filters=32,
        filter_height=3,
        filter_width=3,
    ),
    DenseLayer(
        name="depthwise",
        op="depthwise",
        dtype="f32",
        batch=32,
        height=6,
        width=6,
        channels=32,
        filter_height=3,
        filter_width=3,
    ),
]


def time_ratio(
    worker: Worker, layer: DenseLayer, baseline: ConfigProgram, config: ConfigProgram, count: int
) -> float:
    return median(seconds / base for base, seconds in worker.pairs(layer, baseline, config, count))


def exhaustive_best(worker: Worker, layer: DenseLayer, configs: list[ConfigProgram]) -> ConfigProgram:
    """Pairs every config with one yardstick, then times the ten fastest together at length."""
    yardstick = ConfigSpace().starting_points(layer, worker.device)[0]
    ratios = {}
    for config in configs:
        try:
            ratios[config] = time_ratio(worker, layer, yardstick, config, 11)
        except BeyondDevice:
            continue
    finalists = sorted(ratios, key=ratios.__getitem__)[:10]
    samples = worker.together(layer, finalists, 100)
    scores = [median(sample[side] / sample[0] for sample in samples) for side in range(len(finalists))]
    return finalists[scores.index(min(scores))]


def fresh_ratio(worker: Worker, layer: DenseLayer, baseline: ConfigProgram, config: ConfigProgram) -> float:
    ratios = []
    for _ in range(3):
        worker.restart()
        ratios.append(time_ratio(worker, layer, baseline, config, 100))
    return median(ratios)


def compare(worker: Worker, pool: CompilePool, layer: DenseLayer) -> float:
    """Prints the layer's row, and returns the tuned time over the exhaustive search's."""
    tried: set[ConfigProgram] = set()
    (tuned,) = search(OneCard(worker, pool), [Task(layer)], lambda _, attempt: tried.add(attempt.program))
    if tuned is None:
        raise SystemExit(f"no config of {layer.key} runs on this device")
    configs = [ConfigProgram.from_key(config.key) for config in all_configs(layer, worker.device)]
    pool.compile([(layer, config) for config in configs])
    best = exhaustive_best(worker, layer, configs)
    start = fresh_ratio(worker, layer, best, ConfigSpace().starting_points(layer, worker.device)[0])
    ratio = fresh_ratio(worker, layer, best, tuned.program)
    print(f"| {layer.key} | {len(tried)} of {len(configs)} | {start:.3f} | {ratio:.3f} |", flush=True)
    return ratio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="an index or part of a name")
    device = select_device(parser.parse_args().device)
    print(f"{device.name}, {device.driver}\nTimes over that of the exhaustive search's winner:\n")
    print("| DenseLayer | Configs tried | First candidate | Tuned |\n|---|---|---|---|")
    with device_lock(device), Worker(device) as worker, CompilePool(device) as pool:
        worst = max(compare(worker, pool, layer) for layer in LAYERS)
    print(f"\nWorst: {worst:.3f}; the target is at most {TARGET}.")
    return int(worst > TARGET)


if __name__ == "__main__":
    raise SystemExit(main())
