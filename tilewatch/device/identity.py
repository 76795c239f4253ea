"""Names the code that produces a time, so that times from different code are never compared."""

from functools import cache

from tilewatch.files import digest
from tilewatch.kernels.generate import kernels_digest

# Raise it when a change to this package moves the times that it reports. That starts new series.
_TIMER_VERSION = 1


@cache
def harness_digest() -> str:
    return digest(kernels_digest(), _TIMER_VERSION)
