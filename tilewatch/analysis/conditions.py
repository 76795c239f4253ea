"""How a time was taken, and what that may hide. Nothing here changes a verdict or the outcome."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilewatch.analysis.evidence import Evidence
from tilewatch.analysis.finding import Finding
from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.picks import Picked, picks_in, tallied
from tilewatch.analysis.statistics import Judgement
from tilewatch.analysis.wording import duration, in_brief
from tilewatch.model.commit import short
from tilewatch.model.measurements import Cache, Setup, Testbed
from tilewatch.workloads.layer import Layer

_LOAD_FACTOR, _LOAD_RISE_SECONDS = 2, 1.0
# Under these times, a call and the wait for it may be most of what a wall clock reads.
_SHORT_ON_GPU, _SHORT_ON_CPU = 200e-6, 20e-6
_LISTED = 3
_DISOBEYS = 'does not obey "cache": "cold"'
_MISSED = "a loss that only cold weights show is missed"


class Reading(NamedTuple):
    """One kernel's time, with how it was taken."""

    name: str
    seconds: float
    testbed: Testbed
    setup: Setup

    @classmethod
    def of(
        cls, evidence: Evidence, testbed: Testbed, layer: Layer, program: str, seconds: float
    ) -> "Reading":
        return cls(
            layer.name, seconds, testbed, evidence.setups.get((testbed.id, layer.key, program), Setup())
        )

    @property
    def stayed_warm(self) -> bool:
        """Unlike the other kernels of its testbed."""
        return self.setup.stays_warm and self.testbed.cache == "cold"

    @property
    def cache(self) -> Cache:
        return "warm" if self.stayed_warm else self.testbed.cache


@dataclass(frozen=True)
class PairReading:
    """Both sides of a finding, as the pairs behind its verdict timed them."""

    finding: Finding
    judgement: Judgement
    before: Reading
    after: Reading

    @property
    def stayed_warm(self) -> bool:
        return self.before.stayed_warm or self.after.stayed_warm

    @property
    def cache(self) -> Cache:
        return "warm" if self.stayed_warm else self.after.cache

    @property
    def where(self) -> str:
        finding = self.finding
        return self.after.name if finding.unblamed else f"{self.after.name} in {short(finding.commit)}"

    @property
    def load_change(self) -> str:
        """Empty unless both load times are known."""
        old, new = self.before.setup.load_seconds, self.after.setup.load_seconds
        return "" if old is None or new is None else f"{duration(old)} → {duration(new)}"

    @property
    def picked(self) -> dict[str, list[Picked]]:
        """By each side's autotuner, under `before` and `after`."""
        keys = zip(("before", "after"), self.finding.program_keys or (), strict=True)
        return {side: tallied(picks_in(self.judgement.paired_runs, key)) for side, key in keys}

    @property
    def notes(self) -> list[str]:
        return [*change_notes([self]), *overhead_notes([self.after, self.before])]


def pair_json(pair: PairReading | None) -> dict[str, Any]:
    """What a finding's JSON gains."""
    picked = pair.picked if pair else {}
    return {
        "cache": pair.cache if pair else None,
        "before_load_seconds": pair.before.setup.load_seconds if pair else None,
        "after_load_seconds": pair.after.setup.load_seconds if pair else None,
        "cards": pair.judgement.cards if pair else [],
        "notes": pair.notes if pair else [],
        "picked_before": [each._asdict() for each in picked.get("before", ())],
        "picked_after": [each._asdict() for each in picked.get("after", ())],
    }


def judgement_behind(history: DeviceHistory, finding: Finding) -> Judgement | None:
    """The pairs that gave its figures. A later testbed may have paired the same two kernels again."""
    if not (keys := finding.program_keys):
        return None
    series = finding.series
    counting = history.judgement(series, *keys, finding.commit)
    direct = history.evidence.judgements(series.layer, *keys, history.thresholds[series])
    found = [*direct, counting] if counting else direct
    return min(found, key=lambda j: (j.estimate.ratio != finding.time_ratio, not j.decided), default=None)


class Conditions:
    """Of one device. `testbeds` are by id, and hold the earlier ones on which findings may rest."""

    def __init__(self, history: DeviceHistory, testbeds: Mapping[str, Testbed] | None = None) -> None:
        self._history = history
        self.testbed = history.testbed
        self.testbeds = {**(testbeds or {}), self.testbed.id: self.testbed}

    def of(self, finding: Finding) -> PairReading | None:
        """None if it was not measured."""
        evidence, layer, keys = self._history.evidence, finding.layer, finding.program_keys
        old, new = finding.before_seconds, finding.after_seconds
        if not (layer and keys and old and new and (judgement := judgement_behind(self._history, finding))):
            return None
        if not (testbed := self.testbeds.get(judgement.testbed)):
            return None
        before, after = (
            Reading.of(evidence, testbed, layer, key, seconds)
            for key, seconds in zip(keys, (old, new), strict=True)
        )
        return PairReading(finding, judgement, before, after)

    def gate_notes(self, findings: Iterable[Finding]) -> list[str]:
        pairs = [*filter(None, map(self.of, findings))]
        sides = [side for pair in pairs for side in (pair.after, pair.before)]
        return [*warm_runner_notes(self.testbed), *change_notes(pairs), *overhead_notes(sides)]

    def nightly_notes(self, findings: Iterable[Finding], at_tip: Sequence[Reading]) -> list[str]:
        """On the tip's kernels, and on the changes that still bear on them."""
        pairs = filter(None, map(self.of, filter(self._still_matters, findings)))
        return [*change_notes([*pairs]), *reading_notes(self.testbed, at_tip)]

    def _still_matters(self, finding: Finding) -> bool:
        """A slow load does for as long as the tip's kernel has it too, whatever became of the finding."""
        history, keys = self._history, finding.program_keys
        tip = history.tip_choice(finding.series)
        if not (keys and tip) or finding.status == "obsolete":
            return False
        before, after, now = (
            history.evidence.setups.get((self.testbed.id, finding.series.layer, key), Setup())
            for key in (*keys, tip.identity)
        )
        in_use = finding.pressing or tip.identity == keys[1]
        return in_use or (_loads_slower(before, after) and _loads_slower(before, now))


def cache_of(testbed: Testbed, readings: Iterable[Reading]) -> Cache:
    """For kernels that one revision chose, and that so share a runner."""
    return next((each.cache for each in readings), testbed.cache)


def cache_note(testbed: Testbed, cache: Cache | None = None, layer: Layer | None = None) -> str:
    """`cache` stands in for the testbed's."""
    is_cold = (cache or testbed.cache) == "cold"
    if layer and not layer.has_weights:
        return "The layer has no weights, so all that it reads was warm."
    if testbed.times_calls and is_cold:
        return (
            "Calls were timed cold: the caches were emptied, and only an op's own inputs were read back in."
        )
    if testbed.times_calls:
        return "Calls were timed warm: nothing was evicted between uses."
    return "Weights were cold, as in a network." if is_cold else "Weights were warm, in the caches."


def warm_runner_notes(testbed: Testbed) -> list[str]:
    text = (
        f"The runner {_DISOBEYS}, so weights were warm and {_MISSED}. "
        'Announce "cold" under `features` in its `describe` reply, or pass `evict` to `serve`; '
        'or set `cache = "warm"`.'
    )
    return [text] if testbed.runner_stays_warm else []


def reading_notes(testbed: Testbed, readings: Sequence[Reading]) -> list[str]:
    """All that there is to say of kernels that one revision chose."""
    notes = warm_runner_notes(testbed)
    if warm := [each.name for each in readings if each.stayed_warm]:
        notes.append(f"Timed warm, as that revision's runner {_DISOBEYS}: {_listed(warm)}.")
    return [*notes, *overhead_notes(readings)]


def change_notes(pairs: Sequence[PairReading]) -> list[str]:
    notes = []
    if warm := [pair.where for pair in pairs if pair.stayed_warm]:
        notes.append(
            f"Paired warm on both sides, as one side's runner {_DISOBEYS}, so {_MISSED}: {_listed(warm)}."
        )
    rises = [pair for pair in pairs if _loads_slower(pair.before.setup, pair.after.setup)]
    rises.sort(key=lambda pair: -(pair.after.setup.load_seconds or 0))
    if rises:
        listed = _listed(f"{pair.where} ({pair.load_change})" for pair in rises)
        notes.append(f"The time to build or load rose, which fails nothing: {listed}.")
    return notes


def overhead_notes(readings: Sequence[Reading]) -> list[str]:
    """A name is listed once, with the first of its readings that a note applies to."""
    launches: dict[str, str] = {}
    calls: dict[str, str] = {}
    off_gpu: list[str] = []
    for name, seconds, testbed, setup in readings:
        if setup.launch_seconds and setup.launch_seconds > seconds / 2:
            launches.setdefault(
                name, f"{name} ({duration(setup.launch_seconds)} against {duration(seconds)})"
            )
        # A Python call gets the wall clock only if it runs on the CPU.
        on_cpu = testbed.device.kind == "cpu" or testbed.times_calls
        if setup.wall_clock and seconds < (_SHORT_ON_CPU if on_cpu else _SHORT_ON_GPU):
            calls.setdefault(name, f"{name} ({duration(seconds)})")
        if setup.wall_clock and testbed.times_calls and testbed.device.kind != "cpu":
            off_gpu.append(name)
    notes = []
    if launches:
        notes.append(
            "A loss may hide behind the launch overhead, as empty launches take over half of the time of "
            f"{_listed(launches.values())}."
        )
    if off_gpu:
        notes.append(f"Timed by the wall clock, as the call starts no work on the GPU: {_listed(off_gpu)}.")
    if calls and any(each.testbed.times_calls for each in readings):
        notes.append(
            "A loss may hide behind the wall clock, as Python's own overhead may be most of the time of "
            f"{_listed(calls.values())}. Track a larger size too."
        )
    elif calls:
        notes.append(
            "A loss may hide behind the wall clock, as the call and the wait may be most of the time of "
            f"{_listed(calls.values())}. Pass the device's clock to `serve`, as `clock`."
        )
    return notes


def _loads_slower(before: Setup, after: Setup) -> bool:
    old, new = before.load_seconds, after.load_seconds
    return old is not None and new is not None and new >= max(_LOAD_FACTOR * old, old + _LOAD_RISE_SECONDS)


def _listed(items: Iterable[str]) -> str:
    return in_brief([*dict.fromkeys(items)], _LISTED)
