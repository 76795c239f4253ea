"""A repository that the first release's `init` set up."""

import re

import pytest

from tests.asv_tool import asv, cells
from tests.lab import SLOW

pytestmark = pytest.mark.usefixtures("fake")

FIRST_RELEASE = {
    "layers.py": """\
import math

from tilewatch.workflows.stock_asv.session import Session
from tilewatch.workflows.stock_asv.suite import current_suite

unit = "seconds"
param_names = ["case"]
params = [list(current_suite().cases)]
version = current_suite().kernels


def track_time(case: str) -> dict[str, object] | float:
    samples = Session.current().samples(case)
    return {"samples": samples, "number": 1} if samples else math.nan
""",
    "plugin.py": 'from tilewatch.workflows.stock_asv.plugin import setup\n\n__all__ = ["setup"]\n',
}


def write_suite(lab, folder, *replacements):
    for name, text in FIRST_RELEASE.items():
        for old, new in replacements:
            text = text.replace(old, new)
        lab.write(f"{folder}/{name}", text)


def warnings(lab):
    done = lab("doctor", "--json")
    assert done.status == 0
    return [check["detail"] for check in done.json["checks"] if check["status"] == "warning"]


def test_a_run_goes_on(lab):
    lab("init")
    write_suite(lab, "benchmarks")
    slow = lab.choose(a=SLOW)
    done = lab("run", "--json")
    assert (done.status, done.rows("commit", "verdict")) == (1, [(slow, "regressed")])
    assert all(cell.result > 0 for cell in cells(lab.root, slow).values())


@pytest.mark.parametrize("folder", ["benchmarks", "tilewatch_benchmarks"])
def test_doctor_names_the_files_that_are_left_to_mend(lab, folder):
    write_suite(lab, folder)
    [warning] = warnings(lab)
    assert f"In {folder}/layers.py, {folder}/plugin.py, replace" in warning
    write_suite(lab, folder, ("tilewatch.workflows.", "tilewatch."))
    [warning] = warnings(lab)
    assert f"In {folder}/layers.py, replace" in warning


def test_stock_asv_measures_after_the_step_that_doctor_names(lab):
    lab("init")
    lab.layers({"a": 64})
    write_suite(lab, "benchmarks")
    [warning] = warnings(lab)
    write_suite(lab, "benchmarks", *re.findall(r"`(\S+)` by `(\S+)`", warning))
    commit = lab.commit()
    assert warnings(lab) == []
    measured = asv(lab.root, "run", "--quick", "HEAD^!", TILEWATCH_DEVICE="cpu")
    assert measured.returncode == 0, measured.stdout
    [cell] = cells(lab.root, commit).values()
    assert cell.result > 0
