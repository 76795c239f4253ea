"""`compare` and `bisect`: they judge their own range, and leave the nightly's tip alone."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Literal

from tilewatch.analysis.blame import unread_commits
from tilewatch.analysis.changes import Change, changes_a_choice
from tilewatch.analysis.diffs.excerpts import commits_behind
from tilewatch.analysis.diffs.stored import not_among
from tilewatch.analysis.evidence import Evidence
from tilewatch.analysis.finding import Finding
from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.networks import NetworkEffects, network_of
from tilewatch.analysis.outcome import Case, Outcome, outcome_of
from tilewatch.analysis.verdicts import compare_with_last_that_worked
from tilewatch.analysis.wording import counted, import_notes, in_brief, out_of_scope_notes, unread_note
from tilewatch.commands.gate.request import Request
from tilewatch.commands.gate.span import Span
from tilewatch.commands.probe import Probing, probe
from tilewatch.commands.report import Report
from tilewatch.history.repository import resolve_ends
from tilewatch.model.commit import WORKING_TREE, Commit, short
from tilewatch.model.errors import TilewatchError
from tilewatch.model.measurements import Fault, Loading, PairedRun, Timing
from tilewatch.model.progress import Budget, Progress
from tilewatch.programs.choices import UNRECORDED, Choice, Scope, Series, variants_in
from tilewatch.store.comparisons import (
    counting,
    gate_commits,
    gate_edits,
    store_comparison,
    unspent,
    with_unblamed,
)
from tilewatch.store.schema import Comparison, StoredEdit
from tilewatch.tracking.causes import measure_causes
from tilewatch.tracking.checking import check_faulty_again
from tilewatch.tracking.edits import edits_in_git
from tilewatch.tracking.history_reader import HistoryReader, told_apart
from tilewatch.tracking.pairing import Pairer
from tilewatch.tracking.project import Project
from tilewatch.tracking.rechecking import Rechecker
from tilewatch.tracking.search import search
from tilewatch.tracking.session import Kernel, Session, open_session, refuse_substitute_for_gpu
from tilewatch.workloads.layer import Layer


def compare(
    project: Project,
    first: str,
    second: str | None,
    budget: Budget,
    progress: Progress,
    probing: Probing | None = None,
) -> Report:
    """Times the second revision against the first, with fresh pairs."""
    base, end = resolve_ends(project.repository, first, second)
    with ExitStack() as resources:
        request = Request(project, base, end, resources)
        request.widen_project()
        session = resources.enter_context(open_session(project, budget, progress))
        refuse_substitute_for_gpu(session)
        device = session.testbed.device
        reader = HistoryReader(project, device, progress, project.reader(device, ends=(base, end)))
        commits = reader.describe([base, end])
        if base == end:
            return Report(
                [], commits, {}, lambda _: [], Outcome(), notes=["Both revisions are the same commit."]
            )
        span = Span(project, reader, base, end)
        reader.decide_stand_ins_at([base, end])
        scopes = reader.scopes([base, end])
        found = probe(session, reader.choices, scopes, [base, end], probing) if probing else None
        own_retirements = tuple((entry.device, entry.target) for entry in request.own_retirements)
        scopes = [*scopes, *(found.scopes if found else ())]
        held = request.op_edits.hold_to_both_sides(scopes, reader.choices, session.store.acceptances)
        if found:
            found.rows = {
                new: found.rows[old] for old, new in zip(scopes, held, strict=True) if old in found.rows
            }
        evidence, edits = _without_pairs(session, held), request.op_edits.edits
        gate = _Gate(session, reader, span, commits, [end], evidence, "compare", edits, own_retirements)
        gate.had_call = request.op_edits.had_call
        report = gate.judge(held, found.doubt if found else None)
    report.notes[:0] = request.notes()
    report.span, report.commit = span.label, end
    if span.diverged:
        report.notes.insert(0, span.divergence_note(first, second))
    return report.with_probe(found) if found else report


def bisect(project: Project, good: str, bad: str, budget: Budget, progress: Progress) -> Report:
    """Every commit after `good`, up to `bad`, that regressed. Pairs that are on record are reused."""
    repository = project.repository
    start, end = repository.resolve(good), repository.resolve(bad)
    covered = list(repository.ancestry(end, [start]))
    if not covered:
        raise TilewatchError(
            f"{bad!r} has no commit that {good!r} lacks. Name the older, good revision first."
        )
    with open_session(project, budget, progress) as session:
        refuse_substitute_for_gpu(session)
        device = session.testbed.device
        reader = HistoryReader(project, device, progress, project.reader(device, ends=(start, end)))
        reader.decide_stand_ins_at([start, end])
        limited = project.overrides.targets
        scopes = project.timed_scopes(device) if limited else reader.scopes([start, end])
        evidence = session.store.evidence(session.testbed, project.threshold, variants_in(scopes))
        span = Span(project, reader, start, end)
        edits = edits_in_git(project, scopes, end, start)
        gate = _Gate(session, reader, span, reader.describe(covered), covered, evidence, "bisect", edits)
        report = gate.judge(scopes)
    if count := report.unread_commits:
        report.notes.insert(0, unread_note(count))
    report.other_changes = [finding for finding in report.findings if not _is_culprit(finding)]
    report.findings = [finding for finding in report.findings if _is_culprit(finding)]
    report.notes.insert(
        0, f"Read the choices of {counted(len(covered) - count, 'commit')} in {short(start)}..{short(end)}."
    )
    if repository.shallow:
        report.notes.append(
            "This clone is shallow; `git fetch --unshallow` brings any commits that it lacks."
        )
    return report


def _is_culprit(finding: Finding) -> bool:
    return finding.scope.timed and not finding.harmless


def _without_pairs(session: Session, scopes: Sequence[Scope]) -> Evidence:
    """What is on record tells which kernels work, and weighs a network's layers. It decides no verdict."""
    evidence = Evidence(session.project.threshold, None, session.testbed.id, variants_in(scopes))
    for item in session.store.measurements(session.testbed.device_label):
        if isinstance(item, PairedRun):
            evidence.add_success(item)
        elif isinstance(item, Timing | Fault | Loading):
            evidence.add(item)
    return evidence


@dataclass
class _Gate:
    session: Session
    reader: HistoryReader
    span: Span
    commits: dict[str, Commit]  # it gains the ancestors that are read
    covered: Sequence[str]  # the tip first
    evidence: Evidence
    command: Literal["compare", "bisect"]
    edits: Sequence[StoredEdit]
    own_retirements: tuple[tuple[str, str], ...] = ()
    had_call: Callable[[Layer], bool] = lambda _: False

    def judge(self, scopes: Sequence[Scope], unprobed: str | None = None) -> Report:
        session, span, rechecker = self.session, self.span, Rechecker(self.session, self.reader.choices)
        history = self._read(scopes)
        while True:
            pairer = Pairer(session, history, rechecker)
            check_faulty_again(session, history, _changed(history))
            pairer.settle()
            session.time_kernels(self.evidence, _unchecked(history))
            pairer.settle()
            # A base that has turned out wrong is stepped over, which takes its ancestors.
            if not _fails_before_range(history):
                break
            deeper = self._read([timeline.scope for timeline in history.timelines])
            if deeper.timelines[0].snapshots.keys() == history.timelines[0].snapshots.keys():
                break
            history = replace(deeper, rechecks=history.rechecks)
        pairer.use_remaining_budget()
        measure_causes(session, self.evidence, pairer.review().findings)
        session.time_kernels(self.evidence, _missing_weights(history, pairer.review().findings))
        done = pairer.review()
        unblamed = span.unblamed([timeline.scope for timeline in history.timelines]) if self._base else ()
        findings = with_unblamed(done.findings, unblamed)
        blamed = {c for f in findings if not f.harmless and not f.unblamed for c in commits_behind(f)}
        patches = self.reader.patches(map(history.commits.__getitem__, blamed), history.timelines)
        if history.tip != WORKING_TREE and any(finding.notable for finding in findings):
            self._store(history, findings, patches)
        case = Case(history, findings, done.baselines, unprobed=unprobed or self._stranded(history, findings))
        outcome = outcome_of([case], damaged=bool(session.writer.warnings))
        notes = [*session.writer.warnings, *out_of_scope_notes(*outcome.out_of_scope)]
        timed = (layer for each in history.timelines if each.scope.timed for layer in each.scope.layers)
        notes += import_notes(timed, session.project.lacking_ops(session.testbed.device))
        if names := sorted({layer.name for layer, _ in _uncompared(history, findings)}):
            notes.append(f"New programs with nothing to be compared with: {in_brief(names, 10)}.")
        effects, unread = NetworkEffects(history).of_commit, len(unread_commits(history))
        report = Report(findings, history.commits, patches, effects, outcome, notes, unread_commits=unread)
        return report.with_conditions_of(history)

    def _stranded(self, history: DeviceHistory, findings: Sequence[Finding]) -> str | None:
        """A request that changes a function's signature, and the ops file with it, could hide any loss."""
        base, uncompared, reasons = self.span.base, {x.key for x, _ in _uncompared(history, findings)}, {}
        for _, change in _new_choices(history) if self._base else ():
            timeline, layer = change.timeline, change.layer
            if layer.key in uncompared and self.had_call(layer):
                was = timeline.choice(base, layer.key)
                reason = (was.problem or was.unsupported) if was else timeline.snapshots[base].failure
                if reason and (not was or was.why == UNRECORDED):
                    reasons[layer.name] = reason
        if not reasons:
            return None
        return (
            f"the edited ops file cannot run {in_brief(sorted(reasons), 10)} at the base, so nothing was "
            f"compared: {next(iter(reasons.values()))}. Let it call both versions"
        )

    @property
    def _base(self) -> str | None:
        """`compare` lets its end follow its base directly."""
        return self.span.base if self.command == "compare" else None

    def _read(self, scopes: Sequence[Scope]) -> DeviceHistory:
        session, reader, covered, tip = self.session, self.reader, self.covered, self.covered[0]
        base, store = self._base, session.store
        followed = self.commits | ({tip: replace(self.commits[tip], parents=(base,))} if base else {})

        def fails(layer: Layer, choice: Choice) -> bool:
            return self.evidence.is_wrong_on(session.testbed.id, layer.key, choice.identity)

        while True:
            searches = session.project.searches and not base
            unread = search(session, reader, self.evidence, scopes, followed, covered) if searches else set()
            timelines = reader.timelines(scopes, followed, covered, unread, fails)
            finer = [told_apart(timeline.scope, timeline.snapshots.values()) for timeline in timelines]
            if finer == [*scopes]:
                break
            scopes = finer
        commits = self.commits = followed | self.commits  # the records keep the true parents
        changing = (commits[commit] for commit in covered if changes_a_choice(commits[commit], timelines))
        return DeviceHistory(
            session.testbed,
            gate_commits(commits, tip, base),
            tip,
            timelines,
            self.evidence,
            unspent(store.acceptances, self.span.spent(store.acceptances)),
            reports_inherited=False,
            least_loss=session.project.least_loss,
            edits=gate_edits(self.edits),
            retirements=counting(store.retirements, self.own_retirements),
            patch_ids=dict(zip([tip], self.span.patch_ids, strict=False))
            if base
            else reader.own_patch_ids(changing),
        )

    def _store(self, history: DeviceHistory, findings: Sequence[Finding], patches: Mapping[str, str]) -> None:
        """So that its findings can be shown and accepted."""
        session, span, store = self.session, self.span, self.session.store
        entry = Comparison(
            session.run_id,
            time.time(),
            session.testbed.id,
            self.command,
            self.evidence.threshold,
            span.base,
            patch=patches.get(history.tip, "") if self._base else "",
            patch_ids=span.patch_ids if self._base else (),
            spent=span.spent(store.acceptances),
            unblamed=tuple({finding.series: None for finding in findings if finding.unblamed}),
            rechecks=True,
            own_retirements=self.own_retirements,
            least_loss=history.least_loss,
            edits=tuple(self.edits),
        )
        news = store_comparison(entry, self.commits, history.timelines, store.stored)
        if not self._base:
            news.patches = not_among(store.patches, patches)
            news.patch_ids = dict(history.patch_ids)
        session.writer.write(news)


def _new_choices(history: DeviceHistory) -> Iterator[tuple[Series, Change]]:
    for series, changes in history.changes.items():
        yield from ((series, each) for each in changes if each.timeline.scope.timed and not each.inherited)


def _changed(history: DeviceHistory) -> set[Series]:
    return {series for series, _ in _new_choices(history)}


def _fails_before_range(history: DeviceHistory) -> bool:
    steps = ((series, step) for series in _changed(history) for step in history.line(series)[:1])
    return any(
        history.evidence.is_wrong_on(history.testbed.id, series.layer, step.choice.identity)
        for series, step in steps
    )


def _unchecked(history: DeviceHistory) -> list[Kernel]:
    """The range's programs that no pair has run. They cannot have regressed, but they can be broken."""
    evidence, testbed = history.evidence, history.testbed.id
    unproven = [
        (timeline.scope.shape(series.layer), choice.identity)
        for series, timeline in history.owners.items()
        if timeline.scope.timed and (series in history.edits or history.rests_on_hidden_files(series))
        if (choice := history.tip_choice(series)) and choice.runnable
        if not evidence.is_right_on(testbed, series.layer, choice.identity)
    ]
    return unproven + [
        (change.layer, key)
        for series, change in _new_choices(history)
        if (key := change.after.runnable) and not evidence.is_right_on(testbed, series.layer, key)
    ]


def _uncompared(history: DeviceHistory, findings: Sequence[Finding]) -> list[Kernel]:
    """New programs with no working one before them."""
    compared = {(finding.commit, finding.series) for finding in findings}
    return [
        (change.layer, change.after.runnable)
        for series, change in _new_choices(history)
        if change.after.runnable
        and (change.commit, series) not in compared
        and history.runs(series, change.after)
        if not compare_with_last_that_worked(history, change)
    ]


def _missing_weights(history: DeviceHistory, findings: Sequence[Finding]) -> list[Kernel]:
    """The unchanged layers of the networks that a commit touches, where they have no time yet."""
    timelines = {timeline.scope: timeline for timeline in history.timelines}
    touched = {
        (finding.commit, finding.scope, network_of(layer))
        for finding in findings
        if finding.verdict in ("regressed", "improved")
        for layer in finding.named_layers
    }
    levels = NetworkEffects(history).levels(history.testbed.id)
    return [
        (layer, choice.runnable)
        for commit, scope, network in touched
        for layer in scope.layers
        if network_of(layer) == network
        and (choice := timelines[scope].choice(commit, layer.key))
        and choice.runnable
        if choice.runnable not in levels.of(layer.key)
        and not history.evidence.fault(layer.key, choice.runnable)
    ]
