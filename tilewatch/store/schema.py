"""The format of one evidence file. Fields may be added, with defaults; anything else needs a new format."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from pydantic import ConfigDict, with_config

from tilewatch.analysis.diffs.stored import together
from tilewatch.analysis.edits import EarlierFinding
from tilewatch.analysis.evidence import Measurement
from tilewatch.analysis.finding import ChangeKey
from tilewatch.model.commit import Commit
from tilewatch.model.hardware import Target
from tilewatch.model.measurements import Best, Cause, Fault, Loading, PairedRun, Testbed, Timing, Trial
from tilewatch.programs.team import Origin

# What this release writes. It reads every format up to this one.
FORMAT = 3

# Fields that files spell otherwise than the code does.
_STORED_NAMES = {
    "context": "baselines",
    "exported": "cells",
    "paired_runs": "rounds",
    "program": "config",
    "program_key": "config",
    "runs": "visits",
    "sampling_version": "rules",
    "snapshots": "sheets",
    "team_program": "program",
    "testbed": "rig",
    "testbeds": "rigs",
    "timelines": "tracks",
}
_LIST_FOR = {
    Timing: "timings",
    Fault: "faults",
    PairedRun: "paired_runs",
    Cause: "causes",
    Trial: "trials",
    Best: "bests",
    Loading: "loadings",
}


@dataclass(frozen=True)
class StoredProgram:
    """A `TeamProgram`."""

    key: str
    kind: str
    definition: dict[str, Any]
    sources: dict[str, str]  # by file name, the digest of its text
    source_digest: str
    launch_digest: str
    origin: Origin | None = None
    listings: tuple[str, ...] = ()  # the digests of their texts, which are among the sources


@dataclass(frozen=True)
class StoredChoice:
    program_key: str | None = None
    rule: str = ""
    why: str = ""
    unsupported: str | None = None
    problem: str | None = None
    malformed: str | None = None
    team_program: str | None = None  # the id of a stored program


@dataclass(frozen=True)
class StoredSnapshot:
    choices: tuple[str, ...]  # ids
    failure: str | None
    absent: bool
    unread: bool = False


@dataclass(frozen=True)
class StoredTimeline:
    target: Target
    suite: str
    layers: str  # the id of a layer list
    timed: bool
    asked: str  # a digest of how the heuristics were asked; when it changes they are asked again
    snapshots: tuple[str, ...]  # ids, one for each of the run's commits
    apart: tuple[str, ...] = ()  # the keys of the layers that do not share their shape's series
    thresholds: tuple[tuple[int, float], ...] = ()  # of the layers that have one, by their place in the list


@dataclass(frozen=True)
class StoredBaseline:
    target: str
    layer: str
    commit: str
    choice: str  # its id


@dataclass(frozen=True)
class StoredHandover:
    """The baselines at an earlier tip, as far as a run could not read them again."""

    tip: str
    baselines: tuple[StoredBaseline, ...]


@dataclass(frozen=True)
class StoredEdit:
    """A series whose problem is not what its earlier commits were written for."""

    target: str
    layer: str
    former: str | None = None  # its layer's key until then. None if it was not on record
    findings: tuple[EarlierFinding, ...] = ()
    worked: bool = False
    author: str = ""


@dataclass(frozen=True)
class Run:
    """What one run learnt about choices. It lists only the commits that were news."""

    id: str
    at: float
    testbed: str
    by: Literal["run", "asv"]
    threshold: float
    tip: str
    overridden: bool  # by --suite or --target, so it says nothing about what the settings dropped
    commit_url_prefix: str | None
    commits: tuple[str, ...]
    context: tuple[str, ...]  # those of `commits` that were read only to compare others with
    timelines: tuple[StoredTimeline, ...]
    number: int = 0  # counts a device's runs, whatever its clock says; 0 in those of the first release
    branch: str | None = None
    handovers: tuple[StoredHandover, ...] = ()
    too_shallow: bool = False  # the clone held no other version of the heuristics to compare with
    rechecks: bool = False  # it asks both sides again before it blames a commit
    setup: str = ""  # a digest of the working tree's commands and adapter
    predecessors: int = 0  # how many of the device's runs were on record, so that a lost file shows
    least_loss: float = 0.0
    edits: tuple[StoredEdit, ...] = ()
    lacking_ops: tuple[str, ...] = ()  # of imported layers that had no stand-in either


@dataclass(frozen=True)
class RunStart:
    """Written before anything can go wrong. `machine` and `host` are None where they are not known."""

    id: str
    at: float
    machine: str | None
    host: str | None
    selector: str | None  # of the device


@dataclass(frozen=True)
class RunEnding:
    id: str
    device: str  # empty if it never had one
    error: str | None
    follows: tuple[str, ...] = ()  # the failed runs of the device that it came after


@dataclass(frozen=True)
class StoredRecheck:
    """A `Recheck`, with the ids of its choices."""

    run: str  # the id of a run or of a comparison
    target: str
    layer: str
    commit: str
    base: str
    after: str
    doubt: str = ""
    unstable: tuple[str, ...] = ()
    recorded: str | None = None
    today: str | None = None


@dataclass(frozen=True)
class Comparison:
    """What one `compare` or `bisect` read. It moves no tip, and the nightly takes no notice of it."""

    id: str
    at: float
    testbed: str
    command: Literal["compare", "bisect"]
    threshold: float
    base: str
    commits: tuple[str, ...] = ()  # the tip first
    context: tuple[str, ...] = ()
    timelines: tuple[StoredTimeline, ...] = ()
    # For `compare`: the diff of its ends, and the patch ids that an acceptance would name.
    patch: str = ""
    patch_ids: tuple[str, ...] = ()
    spent: tuple[str, ...] = ()  # the commits of acceptances that had landed before `base`
    unblamed: tuple[
        tuple[str, str], ...
    ] = ()  # series, where `base` is no ancestor and the tip kept its choice
    rechecks: bool = False  # it asks both sides again before it blames a commit
    # The devices and targets that the change itself retired, which its gate took no notice of.
    own_retirements: tuple[tuple[str, str], ...] = ()
    least_loss: float = 0.0
    edits: tuple[StoredEdit, ...] = ()


@dataclass(frozen=True)
class Exported:
    """Commits whose asv results for a scope were written in one run. Equal choices share one timing."""

    testbed: str
    run: str
    scope: tuple[str, str]
    commits: tuple[str, ...]


@dataclass(frozen=True)
class FindingRef:
    """What the first release kept of a finding of `compare` or `bisect`."""

    commit: str
    device: str
    layers: tuple[str, ...]  # names
    key: ChangeKey


@with_config(ConfigDict(alias_generator=lambda name: _STORED_NAMES.get(name, name)))
@dataclass
class Records:
    """What one evidence file holds, or all of them together."""

    format: int = 1
    # By id or hash. A file holds only those that were not yet on record.
    testbeds: dict[str, Testbed] = field(default_factory=dict)
    commits: dict[str, Commit] = field(default_factory=dict)
    patches: dict[str, str] = field(default_factory=dict)
    patch_ids: dict[str, str] = field(default_factory=dict)
    layer_lists: dict[str, tuple[str, ...]] = field(default_factory=dict)
    programs: dict[str, StoredProgram] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    choices: dict[str, StoredChoice] = field(default_factory=dict)
    snapshots: dict[str, StoredSnapshot] = field(default_factory=dict)
    runs: list[Run] = field(default_factory=list)
    timings: list[Timing] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    paired_runs: list[PairedRun] = field(default_factory=list)
    causes: list[Cause] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    bests: list[Best] = field(default_factory=list)
    loadings: list[Loading] = field(default_factory=list)
    exported: list[Exported] = field(default_factory=list)
    flags: list[FindingRef] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    announced: list[str] = field(default_factory=list)
    starts: list[RunStart] = field(default_factory=list)
    endings: list[RunEnding] = field(default_factory=list)
    rechecks: list[StoredRecheck] = field(default_factory=list)

    @classmethod
    def of(cls, measurement: Measurement) -> "Records":
        records = cls()
        getattr(records, _LIST_FOR[type(measurement)]).append(measurement)
        return records

    def absorb(self, newer: "Records") -> None:
        # Another host's shallow clone must not cut this one's history short.
        deeper = {
            key: known
            for key, commit in newer.commits.items()
            if (known := self.commits.get(key)) and len(known.parents) > len(commit.parents)
        }
        patches = {key: together(self.patches.get(key, ""), text) for key, text in newer.patches.items()}
        for part in fields(self):
            mine, theirs = getattr(self, part.name), getattr(newer, part.name)
            if isinstance(mine, dict):
                mine.update(theirs)
            elif isinstance(mine, list):
                mine.extend(theirs)
        self.commits.update(deeper)
        self.patches.update(patches)
        self.move_tags({tag: key for key, commit in newer.commits.items() for tag in commit.tags})

    def move_tags(self, places: Mapping[str, str]) -> None:
        """A tag names one commit, so it leaves any other. `places` has the commit of each tag."""
        holders = (key for key, commit in self.commits.items() if commit.tags) if places else ()
        arrivals = defaultdict(list)
        for tag, key in places.items():
            arrivals[key].append(tag)
        for key in {*holders, *arrivals} & self.commits.keys():
            commit = self.commits[key]
            kept = (tag for tag in commit.tags if places.get(tag, key) == key)
            self.commits[key] = replace(commit, tags=tuple(dict.fromkeys([*kept, *arrivals[key]])))
