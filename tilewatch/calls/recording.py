"""Finds out what a call launches, and whether that is all there is to it."""

import sys
from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np

from tilewatch.calls import cuda
from tilewatch.calls.call import Call
from tilewatch.calls.launches import Launches, Step
from tilewatch.calls.ops_file import OpsFile
from tilewatch.workloads.op_functions import bounds_of
from tilewatch.workloads.problem import Bound
from tilewatch.workloads.signature import COMMON_FIELDS

Json = dict[str, Any]


def record(ops: OpsFile, request: Json) -> Json:
    """With `params`, it records the call with those in place of its own."""
    role = ops.role_of(request["layer"]["op"])
    if not role or (role == "implements" and "arrays" not in request):
        return {"role": role}
    call = ops.call(request, Launches(tunes=False))
    call.warm_up()
    steps, work = _one_use(call)
    if wanted := request.get("params"):
        call.launches.overrides = _overrides(steps, wanted)
        steps, work = _one_use(call)
    ops.refuse_other_copies()
    ours = [each for each in work if each.name in {step.device_name for step in steps}]
    from_torch = [each for each in work if not each.is_kernel or each.op.startswith("aten::")]
    is_seen = (
        bool(work)
        and Counter(each.name for each in ours) == Counter(step.device_name for step in steps)
        and all(each in ours or each in from_torch for each in work)
        and not any(ops.is_exported(sys.modules[name].__file__) for name in _loaded("torch", "triton"))
    )
    return {
        "steps": [*map(asdict, steps)],
        "params": {name: value for name, (_, _, value) in _params(steps).items()},
        "overrides": call.launches.overrides,
        "streams": [each.stream for each in work] if is_seen else [],
        "library_work": [_told(each) for each in from_torch if each not in ours],
        "is_seen": is_seen,
        # Equal launches may still be given the wrong tensors.
        "wrong": _mismatch(call, request) if is_seen or call.launches.overrides else None,
        "files": ops.reads.exported(),
        "fields": [value for name, value in request["layer"].items() if name not in COMMON_FIELDS],
        "ran_a_program": ops.reads.ran_a_program,
        "neighbours": _loaded(*ops.brief.modules)[1:],
        "versions": _versions(),
    }


def _one_use(call: Call) -> tuple[list[Step], list[cuda.Work]]:
    """A later one than the first, which may also pack weights or fill a cache."""
    launches = call.launches

    def use() -> None:
        launches.steps = []
        call.use()

    work = cuda.work_of(use, call.restore) if cuda.is_in_use() else []
    if launches.steps is None and "triton" in sys.modules:
        call.restore()
        use()
    steps, launches.steps = launches.steps or [], None
    return steps, work


def _params(steps: list[Step]) -> dict[str, tuple[str, str, Any]]:
    """Each one's kernel, own name and value. Those of any kernel but the first start with its name."""
    values: dict[tuple[str, str], list[Any]] = {}
    for step in steps:
        for name, value in step.launches[0].params.items() if step.launches else ():
            if all(each.params.get(name) == value for each in step.launches):
                known = values.setdefault((step.launches[0].kernel, name), [])
                known += [] if value in known else [value]
    first = next((kernel for kernel, _ in values), "")
    return {
        name if kernel == first else f"{kernel}.{name}": (kernel, name, each[0] if len(each) == 1 else each)
        for (kernel, name), each in values.items()
    }


def _overrides(steps: list[Step], wanted: Json) -> dict[str, Json]:
    overrides: dict[str, Json] = {}
    for full_name, (kernel, name, value) in _params(steps).items():
        if wanted.get(full_name, value) != value:
            overrides.setdefault(kernel, {})[name] = wanted[full_name]
    return overrides


def _told(work: cuda.Work) -> list[object]:
    # cuDNN may be told to time its kernels, and then picks others from process to process.
    tuned = "cudnn" in work.op and cuda.torch().backends.cudnn.benchmark
    return [work.op, work.shapes] if tuned else [work.op, work.shapes, work.name, work.size]


def _mismatch(call: Call, request: Json) -> str | None:
    if "expected" not in request:
        return call.mismatch(bounds_of(call.problem))
    call.expected = {name: np.load(path, mmap_mode="r") for name, path in request["expected"].items()}
    return call.mismatch([Bound(*each) for each in request["tolerances"]])


def _loaded(*names: str) -> list[str]:
    return [name for name in names if name in sys.modules]


def _versions() -> dict[str, str]:
    """Of the loaded packages that state one."""
    packages = {name: module for name, module in sys.modules.items() if "." not in name}
    stated = {name: getattr(module, "__dict__", {}).get("__version__") for name, module in packages.items()}
    return {name: str(version) for name, version in stated.items() if isinstance(version, str)}
