"""Reads the files in cases/, and puts requests to a copy of the heuristics through the protocol."""

import json
import subprocess
import sys
from pathlib import Path

from tilewatch.kernels.config import Config
from tilewatch.workloads.dense.layer import DenseLayer

ROOT = Path(__file__).parents[2]


def read_cases(name):
    lines = (Path(__file__).parent / "cases" / f"{name}.txt").read_text().splitlines()
    return [[_fields(cell) for cell in line.split("|")] for line in lines]


def _fields(cell):
    return {key: _value(text) for key, text in (pair.split("=") for pair in cell.split())}


def _value(text):
    if text[0].isdigit():
        return tuple(map(int, text.split("x"))) if "x" in text else int(text)
    return {"true": True, "false": False, "null": None}.get(text, text)


def ask(requests, tree=ROOT):
    lines = "".join(f"{json.dumps(request)}\n" for request in requests)
    command = [sys.executable, "-B", "-m", "heuristics"]
    output = subprocess.run(command, cwd=tree, input=lines, capture_output=True, text=True, check=True)
    return [json.loads(line) for line in output.stdout.splitlines()]


def mismatches(name, tree=ROOT):
    """The cases of one file that the heuristics in `tree` answer differently, with their answers."""
    cases = read_cases(name)
    replies = ask([{"target": target, "layer": layer} for target, layer, _ in cases], tree)
    return [
        (target, layer, expected, reply)
        for (target, layer, expected), reply in zip(cases, replies, strict=True)
        if not _agrees(DenseLayer(name="case", **layer), reply, dict(expected))
    ]


def _agrees(layer, reply, expected):
    config = Config.parse(reply["config"], layer)
    if (block := expected.pop("block", None)) and f" {'x'.join(map(str, block))} " not in reply["why"]:
        return False
    covers = tuple(config.group_tile(layer, loop) for loop in config.output_loops(layer))
    found = config.model_dump() | config.thread_tile | {"covers": covers}
    return expected.items() <= found.items()
