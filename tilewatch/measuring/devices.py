"""Keeps a verdict from moving to another device unasked."""

import platform
import shlex

from tilewatch.measurements import Testbed
from tilewatch.measuring.session import Session
from tilewatch.records.journal import matching, on_this_machine
from tilewatch.runners.faults import DeviceError


class MissingGPU(DeviceError):
    def __init__(self, gone: Testbed, substitute: str) -> None:
        super().__init__(
            f"{gone.device.label} is on record for this machine, but is missing or does not work; `tilewatch "
            f"doctor` checks it. To measure on {substitute} instead, name that with --device. If the GPU is "
            f"gone for good, run `tilewatch retire {shlex.quote(gone.device_label)} --why REASON`."
        )
        self.testbed = gone


def refuse_substitute_for_gpu(session: Session) -> None:
    """If a GPU that this machine's nightly measures is gone, whatever else works must not pass for it."""
    project, chosen = session.project, session.testbed.device
    own = on_this_machine(session.store().nightly_testbeds, project.settings.machine, platform.node())
    gpus = [each for each in matching(own, project.device_selector) if each.device.listed_kind == "gpu"]
    if all(each.device.label == chosen.label for each in gpus):
        return
    usable = {device.label for device in project.runner.devices()} if chosen.listed_kind == "gpu" else set()
    # Text that names the chosen device in full names no other, even if it is part of another's name.
    named = (project.device_selector or "").strip().casefold() == chosen.label.casefold()
    if not named and (gone := next((each for each in gpus if each.device.label not in usable), None)):
        raise MissingGPU(gone, chosen.label)
