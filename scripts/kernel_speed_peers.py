"""Other libraries running the same f32 layer, for `kernel_speed.py`. Each is imported only when asked for.

A peer runs the layer over and over on the same data, as our own kernels do, so caches are warm.
"""

import ctypes
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from tilewatch.device.driver import Driver
from tilewatch.device.sampling import BoundKernel, run
from tilewatch.kernels.operands import Array, Operands, poisoned_output
from tilewatch.kernels.plan import KernelPlan, Launch
from tilewatch.kernels.reference import Reference
from tilewatch.layer import Layer

# OpenBLAS keeps its threads spinning for about 0.1 s after a call.
_ROUND_SECONDS = 0.3
_PROFILED_USES = 30


class Timing(NamedTuple):
    seconds: float  # of one use
    # What the same timer reads for as many empty launches. GPU timers differ by microseconds in this.
    overhead: float = 0

    @property
    def net(self) -> float:
        return self.seconds - self.overhead


def empty_opencl_launch(driver: Driver) -> float:
    if driver.device.kind == "cpu":
        return 0
    plan = KernelPlan("kernel void empty() {}", (Launch("empty", (1,), (1,), ()),), "")
    return statistics.median(run(driver, [BoundKernel(driver, plan, {})] * _PROFILED_USES))


def median_when_warm(use: Callable[[], float]) -> float:
    """Drops the first half of a round, while the threads of whatever ran before may still spin."""
    times: list[float] = []
    end = time.perf_counter() + _ROUND_SECONDS
    while len(times) < 4 or time.perf_counter() < end:
        times.append(use())
    return statistics.median(times[len(times) // 2 :])


def _wall_seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _channels_first(layer: Layer, operands: Operands) -> tuple[Array, Array]:
    filters = operands.weights[:, :, None] if layer.op == "depthwise" else operands.weights
    return operands.input.transpose(0, 3, 1, 2).copy(), filters.transpose(3, 2, 0, 1).copy()


def _check(layer: Layer, operands: Operands, output: Array) -> None:
    """Loosely, since a peer may use Winograd or FFT; it only has to compute the same layer."""
    expected = Reference(layer, operands).expected
    np.testing.assert_allclose(output, expected, atol=0.1, err_msg=layer.name)


def numpy_blas(layer: Layer, operands: Operands, _: Driver) -> Timing:
    output = poisoned_output(layer)
    multiply = partial(np.matmul, operands.input, operands.weights, output)
    return Timing(median_when_warm(lambda: _wall_seconds(multiply)))


def onnx_runtime(layer: Layer, operands: Operands, driver: Driver) -> Timing:
    """The Conv node alone, by the runtime's profiler: its changes of layout are not counted."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    inputs, filters = _channels_first(layer, operands)
    node = helper.make_node(
        "Conv",
        ["input", "filters"],
        ["output"],
        strides=[layer.stride] * 2,
        dilations=[layer.dilation] * 2,
        pads=[layer.pad_top, layer.pad_left, layer.pad_bottom, layer.pad_right],
        group=layer.channels if layer.op == "depthwise" else 1,
    )
    graph = helper.make_graph(
        [node],
        "layer",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, inputs.shape)],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(filters, "filters")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = driver.device.compute_units
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        _check(layer, operands, session.run(None, {"input": inputs})[0].transpose(0, 2, 3, 1))
        median_when_warm(lambda: _wall_seconds(lambda: session.run(None, {"input": inputs})))
        events = json.loads(Path(session.end_profiling()).read_text())
    times = [event["dur"] / 1e6 for event in events if event.get("args", {}).get("op_name") == "Conv"]
    return Timing(statistics.median(times[len(times) // 2 :]))


def clblast(layer: Layer, operands: Operands, driver: Driver) -> Timing:
    """With its stock parameters. If it launches several kernels, only the last one is counted."""
    library = ctypes.CDLL("libclblast.so.1")
    output = poisoned_output(layer)
    buffers = [driver.upload(array) for array in (operands.input, operands.weights, output)]
    a, b, c = (ctypes.c_void_p(buffer.int_ptr) for buffer in buffers)
    row_major, as_is, transposed = (ctypes.c_int(code) for code in (101, 111, 112))
    one, zero, m, n, k = ctypes.c_float(1), ctypes.c_float(0), layer.m, layer.n, layer.k
    driver.upload(np.zeros_like(output), buffers[2])
    call: tuple[Any, ...]
    if layer.batch > 1:
        call = (library.CLBlastSgemmStridedBatched, row_major, as_is, as_is, m, n, k, one)
        call += (a, 0, k, m * k, b, 0, n, k * n, zero, c, 0, n, m * n, layer.batch)
    elif m == 1:
        call = (library.CLBlastSgemv, row_major, transposed, k, n, one, b, 0, n, a, 0, 1, zero, c, 0, 1)
    else:
        call = (library.CLBlastSgemm, row_major, as_is, as_is, m, n, k, one, a, 0, k, b, 0, n, zero, c, 0, n)
    routine, arguments = call[0], [ctypes.c_size_t(x) if isinstance(x, int) else x for x in call[1:]]

    def enqueue() -> cl.Event:
        queue, event = ctypes.c_void_p(driver.queue.int_ptr), ctypes.c_void_p()
        if status := routine(*arguments, ctypes.byref(queue), ctypes.byref(event)):
            raise RuntimeError(f"CLBlast failed with status {status}")
        return cl.Event.from_int_ptr(event.value or 0, retain=False)

    def use() -> float:
        driver.keep_busy(4 * _PROFILED_USES)  # CLBlast is slower to queue a launch than we are
        events = [enqueue() for _ in range(_PROFILED_USES)]
        driver.queue.finish()
        return float(statistics.median(event.profile.end - event.profile.start for event in events) / 1e9)

    use()
    cl.enqueue_copy(driver.queue, output, buffers[2])
    _check(layer, operands, output)
    return Timing(median_when_warm(use), empty_opencl_launch(driver))


def cuda_libraries(layer: Layer, operands: Operands, _: Driver) -> Timing:
    """cuBLAS or cuDNN through PyTorch, TF32 off. cuDNN gets its best algorithm and the better layout."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    if layer.op == "matmul":
        left, right = (
            torch.from_numpy(array).cuda().squeeze(0) for array in (operands.input, operands.weights)
        )
        return _cuda_timing(lambda: left @ right)

    def convolve(layout: Any) -> Timing:
        inputs, filters = (
            torch.from_numpy(array).cuda().contiguous(memory_format=layout)
            for array in _channels_first(layer, operands)
        )
        window = (layer.stride, (layer.pad_top, layer.pad_left), layer.dilation)
        _check(
            layer, operands, torch.conv2d(inputs, filters, None, *window).permute(0, 2, 3, 1).cpu().numpy()
        )
        return _cuda_timing(lambda: torch.conv2d(inputs, filters, None, *window))

    return min(map(convolve, (torch.contiguous_format, torch.channels_last)), key=lambda timing: timing.net)


def _cuda_timing(call: Callable[[], object]) -> Timing:
    seconds, launches = _profile_cuda(call)
    return Timing(seconds, launches * _empty_cuda_launch())


@cache
def _empty_cuda_launch() -> float:
    import torch

    return _profile_cuda(lambda: torch.cuda._sleep(0))[0]  # a kernel that spins for no cycles


def _profile_cuda(call: Callable[[], object]) -> tuple[float, float]:
    """The mean seconds and number of a call's kernels, as the driver's profiler records them."""
    import torch

    median_when_warm(lambda: _wall_seconds(lambda: (call(), torch.cuda.synchronize())))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(_PROFILED_USES):
            call()
        torch.cuda.synchronize()
    kernels = [event for event in profile.key_averages() if event.self_device_time_total]
    microseconds = sum(event.self_device_time_total for event in kernels)
    return microseconds / _PROFILED_USES / 1e6, sum(event.count for event in kernels) / _PROFILED_USES
