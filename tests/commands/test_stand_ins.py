"""Which of an imported layer and its stand-ins is timed, as the heuristics gain and lose what it needs."""

import onnx
import pytest

from tests.in_process import answer_heuristics_here
from tests.lab import FAST, SLOW, Lab
from tilewatch.workloads.op_functions import signature_of
from tilewatch.workloads.op_layer import Signatures
from tilewatch.workloads.suites import load_suite

SIGNED, UNSIGNED = "matmul i8 1x m8 n8 k64", "matmul i8 1x m8 n8 k64 ua"
DENSE, FUSED = "matmul f32 1x m4 n8 k16", "fused_matmul k=16 m=4 n=8"

SIGNED_SUITE = "name,op,dtype,network,m,n,k\nup,matmul,i8,net,8,8,64\n"
UNSIGNED_SUITE = f"name,op,dtype,network,m,n,k,unsigned_a,stand_in\nup,matmul,i8,net,8,8,64,true,{SIGNED}\n"
CONFIG_RULE = """\
import json, sys

features, signed, unsigned = {!r}, {!r}, {!r}
for line in sys.stdin:
    request = json.loads(line)
    config = dict(unsigned if request["layer"].get("unsigned_a") else signed)
    print(json.dumps({{"features": features}} if "ask" in request else {{"config": config}}))
"""


def teach(lab, *, knows, signed=FAST, unsigned=FAST):
    lab.write("heuristics/__main__.py", CONFIG_RULE.format(["unsigned_a"] * knows, signed, unsigned))
    return lab.commit()


def timed(result):
    """Each layer at the tip, and whether it is a stand-in."""
    return sorted((row["layer"], "stands in" in (row["differs"] or "")) for row in result.json["throughput"])


def open_findings(result):
    rows = result.rows("commit", "shape", "verdict", "status")
    return [row[:3] for row in rows if row[2] in ("regressed", "broken") and row[3] == "open"]


@pytest.fixture
def team(lab, heuristics_here):
    lab.write("layers.csv", UNSIGNED_SUITE)
    lab.commit()
    return lab


def test_an_open_regression_survives_the_upgrade_and_then_the_feature(team):
    team.write("layers.csv", SIGNED_SUITE)
    culprit = teach(team, knows=False, signed=SLOW)
    loss = [(culprit, SIGNED, "regressed")]
    assert open_findings(team("run", "--json")) == loss

    team.write("layers.csv", UNSIGNED_SUITE)
    result = team("run", "--json")
    assert (result.status, open_findings(result), timed(result)) == (1, loss, [("up", True)])
    assert open_findings(team("report", "--suite=layers.csv", "--json")) == loss
    shown = " ".join(team("report").out.split())
    assert "up (stand-in)" in shown and "it stands in for unsigned operands (1)" in shown

    teach(team, knows=True, signed=SLOW)
    for _ in range(2):
        result = team("run", "--json")
        assert (open_findings(result), timed(result)) == (loss, [("up", False), ("up", True)])

    assert team("accept", culprit, "--why=The model is unsigned").status == 0
    result = team("run", "--json")
    assert (result.status, timed(result)) == (0, [("up", False)])


def test_a_loss_in_types_that_the_model_lacks_is_no_finding(team):
    teach(team, knows=True)
    teach(team, knows=True, signed=SLOW)
    for command in (("run",), ("compare", "HEAD~", "HEAD"), ("bisect", "HEAD~", "HEAD")):
        result = team(*command, "--json")
        assert (result.status, result.findings, "Not exactly" in result.out) == (0, [], False)
    assert team("diff", "HEAD~", "HEAD", "--json").json["changes"] == []
    culprit = teach(team, knows=True, signed=SLOW, unsigned=SLOW)
    assert open_findings(team("run", "--json")) == [(culprit, UNSIGNED, "regressed")]


def test_the_commit_that_brings_the_feature_hides_no_loss_of_the_stand_in(team):
    team("run")
    loss = [(teach(team, knows=True, signed=SLOW), SIGNED, "regressed")]
    gate = team("compare", "HEAD~", "HEAD", "--json")
    assert open_findings(gate) == open_findings(team("run", "--json")) == loss
    assert [each["network"] for each in gate.json["networks"]] == ["net (superseded)"]


@pytest.mark.parametrize(
    "how", [{"knows": False}, {"knows": True, "unsigned": None}], ids=["drops", "crashes"]
)
def test_no_stand_in_covers_up_for_lost_support(team, how):
    teach(team, knows=True)
    assert team("run").status == 0
    culprit = teach(team, **how)
    for command in (("compare", "HEAD~", "HEAD"), ("run",), ("run",)):
        result = team(*command, "--json")
        assert (result.status, [row[::2] for row in open_findings(result)]) == (1, [(culprit, "broken")])


def test_a_command_that_fails_on_everything_changes_no_layer(team):
    team("run")
    team.replace("Break", "heuristics/__main__.py", "import json", "import jason")
    result = team("run", "--json")
    assert (result.status, timed(result)) == (1, [("up", True)])


def test_a_name_selects_whichever_is_timed(team):
    team.write("layers.csv", UNSIGNED_SUITE.replace(SIGNED, f"signed: {SIGNED}"))
    assert timed(team("run", "--layer=up", "--json")) == [("up.signed", True)]
    assert "does not name" in team("explain", "up").out
    assert "it stands in for unsigned operands" in team("explain", "up.signed").out
    teach(team, knows=True)
    assert team("run").status == 0
    assert team("explain", "up", "--json").json["unsupported"] is None
    teach(team, knows=True, unsigned=SLOW)
    assert team("compare", "HEAD~", "HEAD", "--layer=up.signed").status == 1


CACHED = """\
<ir_version: 10, opset_import: ["": 19, "com.microsoft": 1]>
net (float[1,1,48] qkv, float[1,1,64,16] keys, float[1,1,64,16] values) => ()
<int32[1] last = {3}, int32 total = {4}> {
    [attend] y = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>(
        qkv, "", "", keys, values, last, total)
}
"""


@pytest.mark.parametrize("was_tracked", [True, False])
def test_an_overcounted_cache_goes_on_only_where_it_has_a_series(team, was_tracked):
    if was_tracked:
        team.write("layers.csv", "op,dtype,m,n,k,activation_b\nmatmul,f32,1,16,65,true")
        assert team("run").status == 0
    onnx.save(onnx.parser.parse_model(CACHED), team.root / "net.onnx")
    team.write("tilewatch.toml", 'suite = "net.onnx"')
    teach(team, knows=False)
    team("run")
    teach(team, knows=False, signed=SLOW)
    shapes = {shape for _, shape, _ in open_findings(team("run", "--json"))}
    # The scores need transpose_b, which this rule lacks.
    assert shapes == {"matmul f32 1x m1 n16 k4", *["matmul f32 1x m1 n16 k65"] * was_tracked}
    assert (
        "tilewatch layers net.onnx -o" in team("compare", "HEAD~", "HEAD", "--probe=1", "--probe-pool=8").out
    )


def test_a_teams_op_of_the_same_name_serves_only_if_it_reads_the_row_alike(tmp_path):
    onnx.save(onnx.parser.parse_model(CACHED), tmp_path / "net.onnx")

    def attention(queries: int, heads: int, head_size: int, past: int, spare: int, dtype: str = "f32"): ...
    def in_bf16(queries: int, heads: int, head_size: int, past: int, spare: int, dtype: str = "bf16"): ...
    def another(tokens: int): ...

    for theirs, ops in ((attention, ["attention"]), (in_bf16, ["matmul"] * 2), (another, ["matmul"] * 2)):
        signatures = Signatures(
            {"attention": signature_of("attention", theirs, "ops.py")}.copy, may_shadow=True
        )
        assert [layer.op for layer in load_suite("net.onnx", tmp_path, signatures)] == ops


RUNNER_SETTINGS = """\
suite = "layers.csv"
[runner]
command = ["{python}", "runtime/run.py"]
paths = ["runtime"]
"""
# By a clock of its own, it takes as long as its spec says.
RUNNER = """\
import numpy as np
from tilewatch.serving import serve

def load(layer, program, x, w, bias=None):
    use = lambda: x @ w if bias is None else np.maximum(x @ w.T + bias, 0)
    use.seconds = 1e-4 * program["spec"]["cost"]
    return use

serve({"name": "Abacus", "kind": "cpu", "driver": "1"}, load, lambda use, _: use.seconds)
"""
PROGRAM_RULE = """\
import json, sys

for line in sys.stdin:
    request = json.loads(line)
    op = request["layer"]["op"]
    costing = lambda cost: {{"program": {{"spec": {{"cost": cost}}}}}}
    print(json.dumps({}))
"""
DECLINE = '{"unsupported": "no kernel"}'
LACKS_THE_OP = {
    "declines": f'costing(1) if op == "matmul" else {DECLINE}',
    "crashes": '{"matmul": costing(1)}[op]',
    "never looks at the op": "costing(1)",
    "looks for a word in the op": f'costing(1) if "matmul" in op else {DECLINE}',
    "gives a config": 'costing(1) if op == "matmul" else {"config": {}}',
}
HAS_THE_OP = {
    "declines others": f'costing(1) if op in ("matmul", "fused_matmul") else {DECLINE}',
    "crashes on others": '{"matmul": costing(1), "fused_matmul": costing(1)}[op]',
    "says so": '{"features": ["any_op"]} if "ask" in request else costing(1)',
}


@pytest.fixture
def abacus(tmp_path, worker_here, monkeypatch):
    answer_heuristics_here(monkeypatch, lambda source: True)
    lab = Lab(tmp_path / "repo")
    lab.write("tilewatch.toml", RUNNER_SETTINGS)
    lab.write("runtime/run.py", RUNNER)
    lab.write("layers.csv", f"name,op,m,n,k,stand_in\nup,fused_matmul,4,8,16,{DENSE}\n")
    return lab


def reply_with(lab, expression):
    lab.write("heuristics/__main__.py", PROGRAM_RULE.format(expression))
    return lab.commit()


def test_heuristics_need_not_have_heard_of_an_op(abacus):
    for case, expression in (LACKS_THE_OP | HAS_THE_OP).items():
        reply_with(abacus, expression)
        shown = abacus("explain", "up", "--json").json
        assert (case, shown["shape"]) == (case, DENSE if case in LACKS_THE_OP else FUSED)


def test_commits_from_before_an_op_are_not_broken_by_it(abacus):
    reply_with(abacus, LACKS_THE_OP["crashes"])
    abacus.git("reset", "--soft", abacus.first)
    abacus.git("commit", "--amend", "--no-edit")
    reply_with(abacus, HAS_THE_OP["crashes on others"])
    culprit = reply_with(abacus, '{"matmul": costing(1), "fused_matmul": costing(2)}[op]')
    result = abacus("run", "--json")
    assert result.rows("commit", "shape", "verdict") == [(culprit, FUSED, "regressed")]


def test_a_layer_that_has_no_stand_in_waits_for_its_op(abacus):
    abacus.write("layers.csv", "name,op,rows,width,stand_in\nnorm,rms_norm,4,8,nothing\n")
    reply_with(abacus, LACKS_THE_OP["crashes"])
    result = abacus("run")
    assert (result.status, "the heuristics lack rms_norm" in result.err) == (2, True)
    abacus.write(
        "layers.csv",
        "name,op,rows,width,stand_in,dtype,m,n,k\nnorm,rms_norm,4,8,nothing\nup,matmul,,,,f32,4,8,16",
    )
    abacus.commit()
    for command in (("run", "HEAD^!"), ("report",), ("compare", "HEAD~", "HEAD"), ("doctor",)):
        assert "Not timed: the model's rms_norm" in abacus(*command).out
