"""A repository, its settings, and what the command line overrides."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from operator import attrgetter
from pathlib import Path
from typing import Any

from tilewatch.cluster import require_dask
from tilewatch.crew.asks import AskWithParams
from tilewatch.crew.crew import Crew, LocalCrew
from tilewatch.crew.workshop import Workshop
from tilewatch.device.python.ops_source import OpsSource
from tilewatch.device.python.team_python import check_tracked
from tilewatch.history.clone import LocalClone, LostTree
from tilewatch.history.command import CommandFailure
from tilewatch.history.repository import Repository
from tilewatch.history.versions import Versions
from tilewatch.model.commit import WORKING_TREE, short
from tilewatch.model.errors import TilewatchError, suggestion
from tilewatch.model.hardware import STOCK_TARGETS, DeviceInfo, Target
from tilewatch.model.progress import Progress
from tilewatch.model.settings import AUTO_TARGET, NO_CLUSTER, Settings, TargetEntry, load_settings
from tilewatch.programs import TeamProgram
from tilewatch.programs.choices import Choice, Scope, Snapshot
from tilewatch.programs.team import has_params
from tilewatch.store.evidence_files import devices_on_record
from tilewatch.store.folders import Folders
from tilewatch.tracking.call_ops import CallOps
from tilewatch.tracking.choice_reader import ChoiceReader
from tilewatch.tracking.ops import Ops
from tilewatch.tracking.stand_ins import StandIns
from tilewatch.workloads.layer import Layer, strictest
from tilewatch.workloads.stand_ins import stand_ins_of, with_all_stand_ins
from tilewatch.workloads.suites import BUILT_IN_SUITES, load_suite


@dataclass(frozen=True)
class Overrides:
    suite: str | None = None
    targets: Sequence[str] = ()
    device: str | None = None
    threshold: float | None = None
    layers: Sequence[str] = ()  # names, or patterns with * and ?
    search: bool = False
    cluster: str | None = NO_CLUSTER  # None is the settings'


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern.replace("[", "[[]"))


class Project:
    def __init__(
        self, folder: Path, overrides: Overrides | None = None, progress: Progress | None = None
    ) -> None:
        self.repository = Repository(folder)
        self.root = self.repository.root
        self.settings = load_settings(self.root)
        self.programs: dict[str, TeamProgram] = {}  # by key, all that its readers have met
        self.folders = Folders.of_project(self.root)
        self.overrides = overrides or Overrides()
        self.device_selector = self.overrides.device or self.settings.device
        self.searches = self.overrides.search or self.settings.chooser.search
        chooser = self.settings.chooser.model_copy(update={"search": self.searches})
        self.versions = Versions(self.repository, chooser, self.settings.runner)
        self.clone = LocalClone(self.repository, self.versions)
        self.ops = self._hosted_ops = Ops(self.root, None if self.settings.python else self.settings.ops)
        if self.settings.python:
            check_tracked(self.repository, self.settings.python)
        self.workshop = Workshop(self.settings.for_workshop(chooser), self.clone, self, self.device_selector)
        self.trees, self.runner = self.workshop.trees, self.workshop.runner
        self.crew = self._crew(progress or Progress())
        if python := self.workshop.python:
            self.ops = CallOps(self._hosted_ops, self.crew, self.root, python.ops)
        self.threshold = self.overrides.threshold or self.settings.threshold
        self.least_loss = self.settings.least_loss
        self.cache = self.settings.cache
        self._given_suite = self._suite_from(folder, self.overrides.suite) if self.overrides.suite else None
        self.suite = self._given_suite or self.settings.suite
        self.former_names: dict[tuple[str, str], str] = {}  # by name and shape, for the base of a gate
        self._other_targets: list[TargetEntry] = []
        self._suites: dict[str, tuple[Layer, ...]] = {}
        self.stand_ins = StandIns()

    @property
    def overridden(self) -> bool:
        return bool(self.overrides.suite or self.overrides.targets or self.overrides.layers)

    def _crew(self, progress: Progress) -> Crew:
        address = self.overrides.cluster
        if address is None:
            address = self.settings.cluster or NO_CLUSTER
        if address.strip().casefold() == NO_CLUSTER:
            return LocalCrew(self.workshop)
        require_dask()
        from tilewatch.cluster.crew import ClusterCrew  # it imports Dask

        return ClusterCrew(address, self.workshop, self, progress)

    def close(self) -> None:
        """Deletes the trees that were kept for runners and for requests with params, and the problems."""
        with ExitStack() as closings:
            for each in (self._hosted_ops, self.ops, self.workshop, self.crew):
                closings.callback(each.close)

    # The `Supplies` of its workshops.

    def saved(self, layer: Layer) -> Path:
        return self.ops.saved(layer)

    def arrays_of(self, row: Mapping[str, Any]) -> tuple[Layer, Path]:
        return self._hosted_ops.arrays_of(row)

    def ops_source(self, root: Path, file: str) -> OpsSource:
        return OpsSource(root, file, self.settings.chooser.tracked)

    def devices_on_record(self) -> Sequence[DeviceInfo]:
        return devices_on_record(self.folders.evidence)

    def reader(self, device: DeviceInfo | None, check: bool = True, ends: Sequence[str] = ()) -> ChoiceReader:
        return ChoiceReader(
            self.clone, self.trees, self.crew, device, self.programs, check, ends, self.former_names
        )

    def also_cover(self, settings: Settings, suites: Mapping[str, Sequence[Layer]]) -> None:
        """Adds the targets and layers of other settings, whose rules count where they are the stricter."""
        self._other_targets += [
            replace(each, suite=each.suite or settings.suite) for each in settings.targets
        ]
        self.threshold = self.overrides.threshold or min(self.threshold, settings.threshold)
        self.least_loss = min(self.least_loss, settings.least_loss)
        self.cache = "cold" if settings.cache == "cold" else self.cache
        for name, layers in suites.items():
            own = self._suites.get(name, ())
            if name in self.suites_of(self.settings) and (not layers or (self.root / name).exists()):
                own = self._suite(name)
            self._suites[name] = (*own, *layers)

    def suites_of(self, settings: Settings) -> list[str]:
        """The names of those that it times."""
        return [
            *dict.fromkeys(self._given_suite or each.suite or settings.suite for each in settings.targets)
        ]

    def ask_with_params(
        self,
        commit: str,
        target: Target,
        device: DeviceInfo | None,
        layer: Layer,
        wanted: Sequence[Mapping[str, Any]],
    ) -> list[Choice]:
        """A commit's choice for each set of params. A command that ignores them counts as `unsupported`."""
        try:
            return self.ask_together(commit, device, [(target, layer, params) for params in wanted])
        except LostTree:
            return [Choice(unsupported=f"{short(commit)} has no heuristics in this clone")] * len(wanted)
        except CommandFailure as failure:
            return [Choice(unsupported=str(failure))] * len(wanted)

    def ask_together(
        self,
        commit: str,
        device: DeviceInfo | None,
        wanted: Sequence[tuple[Target, Layer, Mapping[str, Any]]],
    ) -> list[Choice]:
        """Like `ask_with_params`, for any layers at once. Raises `LostTree` or `CommandFailure`."""
        choices = self.crew.ask(AskWithParams(self.clone.version_of(commit), device, wanted))
        for program in Snapshot(tuple(choices)).team_programs:
            self.programs.setdefault(program.key, program)
        ignored = Choice(unsupported="the command does not answer for the params in a request")
        return [
            choice if not choice.program or has_params(choice.program, params) else ignored
            for choice, (_, _, params) in zip(choices, wanted, strict=True)
        ]

    def timed_scopes(self, device: DeviceInfo | None) -> list[Scope]:
        """Without a device, "auto" stands for `cpu`."""
        return [*map(self.with_problems, self.selected_scopes(device))]

    def with_problems(self, scope: Scope) -> Scope:
        """Runs the op of each layer, unless it has run in this command."""
        return replace(scope, layers=tuple(map(self.ops.made, scope.layers)))

    def selected_scopes(self, device: DeviceInfo | None) -> list[Scope]:
        """The timed scopes, with no op run for them: their layers can be asked about, but not timed."""
        listed = self.listed_layers(device)
        if not (scopes := self._scopes(self._selected(device), device, timed=True)):
            raise TilewatchError(
                f"nothing can be timed: the heuristics lack {listed[0].op}, and {listed[0].name!r} has "
                "no stand-in; choose other layers"
            )
        return scopes

    def untimed_scopes(self, device: DeviceInfo | None) -> list[Scope]:
        """The settings' other targets, and then the built-in ones. No op is run for them."""
        configured = self._configured(device)
        timed = {scope.target for scope in self.selected_scopes(device)}
        named = {target.name for target in [*timed, *(entry.target for entry in configured)]}
        built_in = [TargetEntry(Target(name)) for name in STOCK_TARGETS if name not in named]
        entries = [*(entry for entry in configured if entry.target not in timed), *built_in]
        return self._scopes(entries, device, timed=False)

    def listed_layers(self, device: DeviceInfo | None) -> list[Layer]:
        """All that may be timed, found without asking the heuristics. Refuses a bad suite or layer name."""
        suites = dict.fromkeys(map(self._suite_of, self._selected(device)))
        names = {layer.name for suite in suites for layer in with_all_stand_ins(self._suite(suite))}
        for pattern in self.overrides.layers:
            if not any(matches(name, pattern) for name in names):
                raise TilewatchError(f"no layer {pattern!r} in the suite; {suggestion(pattern, names)}")
        return [layer for suite in suites for layer in self.layers(suite)]

    def _selected(self, device: DeviceInfo | None) -> list[TargetEntry]:
        entries = self._configured(device)
        return [
            entry
            for name in dict.fromkeys(_resolved(name, device) for name in self.overrides.targets)
            for entry in [e for e in entries if name in (e.target.name, e.target.key)]
            or [TargetEntry(Target(name))]
        ] or entries

    def layers(self, suite: str, in_force: Sequence[Layer] | None = None) -> tuple[Layer, ...]:
        """Those that `--layer` selects, of the layers `in_force`, or else of the suite's and their stand-ins.

        What both sides of a gate have is there once.
        """
        layers = self._kept_apart(suite, in_force)
        names = self._wanted_names(suite, layers)
        renamed = {(name, shape) for (_, shape), name in self.former_names.items()}
        selected: dict[tuple[str, str], Layer] = {}
        for layer in layers:
            if (layer.name, layer.shape) not in renamed and (names is None or layer.name in names):
                selected.setdefault((layer.name, layer.key), layer)
        return tuple(selected.values())

    def _wanted_names(self, suite: str, layers: Sequence[Layer]) -> set[str] | None:
        """None for all. A layer that is not among `layers` means its stand-ins, and the reverse."""
        if not (patterns := self.overrides.layers):
            return None
        present, wanted = {layer.name for layer in layers}, set()
        for layer in self._suite(suite):
            family = {each.name for each in with_all_stand_ins([layer])}
            named = {name for name in family if any(matches(name, pattern) for pattern in patterns)}
            wanted |= named if named <= present else family
        return wanted

    def in_force(self, suite: str, target: Target, device: DeviceInfo | None) -> tuple[Layer, ...]:
        """The suite's layers, or their stand-ins where the heuristics lack what those need."""
        # A target that nobody named is only followed to see whether it differs from one that was.
        named = [entry.target for entry in (*self._selected(device), *self._configured(device))]
        scope = Scope(target if target in named else named[0], suite, self._suite(suite), timed=False)
        return self.stand_ins.in_force(scope, lambda scopes: self.reader(device).read([WORKING_TREE], scopes))

    def lacking_ops(self, device: DeviceInfo | None) -> tuple[str, ...]:
        """Those of imported layers that go untimed for some target, since they have no stand-in."""
        ops = set()
        for entry in self._selected(device):
            suite = self._suite_of(entry)
            timed = {layer.shape for layer in self.in_force(suite, entry.target, device)}
            ops |= {x.op for x in self._suite(suite) if x.shape not in timed and not stand_ins_of(x)}
        return tuple(sorted(ops))

    def _kept_apart(self, suite: str, in_force: Sequence[Layer] | None = None) -> list[Layer]:
        """Layers of one shape and different variants are timed differently, so they share no key.

        The plain key is for those of the settings' suites, and among equals for those with weights.
        """
        configured = [
            each.suite or self.settings.suite for each in (*self.settings.targets, *self._other_targets)
        ]
        plain: dict[str, str] = {}
        for names in (configured, [suite]):
            layers: list[Layer] = []
            for name in dict.fromkeys(names):
                with suppress(TilewatchError):  # --suite does without the settings' suites
                    layers += with_all_stand_ins(self._suite(name))
            for layer in sorted(layers, key=attrgetter("variant")):
                plain.setdefault(layer.shape, layer.variant)
        own = with_all_stand_ins(self._suite(suite)) if in_force is None else in_force
        return [x if x.variant == plain[x.shape] else x.changed(apart=True) for x in own]

    def _with_strictest(self, layers: Sequence[Layer], suites: Iterable[str]) -> tuple[Layer, ...]:
        """A series keeps the thresholds of its layers that are not among these, as on a gate's other side."""
        every = [each for suite in suites for each in self._kept_apart(suite)]
        others: dict[str, list[Layer]] = defaultdict(list)
        for layer in {*every}.difference(layers) if any(each.threshold for each in every) else ():
            others[layer.key].append(layer)
        return tuple(
            layer.with_threshold(strictest([layer, *others[layer.key]], self.threshold))
            if any(other.threshold != layer.threshold for other in others[layer.key])
            else layer
            for layer in layers
        )

    def _configured(self, device: DeviceInfo | None) -> list[TargetEntry]:
        def resolved(entry: TargetEntry) -> TargetEntry:
            target = Target(_resolved(entry.target.name, device), entry.target.overrides)
            return TargetEntry(target, self._suite_of(entry))

        own = {entry.target: entry for entry in map(resolved, self.settings.targets)}
        return [*dict.fromkeys([*own.values(), *map(resolved, self._other_targets)])]

    def _scopes(
        self, entries: Sequence[TargetEntry], device: DeviceInfo | None, *, timed: bool
    ) -> list[Scope]:
        suites = [(entry.target, self._suite_of(entry)) for entry in entries]
        return [
            Scope(target, suite, self._with_strictest(layers, {s for t, s in suites if t == target}), timed)
            for target, suite in suites
            if (layers := self.layers(suite, self.in_force(suite, target, device)))
        ]

    def _suite_of(self, entry: TargetEntry) -> str:
        return self._given_suite or entry.suite or self.suite

    def _suite(self, name: str) -> tuple[Layer, ...]:
        if name not in self._suites:
            self._suites[name] = self.load_suite(name)
        return self._suites[name]

    def load_suite(self, name: str) -> tuple[Layer, ...]:
        return load_suite(name, self.root, self.ops.signatures)

    def _suite_from(self, folder: Path, given: str) -> str:
        """A path on the command line starts at the current folder; records name it from the root."""
        path = (folder / given).resolve()
        if given in BUILT_IN_SUITES or not path.is_file():
            return given
        root = self.root.resolve()
        return str(path.relative_to(root) if path.is_relative_to(root) else path)


def _resolved(name: str, device: DeviceInfo | None) -> str:
    return name if name != AUTO_TARGET else device.kind if device else "cpu"
