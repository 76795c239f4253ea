"""The verdict on one commit's change to one series."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from tilewatch.choice import Choice, Scope, Series
from tilewatch.commit import WORKING_TREE
from tilewatch.config import changed_fields, config_from_key
from tilewatch.layer import Layer
from tilewatch.measurement import Blame

Verdict = Literal["regressed", "broken", "suspected", "inconclusive", "unmeasured", "improved", "equivalent"]
Status = Literal["open", "fixed", "accepted", "obsolete"]

FAILING: tuple[Verdict, ...] = ("regressed", "broken")
UNDECIDED: tuple[Verdict, ...] = ("suspected", "inconclusive", "unmeasured")
HARMLESS: tuple[Verdict, ...] = ("improved", "equivalent")
_WORST_FIRST = ("broken", "regressed", *UNDECIDED, *HARMLESS)


class ChangeKey(NamedTuple):
    """Names a change without its commit, so that it outlives a squash or rebase.

    A failure of the whole command has no layer or configs: `after` holds its commit.
    """

    layer: str
    target: str
    before: str
    after: str


@dataclass(slots=True)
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
    accepted_why: str | None = None
    merged_by: str | None = None
    commits: tuple[str, ...] = ()  # the small steps of a cumulative regression, oldest first
    suspects: tuple[str, ...] = ()  # commits since `base` that did not run and may be to blame instead
    proxy: bool = False

    @property
    def series(self) -> Series:
        return Series(self.scope.target.key, self.layer.key if self.layer else "")

    @property
    def change_key(self) -> ChangeKey:
        if not self.layer or not self.after:
            return ChangeKey("", "", "", self.commit)
        before = self.before.identity if self.before else ""
        return ChangeKey(self.layer.key, self.scope.target.key, before, self.after.identity)

    @property
    def configs(self) -> tuple[str, str] | None:
        """The keys of the configs before and after, if both exist."""
        if self.before and self.after and self.before.config and self.after.config:
            return self.before.config, self.after.config
        return None

    @property
    def named_layers(self) -> list[Layer]:
        """Every layer of the suite that has this shape."""
        return [layer for layer in self.scope.layers if self.layer and layer.key == self.layer.key]

    @property
    def cause(self) -> list[str]:
        """The changed fields, most to blame first where that was measured."""
        changed = changed_fields(*map(config_from_key, self.configs)) if self.configs else []
        return list(dict.fromkeys([*(field for blame in self.blames for field in blame.fields), *changed]))

    @property
    def after_seconds(self) -> float | None:
        return self.before_seconds * self.time_ratio if self.before_seconds and self.time_ratio else None

    @property
    def failing(self) -> bool:
        return self.status == "open" and self.verdict in FAILING

    @property
    def undecided(self) -> bool:
        return self.status == "open" and self.verdict in UNDECIDED and self.scope.timed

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
            "commit": None if self.commit == WORKING_TREE else self.commit,
            "layer": self.layer.name if self.layer else None,
            "target": self.scope.target.name,
            "device": self.device,
            "verdict": self.verdict,
            "time_ratio": self.time_ratio,
            "interval": list(self.interval) if self.interval else None,
            "before": self.before.to_json() if self.before else None,
            "after": self.after.to_json() if self.after else None,
            "cause": self.cause,
            "status": self.status,
            "base": self.base,
            "shape": self.layer.key if self.layer else None,
            "target_overrides": self.scope.target.overrides,
            "timed": self.scope.timed,
            "proxy": self.proxy,
            "reason": self.reason,
            "before_seconds": self.before_seconds,
            "after_seconds": self.after_seconds,
            "why_before": self.before.why if self.before else None,
            "why_after": self.after.why if self.after else None,
            "shares": [{"fields": list(blame.fields), "share": blame.share} for blame in self.blames],
            "fixed_by": self.fixed_by,
            "merged_by": self.merged_by,
            "accepted_why": self.accepted_why,
            "commits": list(self.commits),
            "suspects": list(self.suspects),
            "reproduce": self.reproduce,
        }


def severity(finding: Finding) -> tuple[int, int, float]:
    """A sort key: what needs attention first, and within that the worst first."""
    attention = 0 if finding.failing else 1 if finding.undecided else 2
    return attention, _WORST_FIRST.index(finding.verdict), -(finding.time_ratio or 1.0)


def by_commit(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    """Findings per commit, both in order of severity."""
    groups: dict[str, list[Finding]] = {}
    for finding in sorted(findings, key=severity):
        groups.setdefault(finding.commit, []).append(finding)
    return groups


def exit_status(findings: Iterable[Finding], *, measured: bool = True) -> int:
    """1 if something regressed or broke, else 2 if that could not be told, else 0."""
    status = 0 if measured else 2
    for finding in findings:
        if finding.failing:
            return 1
        if finding.undecided:
            status = 2
    return status
