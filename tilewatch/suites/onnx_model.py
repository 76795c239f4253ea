"""The layers of an ONNX model. The `onnx` extra is imported only once a model is read."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tilewatch.errors import TilewatchError
from tilewatch.layer import Layer
from tilewatch.suites.model_layers import ModelLayers, Skipped
from tilewatch.text import terminal_text

if TYPE_CHECKING:
    from onnx import ModelProto

_MAX_MODEL_BYTES = 2**31  # protobuf's own limit; larger models keep their weights in other files
_MAX_NODES = 200_000
_MAX_NAME_PART = 200


def read_onnx(path: Path, dimensions: Mapping[str, int]) -> ModelLayers:
    """Equal layers are merged into counts. `dimensions` sizes the inputs' symbolic dimensions."""
    try:
        return _extract(_load(path), terminal_text(path.stem)[:_MAX_NAME_PART], dimensions)
    except OSError as error:
        raise TilewatchError(f"cannot read the model {path}: {error.strerror}") from None
    except ValueError as error:
        raise TilewatchError(f"{path}: {error}") from None


def _load(path: Path) -> "ModelProto":
    try:
        import onnx.inliner
        from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
    except ImportError:
        raise ValueError("reading a model needs tilewatch's onnx extra; run `pip install onnx`") from None
    if path.stat().st_size >= _MAX_MODEL_BYTES:
        raise ValueError("the file passes ONNX's limit of 2 GiB; export it with external weights")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
    except (DecodeError, RuntimeError, onnx.checker.ValidationError):
        model = onnx.ModelProto()
    if not model.graph.node or not model.opset_import:
        raise ValueError("not a valid ONNX model; export or download it again (it may be a Git LFS pointer)")
    if len(model.graph.node) > _MAX_NODES:
        raise ValueError(f"the model passes the limit of {_MAX_NODES:,} nodes; export a part of it")
    return model


def _extract(model: "ModelProto", network: str, dimensions: Mapping[str, int]) -> ModelLayers:
    from tilewatch.suites.onnx_nodes import node_layer
    from tilewatch.suites.onnx_shapes import infer_tensors

    tensors = infer_tensors(model, dimensions)
    uses: dict[str, list[tuple[str, Layer]]] = {}
    skipped = []
    for position, node in enumerate(model.graph.node):
        # Work on weights and shapes alone is done once, before any inference.
        if not any(tensors[name].is_activation for name in node.output):
            continue
        label = str(node.name).strip("/")[-_MAX_NAME_PART:] or f"{node.op_type}_{position}"
        try:
            layer = node_layer(node, tensors)
        except ValueError as reason:
            skipped.append(Skipped(label, str(node.op_type), str(reason)))
        except (TypeError, ZeroDivisionError):
            skipped.append(Skipped(label, str(node.op_type), "its attributes are malformed"))
        else:
            uses.setdefault(layer.key, []).append((label, layer))
    if not uses:
        reasons = dict.fromkeys(f"{node.op}: {node.reason}" for node in skipped)
        raise ValueError("; ".join(["the model has no layer that can be timed", *list(reasons)[:10]]))
    return ModelLayers(_merged(list(uses.values()), network), tuple(skipped))


def _merged(groups: list[list[tuple[str, Layer]]], network: str) -> tuple[Layer, ...]:
    """One layer for each group of equal ones, named after its first node."""
    labels = Counter(group[0][0] for group in groups)
    layers = []
    for number, group in enumerate(groups, 1):
        label, layer = group[0]
        name = f"{network}.{label}" if labels[label] == 1 else f"{network}.{label}#{number}"
        layers.append(Layer(**layer.to_json() | {"name": name, "network": network, "count": len(group)}))
    return tuple(layers)
