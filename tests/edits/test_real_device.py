"""A team's op through the nightly, an edit and the gate, on real OpenCL."""

from tests.edits.changes import LOOSEN, SEED, blamed
from tests.programs.ops_team import OpsLab


def test_a_loss_outlasts_an_edit_and_a_looser_tolerance_passes_no_rough_kernel(tmp_path):
    lab = OpsLab(tmp_path / "team")
    lab.write("layers.csv", "name,op,rows,width,network,count\nnorm,scale_rows,64,256,net,3\n")
    lab.commit()
    slow = lab.set_params("Write one at a time", span=1, spare=2)
    assert lab("run").status == 1
    lab.replace("Other values", "ops.py", *SEED)
    result = lab("run", "--json")
    assert blamed(result) == {(slow, "regressed", "open")}
    assert result.findings[0]["cause"] == ["span", "spare"]
    assert [(each["network"], each["time_ratio"] > 1) for each in result.json["networks"]] == [("net", True)]
    lab.replace("Loosen", "ops.py", *LOOSEN)
    rough = lab.replace("Round more", "heuristics/kernel.cl", "x[row + i] / sum", "1.01f * x[row + i] / sum")
    assert blamed(lab("compare", "HEAD~2", "HEAD", "--json")) == {(rough, "broken", "open")}
