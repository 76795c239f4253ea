"""The project's own rule for CPUs."""

from heuristics.config import Choice, Config
from heuristics.layer import Layer
from heuristics.target import Target


def choose(layer: Layer, target: Target) -> Choice:
    *_, rows, columns = layer.output_loops
    tile = {rows: 4, columns: 16}
    why = "4 rows of 16 outputs stay in vector registers"
    return Choice(Config((1, 1, 1), tile, vector_width=16), "cpu.registers", why)
