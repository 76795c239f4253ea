"""The verdict on one commit's change to one series."""

import shlex
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

from tilewatch.analysis.shares import Part, guilty, parts
from tilewatch.model.acceptance import Acceptance
from tilewatch.model.acceptance import ChangeKey as ChangeKey
from tilewatch.model.commit import WORKING_TREE
from tilewatch.model.files import digest
from tilewatch.model.measurements import Blame, Refusal
from tilewatch.programs import Program, changed_fields
from tilewatch.programs.choices import THE_COMMAND, Choice, Scope, Series
from tilewatch.workloads.layer import PROBE_PREFIX, Layer

Verdict = Literal["regressed", "broken", "suspected", "inconclusive", "unmeasured", "improved", "equivalent"]
Status = Literal["open", "fixed", "accepted", "retired", "obsolete"]
# What can keep a loss from counting: the `threshold` column of a suite, or that setting.
Leniency = Literal["threshold", "least_loss"]
Place = tuple[str, str, Series]  # a commit, a device and a series

FAILING: tuple[Verdict, ...] = ("regressed", "broken")
UNDECIDED: tuple[Verdict, ...] = ("suspected", "inconclusive", "unmeasured")
HARMLESS: tuple[Verdict, ...] = ("improved", "equivalent")
_WORST_FIRST = ("broken", "regressed", *UNDECIDED, *HARMLESS)


class Yardstick(NamedTuple):
    """A kernel that later ones are held to, and the commit that chose it."""

    commit: str
    choice: Choice


@dataclass(frozen=True, slots=True)
class Baseline:
    """The best kernel of a series so far, and the tip's time over its time, from direct pairs."""

    commit: str
    choice: Choice
    tip_ratio: float | None = None
    interval: tuple[float, float] | None = None
    contenders: tuple[Yardstick, ...] = ()  # may be faster, but their pairs are missing
    # The commits whose kernels the tip must match to fix an open loss, one for each such loss.
    open_against: tuple[str, ...] = ()
    held: bool = False  # pairs rule out that the tip loses more than the threshold and the acceptances
    seconds: float | None = None  # its own, in those pairs
    let_through_by: Leniency | None = None  # without which the tip would be a loss
    parts: tuple[tuple[str, float], ...] = ()  # by commit, the factors of `tip_ratio` that its losses make

    def to_json(self) -> dict[str, Any]:
        interval = list(self.interval) if self.interval else None
        return {"commit": self.commit, "tip_ratio": self.tip_ratio, "interval": interval}


@dataclass(frozen=True, slots=True)
class Finding:
    commit: str  # a hash, or WORKING_TREE
    scope: Scope
    device: str
    verdict: Verdict
    layer: Layer | None = None  # None when the heuristics command itself failed
    base: str | None = None  # the commit that it was compared with
    before: Choice | None = None
    after: Choice | None = None
    time_ratio: float | None = None
    interval: tuple[float, float] | None = None
    before_seconds: float | None = None
    reason: str = ""
    blames: tuple[Blame, ...] = ()
    status: Status = "open"
    fixed_by: str | None = None
    fixed_since: str | None = None  # if a search did not read the commits before that: the last that it did
    accepted_why: str | None = None
    merged_by: str | None = None
    commits: tuple[str, ...] = ()  # over which a loss arose that is no single step, oldest first
    suspects: tuple[str, ...] = ()  # commits since `base` that did not run and may be to blame instead
    proxy: bool = False
    unread: tuple[str, ...] = ()  # those of `commits` that a search passed over
    acceptances: tuple[Acceptance, ...] = ()  # those that cover it
    baseline: Baseline | None = None  # of an open loss
    undone_by: str | None = None  # the commit that lost the speed again, and has a finding of its own
    retired_why: str | None = None
    left_open: bool = False  # it would fail, had its layer not left the suite
    unblamed: bool = False  # it is between two diverged revisions, and `commit` did not make this choice
    loss_ruled_out: bool = False
    awaits_recheck: bool = False  # it would blame its commit, were both sides asked again
    let_through_by: Leniency | None = None  # without which this step would be a loss
    refusals: tuple[Refusal, ...] = ()  # for the changed fields that `blames` cannot speak of

    @property
    def id(self) -> str:
        """The same for as long as the finding says the same."""
        return digest(self.device, self.commit, self.base, self.series, self.change_key, self.verdict)

    @property
    def series(self) -> Series:
        return Series(self.scope.target.key, self.layer.key) if self.layer else THE_COMMAND

    @property
    def place(self) -> Place:
        """Shared by what a nightly and a comparison found about the same thing."""
        return self.commit, self.device, self.series

    @property
    def change_key(self) -> ChangeKey:
        if not self.layer or not self.after:
            return ChangeKey("", "", "", self.commit)
        before = self.before.identity if self.before else ""
        return ChangeKey(self.layer.shape, self.scope.target.key, before, self.after.identity)

    @property
    def program_keys(self) -> tuple[str, str] | None:
        """The keys of the programs before and after, if both exist."""
        if self.before and self.after and self.before.program_key and self.after.program_key:
            return self.before.program_key, self.after.program_key
        return None

    @property
    def programs(self) -> tuple[Program, Program] | None:
        before, after = (choice.program if choice else None for choice in (self.before, self.after))
        return (before, after) if before and after else None

    @property
    def source_diff(self) -> str:
        """Of a team's own kernels."""
        return self.programs[1].diff_from(self.programs[0]) if self.programs else ""

    @property
    def named_layers(self) -> list[Layer]:
        """Every layer of the suite that has this shape."""
        return [layer for layer in self.scope.layers if self.layer and layer.key == self.layer.key]

    @property
    def changed(self) -> list[str]:
        return changed_fields(*self.programs) if self.programs else []

    @property
    def cause(self) -> list[str]:
        """The changed fields, most to blame first where that was measured."""
        likeliest = self.guilty_fields or [each.field for each in self.unmeasured]
        measured = (field for part in self.cause_parts for field in part.fields)
        return list(dict.fromkeys([*likeliest, *measured, *self.changed]))

    @property
    def cause_parts(self) -> list[Part]:
        """Empty if only one field changed, as it then has the whole loss."""
        return parts(self.blames) if len(self.changed) > 1 else []

    @property
    def unmeasured(self) -> list[Refusal]:
        """The fields whose part in a regression is not known. A reason may be empty."""
        if self.verdict != "regressed" or len(changed := self.changed) < 2:
            return []
        measured = {field for part in self.cause_parts for field in part.fields}
        reasons = {each.field: each.reason for each in self.refusals}
        return [Refusal(field, reasons.get(field, "")) for field in changed if field not in measured]

    @property
    def guilty_fields(self) -> tuple[str, ...]:
        """The fewest that win back most of the loss, or the only one that changed. Empty if not known."""
        if worst := guilty(self.blames):
            return worst.fields
        return tuple(self.changed) if self.verdict == "regressed" and len(self.changed) == 1 else ()

    @property
    def probe(self) -> bool:
        """Whether its layer is one that `--probe` generated."""
        return self.scope.suite.startswith(PROBE_PREFIX)

    @property
    def after_seconds(self) -> float | None:
        return self.before_seconds * self.time_ratio if self.before_seconds and self.time_ratio else None

    @property
    def lost_seconds(self) -> float | None:
        """In each use. It is below 0 for a gain."""
        return (
            self.before_seconds * (self.time_ratio - 1) if self.before_seconds and self.time_ratio else None
        )

    @property
    def ratio_now(self) -> float | None:
        """What is left of an open loss at the tip. For any other finding, its own change."""
        return dict(self.baseline.parts if self.baseline else ()).get(self.commit, self.time_ratio)

    @property
    def harmless(self) -> bool:
        """An `inconclusive` finding is too, if its only doubt is about a gain."""
        return self.verdict in HARMLESS or (self.verdict == "inconclusive" and self.loss_ruled_out)

    @property
    def only_read(self) -> bool:
        """A change for a target that its device does not time. Verdicts from runs that did time it count."""
        return self.verdict == "unmeasured" and not self.scope.timed

    @property
    def failing(self) -> bool:
        return self.status == "open" and self.verdict in FAILING

    @property
    def undecided(self) -> bool:
        return self.status == "open" and self.verdict in UNDECIDED and self.scope.timed and not self.harmless

    @property
    def pressing(self) -> bool:
        """Whether it keeps the project from being clean."""
        return self.failing or self.undecided

    @property
    def notable(self) -> bool:
        """Whether it needs attention, or did before it was fixed or accepted."""
        return self.verdict in FAILING or self.undecided or self.status == "accepted"

    @property
    def reproduce(self) -> str:
        """A command that measures this change again."""
        words = ["tilewatch", "compare", self.base[:12] if self.base else f"{self.commit[:12]}^"]
        if self.commit != WORKING_TREE:
            words.append(self.commit[:12])
        if self.layer:
            words += [f"--suite={self.scope.suite}", f"--layer={self.layer.name}"]
        words += [f"--target={self.scope.target.name}", f"--device={self.device.rpartition(' @ ')[0]}"]
        return shlex.join(words)

    def to_json(self) -> dict[str, Any]:
        return {
            "commit": None if self.commit == WORKING_TREE or self.unblamed else self.commit,
            "layer": self.layer.name if self.layer else None,
            "target": self.scope.target.name,
            "device": self.device,
            "verdict": self.verdict,
            "time_ratio": self.time_ratio,
            "interval": list(self.interval) if self.interval else None,
            "ratio_now": self.ratio_now if self.baseline else None,
            "before": self.before.to_json() if self.before else None,
            "after": self.after.to_json() if self.after else None,
            "cause": self.cause,
            "status": self.status,
            "base": self.base,
            "shape": self.layer.shape if self.layer else None,
            "differs": (self.layer and self.layer.differs) or None,
            "target_overrides": self.scope.target.overrides,
            "timed": self.scope.timed,
            "proxy": self.proxy,
            "reason": self.reason,
            "before_seconds": self.before_seconds,
            "after_seconds": self.after_seconds,
            "lost_seconds": self.lost_seconds,
            "let_through_by": self.let_through_by,
            "why_before": self.before.why if self.before else None,
            "why_after": self.after.why if self.after else None,
            "shares": [{"fields": list(blame.fields), "share": blame.share} for blame in self.blames],
            "cause_measured": bool(self.guilty_fields) if self.verdict == "regressed" else None,
            "unmeasured_fields": [asdict(each) for each in self.unmeasured],
            "fixed_by": self.fixed_by,
            "fixed_since": self.fixed_since,
            "merged_by": self.merged_by,
            "accepted_why": self.accepted_why,
            "commits": list(self.commits),
            "suspects": list(self.suspects),
            "unread": list(self.unread),
            "reproduce": self.reproduce,
            "probe": self.probe,
            "baseline": self.baseline.to_json() if self.baseline else None,
            "undone_by": self.undone_by,
            "retired_why": self.retired_why,
            "left_open": self.left_open,
            "source_diff": self.source_diff or None,
        }


def severity(finding: Finding) -> tuple[int, int, float]:
    """A sort key: what needs attention first, and within that what loses the most at the tip."""
    attention = 0 if finding.failing else 1 if finding.undecided else 2
    return attention, _WORST_FIRST.index(finding.verdict), -(finding.ratio_now or 1.0)


def by_commit(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    """Findings per commit, both in order of severity."""
    groups: dict[str, list[Finding]] = {}
    for finding in sorted(findings, key=severity):
        groups.setdefault(finding.commit, []).append(finding)
    return groups
