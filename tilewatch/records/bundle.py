"""The format of one evidence file. Fields may be added, with defaults; anything else needs a new format."""

from dataclasses import dataclass, field, fields
from typing import Literal

from tilewatch.choice import Choice
from tilewatch.commit import Commit
from tilewatch.finding import ChangeKey, Finding
from tilewatch.measurement import Best, Cause, Fault, Rig, Round, Timing, Trial
from tilewatch.target import Target

FORMAT = 1


@dataclass(frozen=True)
class StoredSheet:
    choices: tuple[str, ...]  # ids
    failure: str | None
    absent: bool


@dataclass(frozen=True)
class StoredTrack:
    target: Target
    suite: str
    layers: str  # the id of a layer list
    timed: bool
    asked: str  # a digest of how the heuristics were asked; when it changes they are asked again
    sheets: tuple[str, ...]  # ids, one for each of the visit's commits


@dataclass(frozen=True)
class Visit:
    """What one run learnt about choices. It lists only the commits that were news."""

    id: str
    at: float
    rig: str
    by: Literal["run", "asv"]
    threshold: float
    tip: str
    overridden: bool  # by --suite or --target, so it says nothing about what the settings dropped
    commit_url_prefix: str | None
    commits: tuple[str, ...]
    baselines: tuple[str, ...]  # those of `commits` that were read only to compare others with
    tracks: tuple[StoredTrack, ...]


@dataclass(frozen=True)
class Cells:
    """Commits whose asv results for a scope were written in one run. Equal choices share one timing."""

    rig: str
    run: str
    scope: tuple[str, str]
    commits: tuple[str, ...]


@dataclass(frozen=True)
class Flag:
    """As much of a finding as `accept` needs."""

    commit: str
    device: str
    layers: tuple[str, ...]  # names
    key: ChangeKey

    @classmethod
    def of(cls, finding: Finding) -> "Flag":
        names = tuple(layer.name for layer in finding.named_layers)
        return cls(finding.commit, finding.device, names, finding.change_key)


@dataclass
class Bundle:
    format: int = FORMAT
    # By id or hash. A file holds only those that were not yet on record.
    rigs: dict[str, Rig] = field(default_factory=dict)
    commits: dict[str, Commit] = field(default_factory=dict)
    patches: dict[str, str] = field(default_factory=dict)
    layer_lists: dict[str, tuple[str, ...]] = field(default_factory=dict)
    choices: dict[str, Choice] = field(default_factory=dict)
    sheets: dict[str, StoredSheet] = field(default_factory=dict)
    visits: list[Visit] = field(default_factory=list)
    timings: list[Timing] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    causes: list[Cause] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    bests: list[Best] = field(default_factory=list)
    cells: list[Cells] = field(default_factory=list)
    flags: list[Flag] = field(default_factory=list)  # raised by `compare` and `bisect`
    announced: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, measurement: Timing | Fault | Round | Cause | Trial | Best) -> "Bundle":
        bundle = cls()
        getattr(bundle, f"{type(measurement).__name__.lower()}s").append(measurement)
        return bundle

    def absorb(self, newer: "Bundle") -> None:
        # Another host's shallow clone must not cut this one's history short.
        deeper = {
            key: known
            for key, commit in newer.commits.items()
            if (known := self.commits.get(key)) and len(known.parents) > len(commit.parents)
        }
        for part in fields(self):
            mine, theirs = getattr(self, part.name), getattr(newer, part.name)
            if isinstance(mine, dict):
                mine.update(theirs)
            elif isinstance(mine, list):
                mine.extend(theirs)
        self.commits.update(deeper)
