"""examples/ggml, on two releases between which ggml fixed an overrun and began to split k."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab import Lab
from tilewatch.device.opencl.pocl_install import pocl_folder

pytestmark = pytest.mark.installs_projects

EXAMPLE = Path(__file__).parents[2] / "examples/ggml"
# 576 rows of Q4_0 fill four and a half workgroups.
LAYERS = """\
name,op,m,n,k
decode.q4_0,mul_mat_q4_0,576,1,512
decode.q8_0,mul_mat_q8_0,512,1,512
prefill.q4_0,mul_mat_q4_0,72,40,96
prefill.q8_0,mul_mat_q8_0,72,40,96
"""


@pytest.fixture(scope="module")
def conda_pocl():
    """The wheel's PoCL has no subgroups. conda-forge's has, and lies beside its `pocld`."""
    server = shutil.which("pocld", path=pocl_folder() / "bin") or shutil.which("pocld")
    if not server:
        pytest.skip("it needs the PoCL that `tilewatch doctor --install-pocl` installs")
    return {"OCL_ICD_FILENAMES": str(Path(server).parents[1] / "lib/libpocl.so.2")}


@pytest.fixture(scope="module")
def releases(tmp_path_factory, conda_pocl):
    lab = Lab(tmp_path_factory.mktemp("ggml") / "repo")
    lab.git("rm", "-r", ".")
    lab.git("commit", "--amend", "--allow-empty", "--no-edit")
    lab.git("config", "user.name", "t")
    lab.git("config", "user.email", "t@t")
    shutil.copytree(EXAMPLE, lab.root, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    lab.write("layers.csv", LAYERS)
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    environment = os.environ | {"PATH": path, "GIT_CONFIG_GLOBAL": os.devnull}
    subprocess.run(["./commit-releases.sh", "0.3.34", "0.3.36"], cwd=lab.root, env=environment, check=True)
    return lab


@pytest.fixture
def lab(releases, tmp_path):
    return releases.copy(tmp_path / "repo")


@pytest.fixture
def tilewatch(lab, conda_pocl):
    def spawn(*arguments):
        # The wheel's device is named "pthread-".
        result = lab.spawn(*arguments, "--device=cpu-", "--json", env=conda_pocl)
        print(result.out, result.err)  # shown if the test fails
        return result

    return spawn


def test_both_releases_are_timed_and_the_split_is_named(tilewatch):
    result = tilewatch(
        "compare", "0.3.34", "0.3.36", "--layer=*.q8_0", "--layer=prefill.q4_0", "--threshold=90%"
    )
    # A time needs the right output on both sides. How the two compare depends on the processor.
    timed = {finding["layer"]: finding for finding in result.findings if finding["time_ratio"]}
    assert timed.keys() == {"decode.q8_0", "prefill.q4_0", "prefill.q8_0"}
    assert [timed["decode.q8_0"][side]["params"]["k_slices"] for side in ("before", "after")] == [1, 8]


def test_going_back_to_the_release_that_overran_its_output_is_broken(tilewatch):
    result = tilewatch("compare", "0.3.36", "0.3.34", "--layer=decode.q4_0")
    assert (result.status, result.rows("layer", "verdict")) == (1, [("decode.q4_0", "broken")])
    assert "wrote outside" in result.findings[0]["reason"]


def test_kernels_that_always_read_the_first_scale_are_broken(lab, tilewatch):
    for file, right, wrong in (
        ("kernels/mul_mm_q8_0_f32_l4_lm.cl", "src0_d[ib]", "src0_d[0]"),
        ("kernels/gemv_noshuffle_q8_0_f32.cl", "src0_d[gid + k * LINE_STRIDE_A]", "src0_d[gid]"),
    ):
        lab.write(file, (lab.root / file).read_text("utf-8").replace(right, wrong))
    result = tilewatch("compare", "HEAD")
    assert result.status == 1
    assert result.rows("layer", "verdict") == [("decode.q8_0", "broken"), ("prefill.q8_0", "broken")]
    assert all("outputs are wrong" in finding["reason"] for finding in result.findings)
