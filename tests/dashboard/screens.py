"""What a browser can measure of a page's legibility."""

import time
from dataclasses import replace
from pathlib import Path

from scripts.browser_idle import wait_until_idle
from scripts.synthetic_records import SyntheticRecords, synthetic_testbed
from tilewatch.workloads.dense.layer import DenseLayer

_FAULTS = Path(__file__).with_name("screen_faults.js").read_text()


def faults(page):
    """Narrow charts, whatever runs off the page or is cut off, tall rows, and faint text."""
    # Charts and the sidebar take a moment to follow a change of size.
    deadline = time.monotonic() + 15
    wait_until_idle(page)
    while (found := page.evaluate(_FAULTS)) and time.monotonic() < deadline:
        page.wait_for_timeout(200)
    return found


def write_crowded_records(root):
    """Long names that differ at their ends, two devices, and more commits than a phone has room for."""
    names = [f"mobilenetv2_batch8.conv1x1_112_32to{size}" for size in (16, 24, 96)]
    layers = [
        DenseLayer(name=name, network="mobilenetv2_batch8", op="matmul", dtype="f32", m=128, n=256, k=64 + at)
        for at, name in enumerate(names)
    ]
    records = SyntheticRecords(root, layers)
    records.commit("Start", tag="v1")
    for number in range(14):
        records.commit(
            f"Scale convolution tiles by the accumulator's width, part {number}", {names[0]: 6 + number % 3}
        )
    records.commit("Simplify strided convolutions", dict(zip(names, (1, 2, 16), strict=True)))
    for testbed in map(synthetic_testbed, ("cpu", "gpu")):
        records.run(replace(testbed, machine="synthetic-build-host-0042"), tuned=True)
