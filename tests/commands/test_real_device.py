"""The main journey as a user runs it, on OpenCL. The slowdown is several-fold, far above any noise."""

import sys

from tests.lab import SLOW


def test_run_compare_and_both_bisects_name_the_same_commit(lab):
    lab.commit("Docs")
    bad = lab.choose(c=SLOW)
    lab.commit("More docs")
    expected = [(bad, "c", "regressed", "open")]
    for arguments in (["run"], ["bisect", lab.first, "HEAD"], ["compare", f"{bad}^!"]):
        result = lab.spawn(*arguments, "--json")
        assert (result.status, result.rows("commit", "layer", "verdict", "status")) == (1, expected), (
            result.err
        )
    assert "GFLOP/s" in lab.spawn("report", bad).out

    lab.git("bisect", "start", "HEAD", lab.first)
    log = lab.git(
        "bisect", "run", sys.executable, "-P", "-m", "tilewatch", "compare", lab.first, "--git-bisect"
    )
    assert f"{bad} is the first bad commit" in log
