"""A team's Python may be older than tilewatch's own."""

import sys

import pytest

from tests.calls.environments import python_with
from tests.calls.team import FORKING_OPS, SUMS
from tests.tools import DOES_NOT_APPLY

MATMUL = "\n\ndef matmul(layer, a, b):\n    return lambda: a @ b\n\n\nrms_norm = matmul\n"
LAYERS = "name,op,rows,width,dtype,m,n,k\nsums,row_sums,8,16,,,,\nproduct,matmul,,,f32,8,8,8\n"
LAYERS += "narrow,rms_norm,2,8,bf16,,,\n"


@pytest.mark.installs_projects
@pytest.mark.skipif(sys.platform != "linux", reason=f"{DOES_NOT_APPLY}: packages are installed for Linux")
def test_calls_run_on_python_3_10_with_numpy_1(new_lab):
    files = {"ops.py": FORKING_OPS + MATMUL, "layers.csv": LAYERS}
    lab = new_lab(files, interpreter=python_with("numpy<2", release="3.10"))
    lab.change("Rename", {"src/kern/sums.py": SUMS.replace("sums", "total")})
    lab.change("Slip", {"src/kern/sums.py": SUMS.replace("x.sum", "x.max")})
    result = lab("run", "--json")
    assert result.status == 1, result.out
    reasons = sorted(each["reason"].partition(":")[0] for each in result.findings)
    assert reasons == ["no longer supported", "ops.py, line 13", "wrong output"]
    assert "gets bfloat16 arrays; install ml_dtypes" in result.out
    assert [each["layer"] for each in result.json["throughput"] if each["seconds"]] == ["product"]
