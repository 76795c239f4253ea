"""What a pull request changes in the rules that judge it. The gate goes by both sides', and says so."""

from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any, NamedTuple

from tilewatch.analysis.field_wording import field_value
from tilewatch.analysis.wording import in_brief
from tilewatch.commands.gate.op_edits import OpEdits
from tilewatch.commands.gate.side_ops import SideOps
from tilewatch.history.export import TrackedPaths
from tilewatch.history.repository import Unreachable
from tilewatch.history.trees import scratch_folder
from tilewatch.model.acceptance import Retirement
from tilewatch.model.commit import WORKING_TREE, short
from tilewatch.model.errors import TilewatchError
from tilewatch.model.secrecy import without_addresses
from tilewatch.model.settings import SETTINGS_FILE, Settings, parse_toml
from tilewatch.store.acceptances import Decisions, parse_decisions
from tilewatch.tracking.project import Project
from tilewatch.workloads.layer import Layer, former_names
from tilewatch.workloads.op_fields import read_again
from tilewatch.workloads.op_layer import OpLayer
from tilewatch.workloads.suites import BUILT_IN_SUITES, load_suite

_MOST_LISTED = 8


class _Side(NamedTuple):
    table: dict[str, Any]  # the settings as written
    settings: Settings | None  # None if it has none that work
    suites: dict[str, str]  # by name, what names the content of each one that it times
    decisions: Decisions
    ops: SideOps


class Request:
    def __init__(self, project: Project, base: str, end: str, resources: ExitStack) -> None:
        self._project, self._resources = project, resources
        self._old, self._new = self._side(base), self._side(end)
        self.op_edits = OpEdits(project.ops, self._old.ops, self._new.ops, cache(self._rows))
        self._uncovered: dict[str, str] = {}  # by name, the shapes of rows that today's ops cannot read
        self._layers: list[dict[tuple[str, str], Layer]] = []  # each side's by name and shape, if they differ

    def widen_project(self) -> None:
        """If the request edits its settings or its suites, the project comes to cover both sides'."""
        if self._old[:3] == self._new[:3]:
            return
        for side in (self._old, self._new):
            suites = {name: [*self._for_today(side, self._suite(side, name))] for name in side.suites}
            self._layers.append(
                {(layer.name, layer.shape): layer for layers in suites.values() for layer in layers}
            )
            # A side without settings names no layers, but it judges by the defaults.
            rules = {name: getattr(Settings(), name) for name in ("threshold", "least_loss", "cache")}
            defaults = self._project.settings.model_copy(update=rules)
            self._project.also_cover(side.settings or defaults, suites)
        self._project.former_names = former_names(*self._layers)

    def _for_today(self, side: _Side, layers: Sequence[Layer]) -> Iterator[Layer]:
        """A side's rows, as the working tree's ops read them."""
        for layer in layers:
            if (
                today := read_again(layer, self._project.ops.signatures)
                if isinstance(layer, OpLayer)
                else layer
            ):
                yield today
            elif side is self._old:
                self._uncovered[layer.name] = layer.shape
            elif self._uncovered.get(layer.name) != layer.shape:
                raise TilewatchError(
                    f"this change brings the layer {layer.name!r}, which the working tree's ops cannot read. "
                    f"Check out {short(side.ops.commit)} to judge it."
                )

    def _rows(self, ops: SideOps) -> dict[str, Layer]:
        side = self._old if ops is self._old.ops else self._new
        return {layer.name: layer for name in side.suites for layer in self._suite(side, name)}

    @property
    def own_retirements(self) -> list[Retirement]:
        """They count from the next request on, so that an acceptance is the one way to pass with a loss."""
        earlier = {(entry.device, entry.target) for entry in self._old.decisions.retired}
        return [entry for entry in self._new.decisions.retired if (entry.device, entry.target) not in earlier]

    def notes(self) -> Iterator[str]:
        old, new = _flat(self._old.table), _flat(self._new.table)
        edits = [_edit(key, old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)]
        before, after = map(set, self._layers or [{}, {}])
        for (name, shape), former in self._project.former_names.items():
            edits.append(f"renames {former} to {name}")
            before, after = before - {(former, shape)}, after - {(name, shape)}
        for verb, layers in (
            ("drops", before - after),
            ("adds", after - before if self._old.suites else set()),
        ):
            edits += [
                f"{verb} the layers {in_brief(sorted(name for name, _ in layers), _MOST_LISTED)}"
            ] * bool(layers)
        if columns := [*self._column_edits()]:
            edits.append(f"sets {in_brief(columns, _MOST_LISTED)}")
        if edits:
            yield (
                f"This change edits its own settings: {'; '.join(edits)}. The gate covers the layers and "
                f"targets of both sides, at a threshold of {100 * self._project.threshold:g}%."
            )
            yield from self._stricter_side({key for key in old | new if old.get(key) != new.get(key)})
        yield from self.op_edits.notes()
        if uncovered := [f"{name} ({shape})" for name, shape in self._uncovered.items()]:
            listed = in_brief(uncovered, _MOST_LISTED)
            yield f"The gate leaves out these rows of the base, as their op or a field is gone: {listed}."
        was, now = self._old.decisions, self._new.decisions
        for verb, entries, others in (("accepts", now, was), ("no longer accepts", was, now)):
            named = [
                f"{e.layer or 'a failure'} in {short(e.commit)} ({e.why})"
                for e in entries.accepted
                if e not in others.accepted
            ]
            yield from _sentence(verb, named)
        yield from _sentence(
            "retires", _retired(self.own_retirements), " That does not count in its own gate."
        )
        yield from _sentence("no longer retires", _retired([e for e in was.retired if e not in now.retired]))

    def _column_edits(self) -> Iterator[str]:
        """Those to the layers on both sides that leave their shapes alone."""
        before, after = self._layers or [{}, {}]
        for (name, shape), layer in after.items():
            former = before.get((self._project.former_names.get((name, shape), name), shape), layer)
            for column in ("threshold", "activation_b"):
                old, new = (field_value(each.to_row().get(column)) for each in (former, layer))
                if old != new:
                    yield f"{column} of {name} {old} → {new}"

    def _stricter_side(self, edited: Set[str]) -> Iterator[str]:
        project = self._project
        if "least_loss" in edited:
            least = f"of {1e6 * project.least_loss:g} µs or more" if project.least_loss else "however short"
            yield f"The gate counts a loss {least}, as the stricter side does."
        if "cache" in edited:
            yield f"The gate times with {project.cache} weights."

    def _side(self, commit: str) -> _Side:
        table, settings, decisions = {}, None, Decisions([], [])
        with suppress(ValueError):  # what never worked has judged nothing
            if (text := self._text(commit, SETTINGS_FILE)) is not None:
                table = parse_toml(text)
                settings = Settings.model_validate(table)
        with suppress(ValueError):
            decisions = parse_decisions(self._text(commit, self._project.folders.acceptances.name) or "")
        names = self._project.suites_of(settings) if settings else []
        ops = SideOps(self._project, commit, (settings or self._project.settings).ops, self._resources)
        return _Side(table, settings, {name: self._content(commit, name) for name in names}, decisions, ops)

    def _text(self, commit: str, name: str) -> str | None:
        if commit == WORKING_TREE:
            with suppress(OSError):
                return (self._project.root / name).read_text("utf-8-sig")
            return None
        content = self._project.repository.file_at(commit, path) if (path := self._in_git(name)) else None
        return None if content is None else content.decode("utf-8-sig")

    def _in_git(self, name: str) -> str | None:
        """The path from the root, with the working tree's links followed."""
        root = self._project.root.resolve()
        path = (root / name).resolve()
        return path.relative_to(root).as_posix() if path.is_relative_to(root) and path != root else None

    def _content(self, commit: str, suite: str) -> str:
        """Empty for a suite that is built in, or that is not in that commit."""
        if suite in BUILT_IN_SUITES or not (path := self._in_git(suite)):
            return ""
        if commit == WORKING_TREE:
            with suppress(TilewatchError):
                return self._project.repository.run_git("hash-object", "--", path).decode().strip()
            return ""
        return TrackedPaths(self._project.repository, [path]).object_ids([commit])[commit][0]

    def _suite(self, side: _Side, name: str) -> Sequence[Layer]:
        project, path, commit, content = self._project, self._in_git(name), side.ops.commit, side.suites[name]
        with scratch_folder() as scratch:
            folder = project.root
            if commit != WORKING_TREE and content and path:
                (folder := scratch / "tree").mkdir()
                TrackedPaths(project.repository, [name := path]).export(commit, folder)
            try:
                return load_suite(name, folder, side.ops.signatures)
            except Unreachable:
                raise
            except TilewatchError:
                # A suite that cannot be read has watched nothing, and the request may be what mends it.
                return ()


def _flat(table: Mapping[str, Any]) -> dict[str, object]:
    flat: dict[str, object] = {}
    for key, value in table.items():
        flat |= (
            {f"{key}.{name}": each for name, each in value.items()}
            if isinstance(value, dict)
            else {key: value}
        )
    return flat


def _edit(key: str, old: object, new: object) -> str:
    """Of a value that may hold the webhook's address, only the key is told."""
    whole = f"{key} {old} {new}"
    is_secret = "webhook" in key.lower() or whole != without_addresses(whole)
    return without_addresses(key) if is_secret else f"{key} {field_value(old)} → {field_value(new)}"


def _retired(entries: Sequence[Retirement]) -> list[str]:
    return [f"{' on '.join(filter(None, [each.target, each.device]))} ({each.why})" for each in entries]


def _sentence(verb: str, things: Sequence[str], more: str = "") -> list[str]:
    return [f"This change {verb} {in_brief(things, _MOST_LISTED)}.{more}"] if things else []
