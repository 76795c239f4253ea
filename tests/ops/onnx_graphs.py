"""Small ONNX graphs, run in ONNX Runtime."""

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper


def node(kind, inputs, output="y", **attributes):
    """`inputs` are names between spaces. A dash is an optional input that is left out."""
    return helper.make_node(kind, [name.strip("-") for name in inputs.split()], output.split(), **attributes)


def run(nodes, **arrays):
    """The value of `y`. Nodes run as they are written, with none fused."""
    used = {name for each in nodes for name in each.input}
    constants = [numpy_helper.from_array(np.asarray(arrays[name]), name) for name in arrays.keys() & used]
    graph = helper.make_graph(nodes, "op", [], [helper.make_empty_tensor_value_info("y")], constants)
    versions = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=versions, ir_version=11)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(["y"], {})[0]
