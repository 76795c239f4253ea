"""The cases that asv sees: one for each timed target and layer shape."""

import os
import pickle
from functools import cache, cached_property
from pathlib import Path

from tilewatch.programs.choices import Scope
from tilewatch.store.asv.names import AsvEnvironment, case_name
from tilewatch.store.store import asv_environment_of
from tilewatch.tracking.project import Overrides, Project
from tilewatch.tracking.session import timer_testbed
from tilewatch.workloads.layer import Layer

# Names the file in which asv's own process left its scopes.
_SCOPES_VARIABLE = "TILEWATCH_ASV_SCOPES"


class Suite:
    def __init__(self, folder: Path) -> None:
        """asv's command line has no place for tilewatch's options, so the environment holds them."""
        names = (name.strip() for name in os.environ.get("TILEWATCH_TARGETS", "").split(","))
        overrides = Overrides(
            os.environ.get("TILEWATCH_SUITE"), [*filter(None, names)], os.environ.get("TILEWATCH_DEVICE")
        )
        self.project = Project(folder, overrides)
        self.device = self.project.runner.select_device(self.project.device_selector)
        self.kernels = self.environment().kernels

    @cached_property
    def scopes(self) -> list[Scope]:
        """This runs the ops, unless the process that started this one has."""
        if shared := os.environ.get(_SCOPES_VARIABLE):
            return list(pickle.loads(Path(shared).read_bytes()))
        return self.project.timed_scopes(self.device)

    def share_scopes(self, file: Path) -> None:
        """With the processes that asv starts from now on, each of which may import the suite."""
        file.write_bytes(pickle.dumps(self.scopes))
        os.environ[_SCOPES_VARIABLE] = str(file)

    @cached_property
    def cases(self) -> dict[str, tuple[Scope, Layer]]:
        """A layer's cases stay together, since its buffers and reference are made once."""
        series = [(scope, layer) for scope in self.scopes for layer in scope.shapes]
        return {
            case_name(scope.target.key, layer.key): (scope, layer)
            for scope, layer in sorted(series, key=lambda pair: pair[1].key)
        }

    def environment(self, machine: str = "") -> AsvEnvironment:
        return asv_environment_of(timer_testbed(self.project, self.device, machine))


@cache
def current_suite() -> Suite:
    """asv works in its configuration's folder, and names that folder to the processes that it starts."""
    return Suite(Path(os.environ.get("ASV_CONF_DIR") or Path.cwd()))


def close_suite() -> None:
    """Deletes its problems and exports, if this command has opened it."""
    if current_suite.cache_info().currsize:
        current_suite().project.close()
