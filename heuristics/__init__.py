"""Tiling heuristics: given a layer and a target, choose how its kernel is tiled and launched."""

from heuristics.config import Choice, Config, Unsupported
from heuristics.dispatch import choose
from heuristics.layer import Layer
from heuristics.target import TARGETS, Target

__version__ = "0.1.0"
__all__ = ["TARGETS", "Choice", "Config", "Layer", "Target", "Unsupported", "choose"]
