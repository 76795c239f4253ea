"""Whether an imported layer is timed as it is, or its stand-ins are. The heuristics and the records decide.

A layer is timed where the heuristics answer for it, and its stand-ins where they do not. Neither leaves while
it has an open finding, or on the night when the other takes over, so that the change hides no loss.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tilewatch.history.interview import Snapshots
from tilewatch.model.hardware import Target
from tilewatch.programs.choices import UNRECORDED, Choice, Scope
from tilewatch.store.device_record import DeviceRecord
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.stand_ins import former_stand_ins_of, stand_ins_of, with_all_stand_ins

# Reads scopes at the commits that a command is about.
Consult = Callable[[Sequence[Scope]], Mapping[str, Snapshots]]


@dataclass
class OnRecord:
    """The shapes of one target's series."""

    timed: set[str] = field(default_factory=set)
    supported: set[str] = field(default_factory=set)  # at the last tip
    open: set[str] = field(default_factory=set)  # with a finding that keeps the project from being clean


def on_record(device: DeviceRecord) -> dict[str, OnRecord]:
    """By the target's key."""
    found, history = defaultdict[str, OnRecord](OnRecord), device.history
    for series, timeline in history.owners.items():
        if series not in history.removed and timeline.timed:
            shape, record = timeline.scope.shape(series.layer).shape, found[series.target]
            record.timed.add(shape)
            if (choice := history.tip_choice(series)) and _answers(choice):
                record.supported.add(shape)
            if any(finding.pressing for finding in device.findings_of(series)):
                record.open.add(shape)
    return found


def _answers(choice: Choice) -> bool:
    """A Python call that raises may never have met such a layer. If it has, the records keep that layer."""
    return choice.unsupported is None and choice.why != UNRECORDED


class _Support(NamedTuple):
    """Shapes of layers that have stand-ins. One is in both if the commits that were asked disagree."""

    answered: Set[str]
    lacking: Set[str]


def _support(suite: Scope, consult: Consult, record: OnRecord) -> _Support:
    layers = [*with_all_stand_ins(suite.layers)]
    question = replace(suite, layers=tuple(layer for layer in layers if layer.stand_in))
    readings = consult([question]) if question.layers else {}
    failed = [commit for commit in readings if readings[commit][question].failure]
    every = {layer.shape for layer in question.layers}
    replies = [
        {x.shape for x, choice in zip(question.shapes, choices, strict=True) if _answers(choice)}
        for choices in (readings[commit][question].choices for commit in readings if commit not in failed)
    ]
    answered = set[str]().union(*replies)
    # No stand-in may cover up for a command that fails on these layers and on no others.
    if failed:
        control = replace(suite, layers=tuple(layer for layer in layers if not layer.stand_in)[:1])
        answers = consult([control]) if control.layers else {}
        if not answers or any(not answers[commit][control].failure for commit in failed):
            answered = every
    return _Support(answered, every - set.intersection(*replies or [record.supported]))


class StandIns:
    def __init__(self) -> None:
        # A command sets these before it needs a scope, if it is about commits or has the records.
        self.consult: Consult | None = None
        self.on_record: Callable[[], Mapping[str, OnRecord]] = dict
        self._in_force: dict[tuple[Target, str], tuple[Layer, ...]] = {}

    def in_force(self, suite: Scope, by_default: Consult) -> tuple[Layer, ...]:
        """The layers to time for that suite and target. Most suites need no asking."""
        if not any(layer.stand_in or layer.former_stand_in for layer in suite.layers):
            return suite.layers
        if (slot := (suite.target, suite.suite)) not in self._in_force:
            record = self.on_record().get(suite.target.key, OnRecord())
            support = _support(suite, self.consult or by_default, record)
            self._in_force[slot] = _in_force(suite.layers, support, record)
        return self._in_force[slot]


def _in_force(layers: Sequence[Layer], support: _Support, record: OnRecord) -> tuple[Layer, ...]:
    def choose(layer: Layer, is_needed: bool, is_beside: bool, was_replaced: bool) -> Iterator[Layer]:
        """The flags are about the layers that it stands in for: all are lacking, one is timed, one was."""
        shape = layer.shape
        goes_on = shape in record.open or (shape in record.supported and not was_replaced)
        if is_timed := goes_on or (is_needed and (not layer.stand_in or shape in support.answered)):
            yield _beside(layer) if is_beside else layer
        is_lacking = is_needed and (not layer.stand_in or shape in support.lacking)
        for each in stand_ins_of(layer):
            yield from choose(
                each, is_lacking, is_beside or is_timed, was_replaced or shape in record.supported
            )
        for each in former_stand_ins_of(layer):
            if each.shape in (record.timed if is_lacking else record.open):
                yield _beside(each)

    return tuple(each for layer in layers for each in choose(layer, True, False, False))


def _beside(layer: Layer) -> Layer:
    """Its node is timed by another layer too, and must count only once in its network."""
    return layer.changed(network=f"{layer.network[:400]} (superseded)".strip())
