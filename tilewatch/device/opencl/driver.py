"""One open OpenCL device: builds programs and moves arrays. Runs in a child process."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from tilewatch.device.child import Exhausted, Failure
from tilewatch.device.opencl.platforms import Platforms
from tilewatch.device.opencl.program_cache import build_program
from tilewatch.device.opencl.ptx import reassembled
from tilewatch.device.opencl.timer import timer_fault
from tilewatch.model.hardware import DeviceInfo

Memory = cl.Buffer | cl.Image

_LOG_CHARACTERS = 600
_CONNECTION_POLL_SECONDS = 0.2
_POCL_3_0_BUILT_INS = Path(__file__).with_name("pocl_3_0.cl").read_text("utf-8")
_SKIP_CLANG_HEADER = "-D_OPENCL_H_"  # its include guard
_OUT_OF_RESOURCES = (
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.INVALID_BUFFER_SIZE,
    cl.status_code.INVALID_IMAGE_SIZE,
    cl.status_code.IMAGE_FORMAT_NOT_SUPPORTED,
    cl.status_code.INVALID_WORK_GROUP_SIZE,
    cl.status_code.INVALID_WORK_ITEM_SIZE,
)
_TEST_KERNEL = "kernel void square(global int *x) { int i = get_global_id(0); x[i] *= x[i]; }"
_BUSY_KERNEL = """kernel void busy(global float *x, int steps) {
    float value = *x;
    for (int step = 0; step < steps; ++step) value = value * value + 0.1f;
    *x = value;
}"""
# Each step waits for the last, so at any clock rate these outlast the queueing of one launch.
_BUSY_STEPS_PER_LAUNCH = 12_000


@contextmanager
def claiming_resources() -> Iterator[None]:
    """Around builds, allocations and launches, not waits: there NVIDIA gives a bad address the same code."""
    try:
        yield
    except cl.Error as error:
        if error.code in _OUT_OF_RESOURCES:
            raise Exhausted(f"the device lacks the resources: {error}") from None
        raise


def _end_with_connection(device: cl.Device) -> None:
    """PoCL would wait for ever to resume a session that the server has forgotten."""
    while device.available:
        time.sleep(_CONNECTION_POLL_SECONDS)
    print("the connection to pocld was lost", file=sys.stderr, flush=True)
    os._exit(1)


class Driver:
    def __init__(self, device: DeviceInfo) -> None:
        self.device = device
        self.context = cl.Context([Platforms().find(device)])
        self.queue = cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        if device.is_remote:
            threading.Thread(target=_end_with_connection, args=(self.queue.device,), daemon=True).start()

    def build(self, source: str, options: tuple[str, ...] = (), *, bundled: bool = True) -> cl.Program:
        """Only a `bundled` kernel is known to call nothing but the built-ins in pocl_3_0.cl."""
        if bundled and self.device.is_pocl and self.device.driver.startswith("3.0"):
            # A kernel that needs more, or has a fault, is built again in the usual way.
            with suppress(cl.Error):
                return self._build(_POCL_3_0_BUILT_INS + source, (*options, _SKIP_CLANG_HEADER))
        try:
            return self._build(source, options)
        except cl.Error as error:
            lines = str(error).splitlines()
            log = " ".join([line for line in lines if "error" in line.lower()] or lines)[:_LOG_CHARACTERS]
            # NVIDIA's assembler: "uses too much shared data".
            fault = Exhausted if "uses too much" in log else Failure
            raise fault(f"build failed: {log}") from None

    def _build(self, source: str, options: tuple[str, ...]) -> cl.Program:
        with claiming_resources():
            return reassembled(build_program(self.context, source, options), options)

    def allocate(self, size: int) -> cl.Buffer:
        with claiming_resources():
            return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)

    def upload(self, array: NDArray[Any], buffer: cl.Buffer | None = None) -> cl.Buffer:
        buffer = buffer or self.allocate(array.nbytes)
        with claiming_resources():
            cl.enqueue_copy(self.queue, buffer, np.ascontiguousarray(array))
        return buffer

    def upload_image(self, texels: NDArray[Any]) -> cl.Image:
        """From height x width x 4 values, f32 or f16."""
        channel = cl.channel_type.HALF_FLOAT if texels.dtype == np.float16 else cl.channel_type.FLOAT
        with claiming_resources():
            return cl.create_image(
                self.context,
                cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR,
                cl.ImageFormat(cl.channel_order.RGBA, channel),
                shape=(texels.shape[1], texels.shape[0]),
                hostbuf=np.ascontiguousarray(texels),
            )

    def keep_busy(self, launches: int) -> None:
        """Occupies a GPU, untimed, while that many launches are queued behind it.

        A GPU that has run out of work stamps a launch's start before the host has finished submitting it.
        On an H200 an empty kernel then reads 6 to 7 µs, and otherwise a steady 3.1.
        """
        kernel, value = self._busy
        kernel(self.queue, (1,), (1,), value, np.int32((launches + 3) * _BUSY_STEPS_PER_LAUNCH))

    @cached_property
    def _busy(self) -> tuple[cl.Kernel, cl.Buffer]:
        return cl.Kernel(self.build(_BUSY_KERNEL), "busy"), self.upload(np.zeros(1, np.float32))

    def run_test_kernel(self) -> None:
        numbers = np.arange(64, dtype=np.int32)
        buffer, squares = self.upload(numbers), np.empty_like(numbers)
        cl.Kernel(self.build(_TEST_KERNEL), "square")(self.queue, numbers.shape, None, buffer)
        cl.enqueue_copy(self.queue, squares, buffer)
        if not np.array_equal(squares, numbers**2):
            raise Failure("its output is wrong")

    def timer_fault(self) -> str | None:
        return timer_fault(self._time_busy_kernel)

    def _time_busy_kernel(self, steps: int) -> tuple[float, float]:
        kernel, value = self._busy
        started = time.perf_counter()
        event = kernel(self.queue, (1,), (1,), value, np.int32(steps))
        event.wait()
        return time.perf_counter() - started, (event.profile.end - event.profile.start) / 1e9
