"""Checks a device's event times against the wall clock. Apple's drivers have given 1/42 of them, and zero."""

from collections.abc import Callable

_STEPS = [1 << power for power in range(10, 31)]
_LONG_ENOUGH_SECONDS = 0.02
# A busy machine or a slow network only adds to the wall clock. Neither adds this much twice.
_CONCLUSIVE_SECONDS = 0.4
_TOLERATED_FACTOR = 2


def timer_fault(launch: Callable[[int], tuple[float, float]]) -> str | None:
    """`launch` runs a kernel of so many steps, and gives its seconds by the wall clock and by its event."""
    overhead = min(launch(1)[0] for _ in range(2))  # the first launch may compile
    conclusive = 0
    for steps in _STEPS:
        wall, reported = launch(steps)
        waited = wall - overhead
        agrees = waited / _TOLERATED_FACTOR <= reported <= wall * _TOLERATED_FACTOR
        if agrees and waited >= _LONG_ENOUGH_SECONDS:
            return None
        conclusive += waited >= _CONCLUSIVE_SECONDS
        if conclusive == 2:
            break
    return f"a kernel took {waited * 1e3:.4g} ms by the wall clock, but {reported * 1e3:.4g} ms by its event"
