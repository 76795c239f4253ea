"""Edits to the ops file and to the modules beside it."""

import pytest

from tests.calls.team import FORKING_OPS, SLOW_SUMS, SUMS

KERNEL = "src/kern/sums.py"
SLOPPY = SUMS.replace("(1)", "(1) * 1.05")


@pytest.mark.parametrize(
    ("file", "reading"),
    [
        ("bounds.py", "from bounds import RTOL"),
        ("src/kern/bounds.py", "from kern.bounds import RTOL"),
        ("conf/rtol.txt", "exec(open(__file__.replace('ops.py', 'conf/') + 'rtol.txt').read())"),
    ],
)
def test_a_request_cannot_loosen_the_tolerance_of_its_own_kernel(new_lab, file, reading):
    ops = f"{reading}\n{FORKING_OPS}".replace("call=", "rtol=RTOL, call=")
    lab = new_lab({"ops.py": ops, file: "RTOL = 0.001"})
    lab.change("Loosen", {file: "RTOL = 0.25", KERNEL: SLOPPY})
    result = lab("compare", "HEAD^!", "--json")
    assert (result.status, result.rows("verdict")) == (1, [("broken",)])
    assert "rtol of y 0.001 → 0.25" in result.json["notes"][0]


@pytest.mark.parametrize(
    ("old", "new", "error"), [("sums(x)", "sums(x, axis=1)", "TypeError"), (" sums", " total", "ImportError")]
)
def test_a_request_that_changes_a_signature_and_its_call_cannot_hide_a_loss(new_lab, old, new, error):
    lab = new_lab({"ops.py": FORKING_OPS})
    lab.change("Both", {KERNEL: SLOW_SUMS.replace(old, new), "ops.py": FORKING_OPS.replace(old, new)})
    result = lab("compare", "HEAD^!", "--json")
    assert result.status == 2
    assert "cannot run sums at the base" in result.json["doubt"] and error in result.json["doubt"]


def test_a_request_may_bring_a_new_kernel_with_its_op(new_lab):
    lab = new_lab({"ops.py": FORKING_OPS})
    more = FORKING_OPS.partition("\n\n\n")[2].replace("row_sums", "more").replace("kern.sums", "kern.more")
    layers = "name,op,rows,width\nsums,row_sums,8,16\nmore,more,8,16\n"
    lab.change("More", {"ops.py": f"{FORKING_OPS}\n\n{more}", "src/kern/more.py": SUMS, "layers.csv": layers})
    result = lab("compare", "HEAD^!", "--json")
    assert (result.status, result.findings) == (0, [])
    assert "New programs with nothing to be compared with: more." in result.json["notes"]


def test_an_edit_between_two_runs_is_blamed_for_nothing_and_hides_no_loss(new_lab):
    lab = new_lab({"ops.py": FORKING_OPS})
    assert lab("run").status == 0
    slow = lab.change("Slow", {KERNEL: SLOW_SUMS})
    lab.change("Other values", {"ops.py": FORKING_OPS.replace("rand(", "randn(")})
    result = lab("run", "--json")
    assert (result.status, result.rows("commit", "verdict")) == (1, [(slow, "regressed")])
    assert [event["kind"] for event in result.json["events"]] == ["problem"]
