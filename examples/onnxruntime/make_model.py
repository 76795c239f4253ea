"""Writes model.onnx, a small image classifier with random weights, and an input for it in inputs.npz."""

import math

import numpy as np
import onnx

NETWORK = """
<ir_version: 8, opset_import: ["" : 17]>
classifier (float[1, 3, 128, 128] image) => (float[1, 1000] scores) {
    [stem] a = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (image, stem)
    b = Relu(a)
    [expand] c = Conv (b, expand)
    [depthwise] d = Conv <group = 128, pads = [1, 1, 1, 1]> (c, depthwise)
    e = Relu(d)
    [project] f = Conv (e, project)
    [residual] g = Add(b, f)
    [reduce] h = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (g, reduce)
    i = GlobalAveragePool(h)
    j = Flatten(i)
    [classify] scores = Gemm <transB = 1> (j, classify)
}
"""
WEIGHTS = {
    "stem": (32, 3, 3, 3),
    "expand": (128, 32, 1, 1),
    "depthwise": (128, 1, 3, 3),
    "project": (32, 128, 1, 1),
    "reduce": (256, 32, 3, 3),
    "classify": (1000, 256),
}

random, model = np.random.default_rng(0), onnx.parser.parse_model(NETWORK)
for name, shape in WEIGHTS.items():
    values = random.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[1:]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
onnx.save(model, "model.onnx")
np.savez("inputs.npz", image=random.standard_normal((1, 3, 128, 128), np.float32))
