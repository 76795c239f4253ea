"""How many processes this host has room for, and which addresses stay within it."""

import ipaddress
import os
import re
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_LEAST_BYTES_PER_PROCESS = 512 << 20
# A process may grow beyond the largest so far, and the host has other work.
_MARGIN = 1.5
# Of cgroups 2 and 1: where they are mounted, and the files with the limit and with the use.
_CGROUPS = {
    "": ("/sys/fs/cgroup", "memory.max", "memory.current"),
    "memory": ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
}

_largest_told = 0
_own_cores = 0


def limit_cores(cores: int) -> None:
    """For a process that has only its share of the machine."""
    global _own_cores
    _own_cores = cores


def usable_cores() -> int:
    if _own_cores:
        return _own_cores
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def note_peak(maxrss: int) -> None:
    """Of a process that is no child of ours, as a fork server's is not. In the unit of `ru_maxrss`."""
    global _largest_told
    _largest_told = max(_largest_told, maxrss)


def bytes_per_process() -> int:
    """What to set aside for another child, going by the largest that has ended or told its size."""
    unit = 1 if sys.platform == "darwin" else 1024
    largest = max(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, _largest_told) * unit
    return max(int(_MARGIN * largest), _LEAST_BYTES_PER_PROCESS)


def free_memory() -> int:
    """In bytes, within a container's limit. Where the system does not tell, half of all memory."""
    free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    with suppress(OSError):
        free = _figure(Path("/proc/meminfo"), "MemAvailable:") << 10 or free
        free = min([free, *_free_in_cgroups()])
    return max(free, 0)


def _free_in_cgroups() -> Iterator[int]:
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controller, group = line.split(":", 2)
        if controller in _CGROUPS:
            mount, *files = _CGROUPS[controller]
            for folder in (Path(f"{mount}{each}") for each in (group, *Path(group).parents)):
                with suppress(OSError, ValueError):  # it has no limit
                    limit, used = (int((folder / file).read_text()) for file in files)
                    yield limit - used + _figure(folder / "memory.stat", "inactive_file")


def _figure(file: Path, name: str) -> int:
    return max(map(int, re.findall(rf"{name}\s+(\d+)", file.read_text())), default=0)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
