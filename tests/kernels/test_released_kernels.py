"""Stored times stay comparable only while a released config keeps its kernel, launch and data."""

from dataclasses import replace

import pytest

from tests.kernels.preprocessor import PINNED, fingerprint, pinned_cases
from tilewatch.store.evidence_files import read_store

ADVICE = (
    "A released config's kernel changed. Put the change behind a new config field. If it cannot move any "
    "time, or model/version.py has a new version, pin it again: python -m tests.kernels.preprocessor"
)
STORES = [folder for folder in sorted(PINNED.parent.glob("format-*")) if folder.name != "format-1"]


@pytest.mark.parametrize("folder", STORES, ids=lambda folder: folder.name)
def test_only_a_new_version_of_the_kernels_restarts_a_stored_series(folder):
    stored = read_store(folder / "evidence")[0]
    last = max(stored.timings, key=lambda timing: timing.at).testbed
    assert stored.testbeds[last].id == last, "The same testbed has another id. Every series would restart."
    assert replace(stored.testbeds[last], kernels="another").id != last


@pytest.mark.parametrize("case", pinned_cases())
def test_a_released_config_keeps_its_kernel(case):
    assert fingerprint(case) == case["is"], ADVICE
