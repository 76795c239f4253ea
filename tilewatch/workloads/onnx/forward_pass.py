"""One forward pass in ONNX Runtime, for the shapes that depend on the data."""

import json
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from tilewatch.model.errors import suggestion
from tilewatch.workloads.onnx.node import Tensor
from tilewatch.workloads.onnx.shapes import extents_of, model_inputs

_MAX_INPUT_ELEMENTS = 2**28
_MAX_SETTINGS = 8  # a float input this small holds settings such as a speed, not data
_PROFILE_TYPES = {name.lower(): number for name, number in onnx.TensorProto.DataType.items()}

_Arrays = dict[str, NDArray[Any]]


def read_inputs(path: Path, model: onnx.ModelProto) -> _Arrays:
    """Arrays by input name, from an .npz file or a JSON object, in the types that the model takes."""
    inputs = {info.name: info for info in model_inputs(model)}
    try:
        if path.suffix.lower() == ".npz":
            with np.load(path) as archive:
                given = dict(archive)
        else:
            given = dict(json.loads(path.read_text(encoding="utf-8-sig")).items())
    except OSError as error:
        raise ValueError(f"cannot read the inputs {path}: {error.strerror}") from None
    except (ValueError, TypeError, AttributeError, EOFError, RecursionError, zipfile.BadZipFile):
        raise ValueError(
            f'cannot read the inputs {path}; use numpy.savez, or JSON such as {{"input": [[1, 2]]}}'
        ) from None
    arrays = {}
    for name, values in given.items():
        if name not in inputs:
            raise ValueError(f"the model has no input {name[:60]!r}; {suggestion(name, inputs)}")
        try:
            dtype = helper.tensor_dtype_to_np_dtype(inputs[name].type.tensor_type.elem_type)
            arrays[name] = np.asarray(values, dtype)
        except (ValueError, TypeError, KeyError, OverflowError):
            raise ValueError(f"{name} in {path} is not a rectangular array of the input's type") from None
    return arrays


def dimensions_of(arrays: _Arrays, model: onnx.ModelProto, given: Mapping[str, int]) -> dict[str, int]:
    """The `given` sizes of symbolic dimensions, and those that the arrays imply."""
    dimensions = dict(given)
    for info in model_inputs(model):
        if info.name in arrays and info.type.tensor_type.HasField("shape"):
            shape, extents = arrays[info.name].shape, extents_of(info)
            pairs = zip(extents, shape, strict=False)
            wanted = [dimensions.setdefault(e, size) if isinstance(e, str) else e for e, size in pairs]
            if wanted != list(shape) or len(extents) != len(shape):
                needs = [dimensions.get(e, e) if isinstance(e, str) else e for e in extents]
                raise ValueError(f"the input {info.name} has the shape {list(shape)}, and needs {needs}")
    return dimensions


def observe(
    model: onnx.ModelProto, folder: Path, tensors: Mapping[str, Tensor], arrays: _Arrays
) -> dict[str, Tensor]:
    """The nodes' results in ONNX Runtime's profile. Raises ValueError if the model does not run."""
    try:
        import onnxruntime
    except ImportError:
        raise ValueError("it needs ONNX Runtime; run `pip install onnxruntime`") from None
    inputs = {info.name: tensors[info.name] for info in model_inputs(model)}
    feed = {name: arrays[name] if name in arrays else _made_up(name, inputs) for name in inputs}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_profiling, options.log_severity_level = True, 4
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    # Models that sample, as voices do, then give the same shapes each time.
    onnxruntime.set_seed(0)
    with TemporaryDirectory() as scratch:
        options.profile_file_prefix = str(Path(scratch) / "profile")
        try:
            session = onnxruntime.InferenceSession(
                _with_numbered_nodes(model), options, ["CPUExecutionProvider"]
            )
            session.run(None, feed)
        except Exception as error:  # ONNX Runtime's errors share no narrower class
            raise ValueError(f"ONNX Runtime says: {' '.join(str(error).split())[-300:]}") from None
        events = json.loads(Path(session.end_profiling()).read_text(errors="replace"), strict=False)
    observed = {}
    for event in events:
        if found := re.fullmatch(r"tilewatch(\d+)_kernel_time", event["name"]):
            names = list(filter(None, model.graph.node[int(found[1])].output))
            results = [result.popitem() for result in event["args"].get("output_type_shape", ())]
            if len(results) == len(names):
                for name, (kind, shape) in zip(names, results, strict=True):
                    observed[name] = Tensor(_PROFILE_TYPES.get(kind, 0), tuple(shape))
    return observed


def _with_numbered_nodes(model: onnx.ModelProto) -> bytes:
    """The profile knows a node only by its name, which may be missing or repeated."""
    names = [node.name for node in model.graph.node]
    for position, node in enumerate(model.graph.node):
        node.name = f"tilewatch{position}"
    serialised: bytes = model.SerializeToString()
    for name, node in zip(names, model.graph.node, strict=True):
        node.name = name
    return serialised


def _made_up(name: str, inputs: Mapping[str, Tensor]) -> NDArray[Any]:
    """Noise for data. Ones for tokens, masks and settings. For a length, that of the longest sequence."""
    shape = inputs[name].shape
    if shape is None or not inputs[name].element_type or np.prod(shape, dtype=float) > _MAX_INPUT_ELEMENTS:
        raise ValueError(f"the input {name} is too large, or has no shape; give it with --inputs")
    ones = np.ones(shape, helper.tensor_dtype_to_np_dtype(inputs[name].element_type))
    if ones.dtype.kind == "f" and ones.size > _MAX_SETTINGS and "mask" not in name.lower():
        return (0.1 * np.random.default_rng(0).standard_normal(shape, np.float32)).astype(ones.dtype)
    if ones.dtype.kind == "i" and ones.ndim < 2 and re.search("len(gth)?s?(?![a-z])", name.lower()):
        shapes = (tensor.shape or () for tensor in inputs.values())
        sequences = [shape[1] for shape in shapes if len(shape) > 1 and shape[0] == ones.size]
        return np.full_like(ones, max(sequences, default=1))
    return ones
