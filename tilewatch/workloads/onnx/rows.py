"""The layers of the nodes that multiply no matrices: residual adds and RMS norms."""

from math import prod

import numpy as np

from tilewatch.workloads.onnx.dense import Layers, dense_layer, float_type, operand_shapes, refuse_empty
from tilewatch.workloads.onnx.differences import beyond_the_product
from tilewatch.workloads.onnx.node import EIGHT_BIT, Node
from tilewatch.workloads.shipped import shipped_layer


def add(node: Node) -> Layers:
    if not node.has(node.second):
        raise ValueError("it lacks an operand")
    if not (node.tensor(0).is_activation and node.tensor(node.second).is_activation):
        raise ValueError("adds a constant such as a bias, so it is not a residual add")
    if node.op == "Sum" and node.has(2):
        raise ValueError("adds more than two tensors")
    left, right = operand_shapes(node)
    if left != right:
        raise ValueError("broadcasts, so it is not a residual add")
    if len(left) == 4:
        batch, channels, height, width = left
    elif len(left) in (2, 3):
        # A vector, or a sequence of them, is an image of one row.
        batch, height, width, channels = left[0], 1, prod(left[1:-1]), left[-1]
    else:
        raise ValueError(f"no kernel for an add of rank {len(left)}")
    fields = {"op": "add", "batch": batch, "height": height, "width": width, "channels": channels}
    wraps = node.op == "Add" and node.tensor(0).element_type in EIGHT_BIT
    differs = beyond_the_product(node) + ["its 8-bit sums are timed in 32 bits"] * wraps
    return {"": dense_layer(node, fields).differing(*differs)}


def rms_norm(node: Node) -> Layers:
    shape, axis = node.shape(0), node.attributes.get("axis", -1)
    refuse_empty(shape)
    eps = node.attributes.get("epsilon", 1e-12 if node.op.startswith("Skip") else 1e-5)
    layer = shipped_layer(
        "rms_norm",
        {},
        rows=prod(shape[:axis]),
        width=prod(shape[axis:]),
        eps=float(str(np.float32(eps))),  # 1e-05, and not the 9.99999974e-06 that is stored
        dtype=float_type(node.tensor(0), 0),
    )
    return {"": layer.differing(*beyond_the_product(node))}
