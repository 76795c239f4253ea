"""The layers of an ONNX model. The `onnx` extra is imported only once a model is read."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tilewatch.model.errors import TilewatchError
from tilewatch.model.text import terminal_text
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.model_layers import ModelLayers, NoLayer, Skipped

if TYPE_CHECKING:
    from onnx import ModelProto

    from tilewatch.workloads.onnx.node import Tensor
    from tilewatch.workloads.onnx.values import Values

_MAX_MODEL_BYTES = 2**31  # protobuf's own limit; larger models keep their weights in other files
_MAX_NODES = 200_000
_MAX_NAME_PART = 200

# Each layer of each node, with the node's name and the layer's role in it.
_Uses = list[tuple[str, Layer]]


def read_onnx(path: Path, dimensions: Mapping[str, int], inputs: Path | None = None) -> ModelLayers:
    """Equal layers are merged into counts.

    `dimensions` sizes the inputs' symbolic dimensions, and the file `inputs` feeds a forward pass.
    """
    try:
        return _read(_load(path), path, dimensions, inputs)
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
            model = _inlined(model)
    except (DecodeError, RuntimeError, onnx.checker.ValidationError):
        model = onnx.ModelProto()
    if not model.graph.node or not model.opset_import:
        raise ValueError("not a valid ONNX model; export or download it again (it may be a Git LFS pointer)")
    if len(model.graph.node) > _MAX_NODES:
        raise ValueError(f"the model passes the limit of {_MAX_NODES:,} nodes; export a part of it")
    return model


def _inlined(model: "ModelProto") -> "ModelProto":
    import onnx.inliner

    model = onnx.inliner.inline_local_functions(model)
    if model.functions:
        # These are written for another opset. Converting one needs the types at its calls.
        # One that cannot be converted stays a node, and is listed as left out.
        with suppress(RuntimeError, onnx.shape_inference.InferenceError, onnx.version_converter.ConvertError):
            typed = onnx.shape_inference.infer_shapes(model)
            return onnx.inliner.inline_local_functions(typed, convert_version=True)
    return model


def _read(model: "ModelProto", path: Path, dimensions: Mapping[str, int], inputs: Path | None) -> ModelLayers:
    from tilewatch.workloads.onnx.forward_pass import dimensions_of, observe, read_inputs
    from tilewatch.workloads.onnx.shapes import infer_tensors, model_inputs
    from tilewatch.workloads.onnx.values import Values

    arrays = read_inputs(inputs, model) if inputs else {}
    dimensions = dimensions_of(arrays, model, dimensions)
    tensors = infer_tensors(model, dimensions)
    values = Values(model, tensors, arrays)
    uses, skipped, lacks_shapes = _extract(model, tensors, values)
    notes = []
    if lacks_shapes:
        try:
            observed = observe(model, path.parent, tensors, arrays)
        except ValueError as error:
            if inputs:
                raise ValueError(f"the forward pass failed: {error}") from None
            notes.append(f"A forward pass would find more shapes, but {error}")
        else:
            tensors = infer_tensors(model, dimensions, observed)
            values = Values(model, tensors, arrays)
            uses, skipped, _ = _extract(model, tensors, values)
            made_up = [info.name for info in model_inputs(model) if info.name not in arrays]
            notes.append("Shapes that depend on the data come from one forward pass in ONNX Runtime.")
            if made_up:
                notes.append(
                    f"Its values of {', '.join(made_up)} were made up; give real ones with --inputs FILE."
                )
    if not uses:
        reasons = dict.fromkeys(f"{node.op}: {node.reason}" for node in sorted(skipped, key=_is_no_work))
        raise ValueError("; ".join(["the model has no layer that can be timed", *list(reasons)[:10], *notes]))
    network = terminal_text(path.stem)[:_MAX_NAME_PART]
    return ModelLayers(_merged(uses, network), tuple(skipped), (*notes, *_assumptions(uses, values)))


def _assumptions(uses: _Uses, values: "Values") -> Iterator[str]:
    from tilewatch.workloads.onnx.attention import KEYS_ASSUMED

    if masks := ", ".join(values.guessed_masks):
        yield f"The number of keys comes from {masks}, taken to be all ones; give yours with --inputs FILE."
    if any(KEYS_ASSUMED in layer.differs for _, layer in uses):
        yield (
            "The sizes do not show how much of an attention's cache is filled, or do not fit that cache, so "
            "the most was assumed. Check --dim, or give the model's lengths or mask with --inputs FILE."
        )


def _is_no_work(node: Skipped) -> bool:
    return node.macs == 0


def _extract(
    model: "ModelProto", tensors: Mapping[str, "Tensor"], values: "Values"
) -> tuple[_Uses, list[Skipped], bool]:
    """The layers, the other nodes, and whether one of those lacks only a shape."""
    from tilewatch.workloads.onnx.node import Node, UnknownShape
    from tilewatch.workloads.onnx.nodes import may_multiply, node_layers

    uses: _Uses = []
    skipped, lacks_shapes = [], False
    for position, node in enumerate(model.graph.node):
        # Work on weights and shapes alone is done once, before any inference.
        if not any(tensors[name].is_activation for name in node.output):
            continue
        label = str(node.name).strip("/")[-_MAX_NAME_PART:] or f"{node.op_type}_{position}"
        macs = None if may_multiply(node) else 0
        try:
            layers = node_layers(Node(node, tensors, values.of))
        except ValueError as reason:
            lacks_shapes |= isinstance(reason, UnknownShape)
            macs = reason.macs if isinstance(reason, NoLayer) else macs
            skipped.append(Skipped(label, str(node.op_type), str(reason), macs))
        except (TypeError, LookupError, AttributeError, ArithmeticError):
            skipped.append(Skipped(label, str(node.op_type), "its attributes are malformed", macs))
        else:
            uses += [(f"{label}.{role}" if role else label, layer) for role, layer in layers.items()]
    return uses, skipped, lacks_shapes


def _merged(uses: _Uses, network: str) -> tuple[Layer, ...]:
    """One layer for each group of equal ones with equal stand-ins, named after its first node."""
    groups: dict[object, _Uses] = defaultdict(list)
    for label, layer in uses:
        groups[layer.key, layer.activation_b, layer.stand_in, layer.former_stand_in].append((label, layer))
    labels = Counter(group[0][0] for group in groups.values())
    layers = []
    for number, group in enumerate(groups.values(), 1):
        label, layer = group[0]
        name = f"{network}.{label}" if labels[label] == 1 else f"{network}.{label}#{number}"
        layer = layer.changed(name=name, network=network, count=sum(use.count for _, use in group))
        layers.append(layer.differing(*(use.differs for _, use in group)))
    return tuple(layers)
