"""Timelines of choices to and from their stored form."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import replace

from tilewatch.analysis.edits import Edit
from tilewatch.analysis.finding import Yardstick
from tilewatch.analysis.history import Handover
from tilewatch.programs.choices import THE_COMMAND, Choice, Recheck, Scope, Series, Snapshot, Timeline
from tilewatch.store.programs import restore_program, store_program
from tilewatch.store.schema import (
    Records,
    Run,
    StoredChoice,
    StoredEdit,
    StoredRecheck,
    StoredSnapshot,
    StoredTimeline,
)
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.op_layer import OpLayer


def store_timeline(
    timeline: Timeline, commits: Sequence[str], asked: str, known: Records, news: Records
) -> StoredTimeline:
    """Adds to `news` the layers, snapshots and choices that `known` lacks."""
    scope = timeline.scope
    if scope.layers_id not in known.layer_lists:
        news.layer_lists[scope.layers_id] = tuple(layer.stored_text for layer in scope.layers)
    snapshots = [timeline.snapshots[commit] for commit in commits]
    for snapshot in dict.fromkeys(snapshots):
        for choice in snapshot.choices:
            _store_choice(choice, known, news)
        if snapshot.id not in known.snapshots:
            choices = tuple(choice.id for choice in snapshot.choices)
            news.snapshots[snapshot.id] = StoredSnapshot(
                choices, snapshot.failure, snapshot.absent, snapshot.unread
            )
    ids = tuple(snapshot.id for snapshot in snapshots)
    own = tuple((place, layer.threshold) for place, layer in enumerate(scope.layers) if layer.threshold)
    return StoredTimeline(
        scope.target, scope.suite, scope.layers_id, scope.timed, asked, ids, scope.apart, own
    )


def _store_choice(choice: Choice, known: Records, news: Records) -> str:
    program = store_program(choice.team_program, known, news) if choice.team_program else None
    if choice.id not in known.choices:
        news.choices[choice.id] = StoredChoice(
            choice.program_key,
            choice.rule,
            choice.why,
            choice.unsupported,
            choice.problem,
            choice.malformed,
            program,
        )
    return choice.id


def store_rechecks(run_id: str, rechecks: Iterable[Recheck], known: Records) -> Records:
    news = Records()
    for each in rechecks:
        recorded, today = (_store_choice(c, known, news) if c else None for c in (each.recorded, each.today))
        news.rechecks.append(
            StoredRecheck(
                run_id,
                *each.series,
                each.commit,
                each.base,
                each.after,
                each.doubt,
                each.unstable,
                recorded,
                today,
            )
        )
    return news


def _restore_layer(text: str) -> Layer:
    return (OpLayer if "fields" in json.loads(text) else DenseLayer).model_validate_json(text)


def _row_of(layer: Layer) -> tuple[str, str]:
    return layer.shape, layer.name if layer.apart else ""


class Restorer:
    """Gives equal snapshots one object. What refers to a lost file counts as never read."""

    def __init__(self, stored: Records) -> None:
        self._stored = stored
        self._snapshots: dict[str, Snapshot] = {}
        self._choices: dict[str, Choice] = {}
        self._layers: dict[str, tuple[Layer, ...]] = {}

    def snapshot(self, snapshot_id: str) -> Snapshot | None:
        if snapshot_id not in self._snapshots:
            with suppress(KeyError):
                stored = self._stored.snapshots[snapshot_id]
                choices = tuple(map(self.choice, stored.choices))
                self._snapshots[snapshot_id] = Snapshot(choices, stored.failure, stored.absent, stored.unread)
        return self._snapshots.get(snapshot_id)

    def choice(self, choice_id: str) -> Choice:
        if choice_id not in self._choices:
            fields = dict(vars(self._stored.choices[choice_id]))
            program = fields.pop("team_program")
            self._choices[choice_id] = Choice(
                **fields, team_program=program and restore_program(program, self._stored)
            )
        return self._choices[choice_id]

    def scope(self, timeline: StoredTimeline) -> Scope | None:
        texts = self._stored.layer_lists.get(timeline.layers)
        if texts and timeline.layers not in self._layers:
            self._layers[timeline.layers] = tuple(map(_restore_layer, texts))
        if not texts:
            return None
        layers = self._layers[timeline.layers]
        if own := dict(timeline.thresholds):
            layers = tuple(layer.with_threshold(own.get(place)) for place, layer in enumerate(layers))
        return Scope(timeline.target, timeline.suite, layers, timeline.timed).with_apart(timeline.apart)

    def rechecks(self, run_ids: Sequence[str]) -> dict[Series, list[Recheck]]:
        """Those that these commands made, in their order."""
        order = {run_id: index for index, run_id in enumerate(run_ids)}
        found: dict[Series, list[Recheck]] = {}
        for each in sorted(
            (each for each in self._stored.rechecks if each.run in order), key=lambda r: order[r.run]
        ):
            with suppress(KeyError):
                recorded, today = (self.choice(key) if key else None for key in (each.recorded, each.today))
                series = Series(each.target, each.layer)
                recheck = Recheck(
                    series, each.commit, each.base, each.after, each.doubt, each.unstable, recorded, today
                )
                found.setdefault(series, []).append(recheck)
        return found

    def fill(
        self, timeline: Timeline, entry: StoredTimeline, commits: Sequence[str], context: Set[str]
    ) -> list[str]:
        """Adds the entry's snapshots. Returns the commits that had one."""
        restored = []
        for commit, snapshot_id in zip(commits, entry.snapshots, strict=True):
            if commit in self._stored.commits and (snapshot := self.snapshot(snapshot_id)):
                timeline.snapshots[commit] = snapshot
                restored.append(commit)
        timeline.covered.update(commit for commit in restored if commit not in context)
        if entry.timed:
            timeline.timed.update(commits)
        return restored

    def handovers(self, run: Run) -> Iterator[Handover]:
        for handover in run.handovers:
            baselines: dict[Series, list[Yardstick]] = defaultdict(list)
            for kept in handover.baselines:
                with suppress(KeyError):
                    yardstick = Yardstick(kept.commit, self.choice(kept.choice))
                    baselines[Series(kept.target, kept.layer)].append(yardstick)
            yield Handover(handover.tip, run.tip, dict(baselines))


class ChoiceRecord:
    """One device's runs, oldest first, replayed into timelines.

    What the settings time stays timed when `--target` passes it over, except in the eyes of that `own_run`.
    """

    def __init__(self, runs: Iterable[Run], restorer: Restorer, own_run: str | None) -> None:
        self._own_run = own_run
        self.timelines: dict[tuple[str, str], Timeline] = {}  # the most recently read last
        self.read_with: dict[str, set[str]] = defaultdict(set)  # commits, by `StoredTimeline.asked`
        self.covered_by: dict[str, set[str]] = {"run": set(), "asv": set()}
        self.former_keys: dict[tuple[str, str], set[str]] = defaultdict(set)  # by layer and program
        # Scopes and commits whose snapshot's file is gone.
        self.lost: set[tuple[tuple[str, str], str]] = set()
        self.last_timed: set[Series] = set()  # by the last `run`, or else by stock asv
        self.edits: dict[Series, Edit] = {}
        self.replaced: set[Series] = set()  # by another, when an op's arrays changed
        # Each layer as it was last timed: by its key, and by what an edit leaves of that.
        self._by_key: dict[str, Layer] = {}
        self._by_row: dict[tuple[str, str], Layer] = {}
        # By target and suite name. For those of the settings, the first is the whole suite's.
        self._in_use: dict[tuple[str, str], list[Timeline]] = {}
        self._configured: dict[tuple[str, str], bool] = {}  # whether the settings time each of those
        for run in runs:
            self._replay(run, restorer)

    @property
    def unjudged(self) -> set[str]:
        return self.covered_by["asv"] - self.covered_by["run"]

    @property
    def configured(self) -> set[Series]:
        """What the settings time."""
        timelines = (
            self._in_use[slot][0]
            for slot, timed in self._configured.items()
            if timed and slot in self._in_use
        )
        return {series for timeline in timelines for series in timeline.scope.series}

    @property
    def variants(self) -> dict[str, str]:
        return {key: layer.variant for key, layer in self._by_key.items()}

    def key_before_edit(self, layer: Layer) -> str | None:
        """None unless it had another problem when it was last timed."""
        if (was := self._by_row.get(_row_of(layer), layer)).shared_key != layer.shared_key:
            return was.key
        return layer.key if self._by_key.get(layer.key, layer).variant != layer.variant else None

    def removed_series(self) -> set[Series]:
        """A suite or target given only on the command line stays; one dropped from the settings goes."""
        in_use = {
            series
            for group in self._in_use.values()
            for timeline in group
            for series in timeline.scope.series
        }
        return {series for timeline in self.timelines.values() for series in timeline.scope.series} - in_use

    def _replay(self, run: Run, restorer: Restorer) -> None:
        context = set(run.context)
        before_edits = [
            (edit, old)
            for edit in run.edits
            for old in self._timelines_of(Series(edit.target, edit.former or ""))[-1:]
        ]
        for edit in run.edits:
            self._note_edit(edit)
        if not run.overridden:
            self._in_use = {
                slot: group for slot, group in self._in_use.items() if slot not in self._configured
            }
            self._configured = {(entry.target.key, entry.suite): entry.timed for entry in run.timelines}
        if is_last := run.by == "run" or not self.covered_by["run"]:
            self.last_timed = set()
        # In reverse, so that a run's first timeline counts as the most recent.
        for entry in reversed(run.timelines):
            if not (scope := restorer.scope(entry)):
                continue
            self.last_timed.update(scope.series if is_last and entry.timed else ())
            for layer in scope.shapes if scope.timed else ():
                self._by_key[layer.key] = self._by_row[_row_of(layer)] = layer
            key = scope.key
            timeline = self.timelines[key] = self.timelines.pop(key, Timeline(scope))
            slot = (entry.target.key, entry.suite)
            passed_over = not entry.timed and self._configured.get(slot) and run.id != self._own_run
            timeline.scope = replace(scope, timed=True) if passed_over else scope
            # A run that was narrowed, as by --layer, says nothing about the rest of what the settings name.
            narrowed = run.overridden and slot in self._configured
            self._in_use[slot] = [*self._in_use.get(slot, ()), timeline] if narrowed else [timeline]
            earlier = {
                commit: timeline.snapshots[commit] for commit in run.commits if commit in timeline.snapshots
            }
            restored = restorer.fill(timeline, entry, run.commits, context)
            self.read_with[entry.asked].update(restored)
            self.lost |= {(key, commit) for commit in {*run.commits}.difference(restored)}
            self._note_new_keys(scope, {(old, timeline.snapshots[commit]) for commit, old in earlier.items()})
            if not run.rechecks:
                timeline.vouched.update(restored)
            else:
                same = (
                    c for c in earlier if earlier[c] is timeline.snapshots[c] and c in self.covered_by["run"]
                )
                timeline.vouched -= {*restored}.difference(same)
        for edit, old in before_edits:
            self._note_keys_across(edit, old)
        self.covered_by[run.by].update(commit for commit in run.commits if commit not in context)

    def _note_edit(self, edit: StoredEdit) -> None:
        series = Series(edit.target, edit.layer)
        former = series if edit.former is None else Series(edit.target, edit.former)
        self.replaced = (self.replaced | {former}) - {series}
        judged = self.covered_by["run"]
        if series != THE_COMMAND:
            judged = judged & {c for each in self._timelines_of(former) for c in each.covered & each.timed}
        earlier = [self.edits[each] for each in (series, former) if each in self.edits]
        self.edits[series] = Edit(
            frozenset(() if edit.former is None else judged).union(*(each.judged for each in earlier)),
            tuple({*edit.findings}.union(*(each.findings for each in earlier))),
            tuple(f for f in edit.findings if f.status == "open" and f.base and f.verdict != "broken"),
            edit.worked or any(each.worked for each in earlier),
        )

    def _timelines_of(self, series: Series) -> list[Timeline]:
        """The most recently read last."""
        own = (each for (target, _), each in self.timelines.items() if target == series.target)
        return [each for each in own if series.layer in each.scope.columns]

    def _note_keys_across(self, edit: StoredEdit, old: Timeline) -> None:
        """A commit's program may be spelled otherwise for the new problem, and is still what was accepted."""
        former = edit.former or ""
        for new in self._timelines_of(Series(edit.target, edit.layer))[-1:]:
            for commit in old.snapshots:
                if (was := old.choice(commit, former)) and (now := new.choice(commit, edit.layer)):
                    earlier = self.former_keys.get((former, was.identity), ())
                    self.former_keys[edit.layer, now.identity] |= {was.identity, *earlier}

    def _note_new_keys(self, scope: Scope, rereads: Iterable[tuple[Snapshot, Snapshot]]) -> None:
        for old, new in rereads:
            for layer, was, now in (
                zip(scope.shapes, old.choices, new.choices, strict=False) if old is not new else ()
            ):
                if now.is_rekeyed(was):
                    earlier = self.former_keys.get((layer.key, was.identity), ())
                    self.former_keys[layer.key, now.identity] |= {was.identity, *earlier}
