"""A change of a layer's problem: other values, tolerances or arrays. No commit is to blame for it.

Measurements of the earlier problem no longer count, so the series is judged again from its start. A commit
that was judged before may keep a finding that it had, but gets no new one.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from tilewatch.analysis.finding import Finding, Status, Verdict
from tilewatch.model.acceptance import Acceptance

# To the walk along a series, a loss that came with an edit is like an accepted one. No report shows this.
EXCUSE = Acceptance(why="the problem has changed", commit="", shape="", target="", before="", after="")


@dataclass(frozen=True)
class EarlierFinding:
    """One that was not harmless when the problem changed."""

    commit: str
    base: str | None
    verdict: Verdict
    status: Status
    commits: tuple[str, ...] = ()

    @classmethod
    def of(cls, finding: Finding) -> "EarlierFinding":
        return cls(finding.commit, finding.base, finding.verdict, finding.status, finding.commits)


@dataclass(frozen=True)
class Edit:
    """What became of one series before its latest problem."""

    judged: frozenset[str] = frozenset()  # the commits that were judged under an earlier one
    findings: tuple[EarlierFinding, ...] = ()  # under all of them
    open_losses: tuple[EarlierFinding, ...] = ()  # under the last of them
    worked: bool = False  # some kernel ran
    author: str = ""  # the end of a gate, which brings both the problem and a kernel for it

    @cached_property
    def _broken(self) -> set[str]:
        return {each.commit for each in self.findings if each.verdict == "broken"}

    @cached_property
    def _unfixed(self) -> set[str]:
        unfixed = (each for each in self.findings if each.status != "fixed")
        return {commit for each in unfixed for commit in (each.commit, *each.commits)}

    def excuses_failure(self, commit: str, base: str | None, skipped: Iterable[str] = ()) -> bool:
        """A commit breaks the new problem only if it is new too, and starts from a kernel that solves that.

        `skipped` are the commits since its `base`, none of which works.
        """
        from_earlier = any(each in self.judged and each not in self._broken for each in (commit, *skipped))
        return commit not in (self.author, *self._broken) and (from_earlier or not base)

    def excuses_loss(self, finding: Finding) -> bool:
        commits = finding.commit, *finding.commits, *finding.suspects
        return not finding.harmless and finding.commit in self.judged and self._unfixed.isdisjoint(commits)

    def had_finding(self, commit: str) -> bool:
        return any(each.commit == commit for each in self.findings)
