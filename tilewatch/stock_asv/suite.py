"""The cases that asv sees: one for each timed target and layer shape."""

import os
from functools import cache
from pathlib import Path

from tilewatch.programs.choices import Scope
from tilewatch.store.asv.names import AsvEnvironment, case_name
from tilewatch.store.store import asv_environment_of
from tilewatch.tracking.project import Overrides, Project
from tilewatch.tracking.session import timer_testbed
from tilewatch.workloads.layer import Layer


class Suite:
    def __init__(self, folder: Path) -> None:
        """asv's command line has no place for tilewatch's options, so the environment holds them."""
        names = (name.strip() for name in os.environ.get("TILEWATCH_TARGETS", "").split(","))
        overrides = Overrides(
            os.environ.get("TILEWATCH_SUITE"), [*filter(None, names)], os.environ.get("TILEWATCH_DEVICE")
        )
        self.project = Project(folder, overrides)
        self.device = self.project.runner.select_device(self.project.device_selector)
        self.scopes = self.project.timed_scopes(self.device)
        self.kernels = self.environment().kernels
        # A layer's cases stay together, since its buffers and reference are made once.
        series = [(scope, layer) for scope in self.scopes for layer in scope.shapes]
        self.cases: dict[str, tuple[Scope, Layer]] = {
            case_name(scope.target.key, layer.key): (scope, layer)
            for scope, layer in sorted(series, key=lambda pair: pair[1].key)
        }

    def environment(self, machine: str = "") -> AsvEnvironment:
        return asv_environment_of(timer_testbed(self.project, self.device, machine))


@cache
def current_suite() -> Suite:
    """asv works in its configuration's folder, and names that folder to the processes that it starts."""
    return Suite(Path(os.environ.get("ASV_CONF_DIR") or Path.cwd()))
