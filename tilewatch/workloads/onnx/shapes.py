"""The shape and type of every tensor of an ONNX graph, found without its weights.

ONNX's whole-graph inference loses track at the shape arithmetic that exporters emit and at ONNX Runtime's
quantised ops. So this infers one node at a time, and evaluates the small constants along the way.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from math import prod

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tilewatch.model.errors import suggestion
from tilewatch.workloads.dense.layer import REDUCED_RANGE
from tilewatch.workloads.layer import MAX_EXTENT
from tilewatch.workloads.onnx.node import Node, Quantised, Tensor, has_external_attribute, has_subgraph
from tilewatch.workloads.onnx.runtime_ops import own_results, plain_form, retyped

_MAX_EVALUATED_ELEMENTS = 64
_LAYOUT_OPS = ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
SHAPE_ARITHMETIC = (
    *_LAYOUT_OPS,
    *("Cast", "Concat", "Constant", "ConstantOfShape", "Expand", "Gather", "Range", "Slice", "Split"),
    *("Add", "Ceil", "Div", "Floor", "Max", "Min", "Mod", "Mul", "Neg", "Pow", "ReduceProd", "Sqrt", "Sub"),
    *("And", "Equal", "Greater", "Less", "Not", "Or", "Where"),
)
_NARROW_TYPES = {
    number for name, number in onnx.TensorProto.DataType.items() if re.match(r"(U?INT|FLOAT)[248](E|$)", name)
}


def model_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    weights = _weights(model.graph)
    return [info for info in model.graph.input if info.name not in weights]


def infer_tensors(
    model: onnx.ModelProto, dimensions: Mapping[str, int], observed: Mapping[str, Tensor] | None = None
) -> dict[str, Tensor]:
    """Raises ValueError unless `dimensions` sizes exactly the symbolic dimensions of the inputs.

    Shapes `observed` in a forward pass take precedence.
    """
    graph = model.graph
    tensors, inputs = _weights(graph), model_inputs(model)
    _check_dimensions(inputs, dimensions)
    tensors |= {info.name: replace(_declared(info, dimensions), is_activation=True) for info in inputs}
    declared = {info.name: _declared(info, dimensions) for info in (*graph.value_info, *graph.output)}
    for node in graph.node:
        operands = {name: tensors.get(name, Tensor(is_activation=True)) for name in node.input if name}
        inferred = _infer(node, operands, model)
        is_activation = _reads_data(node, operands)
        quantised = _quantised(Node(node, operands))
        is_widened = not is_activation and _widens(node, operands)
        keeps_range = (
            node.op_type in ("DequantizeLinear", *_LAYOUT_OPS)
            and Node(node, operands).tensor(0).has_reduced_range
        )
        for name in node.output:
            tensor = inferred.get(name, Tensor())
            if seen := (observed or {}).get(name):
                # On a CPU, ONNX Runtime computes f16 nodes in f32, so its types are the last resort.
                known = (tensor, declared.get(name, tensor), seen)
                kind = next(filter(None, (each.element_type for each in known)), 0)
                tensor = tensor if tensor.shape == seen.shape else Tensor(kind, seen.shape)
            elif tensor.shape is None:
                tensor = declared.get(name, tensor)
            tensors[name] = replace(
                tensor,
                is_activation=is_activation,
                quantised=quantised,
                is_widened=is_widened,
                has_reduced_range=tensor.has_reduced_range or keeps_range,
            )
    return tensors


def _reads_data(node: onnx.NodeProto, operands: dict[str, Tensor]) -> bool:
    if node.op_type in ("Shape", "Size"):
        return False
    if node.op_type == "CastLike":  # its second input gives only a type
        return next(iter(operands.values()), Tensor()).is_activation
    return has_subgraph(node) or any(operand.is_activation for operand in operands.values())


def _quantised(node: Node) -> Quantised | None:
    first = node.tensor(0)
    numbers = {attribute.name: attribute.i for attribute in node.proto.attribute}
    axes = range(len(first.shape or ()) or 1)
    if node.op == "DequantizeLinear":
        scales, axis = prod(node.tensor(1).shape or ()), numbers.get("axis", 1) % len(axes)
        return Quantised(first.element_type, scales, numbers.get("block_size", 0), axis, node.has(2))
    if not first.quantised or node.op not in _LAYOUT_OPS:
        return None
    order = {"Identity": axes, "Transpose": axes[::-1]}.get(node.op, ())
    order = next((each.ints for each in node.proto.attribute if each.name == "perm"), order)
    moved = {before: after for after, before in enumerate(order)}
    return replace(first.quantised, axis=moved.get(first.quantised.axis))


def _widens(node: onnx.NodeProto, operands: dict[str, Tensor]) -> bool:
    is_narrow = any(each.is_widened or each.element_type in _NARROW_TYPES for each in operands.values())
    return is_narrow and node.op_type not in ("Shape", "Size")


def _weights(graph: onnx.GraphProto) -> dict[str, Tensor]:
    sparse = {
        weight.values.name: Tensor(weight.values.data_type, tuple(weight.dims))
        for weight in graph.sparse_initializer
    }
    return sparse | {weight.name: _weight(weight) for weight in graph.initializer}


def _weight(weight: onnx.TensorProto) -> Tensor:
    at_hand = prod(weight.dims) <= _MAX_EVALUATED_ELEMENTS and weight.data_location != weight.EXTERNAL
    value = weight if at_hand else None
    return Tensor(weight.data_type, tuple(weight.dims), value, has_reduced_range=_has_reduced_range(weight))


def _has_reduced_range(weight: onnx.TensorProto) -> bool:
    """Weights that were stripped or zeroed, to share a model's graph, do not tell."""
    if weight.data_type == weight.INT8 and weight.data_location != weight.EXTERNAL:
        with suppress(ValueError):
            values = numpy_helper.to_array(weight)
            return 0 < max(-int(values.min()), int(values.max())) <= REDUCED_RANGE
    return False


def extents_of(info: onnx.ValueInfoProto) -> list[int | str]:
    """A dimension with neither a size nor a name is called after its tensor and axis, as in `input.0`."""
    return [
        extent.dim_value
        if extent.HasField("dim_value") and extent.dim_value >= 0
        else extent.dim_param or f"{info.name}.{axis}"
        for axis, extent in enumerate(info.type.tensor_type.shape.dim)
    ]


def _declared(info: onnx.ValueInfoProto, dimensions: Mapping[str, int]) -> Tensor:
    extents = [
        dimensions.get(extent, -1) if isinstance(extent, str) else extent for extent in extents_of(info)
    ]
    is_known = info.type.tensor_type.HasField("shape") and -1 not in extents
    return Tensor(info.type.tensor_type.elem_type, tuple(extents) if is_known else None)


def _check_dimensions(inputs: list[onnx.ValueInfoProto], dimensions: Mapping[str, int]) -> None:
    symbols = dict.fromkeys(
        extent for info in inputs for extent in extents_of(info) if isinstance(extent, str)
    )
    for name, size in dimensions.items():
        if name not in symbols:
            hint = suggestion(name, symbols) if symbols else "all its sizes are fixed, so leave --dim out"
            raise ValueError(f"the model's inputs have no dimension {name!r}; {hint}")
        if not 0 <= size <= MAX_EXTENT:
            raise ValueError(f"{name} is {size}; give a size from 0 to {MAX_EXTENT:,}")
    if unbound := [name for name in symbols if name not in dimensions]:
        options = " ".join(f"--dim {name}=N" for name in unbound)
        raise ValueError(
            f"the model's inputs have symbolic dimensions; give their sizes and make a layer file "
            f"with `tilewatch layers MODEL {options} --output layers.csv`"
        )


def _infer(node: onnx.NodeProto, operands: dict[str, Tensor], model: onnx.ModelProto) -> dict[str, Tensor]:
    # A node that ONNX cannot follow fails in many ways. Its results stay unknown, and their users say so.
    with suppress(Exception):
        if node.op_type == "Shape":
            return _shape_of(node, operands[node.input[0]])
        if results := own_results(Node(node, operands)):
            return retyped(Node(node, operands), results)
        alone = _one_node_model(plain_form(node), operands, model)
        found = onnx.shape_inference.infer_shapes(alone).graph.output
        results = {info.name: _declared(info, {}) for info in found}
        if _is_shape_arithmetic(node, operands, results):
            with np.errstate(all="raise"):
                values = ReferenceEvaluator(alone).run(None, {})
            return {name: _constant(name, value) for name, value in zip(results, values, strict=True)}
        return retyped(Node(node, operands), results)
    return {}


def _shape_of(node: onnx.NodeProto, operand: Tensor) -> dict[str, Tensor]:
    if operand.shape is None:
        return {}
    bounds = {attribute.name: attribute.i for attribute in node.attribute}
    extents = operand.shape[bounds.get("start") : bounds.get("end")]
    return {node.output[0]: _constant(node.output[0], np.array(extents, np.int64))}


def _constant(name: str, value: object) -> Tensor:
    return _weight(numpy_helper.from_array(np.asarray(value), name))


def _is_shape_arithmetic(
    node: onnx.NodeProto, operands: dict[str, Tensor], results: dict[str, Tensor]
) -> bool:
    return (
        node.op_type in SHAPE_ARITHMETIC
        and all(operand.value is not None for operand in operands.values())
        and not has_external_attribute(node)
        and all(
            result.shape is not None and prod(result.shape) <= _MAX_EVALUATED_ELEMENTS
            for result in results.values()
        )
    )


def _one_node_model(
    node: onnx.NodeProto, operands: dict[str, Tensor], model: onnx.ModelProto
) -> onnx.ModelProto:
    graph = helper.make_graph(
        [node],
        "node",
        inputs=[
            helper.make_tensor_value_info(name, operand.element_type, operand.shape)
            for name, operand in operands.items()
        ],
        outputs=[helper.make_empty_tensor_value_info(name) for name in node.output if name],
        initializer=[operand.value for operand in operands.values() if operand.value is not None],
    )
    return helper.make_model(graph, opset_imports=model.opset_import)
