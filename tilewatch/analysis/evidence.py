"""One device's measurements, indexed by kernel."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from statistics import median

from tilewatch.analysis.statistics import Judgement, Threshold, judge
from tilewatch.model.measurements import Best, Cause, Fault, Loading, PairedRun, Setup, Timing, Trial
from tilewatch.programs import ConfigProgram, Program

Measurement = Timing | Fault | PairedRun | Cause | Trial | Best | Loading


# A kernel that has never run is tried again by this many nightlies, and after that by one in seven.
_NIGHTS_IN_A_ROW, _NIGHTS_BETWEEN_TRIES = 3, 7


@dataclass(slots=True)
class _TrackRecord:
    """Whether one kernel ran, each time that it was tried."""

    testbed: str = ""  # on which it was last tried
    successes: set[tuple[str, int]] = field(default_factory=set)  # testbeds and run numbers
    faults: list[Fault] = field(default_factory=list)
    faults_since_success: int = 0

    def wrong_output(self, testbed: str) -> Fault | None:
        return next((each for each in self.faults if each.wrong_output and each.testbed == testbed), None)


class Evidence:
    """Add measurements oldest first. Layers and programs are given by their keys.

    `threshold` is the plain one, which judges where no other is given. `testbed` is the one in use, and
    `variants` has each layer's present one. What was measured of another is left out.
    """

    def __init__(
        self,
        threshold: float,
        programs: Mapping[str, Program] | None = None,
        testbed: str = "",
        variants: Mapping[str, str] | None = None,
    ) -> None:
        self._programs = {} if programs is None else programs
        self.threshold = threshold
        self._testbed, self._variants = testbed, variants or {}
        self.timings: dict[str, dict[str, list[Timing]]] = defaultdict(dict)  # by layer, then program
        # By testbed and layer, then program.
        self.trials: dict[tuple[str, str], dict[str, Trial]] = defaultdict(dict)
        self.best: dict[tuple[str, str, str], Best] = {}  # by testbed, target and layer
        self.setups: dict[tuple[str, str, str], Setup] = {}  # by testbed, layer and program
        self.additions: Counter[str] = Counter()  # by layer
        self._paired_runs: dict[str, dict[tuple[str, str], list[PairedRun]]] = defaultdict(dict)
        self._records: dict[str, dict[str, _TrackRecord]] = defaultdict(dict)  # by layer, then program
        self._causes: dict[tuple[str, str, str], Cause] = {}
        self._judgements: dict[tuple[str, str, str], dict[Threshold, list[Judgement]]] = {}

    def add(self, item: Measurement) -> None:
        if not self.is_current(item.layer, item.variant):
            return
        self.additions[item.layer] += 1
        match item:
            case Timing():
                self.timings[item.layer].setdefault(item.program, []).append(item)
                self.add_success(item)
            case PairedRun():
                self.add_success(item)
                self._paired_runs[item.layer].setdefault(_unordered(item.before, item.after), []).append(item)
                for first, second in ((item.before, item.after), (item.after, item.before)):
                    self._judgements.pop((item.layer, first, second), None)
            case Fault():
                record = self._record(item.layer, item.program)
                record.faults.append(item)
                record.faults_since_success += 1
                record.testbed = item.testbed
            case Cause():
                self._causes[item.layer, item.before, item.after] = item
            case Trial():
                self.trials[item.testbed, item.layer][item.program] = item
            case Best():
                self.best[item.testbed, item.target, item.layer] = item
            case Loading():
                self.setups[item.testbed, item.layer, item.program] = item.setup

    def add_success(self, item: Timing | PairedRun) -> None:
        """Notes only that its kernels gave the right output, and not how long they took."""
        if not self.is_current(item.layer, item.variant):
            return
        self.additions[item.layer] += 1
        for program in (item.program,) if isinstance(item, Timing) else (item.before, item.after):
            record = self._record(item.layer, program)
            record.successes.add((item.testbed, item.run_number))
            record.testbed, record.faults_since_success = item.testbed, 0

    def is_current(self, layer: str, variant: str | None) -> bool:
        return variant is None or self._variants.get(layer, variant) == variant

    def _record(self, layer: str, program: str) -> _TrackRecord:
        if program not in self._records[layer]:
            self._records[layer][program] = _TrackRecord()
        return self._records[layer][program]

    def program(self, key: str) -> Program:
        """A config's key is the config itself; a team's program must be among those given."""
        return self._programs.get(key) or ConfigProgram.from_key(key)

    def fault(self, layer: str, program: str) -> Fault | None:
        """What counts against this kernel: wrong output on its testbed, or failures without any success."""
        record = self._records[layer].get(program)
        if not record or not record.faults:
            return None
        # A testbed that has not tried it goes by the last one that did.
        tried_here = record.wrong_output(self._testbed) or any(
            on == self._testbed for on, _ in record.successes
        )
        wrong = record.wrong_output(self._testbed if tried_here else record.testbed)
        return wrong or (None if record.successes else record.faults[-1])

    def failure(self, layer: str, program: str) -> Fault | None:
        """Its `fault`, or else what went wrong when it was last tried, although it has run before."""
        latest = next(reversed(self._failures_since_success(layer, program)), None)
        return self.fault(layer, program) or latest

    def nightly_failure(self, layer: str, program: str) -> Fault | None:
        """Like `failure`, but what went wrong in another command leaves the nightly's answer alone."""
        own = (fault for fault in reversed(self._failures_since_success(layer, program)) if fault.by_nightly)
        return self.fault(layer, program) or next(own, None)

    def _failures_since_success(self, layer: str, program: str) -> list[Fault]:
        record = self._record(layer, program)
        return record.faults[len(record.faults) - record.faults_since_success :]

    def is_wrong_on(self, testbed: str, layer: str, program: str) -> bool:
        return bool(self._record(layer, program).wrong_output(testbed))

    def is_right_on(self, testbed: str, layer: str, program: str) -> bool:
        ran = any(where == testbed for where, _ in self._record(layer, program).successes)
        return ran and not self.is_wrong_on(testbed, layer, program)

    def has_run(self, layer: str) -> bool:
        """Whether any of the layer's kernels has."""
        return any(record.successes for record in self._records[layer].values())

    def is_beyond_device(self, layer: str) -> bool:
        """Whether nightlies found the layer too large, and none of its kernels has ever run."""
        faults = (fault for record in self._records[layer].values() for fault in record.faults)
        return not self.has_run(layer) and any(each.beyond_device and each.by_nightly for each in faults)

    def fair_failures(self, layer: str, program: str) -> set[tuple[str, int]]:
        """The testbeds and runs in which it failed while another kernel of the layer ran."""
        failed = {(fault.testbed, fault.run_number) for fault in self._record(layer, program).faults}
        return {night for other in self._records[layer].values() for night in failed & other.successes}

    def deserves_another_try(self, testbed: str, run_number: int, layer: str, program: str) -> bool:
        """A fault may have been one bad night's, and a kernel that never ran may be the fastest."""
        if not self.fault(layer, program) or self.is_wrong_on(testbed, layer, program):
            return False
        nights = [number for where, number in self.fair_failures(layer, program) if where == testbed]
        return len(nights) < _NIGHTS_IN_A_ROW or run_number - max(nights) >= _NIGHTS_BETWEEN_TRIES

    def cause(self, layer: str, before: str, after: str) -> Cause | None:
        return self._causes.get((layer, before, after))

    def timings_on(self, testbed: str, layer: str, program: str) -> list[Timing]:
        return [timing for timing in self.timings[layer].get(program, ()) if timing.testbed == testbed]

    def newest_timing(self, testbed: str, layer: str, program: str) -> Timing | None:
        return next(reversed(self.timings_on(testbed, layer, program)), None)

    def raw_seconds(self, testbed: str, layer: str, program: str) -> float | None:
        timings = self.timings_on(testbed, layer, program)
        return median(timing.seconds for timing in timings) if timings else None

    def paired_runs(self, layer: str, before: str, after: str) -> list[PairedRun]:
        """Every paired run of the two programs, whichever way round it was taken."""
        paired_runs = self._paired_runs[layer].get(_unordered(before, after), ())
        return [taken if taken.before == before else taken.swapped() for taken in paired_runs]

    def judgements(
        self, layer: str, before: str, after: str, threshold: Threshold | None = None
    ) -> list[Judgement]:
        """One for each testbed that paired the two, the newest first."""
        known = self._judgements.setdefault((layer, before, after), {})
        if (threshold := threshold or Threshold(self.threshold)) not in known:
            paired_runs = self.paired_runs(layer, before, after)
            known[threshold] = [
                judge([taken for taken in paired_runs if taken.testbed == testbed], *threshold)
                for testbed in dict.fromkeys(taken.testbed for taken in reversed(paired_runs))
            ]
        return known[threshold]

    def judgement(
        self, layer: str, before: str, after: str, threshold: Threshold | None = None
    ) -> Judgement | None:
        """From the newest testbed that reached a verdict, or else from the newest that took pairs."""
        return min(
            self.judgements(layer, before, after, threshold), key=lambda j: not j.decided, default=None
        )

    def judgement_on(
        self, testbed: str, layer: str, before: str, after: str, threshold: Threshold | None = None
    ) -> Judgement | None:
        return next(
            (j for j in self.judgements(layer, before, after, threshold) if j.testbed == testbed), None
        )

    def chain_on(self, testbed: str, layer: str, before: str, after: str) -> list[Judgement]:
        """The fewest pairs of that testbed that lead from one program to the other. Empty if none do."""
        partners: dict[str, list[str]] = defaultdict(list)
        for first, second in self._paired_runs[layer]:
            partners[first].append(second)
            partners[second].append(first)
        chains: dict[str, list[Judgement]] = {before: []}
        for program in (reached := [before]):
            if after in chains:
                break
            for other in partners[program]:
                if other not in chains and (link := self.judgement_on(testbed, layer, program, other)):
                    chains[other] = [*chains[program], link]
                    reached.append(other)
        return chains.get(after, [])

    def judgements_on(self, testbed: str, layer: str) -> Iterator[Judgement]:
        """One for every two programs of the layer that were paired on this testbed."""
        for first, *_ in self._paired_runs[layer].values():
            yield from (j for j in self.judgements(layer, first.before, first.after) if j.testbed == testbed)


def _unordered(first: str, second: str) -> tuple[str, str]:
    return (first, second) if first <= second else (second, first)
