"""Records that a run began and how it ended, so that the morning after a failed one does not look clean."""

import fcntl
import os
import platform
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from tilewatch.analysis.outcome import FailedRun
from tilewatch.model.errors import TilewatchError, describe_system_error
from tilewatch.model.measurements import Testbed
from tilewatch.model.settings import MACHINE_VARIABLE, load_settings
from tilewatch.store.evidence_files import evidence_files, refuse_newer, write_records
from tilewatch.store.folders import Folders
from tilewatch.store.run_order import new_run_id
from tilewatch.store.schema import Records, RunEnding, RunStart

_MOST_ERROR_CHARACTERS = 600


class Journal:
    """Wraps one `run`. An exception that leaves the block is recorded as its ending."""

    def __init__(self, folders: Folders, device_selector: str | None) -> None:
        self.run_id = new_run_id()
        self._folders, self._selector = folders, device_selector
        self._held = ExitStack()
        self._begun = False
        self._device = ""

    def __enter__(self) -> Self:
        # Without records nothing can look clean, and a mistyped first command should leave nothing behind.
        if evidence_files(self._folders.evidence):
            refuse_newer(self._folders.evidence)
            self._begin()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with self._held, suppress(OSError):  # a run without an ending counts as failed too
            if error and self._begun:
                ending = RunEnding(self.run_id, self._device, describe(error))
                write_records(self._folders.evidence, Records(endings=[ending]))

    def measures_on(self, testbed: Testbed) -> None:
        self._device = testbed.device_label
        if not self._begun:
            self._begin()

    def ending(self, error: str | None, earlier: Sequence[FailedRun]) -> Records:
        """It takes the place of the device's `earlier` failed runs, whatever the clocks say."""
        for failed in earlier:
            _sign_of_life(self._folders, failed.id).unlink(missing_ok=True)
        return Records(
            endings=[RunEnding(self.run_id, self._device, error, tuple(each.id for each in earlier))]
        )

    def _begin(self) -> None:
        self._folders.prepare()
        sign = _sign_of_life(self._folders, self.run_id)
        fcntl.flock(self._held.enter_context(sign.open("w")), fcntl.LOCK_EX)
        self._held.callback(sign.unlink, missing_ok=True)
        machine, host, selector = os.environ.get(MACHINE_VARIABLE), None, self._selector
        with suppress(TilewatchError):  # the run itself will say what is wrong with them
            settings = load_settings(self._folders.acceptances.parent)
            machine, host, selector = settings.machine, platform.node(), selector or settings.device
        start = RunStart(self.run_id, time.time(), machine, host, selector)
        write_records(self._folders.evidence, Records(starts=[start]))
        self._begun = True


def describe(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "it was interrupted"
    text = describe_system_error(error) if isinstance(error, OSError) else str(error) or repr(error)
    return " ".join(text.encode(errors="replace").decode().split())[:_MOST_ERROR_CHARACTERS]


def _sign_of_life(folders: Folders, run_id: str) -> Path:
    """A run holds a lock on this file. The system releases it when the run dies, and a copy has none."""
    return folders.evidence / f".{Path(run_id).name}.running"


def is_running(folders: Folders, run_id: str) -> bool:
    try:
        with _sign_of_life(folders, run_id).open() as sign:
            fcntl.flock(sign, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def failed_runs(stored: Records, testbeds: Sequence[Testbed]) -> Iterator[FailedRun]:
    """Those that did not end well, or not yet, and that no later run has followed. Oldest first.

    One that failed before it had a device counts for the one of `testbeds` that it would have used.
    """
    # A run may fail after it has written its ending, and then writes another.
    endings = {each.id: each for each in sorted(stored.endings, key=lambda each: each.error is not None)}
    followed = {run_id for ending in stored.endings for run_id in ending.follows}
    devices = {run.id: stored.testbeds[run.testbed] for run in stored.runs if run.testbed in stored.testbeds}
    for start in {start.id: start for start in stored.starts}.values():
        ending = endings.get(start.id)
        if start.id in followed or (ending and ending.error is None):
            continue
        own = on_this_machine(testbeds, start.machine, start.host)
        likely = [devices[start.id]] if start.id in devices else matching(own, start.selector) or own
        first = min(likely, key=lambda testbed: testbed.device.listed_kind != "gpu", default=None)
        if device := (ending and ending.device) or (first and first.device_label):
            yield FailedRun(start.id, device, ending.error if ending else None)


def on_this_machine(testbeds: Sequence[Testbed], machine: str | None, host: str | None) -> list[Testbed]:
    """A host without a `machine` may have had another name. With neither, the machine may be any."""
    if machine or host is None:
        return [testbed for testbed in testbeds if machine in (None, testbed.machine)]
    unnamed = [testbed for testbed in testbeds if testbed.named_by_host]
    return [testbed for testbed in testbeds if testbed.machine == host] or unnamed


def matching(testbeds: Sequence[Testbed], selector: str | None) -> list[Testbed]:
    """Those that the selector may mean. An index may mean any, since it moves when a device goes."""
    wanted = (selector or "").strip().casefold()
    if wanted.isdecimal() and len(wanted) < 3:
        return [*testbeds]
    if wanted in ("cpu", "gpu", "accelerator"):
        return [testbed for testbed in testbeds if testbed.device.listed_kind == wanted]
    return [
        each
        for each in testbeds
        if wanted in f"{each.device.label}\n{each.device.platform}\n{each.device.driver}".casefold()
    ]
