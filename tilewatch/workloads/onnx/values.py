"""The contents of small tensors, such as the lengths that a model computes from its attention mask."""

from collections.abc import Mapping
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tilewatch.workloads.onnx.node import Tensor, Value, has_external_attribute
from tilewatch.workloads.onnx.shapes import SHAPE_ARITHMETIC

_MAX_ELEMENTS = 2**24
_EVALUATED_OPS = (*SHAPE_ARITHMETIC, "Clip", "CumSum", "ReduceMax", "ReduceMin", "ReduceSum", "Tile")


class Values:
    """It needs neither ONNX Runtime nor the model's external weights."""

    def __init__(
        self, model: onnx.ModelProto, tensors: Mapping[str, Tensor], inputs: Mapping[str, NDArray[Any]]
    ) -> None:
        self._opsets = {each.domain: each.version for each in model.opset_import}
        self._tensors = tensors
        self._makers = {name: node for node in model.graph.node for name in node.output}
        self._weights = {each.name: each for each in model.graph.initializer}
        self._known: dict[str, Value | None] = {name: Value(array) for name, array in inputs.items()}
        # The inputs that have been taken to be all ones.
        self.guessed_masks: list[str] = []

    def of(self, name: str) -> Value | None:
        if name not in self._known:
            self._known[name] = None
            # A node that ONNX cannot evaluate fails in many ways, and so does a chain that is too long.
            with suppress(Exception):
                self._known[name] = self._worked_out(name, self._tensors[name])
        return self._known[name]

    def _worked_out(self, name: str, tensor: Tensor) -> Value | None:
        if tensor.shape is None or prod(tensor.shape) > _MAX_ELEMENTS:
            return None
        if (stored := tensor.value or self._weights.get(name)) is not None:
            return None if stored.data_location == stored.EXTERNAL else Value(numpy_helper.to_array(stored))
        if name in self._makers:
            return self._result(self._makers[name], name)
        if "mask" not in name.lower():
            return None
        self.guessed_masks.append(name)
        return Value(
            np.ones(tensor.shape, helper.tensor_dtype_to_np_dtype(tensor.element_type)), is_guess=True
        )

    def _result(self, node: onnx.NodeProto, name: str) -> Value | None:
        if node.op_type not in _EVALUATED_OPS or has_external_attribute(node):
            return None
        operands = {}
        for each in filter(None, node.input):
            if not (operand := self.of(each)):
                return None
            operands[each] = operand
        inputs, outputs = ([*map(helper.make_empty_tensor_value_info, names)] for names in (operands, [name]))
        evaluator = ReferenceEvaluator(helper.make_graph([node], "node", inputs, outputs), self._opsets)
        [result] = evaluator.run(None, {each: operand.array for each, operand in operands.items()})
        return Value(np.asarray(result), any(operand.is_guess for operand in operands.values()))
