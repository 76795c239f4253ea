"""Finds which changed field costs the time, by putting the fields back one at a time."""

import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from math import log
from typing import NamedTuple

from tilewatch.analysis.evidence import Evidence
from tilewatch.analysis.finding import Finding
from tilewatch.analysis.statistics import COMMIT_ALPHA, Estimate, Judgement, estimate
from tilewatch.analysis.verdicts import Question
from tilewatch.model.measurements import Blame, Cause, PairedRun
from tilewatch.programs import Program, changed_fields
from tilewatch.programs.choices import Choice, Chooser
from tilewatch.programs.program import Values
from tilewatch.tracking.pairing import Sampling, sides_of
from tilewatch.tracking.refusals import refusals, without_stale_grids
from tilewatch.tracking.session import Session
from tilewatch.tracking.variations import Variations, ask_expected, legal_programs
from tilewatch.workloads.layer import Layer

_MOST_PROCESSES = 4
# Sampling stops once a share is known to within this part of the slowdown.
_SHARE_PRECISION = 0.3
_LARGEST_GROUP = 4
# Of a team's command, for groups of params.
_MOST_ASKS = 16

Variants = dict[tuple[str, ...], Program]
Pairs = dict[tuple[str, ...], tuple[Program, Program]]
_Loss = tuple[str, str, str]  # the keys of a layer and of two programs


def variants(after: Program, put_back: Values, chooser: Chooser) -> Variants:
    """`after` with each field put back; with the fewest others, where one alone is illegal."""
    found: Variants = {}
    for field in put_back:
        others = [other for other in put_back if other != field]
        for extra in (extra for size in range(_LARGEST_GROUP) for extra in combinations(others, size)):
            group = {name: value for name, value in put_back.items() if name == field or name in extra}
            if legal := legal_programs(after.varied([group], chooser)):
                # Some fields mean nothing alone, such as `thread_tile.oh` where `pixels` took its place.
                if legal[0].key != after.key:
                    found[tuple(group)] = legal[0]
                break
    return found


class _Suspects(NamedTuple):
    """For each group of fields, two programs that differ in just those: the earlier and the later."""

    layer: Layer
    ratio: float
    pairs: Pairs
    answers: Sequence[Choice] = ()  # of `_first_variants`


def _put_back(before: Program, after: Program) -> Values:
    """Nothing if only one field has changed, since that is then the cause."""
    fields = changed_fields(before, after)
    return after.values_in(before, fields) if len(fields) > 1 else {}


def _first_variants(after: Program, put_back: Values, chooser: Chooser) -> Sequence[Choice]:
    """With all fields put back, and then with each. In one batch, since the command may be costly."""
    return after.varied([put_back, *({name: value} for name, value in put_back.items())], chooser)


def _suspects(session: Session, loss: _Loss, ratio: float, variations: Variations) -> _Suspects:
    layer, (before, after) = variations.layer, map(session.program, loss[1:])
    undivided = _Suspects(layer, ratio, {tuple(changed_fields(before, after)): (before, after)})
    if not (put_back := _put_back(before, after)):
        return undivided

    def ask(wanted: Sequence[Values]) -> list[Choice]:
        if len(variations) > _MOST_ASKS + len(put_back):
            return [Choice(unsupported="the command has been asked enough")] * len(wanted)
        return variations.ask(wanted)

    chooser = Chooser(layer, variations.target.limits(session.testbed.device), ask)
    chooser = without_stale_grids(before, after, _first_variants(after, put_back, chooser), chooser)
    first = _first_variants(after, put_back, chooser)
    undivided = undivided._replace(answers=first)
    if not legal_programs(first):
        return undivided
    pairs: Pairs = {group: (variant, after) for group, variant in variants(after, put_back, chooser).items()}
    # What is still lost with every field put back is the doing of the code, or of the launch.
    for remainder in legal_programs(first[:1]):
        if remainder.key != before.key:
            pairs[tuple(changed_fields(before, remainder))] = before, remainder
    return _Suspects(layer, ratio, pairs, first) if pairs else undivided


def measure_causes(session: Session, evidence: Evidence, findings: Iterable[Finding]) -> None:
    """For the regressions that have no cause yet, open ones first."""
    losses: dict[_Loss, tuple[float, Variations]] = {}
    project, device = session.project, session.testbed.device
    for finding in sorted(findings, key=lambda finding: not finding.failing):
        layer, programs, ratio = finding.layer, finding.program_keys, finding.time_ratio
        regressed = finding.verdict == "regressed" and finding.status != "obsolete"
        if regressed and layer and programs and ratio and not session.budget.spent:
            key = (layer.key, *programs)
            known = evidence.cause(*key)
            # Another timer or driver may give other fields the blame.
            outdated = known and finding.failing and known.testbed != session.testbed.id
            if key not in losses and (not known or outdated) and session.can_pose(evidence, layer):
                losses[key] = ratio, Variations(project, finding.commit, finding.scope.target, device, layer)
    for batch in session.batches([*losses], lambda loss: loss[1:]):
        if not session.budget.spent:
            _measure(session, evidence, {loss: losses[loss] for loss in batch})


def _measure(session: Session, evidence: Evidence, losses: Mapping[_Loss, tuple[float, Variations]]) -> None:
    device = session.testbed.device
    for loss, (_, variations) in losses.items():
        before, after = map(session.program, loss[1:])
        if put_back := _put_back(before, after):
            limits = variations.target.limits(device)
            _first_variants(after, put_back, Chooser(variations.layer, limits, variations.expect))
    ask_expected(session.project, device, (variations for _, variations in losses.values()), session.progress)
    pending = {
        loss: _suspects(session, loss, *each) for loss, each in losses.items() if not session.budget.spent
    }
    session.compile([(s.layer, side) for s in pending.values() for pair in s.pairs.values() for side in pair])
    shares = _shares(session, pending)
    for key, suspects in pending.items():
        # What the budget cut short is left to the next run.
        if not session.budget.spent or len(shares[key]) == len(suspects.pairs):
            blames = sorted((Blame(*each) for each in shares[key].items()), key=lambda blame: -blame.share)
            before, after = map(session.program, key[1:])
            untold = refusals(before, after, suspects.answers, shares[key])
            cause = Cause(session.testbed.id, time.time(), *key, tuple(blames), refusals=untold)
            session.record(evidence, suspects.layer, cause)


def _shares(
    session: Session, pending: Mapping[_Loss, _Suspects]
) -> dict[_Loss, dict[tuple[str, ...], float]]:
    """The part of each slowdown, in log time, that each group of fields accounts for, if its variant runs."""
    trials = Evidence(session.project.threshold)
    questions = {
        (loss, fields): Question(suspects.layer, earlier.key, later.key, COMMIT_ALPHA)
        for loss, suspects in pending.items()
        for fields, (earlier, later) in suspects.pairs.items()
        if (earlier.key, later.key) != loss[1:]
    }
    slowdowns = {question.key: pending[loss].ratio for (loss, _), question in questions.items()}

    def pooled(paired_runs: Sequence[PairedRun]) -> Estimate:
        return estimate([pair for taken in paired_runs for pair in taken.pairs], COMMIT_ALPHA)

    def is_precise(judgement: Judgement) -> bool:
        first, shown = judgement.paired_runs[0], pooled(judgement.paired_runs)
        slowdown = slowdowns[first.layer, *sorted((first.before, first.after))]
        precise = shown.high <= shown.low * slowdown**_SHARE_PRECISION
        return precise or len(judgement.paired_runs) >= _MOST_PROCESSES

    session.progress.stage("Finding causes", len(questions))
    for batch in session.batches([*questions.values()], sides_of):
        Sampling(session, trials, is_precise, stores=False, likely_ends=(1, _MOST_PROCESSES)).run(batch)
    shares: dict[_Loss, dict[tuple[str, ...], float]] = {loss: {} for loss in pending}
    for loss, suspects in pending.items():
        for fields, (earlier, later) in suspects.pairs.items():
            if (loss, fields) not in questions:
                shares[loss][fields] = 1.0
            elif taken := trials.paired_runs(suspects.layer.key, earlier.key, later.key):
                shares[loss][fields] = round(log(pooled(taken).ratio) / log(suspects.ratio), 3)
    return shares
