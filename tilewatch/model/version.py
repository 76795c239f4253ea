"""The release of tilewatch, and the version of the code that produces a time."""

__version__ = "0.1.0"

# Change it only when the timer, or the kernel or data of an existing config, gives other times: that
# restarts every series. tests/kernels/test_released_kernels.py notices a change to a kernel or its data.
KERNELS_VERSION = "5d0c7be21a94"


def timer_version(cache: str) -> str:
    """Warm and cold times are as unlike as those of two timers."""
    return f"{KERNELS_VERSION}-{cache}"
