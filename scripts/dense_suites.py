"""Suites for the scripts that study the bundled kernels, which run only the built-in ops."""

from collections.abc import Iterable

from tilewatch.programs.config import dense
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.suites import load_suite


def dense_layers(layers: Iterable[Layer]) -> tuple[DenseLayer, ...]:
    return tuple(map(dense, layers))


def dense_suite(name: str) -> tuple[DenseLayer, ...]:
    return dense_layers(load_suite(name))
