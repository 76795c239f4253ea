"""A tuning search goes round its layers and loads new programs at each turn. What stays loaded is bounded."""

import weakref
from types import SimpleNamespace

import pytest

from tests.kernels.preprocessor import GPU
from tilewatch.device.bench import Bench
from tilewatch.programs import ConfigProgram
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.dense.reference import DenseReference

OPEN_LAYERS = weakref.WeakSet()


class CountingLayer:
    def __init__(self, layer, operands):
        self.outputs, self.loaded = DenseReference(layer, operands).problem.outputs, {}
        OPEN_LAYERS.add(self)

    @property
    def bytes(self):
        return sum(self.loaded.values())

    def load(self, job):
        self.loaded[job.program.key] = job.bytes
        return self.outputs, 1.0, None

    def drop(self, program):
        del self.loaded[program]


def counting_backend(_):
    return SimpleNamespace(open=CountingLayer)


@pytest.mark.parametrize("weight_bytes", [0, 8 << 20])
def test_a_long_search_keeps_few_programs_and_few_weights(weight_bytes):
    OPEN_LAYERS.clear()
    bench = Bench(GPU, f"{__name__}:counting_backend")
    for step in range(1, 41):
        config = ConfigProgram(workgroup=(step, 1, 1), thread_tile={})
        for rows in range(1, 25):
            bench.select(
                DenseLayer(name="x", op="matmul", dtype="f32", m=rows, n=1, k=1), [config.key], "cold"
            )
            bench.load(SimpleNamespace(program=config, bytes=weight_bytes), False)
    assert 24 <= sum(len(layer.loaded) for layer in OPEN_LAYERS) <= 224
    assert sum(layer.bytes for layer in OPEN_LAYERS) <= 520 << 20
