"""Asks the OpenCL drivers what devices they have. Runs in a child process."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import pyopencl as cl

from tilewatch.device.child import Failure
from tilewatch.hardware import DeviceInfo, Int8Dot


class Platforms:
    def __init__(self) -> None:
        self._devices: dict[DeviceInfo, cl.Device] = {}
        seen: Counter[tuple[str, str]] = Counter()
        for device in _distinct_devices():
            info = _describe(device)
            if not seen[info.name, info.driver] or info.kind != "cpu":
                self._devices[replace(info, ordinal=seen[info.name, info.driver])] = device
            seen[info.name, info.driver] += 1

    def devices(self) -> list[DeviceInfo]:
        return list(self._devices)

    def find(self, wanted: DeviceInfo) -> cl.Device:
        for info, device in self._devices.items():
            if (info.name, info.driver, info.ordinal) == (wanted.name, wanted.driver, wanted.ordinal):
                return device
        raise Failure("the driver no longer lists this device")


def _distinct_devices() -> Iterator[cl.Device]:
    """A driver that is registered twice shows up as two equal platforms."""
    try:
        platforms = cl.get_platforms()
    except cl.Error:  # how the loader says that there are none
        return
    for platform in {(each.name, each.version): each for each in platforms}.values():
        try:
            yield from platform.get_devices()
        except cl.Error:  # a driver without its hardware must not hide the others
            continue


def _describe(device: cl.Device) -> DeviceInfo:
    # Simulators claim every type.
    is_cpu = bool(device.type & cl.device_type.CPU)
    extensions = device.extensions.split()
    nvidia = (0, 0)
    if "cl_nv_device_attribute_query" in extensions:
        nvidia = (device.compute_capability_major_nv, device.compute_capability_minor_nv)
    return DeviceInfo(
        name=device.name.strip(),
        vendor=device.vendor.strip(),
        platform=device.platform.name.strip(),
        driver=" ".join(f"{device.driver_version} ({device.platform.version.strip()})".split()),
        kind="cpu" if is_cpu else "gpu",
        compute_units=device.max_compute_units,
        vector_width=max(1, device.native_vector_width_float),
        subgroup_size=1 if is_cpu else _subgroup_size(device, extensions),
        max_workgroup_threads=device.max_work_group_size,
        shared_memory_bytes=device.local_mem_size,
        max_allocation_bytes=device.max_mem_alloc_size,
        memory_bytes=device.global_mem_size,
        max_image_width=device.image2d_max_width if device.image_support else 0,
        max_image_height=device.image2d_max_height if device.image_support else 0,
        # NVIDIA compiles half arithmetic without reporting the extension.
        native_half="cl_khr_fp16" in extensions or nvidia >= (5, 3),
        int8_dot="nvidia" if nvidia >= (6, 1) else _int8_dot_extension(extensions),
        timer_resolution_ns=device.profiling_timer_resolution,
    )


def _int8_dot_extension(extensions: list[str]) -> Int8Dot:
    if "cl_khr_integer_dot_product" in extensions:
        return "khronos"
    return "arm" if "cl_arm_integer_dot_product_int8" in extensions else "none"


def _subgroup_size(device: cl.Device, extensions: list[str]) -> int:
    if "cl_nv_device_attribute_query" in extensions:
        return int(device.warp_size_nv)
    # OpenCL 1.2 tells it only of a built kernel.
    try:
        program = cl.Program(cl.Context([device]), "kernel void probe(global int *x) { *x = 0; }").build()
    except cl.Error:  # still listed, so that `doctor` can say what is wrong with it
        return 1
    multiple = cl.kernel_work_group_info.PREFERRED_WORK_GROUP_SIZE_MULTIPLE
    return cast(int, cl.Kernel(program, "probe").get_work_group_info(multiple, device))
