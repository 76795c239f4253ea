"""Runs single layers and a whole model on the ONNX Runtime that each commit pins."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import tilewatch

Layer = dict[str, Any]
Array = np.ndarray[Any, Any]
Call = Callable[[], Any]


def forward(model: str = "model.onnx", inputs: str = "inputs.npz") -> tilewatch.Problem:
    # Beside this file, so that every commit meets the same model.
    graph, feeds = onnx.load(Path(__file__).parent / model), dict(np.load(Path(__file__).parent / inputs))
    reference = ReferenceEvaluator(graph)  # plain NumPy, so a wrong runtime cannot agree with itself
    expected = dict(zip(reference.output_names, reference.run(None, feeds), strict=True))
    return tilewatch.Problem(inputs=feeds, outputs=expected, call=_call(graph, feeds), rtol=1e-3)


def matmul(layer: Layer, a: Array, b: Array) -> Call:
    a, b = (each.mT if layer.get(f"transpose_{name}") else each for name, each in {"a": a, "b": b}.items())
    # The runtime packs a constant matrix ahead of time, but only one without a batch axis.
    return _node(layer, "MatMul", a, b[0] if len(b) == 1 else b, constant=not layer.get("activation_b"))


def conv2d(layer: Layer, image: Array, filters: Array) -> Call:
    if layer.get("transposed"):
        raise NotImplementedError("the example has no transposed convolution")
    window: dict[str, Any] = {
        f"{name}s": [layer.get(f"{name}_{axis}") or layer[name] for axis in ("height", "width")]
        for name in ("stride", "dilation")
    }
    window["pads"] = [layer[f"pad_{side}"] for side in ("top", "left", "bottom", "right")]
    image, filters = image.transpose(0, 3, 1, 2), filters.transpose(3, 2, 0, 1)  # ONNX has channels first
    call = _node(layer, "Conv", image, filters, group=image.shape[1] // filters.shape[1], **window)
    return lambda: call()[0].transpose(0, 2, 3, 1)


def depthwise(layer: Layer, image: Array, filters: Array) -> Call:
    return conv2d(layer, image, filters[:, :, None])


def add(layer: Layer, a: Array, b: Array) -> Call:
    return _node(layer, "Add", a, b, constant=False)


def _node(layer: Layer, op: str, a: Array, b: Array, constant: bool = True, **attributes: Any) -> Call:
    if layer["dtype"] != "f32":
        raise NotImplementedError("the example covers f32")
    feeds = {"a": np.ascontiguousarray(a)} | ({} if constant else {"b": np.ascontiguousarray(b)})
    graph = helper.make_graph(
        [helper.make_node(op, ["a", "b"], ["y"], **attributes)],
        op,
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x.shape) for name, x in feeds.items()],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(b, "b")] if constant else [],
    )
    return _call(helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]), feeds)


def _call(model: onnx.ModelProto, feeds: dict[str, Array]) -> Call:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # use as many as you deploy with
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)
