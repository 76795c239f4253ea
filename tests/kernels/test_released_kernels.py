"""Stored times stay comparable only while a released config keeps its kernel, launch and data."""

from dataclasses import replace

import pytest

from tests.kernels.preprocessor import PINNED, fingerprint, pinned_cases
from tilewatch.model.version import KERNELS_VERSION
from tilewatch.store.evidence_files import read_store

ADVICE = (
    "A released config's kernel changed. Put the change behind a new config field. If it cannot move any "
    "time, or model/version.py has a new version, pin it again: python -m tests.kernels.preprocessor"
)
# Real records, timed with the pinned kernels. Those of format 1 come from earlier ones.
STORES = [folder for folder in sorted(PINNED.parent.glob("format-*")) if folder.name != "format-1"]


@pytest.mark.parametrize("folder", STORES, ids=lambda folder: folder.name)
def test_the_series_that_each_release_stored_go_on(folder):
    stored = read_store(folder / "evidence")[0]
    last = max(stored.timings, key=lambda timing: timing.at).testbed
    today = replace(stored.testbeds[last], kernels=KERNELS_VERSION)
    assert today.id == last, "Every series would restart. If that is meant, leave this store out of STORES."


@pytest.mark.parametrize("case", pinned_cases())
def test_a_released_config_keeps_its_kernel(case):
    assert fingerprint(case) == case["is"], ADVICE
