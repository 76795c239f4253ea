"""The order of trial: the vendor's parameters, then the generic ones, then a fallback."""

from collections.abc import Callable, Container

from heuristics.config import Choice
from heuristics.iree import conv, mali_table, matmul
from heuristics.iree.common import Declined
from heuristics.iree.fallback import fallback
from heuristics.iree.fallback_2021 import fallback_2021
from heuristics.layer import Layer
from heuristics.target import Target


def choose_2023(layer: Layer, target: Target, vendor: str | None = None) -> Choice:
    """`vendor` names whose parameters to use, if not the target's own."""
    if layer.op == "add":
        return fallback(layer, target)
    if layer.windowed:
        vendors = _in_turn(vendor or target.name, conv.OUTPUTS)
        return _first_answer(layer, target, conv.search_2023, vendors, fallback)
    vendors = _in_turn(vendor or target.name, matmul.PREFERENCES)
    return _first_answer(layer, target, matmul.search, vendors, fallback)


def choose_mali_2021(layer: Layer, target: Target) -> Choice:
    if layer.op == "add":
        return fallback_2021(layer, target)
    if layer.windowed:
        return _first_answer(layer, target, conv.search_2021, ["mali", "generic"], fallback_2021)
    return mali_table.look_up(layer, target)


def _in_turn(vendor: str, known: Container[str]) -> list[str]:
    return [vendor, "generic"] if vendor in known and vendor != "generic" else ["generic"]


def _first_answer(
    layer: Layer,
    target: Target,
    search: Callable[[Layer, Target, str], Choice],
    vendors: list[str],
    last_resort: Callable[[Layer, Target], Choice],
) -> Choice:
    reasons = []
    for vendor in vendors:
        try:
            return search(layer, target, vendor)
        except Declined as reason:
            reasons.append(reason)
    choice = last_resort(layer, target)
    return choice._replace(why=f"{reasons[0]}, so {choice.why}")
