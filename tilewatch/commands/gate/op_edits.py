"""What a pull request changes in the problems that judge it.

The gate poses the working tree's problems. A kernel that the request changes must meet the tolerances of both
sides as well, and the notes say how the request edits each problem.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tilewatch.analysis.wording import in_brief
from tilewatch.commands.gate.side_ops import SideOps
from tilewatch.model.acceptance import Acceptance
from tilewatch.model.commit import short
from tilewatch.model.errors import OpError, TilewatchError
from tilewatch.programs.choices import Scope, Series
from tilewatch.store.schema import StoredEdit
from tilewatch.tracking.choice_reader import ChoiceReader
from tilewatch.tracking.ops import Ops
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.op_fields import read_again
from tilewatch.workloads.op_layer import Made, OpLayer
from tilewatch.workloads.problem import Bound
from tilewatch.workloads.problem_files import checksums, reference_of

_MOST_LISTED = 8


class _Posed(NamedTuple):
    """A layer's problem on one side."""

    layer: OpLayer
    ops: Ops

    @property
    def made(self) -> Made:
        assert self.layer.made, f"{self.layer.name} has no problem yet"
        return self.layer.made

    @property
    def checksums(self) -> dict[str, str]:
        return checksums(reference_of(self.layer, self.ops.saved(self.layer)).problem)


class OpEdits:
    """`rows_of` gives the layers of a side's own suites, by name."""

    def __init__(
        self, ops: Ops, base: SideOps, end: SideOps, rows_of: Callable[[SideOps], Mapping[str, Layer]]
    ) -> None:
        self._ops, self._base, self._end, self._rows_of = ops, base, end, rows_of
        self.edits: list[StoredEdit] = []
        self._told: dict[tuple[str, str], set[str]] = defaultdict(set)  # names, by the words around them

    def hold_to_both_sides(
        self, scopes: Sequence[Scope], reader: ChoiceReader, acceptances: Sequence[Acceptance]
    ) -> list[Scope]:
        """Their problems must be made. A scope that needs no other tolerance is returned as it is."""
        timed = [scope for scope in scopes if scope.timed]
        # Without its function, both sides would seem never to have supported a layer.
        for layer in (layer for scope in timed for layer in scope.layers):
            if layer.op not in self._ops.called and self.had_call(layer):
                self._told["This change drops the function that ran", "."].add(layer.name)
        own = {x.key: x for scope in timed for x in scope.shapes if isinstance(x, OpLayer)}
        if not own or not (self._base.may_differ or self._end.may_differ):
            return [*scopes]
        kernels = _new_kernels(timed, reader, self._base.commit, self._end.commit)
        accepted = {(entry.shape, entry.after) for entry in acceptances}
        stricter = {}
        for key, layer in own.items():
            # A request that leaves the kernel alone may loosen what the base's kernel fails.
            held = any((layer.shape, kernel) not in accepted for kernel in kernels[key])
            working = _Posed(layer, self._ops)
            old, new = self._posed(self._base, layer, needed=held), self._posed(self._end, layer, needed=True)
            # With another default, the same heuristics may give another kernel.
            held |= bool(old and new and old.layer.call != new.layer.call and not kernels[key])
            self._tell(working, old, new, held=held)
            if _variant(old) != layer.variant and (_variant(old) != _variant(new) or kernels[key]):
                author = self._end.commit if new and new.made.values == working.made.values else ""
                self.edits += (StoredEdit(*series, author=author) for series in _series_of(timed, key))
            sides = filter(None, (working, new, old if held else None))
            bounds = {bound: None for side in sides for bound in _bounds_for(side.made, working.made)}
            if len(bounds) > len(working.made.bounds):
                stricter[key] = working.made._replace(bounds=tuple(bounds))
        return [_with_problems(scope, stricter) for scope in scopes]

    def had_call(self, layer: Layer) -> bool:
        """Whether the base ran that layer through a function that the working tree has edited or dropped."""
        with suppress(OpError):  # the request may be what mends that file
            if self._ops.called and self._base.may_differ:
                was = self._base.ops.called.get(layer.op)
                is_edited = was not in (None, self._ops.called.get(layer.op))
                return is_edited and layer.name in self._rows_of(self._base)
        return False

    def notes(self) -> Iterator[str]:
        for (start, end), names in self._told.items():
            yield f"{start} {in_brief(sorted(names), _MOST_LISTED)}{end}"

    def _posed(self, side: SideOps, layer: OpLayer, *, needed: bool) -> _Posed | None:
        """None if that side has no such op. One that fails there raises, if its tolerance is `needed`."""
        if not side.may_differ:
            return _Posed(layer, self._ops)
        row = self._rows_of(side).get(layer.name)
        today = read_again(row, self._ops.signatures) if isinstance(row, OpLayer) else None
        # Its own row stands for the layer if it is the same, or if its op or its fields were renamed.
        same = row if isinstance(row, OpLayer) and (not today or today.call == layer.call) else None
        theirs = None
        try:
            theirs = same or read_again(layer, side.signatures)
            return _Posed(side.ops.made(theirs), side.ops) if theirs else None
        except OpError as error:
            # The base's op may refuse a row that only the request brings.
            if needed and (same or not theirs):
                raise OpError(
                    f"the tolerance of {layer.name} at {short(side.commit)} is not known: {error}. "
                    "Mend the op in a change that leaves the kernels alone."
                ) from None
            self._told["The op of", f" fails at {short(side.commit)}: {error}"].add(layer.name)
            return None

    def _tell(self, working: _Posed, old: _Posed | None, new: _Posed | None, *, held: bool) -> None:
        name = working.layer.name
        if old and new and _variant(old) != _variant(new):
            if old.made.values != new.made.values != working.made.values:
                raise TilewatchError(
                    f"this change edits the op of {name}, and the working tree has another version of "
                    f"that op. Check out {short(self._end.commit)} to judge it."
                )
            rule = " Its kernel is held to the tolerances of both sides." * held
            self._told["This change edits the op of", f": {'; '.join(_differences(old, new))}.{rule}"].add(
                name
            )
        elif new and _variant(new) != _variant(working):
            self._told["The gate uses the working tree's op for", ", which neither side has."].add(name)


def _variant(side: _Posed | None) -> str:
    return side.layer.variant if side else ""


def _new_kernels(scopes: Sequence[Scope], reader: ChoiceReader, base: str, end: str) -> dict[str, set[str]]:
    """By layer key, the end's programs that the base may not have."""
    read, found = reader.read([base, end], scopes), defaultdict[str, set[str]](set)
    for scope in scopes:
        old, new = read[base][scope], read[end][scope]
        for column, layer in enumerate(() if new.failure else scope.shapes):
            before, after = (
                () if each.failure else each.disputed.get(column, (each.identities[column],))
                for each in (old, new)
            )
            found[layer.key].update(after if before != after else ())
    return found


def _series_of(scopes: Sequence[Scope], key: str) -> set[Series]:
    """Also those that its layers get if the heuristics turn out to tell them apart."""
    layers = ((scope.target.key, layer) for scope in scopes for layer in scope.layers_by_shape.get(key, ()))
    return {Series(target, each) for target, layer in layers for each in (key, layer.key_apart)}


def _with_problems(scope: Scope, problems: Mapping[str, Made]) -> Scope:
    layers = (x.changed(made=problems[x.key]) if x.key in problems else x for x in scope.layers)
    return replace(scope, layers=tuple(layers)) if problems.keys() & scope.columns else scope


def _bounds_for(theirs: Made, posed: Made) -> list[Bound]:
    """Outputs that only one of the two has are taken to be renamed, in their order."""
    old, new = ([each.name for each in made.arrays.outputs] for made in (theirs, posed))
    names = {name: name for name in new if name in old}
    names |= zip((x for x in old if x not in new), (x for x in new if x not in old), strict=False)
    return [bound._replace(output=names[bound.output]) for bound in theirs.bounds if bound.output in names]


def _differences(old: _Posed, new: _Posed) -> Iterator[str]:
    was, now = ({"op": side.layer.op} | dict(side.layer.fields) for side in (old, new))
    for field in was | now:
        if was.get(field) != now.get(field):
            yield f"{field} {was.get(field, 'none')} → {now.get(field, 'none')}"
    earlier = {bound.output: bound for bound in _bounds_for(old.made, new.made)}
    for bound in new.made.bounds:
        for name in ("rtol", "atol"):
            pair = getattr(earlier.get(bound.output, bound), name), getattr(bound, name)
            if pair[0] != pair[1]:
                words = ("default" if each is None else f"{each:g}" for each in pair)
                yield f"{name} of {bound.output} {' → '.join(words)}"
    if old.made.values == new.made.values:
        return
    if old.made.is_call or new.made.is_call:
        yield "changes its code"
        return
    before, after = old.checksums, new.checksums
    specs = [side.made.arrays.by_name for side in (old, new)]
    other = [each for each in after if before.get(each, after[each]) != after[each]]
    reshaped = [each for each in other if specs[0][each.split()[1]] != specs[1][each.split()[1]]]
    for verb, arrays in (
        ("drops", [each for each in before if each not in after]),
        ("adds", [each for each in after if each not in before]),
        ("changes the shape or type of", reshaped),
        ("changes the values of", [each for each in other if each not in reshaped]),
    ):
        yield from [f"{verb} the {in_brief(arrays, _MOST_LISTED)}"] * bool(arrays)
