"""What the speed benchmarks share: their options, the built-in rule's choice, and a search that resumes."""

import argparse
import json
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean

from heuristics.protocol import reply_to
from tilewatch.commands.tuning.search import Task, search
from tilewatch.commands.tuning.turns import OneCard
from tilewatch.device.precompile import CompilePool
from tilewatch.device.worker import Worker
from tilewatch.model.hardware import DeviceInfo, Target
from tilewatch.programs import ConfigProgram
from tilewatch.workloads.dense.layer import DenseLayer


def option_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", help="an index or part of a name")
    parser.add_argument("--budget", type=float, default=600, help="seconds to search; 0 only measures")
    parser.add_argument("--winners", type=Path, help="a JSON file of best configs, to start from and update")
    return parser


def first_choice(layer: DenseLayer, device: DeviceInfo) -> ConfigProgram:
    request = {"layer": layer.to_json(), "target": Target(device.kind).request(device)}
    return ConfigProgram.parse(reply_to(json.dumps(request).encode())["config"], layer)


def tune(
    worker: Worker, layers: Sequence[DenseLayer], budget: float, file: Path | None
) -> dict[DenseLayer, ConfigProgram]:
    """The best known config of each layer: the search's, else the file's, else the rule's."""
    saved = json.loads(file.read_text()) if file and file.exists() else {}
    chosen = {layer: first_choice(layer, worker.device) for layer in layers}
    best = chosen | {
        layer: ConfigProgram.from_key(saved[layer.key]) for layer in layers if layer.key in saved
    }
    if budget:
        tasks = [Task(layer, [best[layer], chosen[layer]]) for layer in layers]
        attempts: list[object] = []
        with CompilePool(worker.device) as pool:
            found = search(
                OneCard(worker, pool),
                tasks,
                lambda _, attempt: attempts.append(attempt),
                time.monotonic() + budget,
            )
        best |= {layer: attempt.program for layer, attempt in zip(layers, found, strict=True) if attempt}
        print(f"{len(attempts)} trials on {len(layers)} layers in at most {budget:.0f} s", flush=True)
    if file:
        file.write_text(
            json.dumps(saved | {layer.key: config.key for layer, config in best.items()}, indent=1)
        )
    return best


def summary(ratios: Iterable[tuple[float, str]]) -> tuple[float, float, str]:
    """The geometric mean of (ratio, layer name) pairs, and the worst of them."""
    ordered = sorted(ratios)
    return geometric_mean(ratio for ratio, _ in ordered), *ordered[0]
