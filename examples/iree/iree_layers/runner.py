"""Runs modules on the pinned IREE runtime. Its argument names an IREE device, such as `vulkan`."""

import importlib
import math
import platform
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tilewatch.serving import serve, wall_clock

from . import toolchain

sys.path.insert(0, str(toolchain.packages("runtime")))
iree = importlib.import_module("iree.runtime")
DRIVER = sys.argv[1]
CONFIG = iree.Config(DRIVER)


def on_host(array: Any) -> Any:
    """From 3.12.0, IREE's `to_host` may give Vulkan unaligned memory, and fail. This stages a copy."""
    source, device = array._buffer_view.get_buffer(), CONFIG.device
    staged = device.allocator.allocate_buffer(
        iree.MemoryType.HOST_LOCAL | iree.MemoryType.DEVICE_VISIBLE,
        iree.BufferUsage.TRANSFER_TARGET | iree.BufferUsage.MAPPING_SCOPED,
        source.byte_length(),
    )
    copied = iree.HalFence.create_at(device.create_semaphore(0), 1)
    device.queue_copy(source, staged, wait_semaphores=[], signal_semaphores=copied)
    copied.wait()
    return staged.map().asarray(array.shape, array.dtype).copy()


@dataclass
class Layer:
    once: Callable[..., Any]
    repeatedly: Callable[..., Any]
    repeats: int
    operands: list[Any]

    def __call__(self) -> Any:
        output = on_host(self.once(*self.operands))
        return output[None] if output.ndim == 2 else output

    def seconds(self, uses: int) -> float:
        calls = math.ceil(uses / self.repeats)
        return wall_clock(lambda: self.repeatedly(*self.operands), calls) / self.repeats


def load(layer: dict[str, Any], program: dict[str, Any], first: Any, second: Any) -> Layer:
    if layer["op"] == "conv2d":
        down, across = (layer["pad_top"], layer["pad_bottom"]), (layer["pad_left"], layer["pad_right"])
        first = np.pad(first, [(0, 0), down, across, (0, 0)])
    elif layer["batch"] == 1:
        first, second = first[0], second[0]
    once, repeatedly = (
        iree.load_vm_module(
            iree.VmModule.copy_buffer(CONFIG.vm_instance, Path(file).read_bytes()), CONFIG
        ).layer
        for file in program["files"]
    )
    operands = [iree.asdevicearray(CONFIG.device, each) for each in (first, second)]
    return Layer(once, repeatedly, program["spec"]["repeats"], operands)


def describe() -> dict[str, str]:
    """It must not vary with IREE's version, or an upgrade would start a new series."""
    if DRIVER.startswith("local"):
        return {"name": f"{platform.machine()} CPU", "kind": "cpu", "driver": DRIVER}
    # Only releases from 3.12.0 add the driver's version, as in "NVIDIA H200 (NVIDIA 580.178.04)".
    name = iree.get_driver(DRIVER).query_available_devices()[0]["name"].partition(" (")[0]
    return {"name": name, "kind": "gpu", "driver": DRIVER}


if __name__ == "__main__":
    serve(describe(), load, Layer.seconds)
