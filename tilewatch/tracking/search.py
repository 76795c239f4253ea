"""`--search`: reads the ends of a range, and cuts it only while some layer loses across it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from tilewatch.analysis.evidence import Evidence
from tilewatch.analysis.history import threshold_of
from tilewatch.analysis.lineage import first_parents
from tilewatch.analysis.statistics import COMMIT_ALPHA, Judgement, Threshold
from tilewatch.analysis.verdicts import Question, merged
from tilewatch.history.interview import Snapshots
from tilewatch.model.commit import Commit
from tilewatch.programs.choices import Scope
from tilewatch.tracking.history_reader import HistoryReader
from tilewatch.tracking.pairing import answer
from tilewatch.tracking.session import Session
from tilewatch.workloads.layer import Layer

# After this many commits of one range have failed, those between them are taken to fail too.
_MOST_FAILURES = 8

# First parents, oldest first: the first commit of each content.
Line = tuple[str, ...]


class _Range(NamedTuple):
    """Its ends are read, and the layer works at no commit that was read between them."""

    commits: Line
    layer: Layer
    before: str | None  # the programs at its ends; None where the layer does not work
    after: str | None
    threshold: Threshold


def search(
    session: Session,
    reader: HistoryReader,
    evidence: Evidence,
    scopes: Sequence[Scope],
    commits: Mapping[str, Commit],
    covered: Sequence[str],
    recorded: Mapping[str, Snapshots] | None = None,
) -> set[str]:
    """What needs no reading, of `covered` (newest first) and their parents. It goes on from `recorded`."""
    return _Search(session, reader, evidence, scopes, commits, covered).run(recorded or {})


class _Search:
    def __init__(
        self,
        session: Session,
        reader: HistoryReader,
        evidence: Evidence,
        scopes: Sequence[Scope],
        commits: Mapping[str, Commit],
        covered: Sequence[str],
    ) -> None:
        self._session, self._reader, self._evidence, self._scopes = session, reader, evidence, scopes
        self._commits = {commit: commits[commit] for commit in covered}
        self._tip = covered[0]
        behind = {parent for commit in self._commits.values() for parent in commit.parents}
        self._content = reader.content_ids([*{*covered, *behind}])
        self._readings: dict[str | None, Snapshots] = {}  # by content
        self._lines: list[Line] = []
        self._on_lines: set[str] = set()
        self._paired: set[tuple[str, ...]] = set()

    def run(self, recorded: Mapping[str, Snapshots]) -> set[str]:
        self._readings = {self._content[commit]: snapshots for commit, snapshots in recorded.items()}
        self._readings.pop(self._content[self._tip], None)
        # A failure on record is not worth another build.
        failed = {content for content, each in self._readings.items() if each[self._scopes[0]].failure}
        wanted, left = self._open_line(self._tip), len(set(self._content.values()))
        while wanted:
            new = [commit for commit in wanted if not self._is_read(commit)]
            for commit, snapshots in self._reader.read(new, self._scopes, left).items():
                self._readings[self._content[commit]] = snapshots
            self._pair()
            losing = {span.commits for span in self._ranges() if self._loses(span)}
            wanted = sorted({commit for span in losing for commit in self._next_to_read(span)})
            suspects = [*wanted, *(commit for span in losing for commit in span)]
            left = len({self._content[commit] for commit in suspects} - self._readings.keys())
            if self._session.budget.spent:
                break
        return {c for c, content in self._content.items() if not self._is_read(c) or content in failed}

    def _is_read(self, commit: str) -> bool:
        return self._content[commit] in self._readings

    def _open_line(self, head: str) -> list[str]:
        """The ends of the line from `head` down to where it leaves the range, or meets another."""
        own = [commit for commit in first_parents(self._commits, head) if commit not in self._on_lines]
        if not own:
            return []
        self._on_lines.update(own)
        whole = [*self._commits[own[-1]].parents[:1], *reversed(own)]
        self._lines.append(line := tuple(next(same) for _, same in groupby(whole, self._content.get)))
        return [line[0], line[-1]]

    def _ranges(self) -> Iterator[_Range]:
        rules = self._evidence.threshold, self._session.project.least_loss
        for line in self._lines:
            read = [at for at, commit in enumerate(line) if self._is_read(commit)]
            for scope in self._scopes:
                for layer in scope.shapes if scope.timed else ():
                    programs = {at: self._working(line[at], scope, layer) for at in read}
                    working = [at for at in read if programs[at]]
                    if not working:
                        continue
                    threshold = threshold_of(scope, layer.key, *rules)
                    # Where the layer starts to work, and where it stops for good.
                    earlier = [at for at in read if at < working[0]][-1:]
                    later = [at for at in read if at > working[-1]][:1]
                    for low, high in pairwise([*earlier, *working, *later]):
                        if programs[low] != programs[high]:
                            yield _Range(
                                line[low : high + 1], layer, programs[low], programs[high], threshold
                            )

    def _working(self, commit: str, scope: Scope, layer: Layer) -> str | None:
        snapshot = self._readings[self._content[commit]][scope]
        program = None if snapshot.failure else snapshot.choices[scope.columns[layer.key]].runnable
        return program if program and not self._evidence.fault(layer.key, program) else None

    def _pair(self) -> None:
        """Again and again, since a program that turns out broken moves the ends of its ranges."""
        while not self._session.budget.spent:
            questions = (
                Question(
                    span.layer, span.before, span.after, COMMIT_ALPHA, thresholds=frozenset([span.threshold])
                )
                for span in self._ranges()
                if span.before and span.after
                if not (known := self._judgement(span)) or not known.decided
            )
            if not (new := {q.key: q for q in merged(questions) if q.key not in self._paired}):
                return
            self._paired.update(new)
            answer(self._session, self._evidence, [*new.values()])

    def _judgement(self, span: _Range) -> Judgement | None:
        kernels = span.layer.key, span.before or "", span.after or ""
        return self._evidence.judgement_on(self._session.testbed.id, *kernels, span.threshold)

    def _loses(self, span: _Range) -> bool:
        """A layer that starts to work may have lost since, and a loss that noise hides may be real."""
        if not span.before or not span.after:
            return True
        known = self._judgement(span)
        return bool(known and known.verdict != "equivalent" and known.estimate.ratio > 1 + known.threshold)

    def _next_to_read(self, span: Line) -> list[str]:
        """A cut of the longest unread stretch for each worker; or else the branches that its last merged."""
        inner = span[1:-1]
        stretches = [[*same] for read, same in groupby(inner, self._is_read) if not read]
        if sum(map(self._is_read, inner)) >= _MOST_FAILURES:
            stretches = [each for each in stretches if each[0] == inner[0] or each[-1] == inner[-1]]
        if longest := max(stretches, key=len, default=None):
            parts = min(self._session.project.crew.workers, len(longest)) + 1
            return [longest[len(longest) * cut // parts] for cut in range(1, parts)]
        return [end for branch in self._commits[span[-1]].parents[1:] for end in self._open_line(branch)]
