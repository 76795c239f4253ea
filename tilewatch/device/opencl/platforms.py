"""Asks the OpenCL drivers what devices they have. Runs in a child process."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import cast

import pyopencl as cl

from tilewatch.device.child import Failure
from tilewatch.device.opencl.pocl_install import installed_pocl, linker_folder
from tilewatch.model.hardware import DeviceInfo, Int8Dot, TensorCores

_HOPPER_SHARED_BYTES = 227 * 1024
_USUAL_SUBGROUP_SIZE = 32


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
    """A driver that is registered twice shows up as two platforms with the same devices.

    Name and version alone do not tell: Intel's runtime has one such platform for each product family.
    """
    offers: dict[tuple[str, ...], list[cl.Device]] = {}
    for platform in _platforms():
        with suppress(cl.Error):  # a driver without its hardware must not hide the others
            devices = platform.get_devices()
            offers[platform.name, platform.version, *(device.name for device in devices)] = devices
    return chain.from_iterable(offers.values())


def _platforms() -> list[cl.Platform]:
    # The loader reads this list at its first call, in addition to the system's drivers.
    listed = [*filter(None, os.environ.get("OCL_ICD_FILENAMES", "").split(":"))]
    if (library := installed_pocl()) and str(library) not in listed:
        os.environ["OCL_ICD_FILENAMES"] = ":".join([*listed, str(library)])
    if linker_folder().exists():
        os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(linker_folder())])
    try:
        return cl.get_platforms()
    except cl.Error:  # how the loader says that there are none
        return []


def _describe(device: cl.Device) -> DeviceInfo:
    # Simulators claim every type.
    is_cpu = bool(device.type & cl.device_type.CPU)
    is_remote = "pocl-remote" in device.version
    extensions = device.extensions.split()
    # pocld hides the extension, but passes its queries on.
    nvidia, warp_size = (0, 0), 0
    if is_remote or "cl_nv_device_attribute_query" in extensions:
        with suppress(cl.Error):
            nvidia = (device.compute_capability_major_nv, device.compute_capability_minor_nv)
            warp_size = device.warp_size_nv
    tensor_cores = _tensor_cores(nvidia, device.driver_version, takes_ptx=not is_remote)
    ask_subgroup_size = _remote_subgroup_size if is_remote else _subgroup_size
    return DeviceInfo(
        # So that it is neither taken for this host's own device of that model, nor joins its series.
        name=device.name.strip() + " (remote)" * is_remote,
        is_remote=is_remote,
        vendor=device.vendor.strip(),
        platform=device.platform.name.strip(),
        driver=" ".join(f"{device.driver_version} ({device.platform.version.strip()})".split()),
        kind="cpu" if is_cpu else "gpu",
        is_accelerator=not device.type & (cl.device_type.CPU | cl.device_type.GPU),
        compute_units=device.max_compute_units,
        vector_width=max(1, device.native_vector_width_float),
        subgroup_size=1 if is_cpu else warp_size or ask_subgroup_size(device),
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
        vnni=_has_vnni(device),
        tensor_cores=tensor_cores,
        tensor_shared_bytes=_HOPPER_SHARED_BYTES if tensor_cores == "wgmma" else 0,
    )


def _tensor_cores(capability: tuple[int, int], driver: str, *, takes_ptx: bool) -> TensorCores:
    """Only Hopper has wgmma, and the way to it and to its local memory is known to work from driver 580."""
    if capability == (9, 0) and takes_ptx and int(driver.partition(".")[0]) >= 580:
        return "wgmma"
    return "mma" if capability >= (8, 0) else "none"


def _has_vnni(device: cl.Device) -> bool:
    """PoCL compiles for the oldest processor with AVX-512, so only the host knows what else it has."""
    is_this_host = "PoCL" in device.version and "pocl-remote" not in device.version
    if is_this_host and device.type & cl.device_type.CPU and device.native_vector_width_float == 16:
        with suppress(OSError):
            return "avx512_vnni" in Path("/proc/cpuinfo").read_text().split()
    return False


def _int8_dot_extension(extensions: list[str]) -> Int8Dot:
    if "cl_khr_integer_dot_product" in extensions:
        return "khronos"
    return "arm" if "cl_arm_integer_dot_product_int8" in extensions else "none"


def _remote_subgroup_size(device: cl.Device) -> int:
    """pocld gives 0 as the multiple that a kernel prefers."""
    with suppress(cl.Error):
        return device.wavefront_width_amd
    most = device.max_num_sub_groups
    return device.max_work_group_size // most if most else _USUAL_SUBGROUP_SIZE


def _subgroup_size(device: cl.Device) -> int:
    """OpenCL 1.2 tells it only of a built kernel."""
    try:
        program = cl.Program(cl.Context([device]), "kernel void probe(global int *x) { *x = 0; }").build()
    except cl.Error:  # still listed, so that `doctor` can say what is wrong with it
        return 1
    multiple = cl.kernel_work_group_info.PREFERRED_WORK_GROUP_SIZE_MULTIPLE
    return cast(int, cl.Kernel(program, "probe").get_work_group_info(multiple, device))
