"""Keeps the baselines that a run can no longer read, as after a rewrite or a change of settings."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from tilewatch.analysis.finding import Yardstick
from tilewatch.analysis.lineage import first_parents
from tilewatch.history.repository import Repository, branch_tips, is_on_a_branch
from tilewatch.model.commit import Commit
from tilewatch.programs.choices import Recheck, Series, Timeline
from tilewatch.store.schema import Run, StoredBaseline, StoredHandover
from tilewatch.store.store import Store
from tilewatch.store.timelines import ChoiceRecord
from tilewatch.workloads.layer import former_names


class Succession:
    """How a run at `tip` follows the device's earlier ones."""

    def __init__(
        self, repository: Repository, store: Store, label: str, tip: str, commits: Mapping[str, Commit]
    ) -> None:
        self._repository, self._store, self._label = repository, store, label
        self._runs = [run for run in store.runs(label) if run.by == "run"]
        self._mainline = set(first_parents({**store.commits, **commits}, tip))
        self._branches = branch_tips(repository)
        self.branch = next((name for name, commit in self._branches.items() if commit == tip), None)

    def handovers(
        self, timelines: Sequence[Timeline], known: ChoiceRecord, setup: str
    ) -> tuple[list[StoredHandover], list[Recheck]]:
        """The baselines to keep, and those whose commits reply otherwise because of a change outside git.

        The latter are not kept, since no commit could be blamed for falling short of them.
        """
        found = [_handover(run, [*self._baselines(run, timelines)]) for run in self._ended_lines()]
        last = next((run for run in reversed(self._runs) if run.tip in self._mainline), None)
        if not last or not _answers_differ(timelines, known):
            return found, []
        owners = {series: timeline for timeline in timelines for series in timeline.scope.series}
        earlier = self._store.device(self._label, until=last).history
        known_requests = {
            (t.scope.target, x.json_text) for t in earlier.current_timelines for x in t.scope.layers
        }
        lost, new_replies = [], []
        for series, kept in self._baselines(last, timelines):
            now = owners[series].choice(kept.commit, series.layer) if series in owners else None
            if not now or now.identity == kept.choice.identity:
                continue
            scope = owners[series].scope
            layers = scope.layers_by_shape[series.layer]
            # An old reply was for another problem, so the new one owes it nothing.
            if known.key_before_edit(layers[0]):
                continue
            if last.setup not in ("", setup) or any(
                (scope.target, x.json_text) not in known_requests for x in layers
            ):
                lost.append((series, kept))
            elif not now.is_rekeyed(kept.choice):
                new_replies.append(
                    Recheck(series, kept.commit, kept.commit, "", recorded=kept.choice, today=now)
                )
        return [*found, *([_handover(last, lost)] if lost else [])], new_replies

    def _ended_lines(self) -> list[Run]:
        """The last run of each line that this one replaces."""
        taken = {each.tip for run in self._runs if run.tip in self._mainline for each in run.handovers}
        same_branch = [run for run in self._runs if self.branch and run.branch == self.branch][-1:]
        ended = [run for run in same_branch if run.tip not in self._mainline]
        for last in self._runs[-1:]:
            # A branch that goes on elsewhere hands its baselines to its own next run.
            elsewhere = last.branch in self._branches and self.branch and same_branch
            if last.tip not in self._mainline and last not in ended and not elsewhere:
                ended += [] if is_on_a_branch(self._repository, last.tip) else [last]
        return [run for run in ended if run.tip not in taken]

    def _baselines(self, run: Run, timelines: Sequence[Timeline]) -> Iterator[tuple[Series, Yardstick]]:
        """They follow a layer that was renamed, or that has just got a series of its own."""
        record = self._store.device(self._label, until=run)
        found = [*record.baselines.items()]
        for new, old in product(timelines, record.history.current_timelines):
            target = new.scope.target
            earlier = {
                (layer.name, layer.shape): layer for layer in old.scope.layers if old.scope.target == target
            }
            names = former_names(earlier, [(layer.name, layer.shape) for layer in new.scope.layers])
            for layer in new.scope.layers:
                was = earlier.get((names.get((layer.name, layer.shape), layer.name), layer.shape))
                if (
                    was
                    and was.key != layer.key
                    and was.shared_key == layer.shared_key
                    and (kept := record.baselines.get(Series(target.key, was.key)))
                ):
                    found.append((Series(target.key, layer.key), kept))
        for series, baseline in found:
            for yardstick in (Yardstick(baseline.commit, baseline.choice), *baseline.contenders):
                yield series, yardstick


def _answers_differ(timelines: Sequence[Timeline], known: ChoiceRecord) -> bool:
    """Whether the settings may have made a commit on record choose otherwise."""
    for timeline in timelines:
        if not (recorded := known.timelines.get(timeline.scope.key)):
            return True
        both = timeline.snapshots.keys() & recorded.snapshots.keys()
        if any(timeline.snapshots[commit].id != recorded.snapshots[commit].id for commit in both):
            return True
    return False


def _handover(run: Run, baselines: Sequence[tuple[Series, Yardstick]]) -> StoredHandover:
    return StoredHandover(
        run.tip, tuple(StoredBaseline(*series, kept.commit, kept.choice.id) for series, kept in baselines)
    )
