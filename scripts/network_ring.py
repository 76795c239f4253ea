"""Does the timer give the verdict that a network would? A ring of copies of the weights stands for one.

The changes are all those among the rule's choice and its neighbours, on matmuls of Llama and BERT.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle, islice, permutations
from pathlib import Path
from statistics import median
from typing import NamedTuple

from scripts.tuned import first_choice
from tilewatch.device.faults import BeyondDevice
from tilewatch.device.lock import device_lock
from tilewatch.device.opencl.backend import LayerBuffers
from tilewatch.device.opencl.driver import Driver
from tilewatch.device.opencl.launching import run
from tilewatch.device.opencl.runner import plan_job
from tilewatch.device.precompile import precompile
from tilewatch.device.worker import Worker
from tilewatch.model.hardware import DeviceInfo
from tilewatch.programs import ConfigProgram
from tilewatch.programs.config import ConfigSpace
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.dense.operands import random_operands
from tilewatch.workloads.fields import layer_of

LAYERS = [
    layer_of({"op": "matmul"} | dict(zip(("name", "dtype", "batch", "m", "n", "k"), row, strict=True)))
    for row in (
        ("llama8b_decode.attention_out", "f16", 1, 1, 4096, 4096),
        ("llama8b_decode.qkv", "f16", 1, 1, 6144, 4096),
        ("llama8b_decode.context", "f16", 32, 1, 128, 2048),
        ("llama1b_decode.gate", "f16", 1, 1, 8192, 2048),
        ("llama8b_batch16.attention_out", "f16", 1, 16, 4096, 4096),
        ("llama8b_batch16_i8.attention_out", "i8", 1, 16, 4096, 4096),
        ("llama8b_prefill.attention_out", "f16", 1, 512, 4096, 4096),
        ("bert.ffn_up", "f16", 1, 128, 3072, 768),
        ("bert_i8.ffn_down", "i8", 1, 128, 768, 3072),
        ("bert_f32.ffn_down", "f32", 1, 128, 768, 3072),
    )
]
RING_BYTES = 300_000_000
_NEIGHBOURS, _REPEATS, _PAIRS, _TIMED_USES = 20, 3, 8, 40
_PLAUSIBLE = 1.5  # nobody would change to a config that is this much slower than the best


class Ratios(NamedTuple):
    """Of one change, new over old."""

    ring: float
    cold: float  # by the timer, with default settings
    warm: float


def ratios_against_ring(device: DeviceInfo, log: Path) -> list[Ratios]:
    """Each figure is the median of three timings, and the timer's come from three processes."""
    configs = {layer: _candidates(layer, device) for layer in LAYERS}
    kernels = [(layer, config) for layer in LAYERS for config in configs[layer]]
    precompile(device, kernels)
    cold: dict[tuple[DenseLayer, ConfigProgram], list[tuple[float, float]]] = defaultdict(list)
    with device_lock(device):
        with Worker(device) as worker:
            for _ in range(_REPEATS):
                worker.restart()
                for layer, config in kernels:
                    with suppress(BeyondDevice):
                        pairs = worker.pairs(layer, configs[layer][0], config, _PAIRS)
                        cold[layer, config] += pairs
        driver, changes = Driver(device), []
        for layer in LAYERS:
            ran = [config for config in configs[layer] if cold[layer, config]]
            times = {}
            for config, (ring, warm) in _ring_and_warm(driver, layer, ran).items():
                pairs = cold[layer, config]
                scale = median(old for old, _ in cold[layer, ran[0]])
                times[config] = Ratios(ring, scale * median(new / old for old, new in pairs), warm)
            with log.open("a") as lines:
                print(json.dumps({layer.name: {each.key: times[each] for each in times}}), file=lines)
            limit = _PLAUSIBLE * min(each.warm for each in times.values())
            for old, new in permutations([each for each in times.values() if each.warm < limit], 2):
                changes.append(Ratios(*(after / before for before, after in zip(old, new, strict=True))))
    return changes


def _candidates(layer: DenseLayer, device: DeviceInfo) -> list[ConfigProgram]:
    chosen = first_choice(layer, device)
    return [chosen, *ConfigSpace().neighbours(layer, chosen, device)[:_NEIGHBOURS]]


def _ring_and_warm(
    driver: Driver, layer: DenseLayer, configs: Sequence[ConfigProgram]
) -> dict[ConfigProgram, tuple[float, float]]:
    """Seconds of configs that have been checked. The timer's own way to cold weights takes no part."""
    buffers, times = LayerBuffers(driver, layer, random_operands(layer)), {}
    for config in configs:
        buffers.load(plan_job(layer, config, driver.device))
        kernel, weights, *_ = buffers.programs[config.key]
        count = RING_BYTES // sum(memory.size for memory in weights.values()) + 1
        rings = [[], [kernel]]
        samples = []
        for _ in range(_REPEATS):
            rings[0] = [kernel.on({each: each.copy() for each in weights.values()}) for _ in range(count)]
            laps = (islice(cycle(ring), 2 * len(ring) + _TIMED_USES) for ring in rings)
            seconds = (run(driver, [*lap]) for lap in laps)
            samples.append([median(each[-_TIMED_USES:]) for each in seconds])
        in_ring, warm = map(median, zip(*samples, strict=True))
        times[config] = in_ring, warm
    return times
