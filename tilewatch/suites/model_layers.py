"""What reading a model gives: its layers, and the work that is not among them."""

from dataclasses import dataclass

from tilewatch.layer import Layer


@dataclass(frozen=True)
class Skipped:
    node: str
    op: str
    reason: str


@dataclass(frozen=True)
class ModelLayers:
    layers: tuple[Layer, ...]
    skipped: tuple[Skipped, ...] = ()
