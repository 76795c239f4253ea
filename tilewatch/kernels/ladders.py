"""A space of configs as a few knobs, each with a ladder of values."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import product
from math import log

from tilewatch.kernels.config import Config
from tilewatch.kernels.legality import check_config, check_device
from tilewatch.model.errors import IllegalProgram
from tilewatch.model.hardware import DeviceInfo
from tilewatch.workloads.layer import Layer

Point = dict[str, int]
Ladders = dict[str, tuple[int, ...]]


class LadderSpace(ABC):
    ladders: Ladders  # weightier knobs first
    # Knobs that trade against each other: one goes up as the other goes down.
    trades: tuple[tuple[str, str], ...]

    def __init__(self, layer: Layer, device: DeviceInfo) -> None:
        self._layer, self._device = layer, device

    @abstractmethod
    def _starts(self) -> list[Point]:
        """Knobs that are left out are 1, which is also "on" and "packed"."""

    @abstractmethod
    def _knobs_of(self, config: Config) -> Point: ...

    @abstractmethod
    def _config(self, point: Point) -> Config: ...

    @abstractmethod
    def _is_plausible(self, point: Point) -> bool: ...

    def starts(self) -> Iterator[Config]:
        return self._configs(map(self._nearest, self._starts()))

    def around(self, config: Config) -> Iterator[Config]:
        here = self._nearest(self._knobs_of(config))
        moves = [{knob: step} for knob in self.ladders for step in (1, -1)]
        moves += [{up: step, down: -step} for up, down in self.trades for step in (1, -1)]
        return self._configs([here, *(self._moved(here, move) for move in moves)])

    def everything(self) -> Iterator[Config]:
        return self._configs(
            dict(zip(self.ladders, values, strict=True)) for values in product(*self.ladders.values())
        )

    def _nearest(self, point: Point) -> Point:
        return {
            knob: min(ladder, key=lambda value: abs(log((value + 1) / (point.get(knob, 1) + 1))))
            for knob, ladder in self.ladders.items()
        }

    def _moved(self, point: Point, move: dict[str, int]) -> Point:
        """`point` itself if the move leaves the space."""
        moved = dict(point)
        for knob, step in move.items():
            ladder = self.ladders.get(knob)
            if not ladder or not 0 <= (rung := ladder.index(point[knob]) + step) < len(ladder):
                return point
            moved[knob] = ladder[rung]
        return moved

    def _configs(self, points: Iterable[Point]) -> Iterator[Config]:
        """Those that are legal and worth a compilation, once each."""
        seen = set()
        for point in filter(self._is_plausible, points):
            with suppress(IllegalProgram):
                config = self._config(point)
                if config not in seen:
                    seen.add(config)
                    check_config(self._layer, config, self._device.limits)
                    check_device(self._layer, config, self._device)
                    yield config


def reaching(extent: float, ladder: tuple[int, ...]) -> tuple[int, ...]:
    """Up to the first value that covers `extent`."""
    return ladder[: sum(value < extent for value in ladder) + 1]
