"""The OpenCL runner, as tilewatch's own process sees it."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from tilewatch.device.faults import BeyondDevice
from tilewatch.device.jobs import Job, Planner, Saved, with_problem
from tilewatch.device.opencl import discovery
from tilewatch.device.process import DriverProcess
from tilewatch.model.errors import IllegalProgram
from tilewatch.model.files import digest
from tilewatch.model.hardware import DeviceInfo
from tilewatch.programs import Program
from tilewatch.workloads.layer import Layer


class OpenCLRunner:
    backend = "tilewatch.device.opencl.backend:OpenCLBackend"
    new_process = DriverProcess
    # Both sides of a pair are given the same buffers, and the driver's cache the same code.
    loads_vary = False
    obeys_cold = True
    capacity = None
    devices = staticmethod(discovery.list_devices)
    check_device_works = staticmethod(discovery.check_device_works)
    admit = staticmethod(discovery.admit)
    unusable_device = staticmethod(discovery.unusable_device)

    def __init__(
        self,
        planner: Planner | None = None,
        on_record: Callable[[], Sequence[DeviceInfo]] = tuple,
        saved: Saved | None = None,
    ) -> None:
        self._planner, self._on_record, self._saved = planner, on_record, saved

    def select_device(self, selector: str | None) -> DeviceInfo:
        return discovery.pick_device(self.devices(), selector, self._on_record(), discovery.device_works)

    def recall_device(self, selector: str | None) -> DeviceInfo:
        return discovery.recall_device(selector, self._on_record())

    def add_control(self, layer: Layer, program: Program) -> None:
        """The test kernel is control enough."""

    def controls(self, failed: Job, device: DeviceInfo) -> None:
        return None

    def job(self, layer: Layer, program: Program, device: DeviceInfo) -> Job:
        return with_problem(plan_job(layer, program, device, self._planner), self._saved)


@lru_cache(maxsize=256)
def plan_job(layer: Layer, program: Program, device: DeviceInfo, planner: Planner | None = None) -> Job:
    """Raises `BeyondDevice` before anything is allocated."""
    try:
        program.check_device(layer, device)
        plan = planner(layer, program, device) if planner else program.plan(layer, device)
    except IllegalProgram as error:
        raise BeyondDevice(program, str(error)) from None
    if not plan:
        raise BeyondDevice(program, "it is for a runner, and the settings name none")
    compiled = [(plan.build_of(launch), launch.to_json()) for launch in (*plan.prepare, *plan.launches)]
    compiler, code = (device.name, device.driver), [*dict.fromkeys(build for build, _ in compiled)]
    return Job(layer, program, plan, digest(compiled, *compiler), digest(code, *compiler))
