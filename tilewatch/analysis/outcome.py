"""Is it clean? Every command and page shows this one answer.

Clean is a claim that needs evidence. Each series in scope must be shown to hold its baseline at the tip, and
whatever stands in the way of showing that is a reason why we cannot tell. Each reason names its way out.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from tilewatch.analysis.finding import Baseline, Finding, severity
from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.let_through import LetThrough, let_through
from tilewatch.analysis.wording import blamed, counted, in_brief, layer_label
from tilewatch.model.commit import WORKING_TREE, short
from tilewatch.model.hardware import Target
from tilewatch.programs.choices import THE_COMMAND, UNRECORDED, Choice, Scope, Series
from tilewatch.workloads.layer import Layer

_NOTHING_ON_RECORD = "no nightly is on record yet; `tilewatch run` measures this repository's history"
_DAMAGED = "part of the records cannot be read, and may hold a baseline. Restore or delete each damaged file"


def everything(target: Target, layer: Layer) -> bool:
    return True


class FailedRun(NamedTuple):
    id: str
    device: str
    error: str | None  # None if it left no ending


@dataclass(frozen=True)
class Case:
    """What one device's nightly, or one `compare` or `bisect`, answers for."""

    history: DeviceHistory
    findings: Sequence[Finding]
    baselines: Mapping[Series, Baseline]
    selects: Callable[[Target, Layer], bool] = everything
    failed_run: FailedRun | None = None  # the last run that is over, unless it ended well
    too_shallow: bool = False  # the clone held only one version of the heuristics
    incomplete: bool = False  # a file of the records is gone
    unprobed: str | None = None  # why `--probe`, or the gate itself, could not do its part


class OutOfScope(NamedTuple):
    """Numbers of layers."""

    unsupported: int = 0  # by the heuristics, at any commit
    beyond_device: int = 0  # likewise


@dataclass(frozen=True)
class Outcome:
    failing: Sequence[Finding] = ()  # the open `regressed` and `broken` ones, worst first
    undecided: Sequence[Finding] = ()  # likewise
    gaps: Sequence[str] = ()  # why else the rest is not shown to be clean
    out_of_scope: OutOfScope = OutOfScope()  # noqa: RUF009 (it is immutable)
    let_through: Sequence[LetThrough] = ()  # the largest loss of time first

    @property
    def doubts(self) -> list[str]:
        return [*self.gaps, *_about_findings(self.undecided)]

    @property
    def exit_status(self) -> int:
        return 1 if self.failing else 2 if self.doubts else 0

    @property
    def name(self) -> Literal["clean", "not clean", "cannot tell"]:
        return "not clean" if self.failing else "cannot tell" if self.doubts else "clean"

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "doubts": self.doubts,
            "out_of_scope": self.out_of_scope._asdict(),
            "let_through": [each.to_json() for each in self.let_through],
        }


def outcome_of(cases: Sequence[Case], *, damaged: bool) -> Outcome:
    """`damaged` says that some file of the records could not be read."""
    findings = [
        f for case in cases for f in case.findings if not f.layer or case.selects(f.scope.target, f.layer)
    ]
    gaps = [*([_DAMAGED] if damaged else []), *([] if cases else [_NOTHING_ON_RECORD])]
    active = [case for case in cases if not case.history.wholly_retired_why]
    tips = [[*_tips(case)] for case in active]
    for case, own in zip(active, tips, strict=True):
        gaps += [*_about_the_run(case), *_about_the_whole(case, own), *_about_series(case, own)]
    undecided = sorted((finding for finding in findings if finding.undecided), key=severity)
    if active and not any(tips) and not gaps and not undecided:
        gaps.append("--suite and --target select no layer that was measured at the tip; leave them out")
    standings = [tip.standing for own in tips for tip in own]
    passed = (
        each
        for case in active
        for each in let_through(case.history, case.baselines)
        if case.selects(each.scope.target, each.layer)
    )
    return Outcome(
        sorted((finding for finding in findings if finding.failing), key=severity),
        undecided,
        [*dict.fromkeys(gaps)],
        OutOfScope(standings.count("unsupported"), standings.count("beyond the device")),
        sorted(passed, key=lambda each: -each.lost_seconds),
    )


class _Tip(NamedTuple):
    """One layer at the tip."""

    scope: Scope
    layer: Layer
    # `told` leaves it to a finding, and `unchanged` to whoever answers for the commits before a gate's range.
    standing: Literal["holds", "unchanged", "told", "unsupported", "beyond the device", "in doubt"]
    why: str = ""  # it does not hold, or has no kernel that runs


def _tips(case: Case) -> Iterator[_Tip]:
    history = case.history
    unfixed: dict[Series, list[Finding]] = defaultdict(list)
    for finding in case.findings:
        if finding.pressing or finding.status == "accepted":
            unfixed[finding.series].append(finding)
    for timeline in history.current_timelines:
        scope = timeline.scope
        for layer in scope.layers if scope.timed and not history.retired_why(scope.target) else ():
            series = Series(scope.target.key, layer.key)
            owned = history.owners[series] is timeline and series not in history.removed
            if owned and case.selects(scope.target, layer):
                tip = _tip(case, scope, layer, unfixed[series])
                # A suite that an earlier run was only given on the command line need not keep up.
                if tip.standing != "in doubt" or series in history.expected or not history.reports_inherited:
                    yield tip


def _tip(case: Case, scope: Scope, layer: Layer, unfixed: Sequence[Finding]) -> _Tip:
    history, series = case.history, Series(scope.target.key, layer.key)
    evidence, snapshot = history.evidence, history.owners[series].snapshots.get(history.tip)
    if not snapshot:
        why = "the last run left it out; `tilewatch run` without --suite or --layer reads it"
        return _Tip(scope, layer, "in doubt", why)
    if snapshot.failure:
        why = f"the heuristics do not run at {short(history.tip)}: {snapshot.failure.rstrip('.')}. Mend them"
        return _Tip(scope, layer, "in doubt", why)
    choice, baseline = snapshot.choices[scope.columns[layer.key]], case.baselines.get(series)
    lack, edit = _lack(history, layer, choice), history.edits.get(series)
    # A gate's range may be from before the function was written. The nightly's tip must have it.
    is_unknown = choice.why == UNRECORDED and (history.reports_inherited or not choice.unsupported)
    if choice.unsupported and not (is_unknown or baseline or unfixed or (edit and edit.worked)):
        return _Tip(scope, layer, "unsupported", lack)
    inherited = not history.reports_inherited and all(
        each.inherited for each in history.changes.get(series, ())
    )
    if inherited and not edit:
        if is_unknown:
            why = f"its call fails on both sides: {lack.rstrip('.')}"
            return _Tip(scope, layer, "in doubt", f"{why}. Mend that, or choose other layers with --layer")
        if history.rests_on_hidden_files(series):
            cause = lack.rstrip(".") or "the budget ended"
            why = f"it is not shown to run on what counts for it: {cause}"
            return _Tip(scope, layer, "in doubt", f"{why}. Mend that, or choose other layers with --layer")
        return _Tip(scope, layer, "unchanged", "" if choice.runnable else lack)
    if lack and evidence.is_beyond_device(layer.key) and not history.defect(layer, choice):
        return _Tip(scope, layer, "beyond the device", lack)
    if any(
        f.pressing or (not history.runs(series, choice) and f.change_key.after == choice.identity)
        for f in unfixed
    ):
        return _Tip(scope, layer, "told", lack)
    if doubt := _why_not_shown(history, series, choice, baseline, lack):
        return _Tip(scope, layer, "in doubt", doubt)
    return _Tip(scope, layer, "holds")


def _lack(history: DeviceHistory, layer: Layer, choice: Choice) -> str:
    if not choice.runnable:
        return choice.problem or f"unsupported: {choice.unsupported}"
    fault = history.evidence.nightly_failure(layer.key, choice.runnable)
    return fault.reason if fault else ""


def _why_not_shown(
    history: DeviceHistory, series: Series, choice: Choice, baseline: Baseline | None, lack: str
) -> str | None:
    """None only if the tip's program is right on this testbed, and holds a baseline that can be trusted."""
    evidence, layer = history.evidence, history.owners[series].scope.shape(series.layer)
    if lack and series in history.edits and history.defect(layer, choice):
        return (
            f"its problem has changed, and the kernel at the tip fails it: {lack.rstrip('.')}. "
            "Mend the op or the kernel"
        )
    if lack:
        return f"it did not run at the tip: {lack.rstrip('.')}. Mend that and run again, or drop the layer"
    if not evidence.is_right_on(history.testbed.id, series.layer, choice.identity):
        return (
            "the budget ended before its output at the tip was checked; run again, or give a longer --budget"
        )
    if history.is_unstable(series) or history.is_unstable(THE_COMMAND):
        return "the replies are unstable: the same request gets different answers. Make them deterministic"
    if not baseline or not baseline.held:
        return "no pairs show that the tip holds its baseline; run again, or give a longer --budget"
    for step in history.line(series) if history.reports_inherited else ():
        kernel = series.layer, step.choice.identity
        if (
            (fault := evidence.fault(*kernel))
            and not fault.wrong_output
            and not evidence.fair_failures(*kernel)
        ):
            commit = short(history.lineage.mainline[step.position])
            return (
                f"the kernel of {commit} may be the fastest, but has only been tried on bad nights; run again"
            )
    return None


def _about_the_run(case: Case) -> Iterator[str]:
    device = case.history.device
    if failed := case.failed_run:
        how = (
            f"failed: {failed.error.rstrip('.')}"
            if failed.error
            else "began, but was killed or has yet to end"
        )
        yield f"the last run on {device} {how}. The next `tilewatch run` that ends well clears this"
    if case.incomplete:
        yield f"a file of the records for {device} is gone; restore it, or run `tilewatch run`"
    if case.too_shallow:
        yield (
            f"the last run on {device} was in a shallow clone that holds only one version of the heuristics, "
            "so nothing could be compared. `git fetch --unshallow` brings the rest"
        )
    yield from filter(None, [case.unprobed])


def _about_the_whole(case: Case, tips: Sequence[_Tip]) -> Iterator[str]:
    history = case.history
    if not any(timeline.scope.timed for timeline in history.current_timelines):
        yield f"no layer is timed on {history.device}; name a target and a suite in the settings"
    elif history.reports_inherited and not history.judged_commits:
        yield f"no commit is judged on {history.device} yet; `tilewatch run` does that"
    elif not history.reports_inherited and (failures := _failures_before_the_tip(history)) is not None:
        cause = "".join(f": at {short(commit)}, {failure.rstrip('.')}" for commit, failure in failures[:1])
        yield f"there is no earlier commit that works to compare with{cause}. Name a base that works"
    by_target: dict[str, list[_Tip]] = defaultdict(list)
    for tip in tips:
        by_target[tip.scope.target.key].append(tip)
    for target, own in by_target.items():
        if all(tip.why and tip.standing != "in doubt" for tip in own):
            yield (
                f"nothing was measured at the tip for {target} on {history.device}: "
                f"{own[0].why.rstrip('.')}. Mend that, or retire the target"
            )


def _failures_before_the_tip(history: DeviceHistory) -> list[tuple[str, str]] | None:
    """None if the heuristics ran at some commit before it."""
    snapshots = next(timeline for timeline in history.timelines if timeline.scope.timed).snapshots
    earlier = {
        commit: each for commit, each in snapshots.items() if commit != history.tip and not each.unread
    }
    failures = [(commit, each.failure) for commit, each in earlier.items() if each.failure]
    return failures if len(failures) == len(earlier) else None


def _about_series(case: Case, tips: Sequence[_Tip]) -> Iterator[str]:
    """One reason for all the layers that share it."""
    names: dict[tuple[str, str], list[str]] = defaultdict(list)
    for tip in tips:
        if tip.standing == "in doubt":
            names[tip.scope.target.key, tip.why].append(tip.layer.name)
    for (target, why), layers in names.items():
        yield f"{in_brief(layers, 3)} for {target} on {case.history.device}: {why}"


def _about_findings(undecided: Sequence[Finding]) -> Iterator[str]:
    """One reason for each commit."""
    groups: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for finding in undecided:
        groups[finding.commit, finding.device].append(finding)
    for (commit, device), (first, *others) in groups.items():
        more = f" (and {counted(len(others), 'other')})" if others else ""
        command = f"tilewatch accept {short(commit)} --undecided --why REASON"
        accept = "" if commit == WORKING_TREE else f", or `{command}`"
        yield (
            f"{layer_label(first)} for {first.scope.target.key} on {device}{more} is {first.verdict} in "
            f"{blamed(first)}: {first.reason.rstrip('.')}. Run again{accept}"
        )
