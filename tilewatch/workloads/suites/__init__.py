"""Suites: the lists of layers to time, built in or read from a user's file."""

import csv
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from tilewatch.model.errors import TilewatchError, suggestion
from tilewatch.workloads.fields import is_built_in_shape, layer_from_shape
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.model_layers import ModelLayers
from tilewatch.workloads.op_fields import read_again
from tilewatch.workloads.op_layer import NO_OPS, OpLayer, Signatures
from tilewatch.workloads.stand_ins import stand_ins_of
from tilewatch.workloads.suites.layer_file import write_layer_file
from tilewatch.workloads.suites.listing import ListOptions
from tilewatch.workloads.suites.mixed import is_call, layer_from_call
from tilewatch.workloads.suites.readers import Given, read_file

__all__ = ["BUILT_IN_SUITES", "ListOptions", "load_suite", "read_suite", "write_layer_file"]

DENSE_SUITES = ("smoke", "standard", "large")
BUILT_IN_SUITES = (*DENSE_SUITES, "llm")
_USUAL_SUFFIXES = (".csv", ".tsv", ".json", ".onnx")


def may_call_ops(suite: str) -> bool:
    return suite not in DENSE_SUITES and not suite.lower().endswith(".onnx")


def is_shape(text: str, ops: Signatures = NO_OPS) -> bool:
    return is_built_in_shape(text) or is_call(text, ops)


def names_in(built_in_suite: str) -> list[str]:
    """Those of its layers. Unlike the layers themselves, they take no op function."""
    return [row["name"] for row in csv.DictReader(_file_of(built_in_suite).read_text().splitlines())]


def _file_of(built_in_suite: str) -> Path:
    return Path(__file__).with_name(f"{built_in_suite}.csv")


def load_suite(name_or_path: str, root: Path = Path(), ops: Signatures = NO_OPS) -> tuple[Layer, ...]:
    """The layers of a built-in suite, of a shape, or of a file relative to `root`."""
    layers = read_suite(name_or_path, root, {}, ops=ops).layers
    return tuple(each for layer in layers for each in _as_read_by(ops, layer)) if ops.may_shadow else layers


def _as_read_by(ops: Signatures, layer: Layer) -> Sequence[Layer]:
    """An import means a shipped op. A team's function of that name serves if it reads the row alike."""
    if not isinstance(layer, OpLayer) or not layer.stand_in:
        return [layer]
    theirs = read_again(layer, ops)
    if theirs and all(dict(layer.fields).get(name, value) == value for name, value in theirs.fields):
        return [theirs.changed(former_stand_in=layer.former_stand_in)]
    return stand_ins_of(layer)


def read_suite(
    name_or_path: str,
    root: Path,
    dimensions: Mapping[str, int],
    options: ListOptions | None = None,
    inputs: Path | None = None,
    ops: Signatures = NO_OPS,
) -> ModelLayers:
    """As `load_suite`, with what was left out. `options` are for lists, and the rest for models."""
    ops = ops if may_call_ops(name_or_path) else NO_OPS
    is_list = name_or_path in BUILT_IN_SUITES or os.path.isfile(root / name_or_path)  # noqa: PTH113
    if not is_list and is_shape(name_or_path, ops):
        try:
            if is_built_in_shape(name_or_path):
                return ModelLayers((layer_from_shape(name_or_path),))
            return ModelLayers((layer_from_call(name_or_path, ops),))
        except ValueError as error:
            raise TilewatchError(f"{name_or_path!r} is neither a file nor a shape: {error}") from None
    if name_or_path in BUILT_IN_SUITES:
        path = _file_of(name_or_path)
    else:
        path = root / os.path.expanduser(name_or_path)  # noqa: PTH111 (Path's raises for an unknown user)
    # The reader of a file with a usual suffix says why it cannot be opened.
    if path.suffix.lower() not in _USUAL_SUFFIXES and not os.path.isfile(path):  # noqa: PTH113 (Path's may raise)
        hint = "" if path.suffix else f" ({suggestion(name_or_path, BUILT_IN_SUITES)})"
        raise TilewatchError(f"{name_or_path!r} is not a built-in suite{hint}, nor a file")
    return read_file(path, Given(options or ListOptions(), dimensions, inputs, ops))
