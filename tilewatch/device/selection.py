"""The way to the OpenCL runner. No other module imports it."""

from collections.abc import Callable, Sequence

from tilewatch.device.jobs import Planner, Saved
from tilewatch.device.opencl.pocl_install import install_pocl as install_pocl
from tilewatch.device.opencl.runner import OpenCLRunner
from tilewatch.device.runner import Runner
from tilewatch.model.hardware import DeviceInfo


def opencl_runner(
    planner: Planner | None = None,
    on_record: Callable[[], Sequence[DeviceInfo]] = tuple,
    saved: Saved | None = None,
) -> Runner:
    """`planner` makes the kernels in place of each program's own kind. Devices `on_record` are preferred."""
    return OpenCLRunner(planner, on_record, saved)
