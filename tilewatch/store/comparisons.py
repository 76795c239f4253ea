"""A stored `compare` or `bisect`, whose findings are derived again like the nightly's."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tilewatch.analysis.edits import Edit
from tilewatch.analysis.evidence import Evidence
from tilewatch.analysis.finding import Finding
from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.review import review
from tilewatch.model.acceptance import Acceptance, Retirement
from tilewatch.model.commit import Commit
from tilewatch.programs.choices import Series, Timeline, variants_in
from tilewatch.store.schema import Comparison, Records, StoredEdit
from tilewatch.store.timelines import Restorer, store_timeline


def gate_commits(commits: Mapping[str, Commit], tip: str, base: str | None) -> dict[str, Commit]:
    """With a `base`, the tip follows it directly. That may be a descendant, which must not lead back."""
    cut = {key: replace(commit, parents=()) for key, commit in commits.items() if tip in commit.parents}
    return {**commits, **cut, tip: replace(commits[tip], parents=(base,)) if base else commits[tip]}


def unspent(acceptances: Sequence[Acceptance], spent: Sequence[str]) -> list[Acceptance]:
    return [entry for entry in acceptances if not entry.base or entry.commit not in spent]


def counting(retirements: Sequence[Retirement], own: Collection[tuple[str, str]]) -> list[Retirement]:
    """Those that the change being judged did not make itself."""
    return [entry for entry in retirements if (entry.device, entry.target) not in own]


def gate_edits(edits: Sequence[StoredEdit]) -> dict[Series, Edit]:
    return {Series(each.target, each.layer): Edit(author=each.author) for each in edits}


def with_unblamed(findings: Sequence[Finding], series: Collection[tuple[str, str]]) -> list[Finding]:
    return [replace(each, unblamed=True) if each.series in series else each for each in findings]


def store_comparison(
    entry: Comparison, commits: Mapping[str, Commit], timelines: Sequence[Timeline], known: Records
) -> Records:
    """The entry with what it read, and whatever of that `known` lacks."""
    news = Records(commits={key: commit for key, commit in commits.items() if key not in known.commits})
    read = tuple(timelines[0].snapshots)
    stored = tuple(store_timeline(timeline, read, "", known, news) for timeline in timelines)
    context = tuple(commit for commit in read if commit not in timelines[0].covered)
    news.comparisons.append(replace(entry, commits=read, context=context, timelines=stored))
    return news


@dataclass(eq=False)
class ComparisonRecord:
    entry: Comparison
    _stored: Records
    _restorer: Restorer
    _evidence: Callable[[frozenset[tuple[str, str]]], Evidence]  # for these layers and their variants
    _acceptances: Sequence[Acceptance]
    _retirements: Sequence[Retirement]

    @property
    def command(self) -> str:
        return self.entry.command

    @property
    def at(self) -> float:
        return self.entry.at

    @property
    def base(self) -> str:
        return self.entry.base

    @property
    def tip(self) -> str:
        return self.entry.commits[0]

    @property
    def patches(self) -> Mapping[str, str]:
        return {self.tip: self.entry.patch} if self.command == "compare" else self._stored.patches

    @cached_property
    def history(self) -> DeviceHistory:
        entry, stored, compared = self.entry, self._stored, self.command == "compare"
        timelines = []
        for each in entry.timelines:
            if scope := self._restorer.scope(each):
                timelines.append(Timeline(scope))
                restored = self._restorer.fill(timelines[-1], each, entry.commits, set(entry.context))
                timelines[-1].vouched.update(() if entry.rechecks else restored)
        commits = {commit: stored.commits[commit] for commit in entry.commits if commit in stored.commits}
        return DeviceHistory(
            stored.testbeds[entry.testbed],
            gate_commits(commits, self.tip, self.base if compared else None),
            self.tip,
            timelines,
            self._evidence(frozenset(variants_in(each.scope for each in timelines).items())),
            unspent(self._acceptances, entry.spent),
            reports_inherited=False,
            least_loss=entry.least_loss,
            edits=gate_edits(entry.edits),
            retirements=counting(self._retirements, entry.own_retirements),
            rechecks=self._restorer.rechecks([entry.id]),
            patch_ids=dict(zip([self.tip], entry.patch_ids, strict=False)) if compared else stored.patch_ids,
        )

    @cached_property
    def findings(self) -> list[Finding]:
        return with_unblamed(review(self.history).findings, self.entry.unblamed)
