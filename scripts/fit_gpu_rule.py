"""Fits the costs of the `gpu` rule's estimate to timings, and writes them to `heuristics/gpu_costs.py`.

Run as `python -m scripts.fit_gpu_rule FILE`, on a file from `gpu_timings.py`.
"""

import argparse
import json
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np

import heuristics
from heuristics import gpu, gpu_costs
from heuristics.gpu_costs import COSTS
from heuristics.gpu_depthwise import DepthwisePlan, DepthwisePlanner
from heuristics.gpu_estimate import ALONE, Planner, Work
from heuristics.gpu_product import ThreadPlan, ThreadPlanner
from heuristics.gpu_tensor import TensorPlan, TensorPlanner
from tilewatch.kernels.config import SUBGROUP_THREADS
from tilewatch.programs import ConfigProgram
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.problem import Array

# Costs lie in one vector, as logarithms so that they stay positive.
NAMES = [
    (kernel, resource, kind)
    for kernel, costs in COSTS.items()
    for resource in costs
    for kind in costs[resource]
]
CURRENT = np.log([COSTS[kernel][resource][kind] for kernel, resource, kind in NAMES])
_INDEX = {name: index for index, name in enumerate(NAMES)}
_RESOURCES = [*dict.fromkeys([ALONE, *(resource for _, resource, _ in NAMES)])]
_RESOURCE_OF = np.array([_RESOURCES.index(resource) for _, resource, _ in NAMES])
# An estimate may be this far off before it counts as an outlier.
_USUAL_ERROR = 0.08
# The share of an error that is forgiven if all plans of the layer have it, as it changes no choice.
_FORGIVEN = 0.85
# Holds costs that the timings say little about near their current values.
_INERTIA = 0.003
# Longer layers weigh more: they are few, their times are precise, and models spend their time in them.
_SHORT_NANOSECONDS, _MOST_WEIGHT = 10_000, 20
_STEPS = 40


class Timed(NamedTuple):
    layer: str
    amounts: Array
    nanoseconds: float  # less one empty launch, which no config can avoid


def rule_request(layer: DenseLayer, target: Mapping[str, Any]) -> tuple[heuristics.Layer, heuristics.Target]:
    fields = {name: value for name, value in layer.to_json().items() if name in heuristics.Layer._fields}
    properties = {name: value for name, value in target.items() if name != "name"}
    return heuristics.Layer(**fields), heuristics.Target.named("gpu", **properties)


def config_of(planner: Planner[Any], plan: object, layer: DenseLayer) -> ConfigProgram:
    return ConfigProgram.parse(json.loads(json.dumps(planner.choice(plan).config.to_json())), layer)


def plan_of(
    config: ConfigProgram, planners: Sequence[Planner[Any]], layer: DenseLayer
) -> tuple[Planner[Any], Any] | None:
    """The plan that gives this config, if there is one. The rule need not consider it."""
    planner, (x, y, z) = planners[-1 if config.intrinsic else 0], config.workgroup
    slices, split = config.reduction_threads, config.split_reduction
    plan: object
    if isinstance(planner, DepthwisePlanner):
        plan = DepthwisePlan(
            config.tile("oh"), config.tile("ow"), config.tile("oc"), z, y, x, config.sliding_filter
        )
    elif isinstance(planner, TensorPlanner) and config.intrinsic:
        rows, columns, reduction = planner.product.loops
        tile = (y, x // SUBGROUP_THREADS, config.subgroup_tile[rows], config.subgroup_tile[columns])
        step_bytes = config.tile(reduction) * planner.element_bytes
        plan = TensorPlan(config.intrinsic, *tile, slices, step_bytes, config.staging_depth, split)
    elif isinstance(planner, ThreadPlanner):
        height, width, step = map(config.tile, planner.product.loops)
        plan = ThreadPlan(
            y, x, height, width, slices, step // planner.word or 1, config.staging_depth > 0, split
        )
    else:
        return None
    return (planner, plan) if config_of(planner, plan, layer) == config else None


def amounts_of(planner: Planner[Any], plan: object) -> Array:
    amounts, kernel = np.zeros(len(NAMES)), planner.kernel(plan)
    for resource, kinds in planner.work(plan).items():
        for kind, amount in kinds.items():
            amounts[_INDEX[kernel, resource, kind]] = amount
    return amounts


def as_table(costs: Array) -> dict[str, Work]:
    table: dict[str, Any] = {}
    for (kernel, resource, kind), cost in zip(NAMES, np.exp(costs), strict=True):
        table.setdefault(kernel, {}).setdefault(resource, {})[kind] = float(f"{cost:.3g}")
    return table


def _busy(amounts: Array, costs: Array) -> Array:
    return np.asarray(amounts @ (np.eye(len(_RESOURCES))[_RESOURCE_OF] * np.exp(costs)[:, None]))


def estimates(amounts: Array, costs: Array) -> Array:
    """`heuristics.gpu_estimate.nanoseconds` of each row."""
    busy = _busy(amounts, costs)
    return np.asarray(busy[:, 0] + np.linalg.norm(busy[:, 1:], axis=1))


def _slopes(amounts: Array, costs: Array) -> Array:
    """Of the logarithm of each estimate, by each cost."""
    busy = _busy(amounts, costs)
    exposed = busy / np.linalg.norm(busy[:, 1:], axis=1, keepdims=True)
    exposed[:, 0] = 1
    return np.asarray(amounts * np.exp(costs) * exposed[:, _RESOURCE_OF] / estimates(amounts, costs)[:, None])


def fit(timings: Sequence[Timed], costs: Array = CURRENT) -> Array:
    """Damped Gauss-Newton steps on relative errors. A layer's fastest plans weigh the most."""
    timings = sorted(timings, key=lambda timed: timed.layer)
    _, firsts, layers = np.unique([timed.layer for timed in timings], return_index=True, return_inverse=True)
    amounts = np.array([timed.amounts for timed in timings])
    times = np.array([timed.nanoseconds for timed in timings])
    best = np.minimum.reduceat(times, firsts)[layers]
    weights = (best / times) ** 2 * np.clip(best / _SHORT_NANOSECONDS, 1, _MOST_WEIGHT)
    shares = weights / np.add.reduceat(weights, firsts)[layers]

    def unforgiven(values: Array) -> Array:
        return np.asarray(values - _FORGIVEN * np.add.reduceat(values * shares[:, None], firsts)[layers])

    start = costs
    for _ in range(_STEPS):
        errors = unforgiven(np.log(estimates(amounts, costs) / times)[:, None])[:, 0]
        slopes = unforgiven(_slopes(amounts, costs))
        weighted = slopes.T * (weights / np.hypot(1, errors / _USUAL_ERROR))
        curvature = weighted @ slopes + 10 * _INERTIA * np.eye(len(NAMES))
        slope = weighted @ errors + _INERTIA * (costs - start)
        costs = costs - np.linalg.solve(curvature, slope).clip(-0.3, 0.3)
    return costs


def read_timings(file: Path) -> list[Timed]:
    """Those of configs that some plan gives."""
    timings = []
    for row in map(json.loads, file.read_text().splitlines()):
        layer = DenseLayer(**row["layer"])
        planners = gpu.planners(*rule_request(layer, row["target"]))
        if option := plan_of(ConfigProgram.from_key(row["config"]), planners, layer):
            timings.append(Timed(layer.key, amounts_of(*option), row["nanoseconds"] - row["empty"]))
    return timings


def score(timings: Sequence[Timed], costs: Array) -> float:
    """The speed of each layer's timed plan with the least estimate, over that of its fastest."""
    logarithms = []
    for _, group in groupby(sorted(timings, key=lambda timed: timed.layer), lambda timed: timed.layer):
        _, amounts, times = zip(*group, strict=True)
        logarithms.append(np.log(min(times) / times[estimates(np.array(amounts), costs).argmin()]))
    return float(np.exp(np.mean(logarithms)))


def as_source(costs: Array) -> str:
    lines = [f'"""{gpu_costs.__doc__}"""', "", "# fmt: off"]
    lines.append("COSTS: dict[str, dict[str, dict[str, float]]] = {")
    for kernel, resources in as_table(costs).items():
        lines.append(f'    "{kernel}": {{')
        for resource, kinds in resources.items():
            # Lines break between entries only.
            entries = " ".join(f'"{kind}": {cost:g},'.replace(" ", "~") for kind, cost in kinds.items())
            text = fill(
                f'"{resource}":~{{{entries[:-1]}}},', 110, initial_indent=" " * 8, subsequent_indent=" " * 12
            )
            lines.append(text.replace("~", " "))
        lines.append("    },")
    return "\n".join([*lines, "}", "# fmt: on", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    timings = read_timings(parser.parse_args().file)
    costs = fit(timings)
    Path(gpu_costs.__file__).write_text(as_source(costs))
    print(f"{len(timings)} timings of {len({timed.layer for timed in timings})} layers")
    print(f"Among them, the score was {score(timings, CURRENT):.3f} and is now {score(timings, costs):.3f}")


if __name__ == "__main__":
    main()
