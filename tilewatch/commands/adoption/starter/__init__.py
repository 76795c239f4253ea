"""Tiling heuristics. Replace the rule in `__main__.py` with your own."""

__version__ = "0.1.0"
