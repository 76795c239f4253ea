"""One layer on the device, with the programs whose output was checked. Runs in a child process."""

from collections.abc import Collection

from tilewatch.device.sampling import Sampler
from tilewatch.hardware import DeviceInfo
from tilewatch.kernels.operands import poisoned_output, random_operands
from tilewatch.kernels.reference import Reference
from tilewatch.kinds import CONFIG, kind_of
from tilewatch.layer import Layer
from tilewatch.measurements import WRONG_OUTPUT
from tilewatch.runners.base import Backend
from tilewatch.runners.child import Failure, WrongOutput
from tilewatch.runners.jobs import Job

_KEPT_PROGRAMS = 32


class Workload:
    def __init__(self, backend: Backend, device: DeviceInfo, layer: Layer) -> None:
        operands = random_operands(layer)
        self.on_device = backend.open(layer, operands)
        self.sampler = Sampler(device, self.on_device)
        self._reference = Reference(layer, operands)
        self._checked = self.sampler.rough_seconds  # least recently used first
        self._last_right: Job | None = None

    @property
    def programs(self) -> int:
        return len(self._checked)

    def load(self, job: Job) -> float:
        """Raises `Failure` unless the output is right. Returns the rough seconds of one use."""
        key = job.program.key
        if key not in self._checked or not self.on_device.holds(key):
            mismatch, seconds = self._run(job)
            if mismatch and self._last_right and self._last_right != job and self._run(self._last_right)[0]:
                raise Failure("another program has spoilt the operands")
            if mismatch:
                raise WrongOutput(key, f"{WRONG_OUTPUT}: {mismatch}")
            self._last_right = job
            self.sampler.warm_up(key, seconds)
        self._checked[key] = self._checked.pop(key)
        return self._checked[key]

    def _run(self, job: Job) -> tuple[str | None, float]:
        """How the output of one use is wrong, if it is, and roughly its seconds."""
        output, seconds = self.on_device.load(job)
        mismatch = self._reference.mismatch(output, job.program if kind_of(job.program) is CONFIG else None)
        # PoCL reports no error when it fails to link a kernel, so this may be the machine's fault.
        if mismatch and output.tobytes() == poisoned_output(job.layer).tobytes():
            raise Failure(f"it wrote nothing, which is {WRONG_OUTPUT}: {mismatch}")
        return mismatch, seconds

    def make_room(self, wanted: Collection[str], kept_bytes: int) -> None:
        """Drops the oldest of the other programs while too much is loaded."""
        if all(key in self._checked for key in wanted):
            return
        for key in [key for key in self._checked if key not in wanted]:
            if len(self._checked) >= _KEPT_PROGRAMS or self.on_device.bytes > kept_bytes:
                self.on_device.drop(key)
                del self._checked[key]

    def close(self) -> None:
        for key in self._checked:
            self.on_device.drop(key)
        self._checked.clear()
