"""One open OpenCL device: builds programs and moves arrays. Runs in a child process."""

import os
import re
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import pyopencl as cl
from pyopencl.characterize import has_src_build_cache

from tilewatch.device.child import Exhausted, Failure
from tilewatch.device.opencl.includes import BuildError, built_in_folder, built_on_request
from tilewatch.device.opencl.platforms import Platforms
from tilewatch.device.process import kernel_cache
from tilewatch.model.files import digest, write_atomically
from tilewatch.model.hardware import DeviceInfo
from tilewatch.programs.sources import marked_place
from tilewatch.workloads.plan import Build, Files
from tilewatch.workloads.problem import Array
from tilewatch.workloads.reference import as_bytes

ARGUMENT_INFO = "-cl-kernel-arg-info"

_LOG_CHARACTERS = 600
# A program is loaded twice in a row, on real and on exact values.
_KEPT_BUILDS = 4
_CONNECTION_POLL_SECONDS = 0.2
_MOST_SECONDS_WITHOUT_POLL = 20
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
TEST_KERNEL = "kernel void square(global int *x) { int i = get_global_id(0); x[i] *= x[i]; }"
_UNLINKABLE_KERNEL = "int missing(void); kernel void start(global int *x) { *x = missing(); }"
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
        # If it waits in freeing a buffer, PyOpenCL holds the GIL, and only a signal can end this process.
        signal.alarm(_MOST_SECONDS_WITHOUT_POLL)
        time.sleep(_CONNECTION_POLL_SECONDS)
    print("the connection to pocld was lost", file=sys.stderr, flush=True)
    os._exit(1)


class Driver:
    def __init__(self, device: DeviceInfo) -> None:
        self.device = device
        self.context = cl.Context([Platforms().find(device)])
        self.queue = cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self._compiler_started = False
        self._build = lru_cache(_KEPT_BUILDS)(self._build_afresh)
        if device.is_remote:
            threading.Thread(target=_end_with_connection, args=(self.queue.device,), daemon=True).start()

    def build(
        self, source: str, options: tuple[str, ...] = (), files: Files = (), *, few_built_ins: bool = True
    ) -> cl.Program:
        """With `few_built_ins`, the source is known to call only those in pocl_3_0.cl."""
        if few_built_ins and self.device.is_pocl and self.device.driver.startswith("3.0"):
            # A kernel that needs more, or has a fault, is built again in the usual way.
            with suppress(BuildError):
                return self._build(Build(_POCL_3_0_BUILT_INS + source, (*options, _SKIP_CLANG_HEADER)))
        try:
            return self._build(Build(source, options, files))
        except (BuildError, cl.Error) as error:
            lines = re.sub(r"(?<!\S)\./", "", str(error)).splitlines()  # the folder of a build's files
            log = " ".join([line for line in lines if "error" in line.lower()] or lines)[:_LOG_CHARACTERS]
            # NVIDIA's assembler: "uses too much shared data".
            fault = Exhausted if "uses too much" in log else Failure
            raise fault(f"build failed: {log}") from None

    def _build_afresh(self, build: Build) -> cl.Program:
        with_files = built_on_request if self.device.is_remote else built_in_folder
        source, options, files = build
        program = with_files(build, self._compile) if files else self._compile(source, options)
        with claiming_resources():
            return _reassembled(program, options)

    def _compile(self, source: str, options: tuple[str, ...]) -> cl.Program:
        try:
            with claiming_resources():
                return build_program(self.context, source, options)
        except cl.Error as error:
            # NVIDIA's compiler gives the line of the text that it was sent, whatever `#line` says.
            log = re.sub(r"<kernel>:(\d+)", lambda at: marked_place(source, int(at[1])) or at[0], str(error))
            raise BuildError(log) from None

    def start_compiler(self) -> None:
        """A process's first compilation takes a second longer. No cache can spare it one that fails."""
        if not self._compiler_started:
            self._compiler_started = True
            with suppress(Failure):
                self.build(_UNLINKABLE_KERNEL, few_built_ins=False)

    def allocate(self, size: int) -> cl.Buffer:
        with claiming_resources():
            return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)

    def upload(self, array: Array) -> cl.Buffer:
        buffer = self.allocate(array.nbytes)
        with claiming_resources():
            cl.enqueue_copy(self.queue, buffer, as_bytes(array))
        return buffer

    def zeros(self, size: int) -> cl.Buffer:
        buffer = self.allocate(size)
        with claiming_resources():
            cl.enqueue_fill_buffer(self.queue, buffer, np.zeros(16, np.uint32), 0, size).wait()
        return buffer

    def download(self, buffer: cl.Buffer) -> Array:
        """As bytes."""
        contents = np.empty(buffer.size, np.uint8)
        cl.enqueue_copy(self.queue, contents, buffer)
        return contents

    def keep_busy(self, launches: int) -> None:
        """Occupies a GPU, untimed, while that many launches are queued behind it.

        A GPU that has run out of work stamps a launch's start before the host has finished submitting it.
        On an H200 an empty kernel then reads 6 to 7 µs, and otherwise a steady 3.1.
        """
        self.launch_busy_kernel((launches + 3) * _BUSY_STEPS_PER_LAUNCH)

    def launch_busy_kernel(self, steps: int) -> cl.Event:
        kernel, value = self._busy
        return kernel(self.queue, (1,), (1,), value, np.int32(steps))

    @cached_property
    def _busy(self) -> tuple[cl.Kernel, cl.Buffer]:
        return cl.Kernel(self.build(_BUSY_KERNEL), "busy"), self.upload(np.zeros(1, np.float32))

    def run_test_kernel(self) -> None:
        numbers = np.arange(64, dtype=np.int32)
        buffer = self.upload(numbers)
        cl.Kernel(self.build(TEST_KERNEL), "square")(self.queue, numbers.shape, None, buffer)
        if not np.array_equal(self.download(buffer).view(np.int32), numbers**2):
            raise Failure("its output is wrong")


def build_program(context: cl.Context, source: str, options: tuple[str, ...]) -> cl.Program:
    """Keeps compiled programs for drivers that do not.

    PyOpenCL's own cache is switched off: it takes a lock file, which a killed process would leave behind.
    """
    (device,) = context.devices
    if has_src_build_cache(device):
        return _built(cl.Program(context, source), options)
    compiler = (device.name, device.driver_version, device.platform.version)
    kept = kernel_cache() / "binaries" / digest(compiler, source, options)
    with suppress(OSError, cl.Error):
        return _built(cl.Program(context, [device], [kept.read_bytes()]), options)
    program = _built(cl.Program(context, source), options)
    with suppress(OSError, cl.Error):
        write_atomically(kept, program.binaries[0])
    return program


def _built(program: cl.Program, options: tuple[str, ...]) -> cl.Program:
    program.build(options)
    return program


def _reassembled(program: cl.Program, options: tuple[str, ...]) -> cl.Program:
    """Says in PTX what NVIDIA's OpenCL compiler has no option for. Its driver loads PTX as a program binary.

    `-DPTX_TARGET=sm_90a` lets a kernel use Hopper's wgmma: the compiler writes sm_90 whatever it is asked.
    `-DPTX_MIN_GROUPS=1` lets it use all registers: the assembler otherwise awaits loads in turn.
    """
    values = {name: value for name, _, value in (option.partition("=") for option in options)}
    edits = [(edit, values[name]) for name, edit in _PTX_EDITS.items() if name in values]
    if not edits:
        return program
    ptx = program.binaries[0].decode()
    for edit, value in edits:
        ptx = edit(ptx, value)
    assembled = cl.Program(program.context, program.devices, [ptx.encode()])
    assembled.build()
    return assembled


def with_target(ptx: str, target: str) -> str:
    """Also uncovers the instructions that the source hid from the first assembler behind `// TARGET: `."""
    return re.sub(r"(?m)^\.target \w+", lambda _: f".target {target}", ptx).replace(f"// {target}: ", "")


def _with_min_groups(ptx: str, count: str) -> str:
    """For kernels with a `reqd_work_group_size`: the workgroups that a compute unit must have room for."""
    return ptx.replace("\n.reqntid", f"\n.minnctapersm {count}\n.reqntid")


_PTX_EDITS = {"-DPTX_TARGET": with_target, "-DPTX_MIN_GROUPS": _with_min_groups}
