"""Suites: the lists of layers to time, built in or read from a user's file."""

import os
from collections.abc import Mapping
from pathlib import Path

from tilewatch.model.errors import TilewatchError, suggestion
from tilewatch.workloads.fields import is_shape, layer_from_shape
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.model_layers import ModelLayers
from tilewatch.workloads.onnx.model import read_onnx
from tilewatch.workloads.op_layer import Signatures
from tilewatch.workloads.suites.layer_file import LAYER_FILE_SUFFIXES, read_list, write_layer_file
from tilewatch.workloads.suites.listing import ListOptions

__all__ = ["BUILT_IN_SUITES", "ListOptions", "load_suite", "read_suite", "write_layer_file"]

BUILT_IN_SUITES = ("smoke", "standard", "large")


def load_suite(name_or_path: str, root: Path = Path(), ops: Signatures = dict) -> tuple[Layer, ...]:
    """The layers of a built-in suite, or of a layer file or an ONNX model relative to `root`."""
    return read_suite(name_or_path, root, {}, ops=ops).layers


def read_suite(
    name_or_path: str,
    root: Path,
    dimensions: Mapping[str, int],
    options: ListOptions | None = None,
    inputs: Path | None = None,
    ops: Signatures = dict,
) -> ModelLayers:
    """As `load_suite`, with what was left out. `options` are for lists, and the rest for models."""
    if is_shape(name_or_path) and not os.path.isfile(root / name_or_path):  # noqa: PTH113
        try:
            return ModelLayers((layer_from_shape(name_or_path),))
        except ValueError as error:
            raise TilewatchError(f"{name_or_path!r} is neither a file nor a shape: {error}") from None
    if name_or_path in BUILT_IN_SUITES:
        path = Path(__file__).with_name(f"{name_or_path}.csv")
    else:
        path = root / os.path.expanduser(name_or_path)  # noqa: PTH111 (Path's raises for an unknown user)
    suffix = path.suffix.lower()
    if suffix == ".onnx":
        if options:
            raise TilewatchError("--set, --column and --ignore are for lists, not for models; leave them out")
        return read_onnx(path, dimensions, inputs)
    if suffix not in LAYER_FILE_SUFFIXES and not os.path.isfile(path):  # noqa: PTH113 (Path's may raise)
        hint = "" if suffix else f" ({suggestion(name_or_path, BUILT_IN_SUITES)})"
        raise TilewatchError(f"{name_or_path!r} is not a built-in suite{hint}, nor a file")
    if dimensions or inputs:
        option = "--dim" if dimensions else "--inputs"
        raise TilewatchError(f"{option} is for ONNX models, and {name_or_path!r} is not one; leave it out")
    return read_list(path, options or ListOptions(), dict if name_or_path in BUILT_IN_SUITES else ops)
