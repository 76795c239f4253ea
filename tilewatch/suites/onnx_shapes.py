"""The shape and type of every tensor of an ONNX graph, found without its weights.

ONNX's whole-graph inference loses track at the shape arithmetic that exporters emit and at ONNX Runtime's
quantised ops. So this infers one node at a time, and evaluates the small constants along the way.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tilewatch.errors import suggestion
from tilewatch.layer import MAX_EXTENT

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
# Quantised and fused ops: the plain op that has the same shapes, and which inputs are its operands.
_SCALED_PAIR, _PAIR, _FIRST = slice(0, 4, 3), slice(2), slice(1)
_PLAIN_FORMS = {
    "ConvInteger": ("Conv", _PAIR),
    "FusedConv": ("Conv", _PAIR),
    "FusedGemm": ("Gemm", _PAIR),
    "MatMulInteger": ("MatMul", _PAIR),
    "QGemm": ("Gemm", _SCALED_PAIR),
    "QLinearAdd": ("Add", _SCALED_PAIR),
    "QLinearAveragePool": ("AveragePool", _FIRST),
    "QLinearConcat": ("Concat", slice(2, None, 3)),
    "QLinearConv": ("Conv", _SCALED_PAIR),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", _FIRST),
    "QLinearMatMul": ("MatMul", _SCALED_PAIR),
    "QLinearMul": ("Mul", _SCALED_PAIR),
    **dict.fromkeys(("QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax"), ("Relu", _FIRST)),
    **dict.fromkeys(("BiasGelu", "FastGelu", "Gelu", "QuickGelu"), ("Relu", _FIRST)),
}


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
        op_type=op, input=node.input[operands], output=node.output, attribute=node.attribute
    )


def infer_tensors(model: onnx.ModelProto, dimensions: Mapping[str, int]) -> dict[str, Tensor]:
    """Raises ValueError unless `dimensions` sizes exactly the symbolic dimensions of the inputs."""
    graph = model.graph
    tensors = {weight.name: _weight(weight) for weight in graph.initializer}
    inputs = [info for info in graph.input if info.name not in tensors]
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
            if tensor.shape is None:
                tensor = declared.get(name, tensor)
            tensors[name] = replace(tensor, is_activation=is_activation, is_dequantised=is_dequantised)
    return tensors


def has_subgraph(node: onnx.NodeProto) -> bool:
    return any(attribute.HasField("g") for attribute in node.attribute)


def _reads_data(node: onnx.NodeProto, operands: dict[str, Tensor]) -> bool:
    if node.op_type == "Shape":
        return False
    return has_subgraph(node) or any(operand.is_activation for operand in operands.values())


def _dequantises(node: onnx.NodeProto, operands: dict[str, Tensor]) -> bool:
    first = next(iter(operands.values()), Tensor())
    if node.op_type == "DequantizeLinear":
        return first.element_type in EIGHT_BIT
    return node.op_type in _LAYOUT_OPS and first.is_dequantised


def _weight(weight: onnx.TensorProto) -> Tensor:
    at_hand = prod(weight.dims) <= _MAX_EVALUATED_ELEMENTS and weight.data_location != weight.EXTERNAL
    return Tensor(weight.data_type, tuple(weight.dims), weight if at_hand else None)


def _extents(info: onnx.ValueInfoProto) -> list[int | str]:
    """A dimension with neither a size nor a name is called after its tensor and axis, as in `input.0`."""
    return [
        extent.dim_value
        if extent.HasField("dim_value") and extent.dim_value >= 0
        else extent.dim_param or f"{info.name}.{axis}"
        for axis, extent in enumerate(info.type.tensor_type.shape.dim)
    ]


def _declared(info: onnx.ValueInfoProto, dimensions: Mapping[str, int]) -> Tensor:
    extents = [dimensions.get(extent, -1) if isinstance(extent, str) else extent for extent in _extents(info)]
    is_known = info.type.tensor_type.HasField("shape") and -1 not in extents
    return Tensor(info.type.tensor_type.elem_type, tuple(extents) if is_known else None)


def _check_dimensions(inputs: list[onnx.ValueInfoProto], dimensions: Mapping[str, int]) -> None:
    symbols = dict.fromkeys(extent for info in inputs for extent in _extents(info) if isinstance(extent, str))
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
        alone = _one_node_model(plain_form(node), operands, model)
        found = onnx.shape_inference.infer_shapes(alone).graph.output
        results = {info.name: _declared(info, {}) for info in found}
        if _is_shape_arithmetic(node, operands, results):
            with np.errstate(all="raise"):
                values = ReferenceEvaluator(alone).run(None, {})
            return {name: _constant(name, value) for name, value in zip(results, values, strict=True)}
        return results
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
