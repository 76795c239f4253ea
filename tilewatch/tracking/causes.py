"""Finds which changed fields cost the time, by timing programs in which some of them are put back."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import log
from operator import attrgetter

from tilewatch.analysis.evidence import Evidence
from tilewatch.analysis.finding import Finding
from tilewatch.analysis.statistics import COMMIT_ALPHA, Estimate, Judgement, estimate
from tilewatch.analysis.verdicts import Question
from tilewatch.crew.measures import Kernels
from tilewatch.model.hardware import Limits
from tilewatch.model.measurements import Cause, PairedRun
from tilewatch.programs import Program
from tilewatch.programs.choices import Chooser
from tilewatch.tracking.cause_search import CauseSearch, first_changes
from tilewatch.tracking.pairing import Sampling, sides_of
from tilewatch.tracking.session import Session
from tilewatch.tracking.variations import Variations, ask_expected
from tilewatch.workloads.layer import Layer

_MOST_PROCESSES = 4
# Sampling stops once a share is known to within this part of the slowdown.
_SHARE_PRECISION = 0.3


@dataclass(eq=False)
class _Loss:
    before: Program
    after: Program
    ratio: float
    variations: Variations
    limits: Limits

    @property
    def layer(self) -> Layer:
        return self.variations.layer

    @property
    def kernels(self) -> Kernels:
        return [(self.layer, self.before), (self.layer, self.after)]


def measure_causes(session: Session, evidence: Evidence, findings: Iterable[Finding]) -> None:
    """For the regressions that have no cause yet, open ones first."""
    losses: dict[tuple[str, str, str], _Loss] = {}
    project, device = session.project, session.testbed.device
    for finding in sorted(findings, key=lambda finding: not finding.failing):
        layer, programs, ratio = finding.layer, finding.program_keys, finding.time_ratio
        regressed = finding.verdict == "regressed" and finding.status != "obsolete"
        if regressed and layer and programs and ratio and not session.budget.spent:
            key, target = (layer.key, *programs), finding.scope.target
            known = evidence.cause(*key)
            # Another timer or driver may give other fields the blame.
            is_current = known and known.searched and known.testbed == session.testbed.id
            outdated = finding.failing and not is_current
            if key not in losses and (not known or outdated) and session.can_pose(evidence, layer):
                before, after = map(session.program, programs)
                variations = Variations(project, finding.commit, target, device, layer)
                losses[key] = _Loss(before, after, ratio, variations, target.limits(device))
    # As many are searched together as give each card a batch.
    parts, cards = session.batches([*losses.values()], attrgetter("kernels")), project.crew.cards
    for start in range(0, len(parts), cards):
        if not session.budget.spent:
            _measure(session, evidence, [loss for part in parts[start : start + cards] for loss in part])


def _measure(session: Session, evidence: Evidence, losses: Sequence[_Loss]) -> None:
    """All searches take their rounds together, so that they share processes."""
    for loss in losses:
        expecting = Chooser(loss.layer, loss.limits, loss.variations.expect)
        loss.after.varied(first_changes(loss.before, loss.after), expecting)
    device = session.testbed.device
    ask_expected(session.project, device, (loss.variations for loss in losses), session.progress)
    searches = {
        loss: CauseSearch(loss.before, loss.after, Chooser(loss.layer, loss.limits, loss.variations.ask))
        for loss in losses
        if not session.budget.spent
    }
    rounds = {loss: filter(None, search.rounds()) for loss, search in searches.items()}
    causes: dict[_Loss, Cause] = {}
    testbed = session.testbed.id

    def note(loss: _Loss, searched: bool) -> None:
        search, key = searches[loss], (loss.layer.key, loss.before.key, loss.after.key)
        blames, refusals = search.blames(), search.refusals()
        causes[loss] = Cause(testbed, time.time(), *key, blames, refusals=refusals, searched=searched)

    while rounds and not session.budget.spent:
        coming = {loss: next(each, []) for loss, each in rounds.items()}
        _time(session, {loss: (searches[loss], programs) for loss, programs in coming.items()})
        for loss, programs in coming.items():
            if not programs:
                note(loss, searched=True)
                del rounds[loss]
            elif loss not in causes and not searches[loss].untimed(programs):
                # It stands if the budget ends. A set that is halfway shrunk would blame innocent fields.
                note(loss, searched=False)
    for loss, cause in causes.items():
        session.record(evidence, loss.layer, cause)


def _time(session: Session, variants: Mapping[_Loss, tuple[CauseSearch, Sequence[Program]]]) -> None:
    """Gives each search the part of its slowdown, in log time, that each variant wins back."""
    asked = [
        (Question(loss.layer, variant.key, loss.after.key, COMMIT_ALPHA), loss.ratio, search)
        for loss, (search, programs) in variants.items()
        for variant in programs
    ]
    if not (questions := [*{question.key: question for question, _, _ in asked}.values()]):
        return
    slowdowns = {question.key: ratio for question, ratio, _ in asked}

    def pooled(paired_runs: Sequence[PairedRun]) -> Estimate:
        return estimate([pair for taken in paired_runs for pair in taken.pairs], COMMIT_ALPHA)

    def is_precise(judgement: Judgement) -> bool:
        first, shown = judgement.paired_runs[0], pooled(judgement.paired_runs)
        slowdown = slowdowns[first.layer, *sorted((first.before, first.after))]
        precise = shown.high <= shown.low * slowdown**_SHARE_PRECISION
        return precise or len(judgement.paired_runs) >= _MOST_PROCESSES

    pairs = Evidence(session.project.threshold)
    trials = Sampling(session, pairs, is_precise, stores=False, likely_ends=(1, _MOST_PROCESSES))
    session.in_batches("Finding causes", questions, trials.kernels, trials.run)
    for question, ratio, search in asked:
        if taken := pairs.paired_runs(question.layer.key, *sides_of(question)):
            search.shares[question.before] = round(log(pooled(taken).ratio) / log(ratio), 3)
        elif not session.budget.spent:
            fault = trials.faults.get(question.key, "it is known not to run")
            search.faults[question.before] = str(fault).partition("\n")[0]
