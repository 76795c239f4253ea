"""Other libraries running the same layer, for `kernel_speed.py`. Each is imported only when asked for.

These peers run the layer over and over on the same data, so they race our kernels on warm caches.
"""

import ctypes
import statistics
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from tilewatch.device.opencl.driver import Driver
from tilewatch.device.opencl.timer import Timer
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.dense.operands import random_operands
from tilewatch.workloads.dense.reference import DenseReference
from tilewatch.workloads.problem import Array, Operands
from tilewatch.workloads.reference import poisoned

# OpenBLAS keeps its threads spinning for about 0.1 s after a call.
ROUND_SECONDS, GPU_ROUND_SECONDS = 0.3, 0.05
_PROFILED_USES = 30


class Timing(NamedTuple):
    seconds: float  # of one use
    # What the same timer reads for as many empty launches. GPU timers differ by microseconds in this.
    overhead: float = 0

    @property
    def net(self) -> float:
        return self.seconds - self.overhead


class Prepared(NamedTuple):
    operands: Operands
    reference: DenseReference


@cache
def prepared(layer: DenseLayer) -> Prepared:
    operands = random_operands(layer)
    return Prepared(operands, DenseReference(layer, operands))


def uses_in_a_row(rough_seconds: float) -> int:
    return max(1, min(20, int(0.005 / rough_seconds)))


@cache
def timer_of(driver: Driver) -> Timer:
    return Timer(driver)


def empty_opencl_launch(driver: Driver) -> float:
    return timer_of(driver).empty_launch_seconds if driver.device.kind == "gpu" else 0


def median_when_warm(use: Callable[[], float], seconds: float = ROUND_SECONDS) -> float:
    """Drops the first half of a round, while the threads of whatever ran before may still spin."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 4 or time.perf_counter() < end:
        times.append(use())
    return statistics.median(times[len(times) // 2 :])


def wall_seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def channels_first(layer: DenseLayer, operands: Operands) -> tuple[Array, Array]:
    filters = operands["weights"][:, :, None] if layer.op == "depthwise" else operands["weights"]
    return operands["input"].transpose(0, 3, 1, 2).copy(), filters.transpose(3, 2, 0, 1).copy()


def check_loosely(layer: DenseLayer, operands: Operands, output: Array) -> None:
    """Loosely, since a peer may use Winograd or FFT; it only has to compute the same layer."""
    expected = DenseReference(layer, operands).expected
    np.testing.assert_allclose(output, expected, atol=0.01 * expected.std(), err_msg=layer.name)


def numpy_blas(layer: DenseLayer, operands: Operands, _: Driver) -> Timing:
    output = poisoned(*layer.arrays.outputs)
    multiply = partial(np.matmul, operands["input"], operands["weights"], output)
    return Timing(median_when_warm(lambda: wall_seconds(multiply)))


def clblast(layer: DenseLayer, operands: Operands, driver: Driver) -> Timing:
    """With its stock parameters. If it launches several kernels, only the last one is counted."""
    library = ctypes.CDLL("libclblast.so.1")
    output = np.zeros_like(poisoned(*layer.arrays.outputs))
    buffers = [driver.upload(array) for array in (operands["input"], operands["weights"], output)]
    a, b, c = (ctypes.c_void_p(buffer.int_ptr) for buffer in buffers)
    row_major, as_is, transposed = (ctypes.c_int(code) for code in (101, 111, 112))
    one, zero, m, n, k = ctypes.c_float(1), ctypes.c_float(0), layer.m, layer.n, layer.k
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
    check_loosely(layer, operands, output)
    return Timing(median_when_warm(use), empty_opencl_launch(driver))
