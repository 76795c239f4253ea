"""A regression tracker for GPU tiling heuristics."""

__version__ = "0.1.0"
