"""Where a timed use finds its weights. The speed that this costs is measured by scripts/accuracy.py."""

from dataclasses import replace

import numpy as np
import pytest

from tests.kernels.preprocessor import GPU
from tilewatch.device.bench import Bench
from tilewatch.device.opencl.backend import LayerBuffers
from tilewatch.device.opencl.launching import run
from tilewatch.device.opencl.memory import Memory
from tilewatch.device.opencl.runner import OpenCLRunner, plan_job
from tilewatch.device.opencl.timer import Timed, Timer, sweep_bytes
from tilewatch.programs import ConfigProgram
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.dense.reference import DenseReference
from tilewatch.workloads.plan import InOrder, Launch, Plan

MATMUL = DenseLayer(name="product", op="matmul", dtype="f32", m=9, n=20, k=32)
MIB = 1 << 20


def config(layer=MATMUL, **fields):
    return ConfigProgram.parse({"workgroup": [2, 1, 1], "thread_tile": {"n": 4, "k": 4}, **fields}, layer)


PLAIN, PACKED = config(), config(weight_layout="packed")
IMAGE = config(weight_layout="transposed", weights_as_image=True)


def loaded(driver, *configs):
    """With little memory, so that a sweep is short."""
    timer, reference = Timer(driver), DenseReference.real(MATMUL)
    timer._sweep_bytes = 1 << 17
    buffers = LayerBuffers(driver, MATMUL, reference.operands, timer)
    for each in configs:
        buffers.load(plan_job(MATMUL, each, driver.device))
    return timer, reference, [Timed(*buffers.programs[each.key][:2]) for each in configs]


def test_an_x86_cpu_flushes_the_weights_before_each_use(driver):
    timer, _, uses = loaded(driver, PLAIN, PACKED)
    if not timer.can_flush:
        pytest.skip("this CPU is no x86")
    steps = [*timer.steps(uses * 2)]
    assert [timed for _, timed in steps] == [False, True] * 4
    for (flush, _), (kernel, _) in zip(steps[::2], steps[1::2], strict=True):
        assert flush.memory["data"] is kernel.memory["weights"]


@pytest.mark.parametrize("configs", [(PLAIN, PLAIN), (PLAIN, PACKED), (PLAIN, IMAGE)])
def test_in_a_lap_no_timed_use_reads_what_has_been_read_since_the_sweep(driver, configs):
    timer, reference, uses = loaded(driver, *configs)
    timer.can_flush = False
    sweeps, read, warmed = 0, set(), set()
    for use, timed in timer.steps(uses * 10):
        if use.plan.launches[0].kernel == "sweep":
            sweeps, read, warmed = sweeps + 1, set(), set()
        elif not timed:
            warmed.add(id(use.plan))
            read |= set(use.memory.values())
        else:
            assert sweeps and id(use.plan) in warmed
            weights = {memory for name, memory in use.memory.items() if name.startswith("weights")}
            assert weights and read.isdisjoint(weights)
            read |= weights
            output = Memory.of(driver, np.zeros_like(reference.expected))
            run(driver, [use.on({use.memory["output"]: output})])
            assert reference.mismatch({"output": output.read().view(np.float32)}, half_sums=False) is None
    assert 1 < sweeps < 20
    assert len(timer.time(uses * 10)) == 20


@pytest.mark.parametrize(
    ("kind", "memory", "reported", "true"),
    [
        ("gpu", 192 << 10, 4, 256),
        ("gpu", 80 << 10, 4, 50),
        ("gpu", 8 << 10, 0, 24),
        ("cpu", 64 << 10, 300, 300),
    ],
)
def test_a_sweep_is_several_times_the_last_cache_whatever_is_reported(kind, memory, reported, true):
    device = replace(GPU, kind=kind, memory_bytes=memory * MIB)
    assert 5 * true * MIB <= sweep_bytes(device, reported * MIB) <= device.memory_bytes / 8


def test_what_prepare_packed_counts_as_weights():
    def launch(*arguments):
        return (Launch("run", (1,), (), arguments),)

    plan = Plan(
        "",
        launch("input", "packed", "sums", "output"),
        prepare=launch("weights", "staging", "packed"),
        buffers={name: InOrder(name) for name in ("input", "weights")},
    )
    assert plan.weight_arguments(MATMUL) == ["packed"]


@pytest.mark.parametrize(
    ("cache", "activation", "goes_cold"),
    [("cold", False, True), ("cold", True, False), ("warm", False, False)],
)
def test_only_weights_go_cold_and_only_if_asked(driver, monkeypatch, cache, activation, goes_cold):
    cold_uses, steps = [], Timer.steps
    monkeypatch.setattr(Timer, "steps", lambda timer, uses: cold_uses.extend(uses) or steps(timer, uses))
    layer = DenseLayer(**MATMUL.to_json() | {"activation_b": activation})
    bench = Bench(driver.device, OpenCLRunner.backend)
    bench.select(layer, [PLAIN.key], cache)
    bench.load(plan_job(layer, PLAIN, driver.device), False)
    assert len(bench.sample([PLAIN.key], 2)) == 2
    assert bool(cold_uses) == goes_cold
