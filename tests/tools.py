"""Programs that only some tests need. Without one they skip, which `--no-skips` counts as a failure."""

import shutil

import pytest

# Starts the reason of a skip that no installation could prevent.
DOES_NOT_APPLY = "does not apply"


def need(program):
    if not (found := shutil.which(program)):
        pytest.skip(f"{program} is not installed")
    return found
