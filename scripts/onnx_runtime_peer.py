"""ONNX Runtime running the same layer on the CPU, for `kernel_speed.py`."""

import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from scripts.kernel_speed_peers import Timing, channels_first, check_loosely, median_when_warm, wall_seconds
from tilewatch.device.opencl.driver import Driver
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.dense.reference import DenseReference
from tilewatch.workloads.problem import Array, Operands

_ZERO_POINT = np.array(128, np.uint8)


def float_conv(layer: DenseLayer, operands: Operands, driver: Driver) -> Timing:
    inputs, filters = channels_first(layer, operands)
    output, seconds = _profile(
        "Conv", {"input": inputs, "weights": filters}, ["input"], _window(layer), driver
    )
    check_loosely(layer, operands, output.transpose(0, 2, 3, 1))
    return Timing(seconds)


def int8_matmul(layer: DenseLayer, operands: Operands, driver: Driver) -> Timing:
    operands = _with_seven_bit_weights(operands)
    # As for our kernels, only the second operand of a single matmul is a constant.
    weights, fed = (
        (operands["weights"][0], ["input"])
        if layer.batch == 1
        else (operands["weights"], ["input", "weights"])
    )
    arrays = {"input": _unsigned(operands["input"]), "weights": weights, "input_zero": _ZERO_POINT}
    output, seconds = _profile("MatMulInteger", arrays, fed, {}, driver)
    np.testing.assert_array_equal(output, DenseReference(layer, operands).expected, layer.name)
    return Timing(seconds)


def int8_conv(layer: DenseLayer, operands: Operands, driver: Driver) -> Timing:
    """The faster of ConvInteger, which writes i32 as we do, and QLinearConv, which scales it to bytes."""
    operands = _with_seven_bit_weights(operands)
    inputs, filters = channels_first(layer, operands)
    expected = DenseReference(layer, operands).expected.transpose(0, 3, 1, 2)
    arrays = {"input": _unsigned(inputs), "weights": filters, "input_zero": _ZERO_POINT}
    output, exact_seconds = _profile("ConvInteger", arrays, ["input"], _window(layer), driver)
    np.testing.assert_array_equal(output, expected, layer.name)

    one, scale = np.array(1, np.float32), np.array(np.abs(expected).max() / 127, np.float32)
    arrays = {"input": arrays["input"], "input_scale": one, "input_zero": _ZERO_POINT}
    arrays |= {"weights": filters, "weight_scale": one, "weight_zero": np.array(0, np.int8)}
    arrays |= {"output_scale": scale, "output_zero": _ZERO_POINT}
    output, scaled_seconds = _profile("QLinearConv", arrays, ["input"], _window(layer), driver)
    np.testing.assert_allclose(output, expected / scale + 128, atol=1, err_msg=layer.name)
    return Timing(min(exact_seconds, scaled_seconds))


def _with_seven_bit_weights(operands: Operands) -> Operands:
    """Without VNNI, the runtime's fastest kernels saturate on eight. The values do not change its time."""
    return {**operands, "weights": operands["weights"] >> 1}


def _unsigned(inputs: Array) -> Array:
    """The runtime's fast x86 kernels take unsigned inputs: ours plus 128, with that as their zero point."""
    return np.asarray(inputs.view(np.uint8) ^ _ZERO_POINT)


def _window(layer: DenseLayer) -> dict[str, Any]:
    return {
        "strides": layer.strides,
        "dilations": layer.dilations,
        "pads": (layer.pad_top, layer.pad_left, layer.pad_bottom, layer.pad_right),
        "group": layer.channels if layer.op == "depthwise" else layer.groups,
    }


def _profile(
    op: str, arrays: dict[str, Array], fed: list[str], attributes: dict[str, Any], driver: Driver
) -> tuple[Array, float]:
    """The output, and the seconds of the node alone: the runtime's changes of layout are not counted."""
    import onnxruntime
    from onnx import helper, numpy_helper

    graph = helper.make_graph(
        [helper.make_node(op, [*arrays], ["output"], **attributes)],
        "layer",
        [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(arrays[name].dtype), arrays[name].shape
            )
            for name in fed
        ],
        [helper.make_empty_tensor_value_info("output")],
        [numpy_helper.from_array(array, name) for name, array in arrays.items() if name not in fed],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    feeds = {name: arrays[name] for name in fed}
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = driver.device.compute_units
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        output = session.run(None, feeds)[0]
        median_when_warm(lambda: wall_seconds(lambda: session.run(None, feeds)))
        events = json.loads(Path(session.end_profiling()).read_text())
    times = [event["dur"] / 1e6 for event in events if event.get("args", {}).get("op_name") == op]
    return output, statistics.median(times[len(times) // 2 :])
