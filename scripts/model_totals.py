"""Checks the multiply-accumulates that tilewatch imports from a model against ONNX Runtime's profile.

    python -m scripts.model_totals MODEL.onnx INPUTS.npz

The count here shares no code with the importer: it starts from each executed node's output.
"""

import json
import sys
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnxruntime

from tilewatch.workloads.model_layers import macs_of
from tilewatch.workloads.onnx.model import read_onnx


def profile(model: Path, inputs: Path) -> list[dict[str, Any]]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_profiling, options.log_severity_level = True, 3
    # Packed weights would be missing from the profile.
    options.add_session_config_entry("session.disable_prepacking", "1")
    onnxruntime.set_seed(0)
    with TemporaryDirectory() as scratch:
        options.profile_file_prefix = f"{scratch}/profile"
        session = onnxruntime.InferenceSession(model, options)
        session.run(None, dict(np.load(inputs)))
        events = json.loads(Path(session.end_profiling()).read_text())
    return [event for event in events if event["name"].endswith("_kernel_time")]


def macs(event: dict[str, Any]) -> int:
    inputs, outputs = (
        [next(iter(tensor.values())) for tensor in event["args"][side]]
        for side in ("input_type_shape", "output_type_shape")
    )
    match event["args"]["op_name"]:
        case "Conv" | "ConvInteger" | "FusedConv":
            return int(prod(outputs[0]) * prod(inputs[1][1:]))
        case "QLinearConv":
            return int(prod(outputs[0]) * prod(inputs[3][1:]))
        case "ConvTranspose":
            return int(prod(inputs[0]) * prod(inputs[1][1:]))
        case "Gemm" | "FusedGemm" | "FusedMatMul" | "QGemm":  # the first operand may be transposed
            return int(prod(inputs[0]) * outputs[0][-1])
        case op if "MatMul" in op:
            return int(prod(outputs[0]) * inputs[0][-1])
        case "Attention" | "QAttention":
            batch, tokens, hidden = outputs[0]
            return int(batch * tokens * (prod(inputs[1]) + 2 * tokens * hidden))
        case "GroupQueryAttention":  # with a cache that grows, since the profile has only shapes
            return int(2 * prod(outputs[0]) * outputs[1][2])
        case "LSTM" | "DynamicQuantizeLSTM":
            return int(prod(inputs[0][:2]) * (prod(inputs[1]) + prod(inputs[2])))
    return 0


def main(model: Path, inputs: Path) -> int:
    profiled = sum(map(macs, profile(model, inputs)))
    imported = sum(layer.count * (macs_of(layer) or 0) for layer in read_onnx(model, {}, inputs).layers)
    print(f"{model.name}: imported {imported:,} of {profiled:,} ({imported / profiled:.2%})")
    return int(imported != profiled)


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:3])))
