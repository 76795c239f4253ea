"""Real kernels with a fault planted in them, and ways to watch their processes."""

import time
from dataclasses import replace
from pathlib import Path

from tilewatch.programs import ConfigProgram
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.plan import InOrder, Launch, Plan

LAYER = DenseLayer(name="sum", op="add", dtype="f32", height=8, width=8, channels=4)
_SUM = "out[i] = a[i] + b[i];"
_BODIES = {
    "good": _SUM,
    "twin": "out[i] = b[i] + a[i];",
    "slow": "for (int n = 0; n < 2000; n++) " + _SUM,
    "two_launches": "for (int n = 0; n < 2000; n++) " + _SUM,
    "wrong": "out[i] = a[i] - b[i];",
    "lazy": "if (i != 77) " + _SUM,
    "unbuildable": "no_such_function();",
    "crash": "out[(long)i << 40] = 0;",
    "hang": "for (;;) " + _SUM,
    "too_wide": _SUM,
    "overrun": _SUM + " out[i + 256] = 0;",
    "vandal": _SUM + " a[i] = 0;",
    # The first use, which is checked, finds NaN in the output.
    "late_vandal": "float old = out[i]; " + _SUM + " if (old == old) a[i] = 0;",
}
# The others share a source, which is then compiled only once.
_BUILT_APART = ("twin", "unbuildable")
_BUILT_TOGETHER = [name for name in _BODIES if name not in _BUILT_APART]
CONFIGS = {
    name: ConfigProgram.parse({"workgroup": [index + 1, 1, 1], "thread_tile": {}}, LAYER)
    for index, name in enumerate(_BODIES)
}


def planner(layer, config, device):
    name = list(_BODIES)[config.workgroup[0] - 1]
    launch = Launch(name, (256,), (4,), ("input", "weights", "output"))
    if name == "too_wide":
        launch = replace(launch, global_size=(1 << 20,), local_size=(1 << 20,))
    source = "".join(
        f"kernel void {each}(global float *a, global float *b, volatile global float *out) "
        f"{{ int i = get_global_id(0); {_BODIES[each]} }}\n"
        for each in ([name] if name in _BUILT_APART else _BUILT_TOGETHER)
    )
    buffers = {name: InOrder(name) for name in ("input", "weights")}
    return Plan(source, (launch,) * (2 if name == "two_launches" else 1), buffers=buffers)


def _status(pid):
    """State and parent."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    except OSError:
        return ["Z", "0"]


def is_alive(pid):
    return _status(pid)[0] != "Z"


def children(parent):
    return {int(path.name) for path in Path("/proc").glob("[0-9]*") if _status(path.name)[1] == str(parent)}


def threads_asleep(pid):
    """Their ids, the main one first, once all wait. Linux hands a signal to the thread whose id is given."""
    seen = []

    def settled():
        seen.append({task.name: _status(task.name)[0] for task in Path(f"/proc/{pid}/task").iterdir()})
        return seen[-10:] == [dict.fromkeys(seen[-1], "S")] * 10

    wait_until(settled)
    return [int(thread) for thread in seen[-1]]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
