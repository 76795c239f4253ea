"""A team's own runner, as tilewatch's own process sees it."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from tilewatch.device.child import Failure
from tilewatch.device.command.backend import Description, RunnerPlan
from tilewatch.device.command.connection import Launcher
from tilewatch.device.command.remote import starts_elsewhere
from tilewatch.device.faults import BeyondDevice, DeviceError
from tilewatch.device.jobs import Job, Saved, with_problem
from tilewatch.device.process import STARTUP_SECONDS, DriverProcess
from tilewatch.device.runner import Capacity
from tilewatch.history.clone import LostTree
from tilewatch.history.command import CommandFailure
from tilewatch.history.trees import Tree, Trees
from tilewatch.model.commit import WORKING_TREE, short
from tilewatch.model.errors import TilewatchError
from tilewatch.model.hardware import RUNNER_PLATFORM, DeviceInfo
from tilewatch.model.machine import bytes_per_process, free_memory, usable_cores
from tilewatch.model.settings import SETTINGS_FILE, RunnerSettings
from tilewatch.programs import Program, tree_of
from tilewatch.workloads.layer import Layer

MOST_CONTROLS = 4
# A job is several requests, each with a time limit of its own, which should be the first to end.
_REQUESTS_PER_JOB = 10
_AMPLE = 1 << 50
# Each may hold a context on the device. Nothing is known of another machine's memory, and sshd
# allows 10 sessions on a connection, and 10 logins at once.
_MOST_PROCESSES, _MOST_REMOTE_PROCESSES = 24, 6


class _RunnerJob(Job):
    @property
    def limit(self) -> float:
        return float(_REQUESTS_PER_JOB * self.plan.time_limit + STARTUP_SECONDS)

    def is_compiled(self) -> bool:
        return True

    def mark_compiled(self, seconds: float | None) -> float | None:
        """There is no cache to note it in."""
        return seconds


class CommandRunner:
    backend = "tilewatch.device.command.backend:CommandBackend"
    new_process = DriverProcess
    loads_vary = True

    def __init__(self, settings: RunnerSettings, trees: Trees, saved: Saved | None = None) -> None:
        self._settings, self._trees, self._saved = settings, trees, saved
        # By the keys of layer and program, oldest first: what has worked, and what has been asked for.
        self._worked: dict[tuple[str, str], tuple[Layer, Program]] = {}
        self._met: dict[tuple[str, str], tuple[Layer, Program]] = {}
        # On a worker, which meets only a part of a command's programs: the `likely_controls` among them all.
        self.other_controls: Callable[[Layer, Program], Sequence[tuple[Layer, Program]]] = lambda *_: ()

    def devices(self) -> list[DeviceInfo]:
        return [self._device]

    def select_device(self, selector: str | None) -> DeviceInfo:
        device, wanted = self._device, (selector or "").strip().casefold()
        if wanted not in ("0", device.kind) and wanted not in device.name.casefold():
            raise TilewatchError(
                f"the runner's only device is {device.name}, not {selector!r}; leave out --device"
            )
        return device

    def recall_device(self, selector: str | None) -> DeviceInfo:
        return self.select_device(selector)

    @property
    def obeys_cold(self) -> bool:
        return "cold" in self._description.features

    @cached_property
    def capacity(self) -> Capacity:
        """By what the working tree's runner took to describe itself."""
        starts = usable_cores() / min(max(self._description.cores_to_start, 1 / _MOST_PROCESSES), 1)
        room = min(_MOST_PROCESSES, free_memory() // bytes_per_process())
        most = _MOST_REMOTE_PROCESSES if self.is_remote else room
        return Capacity(max(most, 2), int(starts))

    @property
    def is_remote(self) -> bool:
        return bool(self._settings.remote or starts_elsewhere(self._settings.command))

    @cached_property
    def _description(self) -> Description:
        return self._describe()

    @cached_property
    def _device(self) -> DeviceInfo:
        unknown: dict[str, Any] = {field.name: 0 for field in fields(DeviceInfo) if field.type is int}
        unknown |= {"vendor": "", "native_half": False, "int8_dot": "none", "memory_bytes": _AMPLE}
        unknown.update(self._description.device)
        return DeviceInfo(**unknown, platform=RUNNER_PLATFORM)

    def _describe(self) -> Description:
        """In the working tree, which is the tip, and in a child process, with which the runner ends."""
        try:
            self._check_command()
            [version, *_] = self._trees.clone.versions_of(WORKING_TREE)
            tree = self._trees.kept(version)
            for path in self._settings.paths:
                if not (tree.folder / path).exists():
                    raise TilewatchError(
                        f"{path} does not exist, or is a link to something that is not exported; correct "
                        f"`paths` under [runner] in {SETTINGS_FILE}"
                    )
            plan = self._plan(tree, (), STARTUP_SECONDS, frozenset())
            with DriverProcess() as process:
                process.call("tilewatch.device.command.backend:Describer", plan, limit=STARTUP_SECONDS)
                described: Description = process.call("describe", limit=None)
                return described
        except (CommandFailure, Failure) as failure:
            raise DeviceError(f"the runner does not work in the working tree: {failure}") from None

    def _check_command(self) -> None:
        """One that names the working tree's own file would run the same code for both sides."""
        root = self._trees.root.resolve()
        for path in (Path(word) for word in self._settings.command if word.startswith("/")):
            if path.is_relative_to(root) and self._trees.is_in_git(path.relative_to(root)):
                raise TilewatchError(
                    f"the runner's command names {path}, which would stand in for every commit's own. Write "
                    f"{path.relative_to(root)} instead, under [runner] in {SETTINGS_FILE}"
                )

    def admit(self, device: DeviceInfo) -> None:
        """Each time is checked as the runner gives it."""

    def check_device_works(self, device: DeviceInfo) -> None:
        self._describe()

    def unusable_device(self, device: DeviceInfo, failure: Failure) -> DeviceError:
        return DeviceError(
            f"the runner fails for every program that was tried, so no commit is blamed: {failure}. "
            "Mend the runner or its device; `tilewatch doctor` tries each request."
        )

    def add_control(self, layer: Layer, program: Program) -> None:
        self._worked.pop((layer.key, program.key), None)
        self._worked[layer.key, program.key] = layer, program

    def meet(self, layer: Layer, program: Program) -> None:
        self._met[layer.key, program.key] = layer, program

    def likely_controls(self, layer: Layer, failed: Program) -> list[tuple[Layer, Program]]:
        """What worked last comes first, and then the programs of other commits."""
        met = sorted(self._met.values(), key=lambda kernel: tree_of(kernel[1]) == tree_of(failed))
        kernels = dict.fromkeys([*reversed([*self._worked.values()]), *met])
        return [(x, program) for x, program in kernels if (x.key, program.key) != (layer.key, failed.key)]

    def controls(self, failed: Job, device: DeviceInfo) -> Iterator[Job]:
        def jobs(kernels: Sequence[tuple[Layer, Program]]) -> Iterator[Job]:
            for layer, program in kernels:
                with suppress(BeyondDevice):
                    yield self.job(layer, program, device)

        for source in (self.likely_controls, self.other_controls):
            yield from islice(jobs(source(failed.layer, failed.program)), MOST_CONTROLS)

    def job(self, layer: Layer, program: Program, device: DeviceInfo) -> Job:
        if not (origin := program.origin):
            raise BeyondDevice(program, "it is for OpenCL, and the settings name a runner")
        files = program.to_json().get("files", ())
        try:
            tree = self._trees.for_programs([program])
        except LostTree as loss:
            raise BeyondDevice(program, str(loss)) from None
        except CommandFailure as failure:
            raise BeyondDevice(
                program, f"{short(origin.commit)} answered before, but now {failure}"
            ) from None
        self.meet(layer, program)
        usual_limit = Job(layer, program, None, "").limit
        plan = self._plan(tree, files, usual_limit, self._description.features)
        return with_problem(_RunnerJob(layer, program, plan, program.key), self._saved)

    def _plan(
        self, tree: Tree, files: Sequence[str], usual_limit: float, features: frozenset[str]
    ) -> RunnerPlan:
        settings, folder = tree.recipe.runner or self._settings, tree.for_runner(files)
        python = "python3" if settings.remote else sys.executable
        command = tuple(word.replace("{python}", python) for word in settings.command)
        environment = tree.imports.environment(folder)
        launcher = Launcher(command, folder, environment, settings.remote, settings.remote_folder)
        return RunnerPlan(launcher, settings.timeout or usual_limit, features)
