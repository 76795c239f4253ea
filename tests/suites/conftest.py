from math import prod

import onnx
import pytest


@pytest.fixture
def save(tmp_path):
    """Saves a model written in ONNX's text form. `weights` are declared as inputs are, and hold zeros."""

    def save(inputs, nodes, constants="", functions="", outputs="", opset=19, weights=""):
        path = tmp_path / "net.onnx"
        opsets = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "own": 1]>'
        graph = f"net ({inputs}) => ({outputs}) <{constants}> {{ {nodes} }}"
        model = onnx.parser.parse_model(f"{opsets} {graph} {functions}")
        for info in onnx.parser.parse_graph(f"weights ({weights}) => () {{}}").input:
            kind = info.type.tensor_type
            shape = [each.dim_value for each in kind.shape.dim]
            weight = onnx.helper.make_tensor(info.name, kind.elem_type, shape, [0] * prod(shape))
            model.graph.initializer.append(weight)
        onnx.save(model, path)
        return path

    return save
