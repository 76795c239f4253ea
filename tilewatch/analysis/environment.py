"""Changes of the machine, driver, kernels or problems. No commit is blamed for them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from statistics import median
from typing import Any, Literal, NamedTuple

from tilewatch.analysis.evidence import Evidence
from tilewatch.analysis.field_wording import choice_change
from tilewatch.analysis.statistics import Judgement
from tilewatch.analysis.wording import counted, in_brief, time_change
from tilewatch.model.commit import short
from tilewatch.model.files import digest
from tilewatch.model.hardware import Target
from tilewatch.model.measurements import Testbed
from tilewatch.programs.choices import Choice
from tilewatch.workloads.layer import Layer

# The part of the unchanged kernels that must move the same way for the machine to have drifted.
_DRIFTING_PART = 0.75

_Kind = Literal["driver", "kernels", "device", "drift", "toolchain", "problem"]


class RunInfo(NamedTuple):
    """One run on a device."""

    id: str
    at: float
    testbed: Testbed
    tip: str
    edited: Sequence[str] = ()  # the layers whose problems were not those of the run before


class OutsideLoss(NamedTuple):
    """A loss that no commit caused. It came with a new testbed or problem, or a toolchain outside git."""

    cause: Literal["driver", "toolchain", "problem"]
    target: Target
    layer: Layer
    commit: str  # that chose the faster kernel
    faster: Choice
    slower: Choice
    judgement: Judgement


@dataclass(frozen=True)
class EnvironmentEvent:
    kind: _Kind
    device: str
    at: float
    tip: str  # the newest commit when it was noticed
    description: str
    # For a loss: its size, and what names it for good.
    time_ratio: float | None = None
    key: str | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def environment_events(run_infos: Sequence[RunInfo], evidence: Evidence) -> list[EnvironmentEvent]:
    """For one device's runs, oldest first."""
    moves = _moves_by_run(evidence)
    events = []
    for previous, run in pairwise(run_infos):
        where = (run.testbed.device_label, run.at, run.tip)
        events += [
            EnvironmentEvent(change.kind, *where, change.description)
            for change in _testbed_changes(previous.testbed, run.testbed)
        ]
        if run.edited:
            text = f"the problem of {in_brief(run.edited, 5)} changed; kernels are checked and paired again"
            events.append(EnvironmentEvent("problem", *where, text))
        if description := _drift(moves.get(run.id, []), evidence.threshold):
            events.append(EnvironmentEvent("drift", *where, description))
    return events


def outside_loss_event(run_infos: Sequence[RunInfo], loss: OutsideLoss) -> EnvironmentEvent:
    """It is dated to the run that first paired the two kernels."""
    first = loss.judgement.paired_runs[0]
    runs = [run for run in run_infos if run.testbed.id == first.testbed] or run_infos
    run = next((run for run in reversed(runs) if run.at <= first.at), runs[0])
    kind: _Kind = loss.cause
    since = "after a change outside git"
    if loss.cause == "problem":
        since = "since its problem changed"
    elif loss.cause == "driver":
        earlier = (each.testbed for each in reversed(run_infos[: run_infos.index(run)]))
        changes = next(filter(None, ([*_testbed_changes(old, run.testbed)] for old in earlier)), [])
        kind = changes[0].kind if changes else kind
        since = f"with {' and '.join(change.novelty for change in changes) or 'a new driver or timer'}"
    ratio = loss.judgement.estimate.ratio
    text = (
        f"{since}, {loss.layer.name} on {loss.target.key} takes {time_change(ratio)} time "
        f"against the kernel that {short(loss.commit)} had. To get that back: "
        f"{choice_change(loss.slower, loss.faster)}"
    )
    key = digest(loss.target.key, loss.layer.key, loss.faster.identity, loss.slower.identity)
    return EnvironmentEvent(kind, run.testbed.device_label, run.at, run.tip, text, ratio, key)


def new_device_event(run: RunInfo, earlier: Testbed) -> EnvironmentEvent:
    text = f"first run on this device; {earlier.machine} measured on {earlier.device.name} before"
    return EnvironmentEvent("device", run.testbed.device_label, run.at, run.tip, text)


class _TestbedChange(NamedTuple):
    kind: _Kind
    description: str
    novelty: str  # what a loss that came with it is put down to


def _testbed_changes(old: Testbed, new: Testbed) -> Iterator[_TestbedChange]:
    driver, units = new.device.driver, new.device.compute_units
    if old.device.driver != driver:
        text = f"the driver changed from {old.device.driver} to {driver}"
        yield _TestbedChange("driver", text, f"driver {driver}")
    if old.device.compute_units != units:
        text = f"compute units changed from {old.device.compute_units} to {units}"
        yield _TestbedChange("device", text, counted(units, "compute unit"))
    timer = []
    # A testbed's version ends in its cache state.
    if old.kernels.removesuffix(f"-{old.cache}") != new.kernels.removesuffix(f"-{new.cache}"):
        timer.append(("tilewatch's kernels or timer changed", "tilewatch's new timer"))
    if old.cache != new.cache:
        why = ", as the runner cannot give cold ones" if new.runner_stays_warm else ""
        timer.append((f"weights went from {old.cache} to {new.cache}{why}", f"{new.cache} weights"))
    if timer:
        texts, novelties = zip(*timer, strict=True)
        yield _TestbedChange("kernels", ", and ".join(texts), " and ".join(novelties))


def _moves_by_run(evidence: Evidence) -> dict[str, list[float]]:
    """Each kernel's time over its previous time on the same testbed and card."""
    moves: dict[str, list[float]] = defaultdict(list)
    for programs in evidence.timings.values():
        for timings in programs.values():
            for (old, old_seconds), (new, new_seconds) in pairwise((t, t.seconds) for t in timings):
                if (old.testbed, old.card) == (new.testbed, new.card) and old.run != new.run:
                    moves[new.run].append(new_seconds / old_seconds)
    return moves


def _drift(ratios: Sequence[float], threshold: float) -> str | None:
    slower = sum(ratio > 1 + threshold for ratio in ratios)
    faster = sum(ratio < 1 / (1 + threshold) for ratio in ratios)
    if not ratios or max(slower, faster) < _DRIFTING_PART * len(ratios):
        return None
    direction = "slower" if slower > faster else "faster"
    return (
        f"{max(slower, faster)} of {len(ratios)} unchanged kernels ran {direction} "
        f"than last time (median {median(ratios) - 1:+.0%} time)"
    )
