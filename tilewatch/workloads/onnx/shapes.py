"""The shape and type of every tensor of an ONNX graph, found without its weights.

ONNX's whole-graph inference loses track at the shape arithmetic that exporters emit and at ONNX Runtime's
quantised ops. So this infers one node at a time, and evaluates the small constants along the way.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tilewatch.model.errors import suggestion
from tilewatch.workloads.layer import MAX_EXTENT
from tilewatch.workloads.onnx.fused import FUSED_OPS, Fused

EIGHT_BIT = (onnx.TensorProto.INT8, onnx.TensorProto.UINT8)
STANDARD_DOMAINS = ("", "ai.onnx")

_MAX_EVALUATED_ELEMENTS = 64
_LAYOUT_OPS = ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_SHAPE_ARITHMETIC = (
    *_LAYOUT_OPS,
    *("Cast", "Concat", "Constant", "ConstantOfShape", "Expand", "Gather", "Range", "Slice", "Split"),
    *("Add", "Ceil", "Div", "Floor", "Max", "Min", "Mod", "Mul", "Neg", "Pow", "ReduceProd", "Sqrt", "Sub"),
    *("And", "Equal", "Greater", "Less", "Not", "Or", "Where"),
)
_WITH_SKIP = ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
# Quantised and fused ops: the plain op that has the same shapes, and which inputs are its operands.
_SCALED_PAIR, _PAIR, _FIRST = slice(0, 4, 3), slice(2), slice(1)
_PLAIN_FORMS = {
    "ConvInteger": ("Conv", _PAIR),
    "DynamicQuantizeMatMul": ("MatMul", _PAIR),
    "EmbedLayerNormalization": ("Gather", slice(2, None, -2)),
    "FusedConv": ("Conv", _PAIR),
    "FusedGemm": ("Gemm", _PAIR),
    "GemmFastGelu": ("MatMul", _PAIR),
    "MatMulInteger": ("MatMul", _PAIR),
    "MatMulIntegerToFloat": ("MatMul", _PAIR),
    "QGemm": ("Gemm", _SCALED_PAIR),
    "QLinearAdd": ("Add", _SCALED_PAIR),
    "QLinearAveragePool": ("AveragePool", _FIRST),
    "QLinearConcat": ("Concat", slice(2, None, 3)),
    "QLinearConv": ("Conv", _SCALED_PAIR),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", _FIRST),
    "QLinearMatMul": ("MatMul", _SCALED_PAIR),
    "QLinearMul": ("Mul", _SCALED_PAIR),
    **dict.fromkeys(("QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax"), ("Relu", _FIRST)),
    **dict.fromkeys(("BiasGelu", "FastGelu", "Gelu", "QuickGelu", "RotaryEmbedding"), ("Relu", _FIRST)),
    "SimplifiedLayerNormalization": ("Relu", _FIRST),
}
# Ops whose result has another type than their first operand: the input that has it, or else the type.
_RESULT_TYPES: dict[str, tuple[int | None, int]] = {
    "ConvInteger": (None, onnx.TensorProto.INT32),
    "MatMulInteger": (None, onnx.TensorProto.INT32),
    "MatMulIntegerToFloat": (2, onnx.TensorProto.FLOAT),
    "QAttention": (2, onnx.TensorProto.FLOAT),
    "QGemm": (8, onnx.TensorProto.FLOAT),
    "QLinearConv": (7, onnx.TensorProto.UINT8),
    "QLinearMatMul": (7, onnx.TensorProto.UINT8),
}


class UnknownShape(ValueError):
    """A forward pass may find it."""


@dataclass(frozen=True)
class Tensor:
    element_type: int = onnx.TensorProto.UNDEFINED
    shape: tuple[int, ...] | None = None
    value: onnx.TensorProto | None = None
    # Whether it depends on the data fed to the model, unlike weights and shapes.
    is_activation: bool = False
    is_dequantised: bool = False


def plain_form(node: onnx.NodeProto) -> onnx.NodeProto:
    """The standard op with the same operand and result shapes, or else the node itself."""
    if node.op_type not in _PLAIN_FORMS or node.domain not in (*STANDARD_DOMAINS, "com.microsoft"):
        return node
    if any(attribute.name == "channels_last" and attribute.i for attribute in node.attribute):
        return node
    op, operands = _PLAIN_FORMS[node.op_type]
    return onnx.NodeProto(
        op_type=op, input=node.input[operands], output=node.output[:1], attribute=node.attribute
    )


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def unfuse(node: onnx.NodeProto, tensors: Mapping[str, Tensor]) -> Fused | None:
    """The matmuls of a fused node, or None for any other. Raises UnknownShape if it needs one."""
    domain = "" if node.domain in STANDARD_DOMAINS else node.domain
    if (domain, node.op_type) not in FUSED_OPS:
        return None
    read, positions = FUSED_OPS[domain, node.op_type]
    names = {position: name for position, name in enumerate(node.input) if name and position in positions}
    return read(
        {position: known_shape(name, tensors) for position, name in names.items()}, attributes_of(node)
    )


def known_shape(name: str, tensors: Mapping[str, Tensor]) -> tuple[int, ...]:
    if (shape := tensors.get(name, Tensor()).shape) is None:
        raise UnknownShape("its shape depends on the data, or on an op that ONNX cannot infer")
    return shape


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
        is_dequantised = _dequantises(node, operands)
        for name in node.output:
            tensor = inferred.get(name, Tensor())
            if seen := (observed or {}).get(name):
                # On a CPU, ONNX Runtime computes f16 nodes in f32, so its types are the last resort.
                known = (tensor, declared.get(name, tensor), seen)
                kind = next(filter(None, (each.element_type for each in known)), 0)
                tensor = tensor if tensor.shape == seen.shape else Tensor(kind, seen.shape)
            elif tensor.shape is None:
                tensor = declared.get(name, tensor)
            tensors[name] = replace(tensor, is_activation=is_activation, is_dequantised=is_dequantised)
    return tensors


def has_subgraph(node: onnx.NodeProto) -> bool:
    return any(attribute.HasField("g") for attribute in node.attribute)


def _reads_data(node: onnx.NodeProto, operands: dict[str, Tensor]) -> bool:
    if node.op_type in ("Shape", "Size"):
        return False
    if node.op_type == "CastLike":  # its second input gives only a type
        return next(iter(operands.values()), Tensor()).is_activation
    return has_subgraph(node) or any(operand.is_activation for operand in operands.values())


def _dequantises(node: onnx.NodeProto, operands: dict[str, Tensor]) -> bool:
    first = next(iter(operands.values()), Tensor())
    if node.op_type == "DequantizeLinear":
        return first.element_type in EIGHT_BIT
    return node.op_type in _LAYOUT_OPS and first.is_dequantised


def _weights(graph: onnx.GraphProto) -> dict[str, Tensor]:
    sparse = {
        weight.values.name: Tensor(weight.values.data_type, tuple(weight.dims))
        for weight in graph.sparse_initializer
    }
    return sparse | {weight.name: _weight(weight) for weight in graph.initializer}


def _weight(weight: onnx.TensorProto) -> Tensor:
    at_hand = prod(weight.dims) <= _MAX_EVALUATED_ELEMENTS and weight.data_location != weight.EXTERNAL
    return Tensor(weight.data_type, tuple(weight.dims), weight if at_hand else None)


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
        first = operands[node.input[0]] if node.input and node.input[0] else Tensor()
        if node.domain not in STANDARD_DOMAINS and (fused := unfuse(node, operands)):
            return _retyped(node, operands, {node.output[0]: Tensor(first.element_type, fused.result)})
        if node.op_type in _WITH_SKIP:
            return dict.fromkeys(node.output[::3], Tensor(first.element_type, first.shape))
        alone = _one_node_model(plain_form(node), operands, model)
        found = onnx.shape_inference.infer_shapes(alone).graph.output
        results = {info.name: _declared(info, {}) for info in found}
        if _is_shape_arithmetic(node, operands, results):
            with np.errstate(all="raise"):
                values = ReferenceEvaluator(alone).run(None, {})
            return {name: _constant(name, value) for name, value in zip(results, values, strict=True)}
        return _retyped(node, operands, results)
    return {}


def _retyped(
    node: onnx.NodeProto, operands: dict[str, Tensor], results: dict[str, Tensor]
) -> dict[str, Tensor]:
    if node.op_type not in _RESULT_TYPES:
        return results
    position, element_type = _RESULT_TYPES[node.op_type]
    if position and (source := "".join(node.input[position : position + 1])):
        element_type = operands[source].element_type
    return {name: replace(result, element_type=element_type) for name, result in results.items()}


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
        node.op_type in _SHAPE_ARITHMETIC
        and all(operand.value is not None for operand in operands.values())
        and all(attribute.t.data_location != onnx.TensorProto.EXTERNAL for attribute in node.attribute)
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
