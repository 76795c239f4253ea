"""The project's own rule for GPUs."""

from heuristics.config import Choice, Config
from heuristics.layer import Layer
from heuristics.target import Target


def choose(layer: Layer, target: Target) -> Choice:
    *_, rows, columns = layer.output_loops
    why = "4x4 outputs per thread, with neighbouring threads on neighbouring columns"
    return Choice(Config((16, 4, 1), {rows: 4, columns: 4}), "gpu.registers", why)
