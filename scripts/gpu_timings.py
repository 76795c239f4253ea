"""Times plans of the `gpu` rule and their neighbours, for `fit_gpu_rule.py`.

Run as `python -m scripts.gpu_timings FILE`, which gains a line for each kernel. Compiling takes most of the
time, so every core takes layers of its own, and only the timing is done in turns.
"""

import argparse
import json
import os
import random
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

from filelock import FileLock

from heuristics.gpu import planners, search
from scripts import fit_gpu_rule as fitting
from scripts.dense_suites import dense_suite
from scripts.kernel_speed_peers import timer_of
from scripts.rule_score import OPERATIONS
from scripts.tuned import first_choice
from scripts.unseen_layers import unseen_layers
from tilewatch.device.bench import typical
from tilewatch.device.lock import device_lock
from tilewatch.device.opencl.backend import LayerBuffers
from tilewatch.device.opencl.discovery import select_device
from tilewatch.device.opencl.driver import Driver
from tilewatch.device.opencl.runner import plan_job
from tilewatch.model.hardware import DeviceInfo, Target
from tilewatch.programs import ConfigProgram
from tilewatch.programs.config import ConfigSpace
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.dense.reference import DenseReference

# How far each cost, and then each estimate, is moved at random so that unlike plans come first.
_COST_DOUBT, _PLAN_DOUBT = 0.3, 0.04
_TICK = 1e-7
open_driver = cache(Driver)


class LayerTimer:
    def __init__(self, driver: Driver, layer: DenseLayer, file: Path) -> None:
        self._driver, self._layer, self._file = driver, layer, file
        self._reference = DenseReference.real(layer)
        self._buffers = LayerBuffers(driver, layer, self._reference.operands, timer_of(driver))
        self._turn = FileLock(f"{file}.lock")
        self.times: dict[ConfigProgram, float] = {}

    def time(self, config: ConfigProgram) -> None:
        self.times[config] = self._seconds(config)
        row = {
            "layer": self._layer.to_json() | {"name": self._layer.name},
            "target": Target("gpu").request(self._driver.device),
            "config": config.key,
            "nanoseconds": round(self.times[config] * 1e9),
            "empty": round(timer_of(self._driver).empty_launch_seconds * 1e9),
        }
        with self._file.open("a") as lines:
            lines.write(json.dumps(row) + "\n")

    def _seconds(self, config: ConfigProgram) -> float:
        driver, layer = self._driver, self._layer
        job = plan_job(self._layer, config, driver.device)
        driver.build(job.plan.source, job.plan.build_options)  # fills the cache before its turn
        with self._turn.acquire(poll_interval=0.002):
            outputs = self._buffers.load(job).outputs
            (rough,) = self._buffers.time([config.key], "warm")
            count = max(1, min(15, int(0.002 / rough)))
            uses = self._buffers.time([config.key] * count, "cold" if layer.has_weights else "warm")
        self._buffers.drop(config.key)
        if mismatch := self._reference.mismatch(outputs, half_sums=config.half_sums):
            raise AssertionError(f"{config.key} is wrong on {self._layer.key}: {mismatch}")
        return typical(uses, _TICK)


def explore(device: DeviceInfo, file: Path, trials: int, layer: DenseLayer) -> None:
    """Most trials go to what the rule would choose with slightly other costs, and the rest to neighbours."""
    timer, draw = LayerTimer(open_driver(device), layer, file), random.Random()
    timer.time(first_choice(layer, device))
    families = planners(*fitting.rule_request(layer, Target("gpu").request(device)))
    for trial in range(trials):
        if trial < trials * 3 // 4:
            costs = fitting.CURRENT + [draw.gauss(0, _COST_DOUBT) for _ in fitting.NAMES]
            estimates = search(families, fitting.as_table(costs))
            ranked = sorted(
                estimates, key=lambda option: estimates[option] * draw.lognormvariate(0, _PLAN_DOUBT)
            )
            configs: Iterable[ConfigProgram] = (fitting.config_of(*option, layer) for option in ranked)
        else:
            around = ConfigSpace().neighbours(layer, min(timer.times, key=timer.times.__getitem__), device)
            configs = draw.sample(around, len(around))
        if untried := next((config for config in configs if config not in timer.times), None):
            timer.time(untried)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--device", help="an index or part of a name")
    parser.add_argument("--suite", help="its layers, in place of drawn ones")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--layers", type=int, default=500)
    parser.add_argument("--trials", type=int, default=15, help="for each layer")
    options = parser.parse_args()
    device = select_device(options.device)
    drawn = unseen_layers(options.seed, options.layers, *OPERATIONS["gpu"])
    layers = [
        layer for layer in (dense_suite(options.suite) if options.suite else drawn) if layer.op != "add"
    ]
    with device_lock(device), ProcessPoolExecutor(os.cpu_count(), get_context("spawn")) as processes:
        list(processes.map(partial(explore, device, options.file, options.trials), layers))


if __name__ == "__main__":
    main()
