"""Suites: the lists of layers to time, built in or read from a user's file."""

import os
from collections.abc import Mapping
from pathlib import Path

from tilewatch.errors import TilewatchError, suggestion
from tilewatch.layer import Layer
from tilewatch.suites.layer_file import LAYER_FILE_SUFFIXES, read_layer_file, write_layer_file
from tilewatch.suites.model_layers import ModelLayers
from tilewatch.suites.onnx_model import read_onnx

__all__ = ["BUILT_IN_SUITES", "load_suite", "read_suite", "write_layer_file"]

BUILT_IN_SUITES = ("smoke", "standard", "large")


def load_suite(name_or_path: str, root: Path = Path()) -> tuple[Layer, ...]:
    """The layers of a built-in suite, or of a .csv, .json or .onnx file relative to `root`."""
    return read_suite(name_or_path, root, {}).layers


def read_suite(name_or_path: str, root: Path, dimensions: Mapping[str, int]) -> ModelLayers:
    """As `load_suite`, with sizes for a model's symbolic dimensions and a list of what it skipped."""
    if name_or_path in BUILT_IN_SUITES:
        path = Path(__file__).with_name(f"{name_or_path}.csv")
    else:
        path = root / os.path.expanduser(name_or_path)  # noqa: PTH111 (Path's raises for an unknown user)
    suffix = path.suffix.lower()
    if suffix == ".onnx":
        return read_onnx(path, dimensions)
    if suffix not in LAYER_FILE_SUFFIXES:
        hint = "" if suffix else f" ({suggestion(name_or_path, BUILT_IN_SUITES)})"
        raise TilewatchError(
            f"{name_or_path!r} is not a built-in suite{hint}, nor a .csv, .json or .onnx file"
        )
    if dimensions:
        raise TilewatchError(f"--dim is for ONNX models, and {name_or_path!r} is not one; leave it out")
    return ModelLayers(read_layer_file(path))
