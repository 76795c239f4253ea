"""The runner for calls, as tilewatch's own process sees it."""

from collections.abc import Callable, Sequence

from tilewatch.calls.brief import FEATURES
from tilewatch.device.child import Failure
from tilewatch.device.command.backend import Description, RunnerPlan
from tilewatch.device.command.runner import CommandRunner
from tilewatch.device.faults import DeviceError
from tilewatch.device.jobs import Saved
from tilewatch.device.python.team_python import TeamPython
from tilewatch.history.trees import Tree, Trees
from tilewatch.model.hardware import DeviceInfo
from tilewatch.model.settings import RunnerSettings


class CallRunner(CommandRunner):
    """`device` asks the team's Python what it would run on."""

    backend = "tilewatch.device.python.backend:CallBackend"

    def __init__(
        self, python: TeamPython, trees: Trees, saved: Saved, device: Callable[[], dict[str, str]]
    ) -> None:
        super().__init__(RunnerSettings(command=("{python}",)), trees, saved)
        self._python, self._ask_for_device = python, device

    def _describe(self) -> Description:
        return Description(self._ask_for_device(), frozenset(FEATURES))

    def unusable_device(self, device: DeviceInfo, failure: Failure) -> DeviceError:
        return DeviceError(
            f"every call that was tried fails, so no commit is blamed: {failure}. "
            "Mend the kernel, its op or the device; `tilewatch doctor` tries each op."
        )

    def _plan(
        self, tree: Tree, files: Sequence[str], usual_limit: float, features: frozenset[str]
    ) -> RunnerPlan:
        launcher = self._python.launcher(tree.folder, tree.recipe.heuristics, tree.imports)
        return RunnerPlan(launcher, self._python.settings.timeout, features)
