"""Tells a legal launch that needs another device from one that is at fault. Runs in a child process."""

import re
from collections.abc import Sequence

import pyopencl as cl

from tilewatch.device.child import Failure, Refused
from tilewatch.device.opencl.driver import Driver
from tilewatch.device.opencl.memory import format_of
from tilewatch.workloads.plan import Launch

_LANGUAGE = re.compile(r"(?<!\S)-cl-std=(?:CL1\.[12]|CL[23]\.0|CLC\+\+(?:1\.0|2021)?)(?!\S)")


def require_abilities(driver: Driver, launch: Launch) -> None:
    device = driver.queue.device
    lacking = "pocld" if driver.device.is_remote else "the device"
    if not launch.is_uniform and not _has_non_uniform_workgroups(device):
        raise Refused(
            f"{launch.kernel}: local {list(launch.local_size)} does not divide global "
            f"{list(launch.global_size)}, and {lacking} has no non-uniform workgroups"
        )
    for image in launch.images:
        if not image.height and driver.device.is_remote:
            raise Refused(f"pocld makes no 1D images, such as the {image}; use a buffer or a 2D image")
        kind = cl.mem_object_type.IMAGE2D if image.height else cl.mem_object_type.IMAGE1D_BUFFER
        if format_of(image) not in cl.get_supported_image_formats(
            driver.context, cl.mem_flags.READ_ONLY, kind
        ):
            raise Refused(f"the device has no format for the {image}")
        if not image.height and image.width > device.image_max_buffer_size:
            raise Refused(f"the {image} passes the device's largest, {device.image_max_buffer_size} texels")


def _has_non_uniform_workgroups(device: cl.Device) -> bool:
    """OpenCL 2 demands them, and OpenCL 3 has a query."""
    try:
        return bool(device.non_uniform_work_group_support)
    except cl.Error:
        return (
            device.version.startswith("OpenCL 2") or "cl_arm_non_uniform_work_group_size" in device.extensions
        )


def require_language(driver: Driver, options: Sequence[str]) -> None:
    """After a failed build. It is tried, since drivers compile versions that they do not list."""
    for option in _LANGUAGE.findall(" ".join(options)):
        try:
            driver.build("kernel void empty() {}", (option,), few_built_ins=False)
        except Failure:
            raise Refused(f"the device's compiler does not take {option}") from None
