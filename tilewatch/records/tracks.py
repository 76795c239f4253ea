"""Tracks of choices to and from their stored form."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tilewatch.choice import Scope, Series, Sheet, Track
from tilewatch.layer import Layer
from tilewatch.records.bundle import Bundle, StoredSheet, StoredTrack, Visit


def store_track(track: Track, commits: Sequence[str], asked: str, known: Bundle, news: Bundle) -> StoredTrack:
    """Adds to `news` the layers, sheets and choices that `known` lacks."""
    scope = track.scope
    if scope.layers_id not in known.layer_lists:
        news.layer_lists[scope.layers_id] = tuple(layer.json_text for layer in scope.layers)
    sheets = [track.sheets[commit] for commit in commits]
    for sheet in dict.fromkeys(sheets):
        news.choices.update({choice.id: choice for choice in sheet.choices if choice.id not in known.choices})
        if sheet.id not in known.sheets:
            choices = tuple(choice.id for choice in sheet.choices)
            news.sheets[sheet.id] = StoredSheet(choices, sheet.failure, sheet.absent)
    ids = tuple(sheet.id for sheet in sheets)
    return StoredTrack(scope.target, scope.suite, scope.layers_id, scope.timed, asked, ids)


class Restorer:
    """Gives equal sheets one object. What refers to a lost file counts as never read."""

    def __init__(self, stored: Bundle) -> None:
        self._stored = stored
        self._sheets: dict[str, Sheet | None] = {}
        self._layers: dict[str, tuple[Layer, ...]] = {}

    def sheet(self, sheet_id: str) -> Sheet | None:
        if sheet_id not in self._sheets:
            try:
                stored = self._stored.sheets[sheet_id]
                choices = tuple(map(self._stored.choices.__getitem__, stored.choices))
                self._sheets[sheet_id] = Sheet(choices, stored.failure, stored.absent)
            except KeyError:
                self._sheets[sheet_id] = None
        return self._sheets[sheet_id]

    def scope(self, track: StoredTrack) -> Scope | None:
        texts = self._stored.layer_lists.get(track.layers)
        if texts and track.layers not in self._layers:
            self._layers[track.layers] = tuple(map(Layer.model_validate_json, texts))
        return Scope(track.target, track.suite, self._layers[track.layers], track.timed) if texts else None


class ChoiceRecord:
    """One device's visits, oldest first, replayed into tracks.

    What the settings time stays timed when `--target` passes it over, except in the eyes of that `own_run`.
    """

    def __init__(
        self, visits: Iterable[Visit], stored: Bundle, restorer: Restorer, own_run: str | None
    ) -> None:
        self._own_run = own_run
        self.tracks: dict[tuple[str, str], Track] = {}  # the most recently read last
        self.read_with: dict[str, set[str]] = defaultdict(set)  # commits, by `StoredTrack.asked`
        self.visited_by: dict[str, set[str]] = {"run": set(), "asv": set()}
        self._in_use: dict[tuple[str, str], Track] = {}  # by target and suite name
        self._configured: dict[tuple[str, str], bool] = {}  # whether the settings time each of those
        for visit in visits:
            self._replay(visit, stored, restorer)

    @property
    def unjudged(self) -> set[str]:
        return self.visited_by["asv"] - self.visited_by["run"]

    def removed_series(self) -> set[Series]:
        """A suite or target given only on the command line stays; one dropped from the settings goes."""
        in_use = {series for track in self._in_use.values() for series in track.scope.series}
        return {series for track in self.tracks.values() for series in track.scope.series} - in_use

    def _replay(self, visit: Visit, stored: Bundle, restorer: Restorer) -> None:
        baselines = set(visit.baselines)
        self.visited_by[visit.by].update(commit for commit in visit.commits if commit not in baselines)
        if not visit.overridden:
            self._in_use = {
                slot: track for slot, track in self._in_use.items() if slot not in self._configured
            }
            self._configured = {(entry.target.key, entry.suite): entry.timed for entry in visit.tracks}
        # In reverse, so that a visit's first track counts as the most recent.
        for entry in reversed(visit.tracks):
            if not (scope := restorer.scope(entry)):
                continue
            key = (entry.target.key, entry.layers)
            track = self.tracks[key] = self.tracks.pop(key, Track(scope))
            slot = (entry.target.key, entry.suite)
            passed_over = not entry.timed and self._configured.get(slot) and visit.id != self._own_run
            track.scope = replace(scope, timed=True) if passed_over else scope
            self._in_use[slot] = track
            for commit, sheet_id in zip(visit.commits, entry.sheets, strict=True):
                if commit in stored.commits and (sheet := restorer.sheet(sheet_id)):
                    track.sheets[commit] = sheet
                    self.read_with[entry.asked].add(commit)
                    if commit not in baselines:
                        track.visited.add(commit)
            if entry.timed:
                track.timed.update(visit.commits)
