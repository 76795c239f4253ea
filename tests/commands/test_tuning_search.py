"""The search's logic on a made-up landscape with a fake clock, and one short search on OpenCL."""

import math
import random
from collections import Counter

import pytest

from tilewatch.commands.tuning.search import Task, search
from tilewatch.commands.tuning.turns import OneCard
from tilewatch.device.faults import BrokenKernel
from tilewatch.device.opencl.discovery import select_device
from tilewatch.device.precompile import CompilePool
from tilewatch.device.worker import Worker
from tilewatch.kernels.config import Config
from tilewatch.kernels.space import all_configs, starting_configs
from tilewatch.workloads.dense.layer import DenseLayer

LAYERS = [DenseLayer(name=f"l{m}", op="matmul", dtype="f32", m=m, n=64, k=64) for m in (48, 56, 64)]
LAYER = LAYERS[0]
SLOW_SEED = Config.parse({"workgroup": [16, 16, 1], "thread_tile": {}}, LAYER)


def true_seconds(config):
    distance = abs(math.log(config.tile("m") / 3)) + abs(math.log(config.tile("n") / 32))
    return 1 + distance + 0.2 * (config.weight_layout != "plain") + 0.1 * (config.tile("k") > 1)


class FakeDevice:
    """Worker, pool and clock in one. Its speed wanders by a factor of two between calls."""

    size = 2

    def __init__(self, device, seed=0, broken=()):
        self.device, self.broken, self.noise = device, broken, random.Random(seed)
        self.now, self.samples, self.batches, self.trials = 0.0, Counter(), [], []

    def compile(self, kernels, deadline):
        self.batches.append(kernels)
        self.now += len(kernels)

    def together(self, layer, configs, count):
        for config in configs:
            if config in self.broken:
                raise BrokenKernel(config, "wrong output")
            self.samples[config] += count
        speed = self.noise.uniform(1, 2)
        return [
            tuple(true_seconds(config) * speed * self.noise.lognormvariate(0, 0.05) for config in configs)
            for _ in range(count)
        ]

    def time(self, layer, config, count):
        return [seconds for (seconds,) in self.together(layer, [config], count)]

    def search(self, tasks, deadline=None):
        def clock():
            return self.now

        card = OneCard(self, self, clock)
        return search(card, tasks, lambda _, trial: self.trials.append(trial), deadline, clock=clock)


@pytest.fixture(scope="module")
def device():
    return select_device("pocl")


@pytest.mark.parametrize("seed", range(5))
def test_it_finds_the_optimum_through_noise_without_trying_everything(device, seed):
    fake, everything = FakeDevice(device, seed), list(all_configs(LAYER, device))
    (best,) = fake.search([Task(LAYER)])
    assert true_seconds(best.program) == min(map(true_seconds, everything))
    assert len(fake.samples) < len(everything) / 2


def test_a_slow_seed_is_tried_with_one_sample(device):
    fake = FakeDevice(device)
    fake.search([Task(LAYER, seeds=[starting_configs(LAYER, device)[0], SLOW_SEED])])
    assert fake.samples[SLOW_SEED] == 1


def test_a_search_resumes_and_then_stays_finished(device):
    first, second, third = (FakeDevice(device) for _ in range(3))
    first.search([Task(LAYER)], deadline=10)
    (best,) = second.search([Task(LAYER, known=first.trials)])
    compiled = {config for batch in second.batches for _, config in batch}
    assert first.trials and compiled and not compiled & {trial.program for trial in first.trials}
    assert third.search([Task(LAYER, known=first.trials + second.trials)]) == [best]
    assert not third.samples


def test_a_leader_that_breaks_loses_the_lead(device):
    first = FakeDevice(device)
    (old,) = first.search([Task(LAYER)], deadline=10)
    second = FakeDevice(device, broken=[old.program])
    (new,) = second.search([Task(LAYER, known=first.trials)])
    assert [(trial.program, trial.fault) for trial in second.trials if trial.fault] == [
        (old.program, "wrong output")
    ]
    assert new.program != old.program


def test_no_best_without_time_or_without_a_working_config(device):
    assert FakeDevice(device).search([Task(LAYER)], deadline=0) == [None]
    assert FakeDevice(device, broken=starting_configs(LAYER, device)).search([Task(LAYER)]) == [None]


def test_layers_share_a_short_budget_and_fill_batches_together(device):
    fake = FakeDevice(device)
    fake.size = 16
    assert all(fake.search([Task(layer) for layer in LAYERS], deadline=20))
    assert {layer for layer, _ in fake.batches[0]} == set(LAYERS)


def test_on_opencl(device):
    layer = DenseLayer(name="tiny", op="add", dtype="f32", height=1, width=2, channels=2)
    trials = []
    with Worker(device) as worker, CompilePool(device) as pool:
        (best,) = search(
            OneCard(worker, pool), [Task(layer)], lambda _, trial: trials.append(trial), patience=0
        )
    assert best in trials and len(trials) > 1 and not any(trial.fault for trial in trials)
