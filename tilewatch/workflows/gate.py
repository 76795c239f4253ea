"""`compare` and `bisect`: they judge their own range, and leave the nightly's tip alone."""

from collections.abc import Sequence
from dataclasses import replace

from tilewatch.analysis.evidence import Evidence
from tilewatch.analysis.ledger import Ledger
from tilewatch.analysis.networks import NetworkEffects, network_of
from tilewatch.analysis.review import review
from tilewatch.choice import Scope
from tilewatch.commit import WORKING_TREE, Commit, short
from tilewatch.errors import TilewatchError
from tilewatch.finding import HARMLESS, Finding
from tilewatch.records.acceptances import accepted_on
from tilewatch.records.bundle import Bundle, Flag
from tilewatch.wording import counted
from tilewatch.workflows.blame import measure_causes
from tilewatch.workflows.pairing import Pairer
from tilewatch.workflows.progress import Budget, Progress
from tilewatch.workflows.project import Project
from tilewatch.workflows.report import Report
from tilewatch.workflows.revisions import resolve_ends
from tilewatch.workflows.station import Kernel, Station, open_station
from tilewatch.workflows.survey import Survey


def compare(project: Project, first: str, second: str | None, budget: Budget, progress: Progress) -> Report:
    """Times the second revision against the first, with fresh pairs."""
    base, end = resolve_ends(project.repository, first, second)
    with open_station(project, budget, progress) as station:
        survey = Survey(project, station.rig.device, progress)
        commits = survey.describe([base, end])
        if base == end:
            return Report([], commits, {}, lambda _: [], notes=["Both revisions are the same commit."])
        commits[end] = replace(commits[end], parents=(base,))
        evidence = Evidence(project.threshold)
        # Stored times only weigh the layers of a network; they decide no verdict.
        for timing in station.journal.on_record.timings:
            if timing.rig == station.rig.id:
                evidence.add(timing)
        return _judge(station, survey, survey.scopes([base, end]), commits, [end], evidence)


def bisect(project: Project, good: str, bad: str, budget: Budget, progress: Progress) -> Report:
    """Every commit after `good`, up to `bad`, that regressed. Pairs that are on record are reused."""
    repository = project.repository
    start, end = repository.resolve(good), repository.resolve(bad)
    visited = list(repository.ancestry(end, [start]))
    if not visited:
        raise TilewatchError(
            f"{bad!r} has no commit that {good!r} lacks. Name the older, good revision first."
        )
    with open_station(project, budget, progress) as station:
        survey = Survey(project, station.rig.device, progress)
        limited = project.overrides.targets
        scopes = project.timed_scopes(station.rig.device) if limited else survey.scopes([start, end])
        evidence = station.archive().evidence(station.rig.device_label, project.threshold)
        report = _judge(station, survey, scopes, survey.describe(visited), visited, evidence)
    report.other_changes = [finding for finding in report.findings if not _is_culprit(finding)]
    report.findings = [finding for finding in report.findings if _is_culprit(finding)]
    report.notes.insert(
        0, f"Read the choices of {counted(len(visited), 'commit')} in {short(start)}..{short(end)}."
    )
    if repository.shallow:
        report.notes.append(
            "This clone is shallow; `git fetch --unshallow` brings any commits that it lacks."
        )
    return report


def _is_culprit(finding: Finding) -> bool:
    return finding.scope.timed and finding.verdict not in HARMLESS


def _judge(
    station: Station,
    survey: Survey,
    scopes: Sequence[Scope],
    commits: dict[str, Commit],
    visited: Sequence[str],
    evidence: Evidence,
) -> Report:
    accepted = accepted_on(station.rig.device_label, station.archive().acceptances)
    tracks = survey.tracks(scopes, commits, visited)
    # `compare` may be given a descendant as the base. Its ancestry must not lead back to the tip.
    commits |= {key: replace(c, parents=()) for key, c in commits.items() if c.parents[:1] == (visited[0],)}
    ledger = Ledger(station.rig, commits, visited[0], tracks, evidence, accepted, reports_inherited=False)
    pairer = Pairer(station, ledger)
    pairer.settle()
    uncompared = _uncompared(ledger)
    station.time_kernels(evidence, uncompared)
    pairer.use_remaining_budget()
    measure_causes(station, evidence, review(ledger).findings)
    findings = review(ledger).findings
    station.time_kernels(evidence, _missing_weights(ledger, findings))
    flagged = [f for f in findings if (f.failing or f.undecided) and f.commit != WORKING_TREE]
    station.journal.write(Bundle(flags=[Flag.of(finding) for finding in flagged]))
    patches = survey.patches({f.commit: f.base for f in findings if f.base and f.verdict not in HARMLESS})
    effects = NetworkEffects(ledger).of_commit
    notes = list(station.journal.warnings)
    if names := sorted({layer.name for layer, _ in uncompared}):
        notes.append(f"New configs with nothing to be compared with: {', '.join(names[:10])}.")
    return Report(findings, commits, patches, effects, _doubt(ledger, uncompared), notes)


def _uncompared(ledger: Ledger) -> list[Kernel]:
    """New configs with no working config before them: they cannot regress, but they can be broken."""
    compared = {(f.commit, f.series) for f in review(ledger).findings}
    return [
        (change.layer, change.after.runnable)
        for series, changes in ledger.changes.items()
        for change in changes
        if change.track.scope.timed and change.after.runnable
        if not change.inherited and (change.commit, series) not in compared
    ]


def _missing_weights(ledger: Ledger, findings: Sequence[Finding]) -> list[Kernel]:
    """The unchanged layers of the networks that a commit touches, where they have no time yet."""
    tracks = {track.scope: track for track in ledger.tracks}
    touched = {
        (finding.commit, finding.scope, network_of(layer))
        for finding in findings
        if finding.verdict in ("regressed", "improved")
        for layer in finding.named_layers
    }
    levels = NetworkEffects(ledger).levels(ledger.rig.id)
    return [
        (layer, choice.runnable)
        for commit, scope, network in touched
        for layer in scope.layers
        if network_of(layer) == network
        and (choice := tracks[scope].choice(commit, layer.key))
        and choice.runnable
        if choice.runnable not in levels.of(layer.key)
        and not ledger.evidence.fault(layer.key, choice.runnable)
    ]


def _doubt(ledger: Ledger, uncompared: Sequence[Kernel]) -> str | None:
    timed = [track for track in ledger.tracks if track.scope.timed]
    at_tip = [track.sheets[ledger.tip] for track in timed]
    if at_tip[0].failure:
        return f"the heuristics do not run at {short(ledger.tip)}: {at_tip[0].failure}"
    if not any(choice.runnable for sheet in at_tip for choice in sheet.choices):
        choice = at_tip[0].choices[0]
        return f"no layer has a config that can be timed: {choice.problem or choice.unsupported}"
    earlier = {commit: sheet for commit, sheet in timed[0].sheets.items() if commit != ledger.tip}
    if all(sheet.failure for sheet in earlier.values()):
        cause = next((f": at {short(commit)}, {sheet.failure}" for commit, sheet in earlier.items()), "")
        return f"there is no earlier commit that works to compare with{cause}"
    evidence = ledger.evidence
    for layer, config in uncompared:
        if not evidence.timings_on(ledger.rig.id, layer.key, config) and not evidence.fault(
            layer.key, config
        ):
            return f"the budget ended before the new config of {layer.name} was checked"
    return None
