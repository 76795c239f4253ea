"""Sees and times a call's CUDA work through PyTorch's profiler, which hears of every library's kernels."""

import importlib
import json
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tilewatch.calls.reads import mapped_files
from tilewatch.workloads.op_functions import BadProblem

_JUNK_PER_CACHE_BYTE = 4
# The profiler drops work that seems to lie outside its time, as when the device's clock is a little off.
_MARGINS_IN_SECONDS = (0.0, 0.002, 0.02, 0.2)
_WORK = ("kernel", "gpu_memcpy", "gpu_memset")


class Work(NamedTuple):
    """A kernel, copy or fill."""

    name: str
    stream: int  # counted from the first that the call uses
    size: object  # a grid and block, or bytes
    op: str  # the PyTorch op that started it
    shapes: object  # of that op's inputs
    is_kernel: bool


def torch() -> Any:
    try:
        return importlib.import_module("torch")
    except ImportError:
        raise BadProblem("uses CUDA, which is timed through PyTorch; install that in its Python") from None


def describe() -> dict[str, str] | None:
    """None without a GPU."""
    try:
        if not torch().cuda.is_available():
            return None
    except BadProblem:
        return None
    _junk().sum().item()
    versions = (re.search(r"/libcuda\.so\.(\d+\.[\d.]+)$", file) for file in mapped_files())
    driver = next((found[1] for found in versions if found), "unknown")
    return {"name": torch().cuda.get_device_name(), "kind": "gpu", "driver": driver}


def is_in_use() -> bool:
    if "torch" in sys.modules and torch().cuda.is_initialized():
        return True
    by_others = Path("/dev/nvidia-uvm").exists() and "/dev/nvidia-uvm" in mapped_files()
    return by_others and not torch().cuda.init()


def warm_up() -> None:
    if describe():
        busy_seconds(lambda: None, evict_caches, 1)


def wait() -> None:
    if is_in_use():
        torch().cuda.synchronize()


@cache
def _junk() -> Any:
    size = (
        _JUNK_PER_CACHE_BYTE * torch().cuda.get_device_properties(torch().cuda.current_device()).L2_cache_size
    )
    return torch().ones(max(size, 32 << 20) // 4, dtype=torch().float32, device="cuda")


def evict_caches() -> None:
    """By reading. Lines that were written would go back to memory while the call is timed."""
    _junk().sum()


@cache
def _own_stream() -> Any:
    """All that tilewatch itself does on the GPU goes there, and so marks where a use begins and ends."""
    return torch().cuda.Stream(priority=-1)


def _between_uses(work: Callable[[], None]) -> None:
    cuda = torch().cuda
    cuda.synchronize()
    with cuda.stream(_own_stream()):
        cuda._sleep(1)
        work()
    cuda.synchronize()


def _profiled(
    use: Callable[[], object], before_use: Callable[[], None], uses: int, *, with_ops: bool
) -> tuple[Any, list[list[Any]]]:
    """The profile, and the device's events in each use."""
    profiler = torch().autograd.profiler
    _junk()
    for margin in _MARGINS_IN_SECONDS:
        options = {"use_cpu": with_ops, "record_shapes": with_ops}
        profile = profiler.profile(use_device="cuda", use_kineto=True, **options)
        with profile:
            time.sleep(margin)
            for _ in range(uses):
                _between_uses(before_use)
                use()
            _between_uses(lambda: None)
            time.sleep(margin)
        events = [each for each in profile.kineto_results.events() if each.device_type().name == "CUDA"]
        if found := _by_use([each for each in events if not each.is_user_annotation()], uses):
            return profile, found
    raise BadProblem(
        "cannot be timed: PyTorch's profiler does not see the GPU's work. Is another one running?"
    )


def _by_use(events: list[Any], uses: int) -> list[list[Any]] | None:
    """None if a mark is lost."""
    events.sort(key=lambda event: event.start_ns())
    found: list[list[Any]] = []
    for event in events:
        if event.device_resource_id() != events[0].device_resource_id():
            found[-1].append(event)
        elif "spin_kernel" in event.name():
            found.append([])
        elif not found:
            return None
    return found[:-1] if len(found) == uses + 1 else None


def busy_seconds(use: Callable[[], object], before_use: Callable[[], None], uses: int) -> list[float]:
    """For each use, how long the GPU was at work. The gaps that Python leaves do not count."""
    _, found = _profiled(use, before_use, uses, with_ops=False)
    return [covered((e.start_ns(), e.start_ns() + e.duration_ns()) for e in events) / 1e9 for events in found]


def covered(spans: Iterable[tuple[int, int]]) -> int:
    """The length of their union: kernels on two streams may overlap."""
    total = reached = 0
    for start, end in sorted(spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def work_of(use: Callable[[], object], before_use: Callable[[], None]) -> list[Work]:
    profile, [events] = _profiled(use, before_use, 1, with_ops=True)
    with tempfile.TemporaryDirectory() as folder:  # only the exported trace has the grids
        profile.export_chrome_trace(str(file := Path(folder, "trace.json")))
        trace = json.loads(file.read_text(errors="replace"), strict=False)["traceEvents"]
    return work_in(trace, {event.device_resource_id() for event in events})


def work_in(trace: list[dict[str, Any]], streams: set[int]) -> list[Work]:
    """In the order in which it was queued, which is the same each time."""
    ops = {each["args"].get("External id"): each for each in trace if each.get("cat") == "cpu_op"}
    own = [each for each in trace if each.get("cat") in _WORK and each["args"]["stream"] in streams]
    own.sort(key=lambda each: each["args"]["correlation"])
    order = [*dict.fromkeys(each["args"]["stream"] for each in own)]
    found = []
    for each in own:
        about, is_kernel = each["args"], each["cat"] == "kernel"
        op = ops.get(about.get("External id"), {"name": "", "args": {}})
        size = [about.get("grid"), about.get("block")] if is_kernel else about.get("bytes")
        stream = order.index(about["stream"])
        found.append(Work(each["name"], stream, size, op["name"], op["args"].get("Input Dims"), is_kernel))
    return found
