"""What an edit to the ops file does to the nightly's verdicts."""

import shutil

import pytest

from tests.edits.changes import (
    ADD_ONE,
    DEFAULT,
    FLATTEN,
    LOOSEN,
    RENAME,
    RENAME_IN_KERNEL,
    SEED,
    TIGHTEN,
    blamed,
    events,
    notes,
)
from tests.faults.test_webhook import server  # noqa: F401


def night(team, *options):
    result = team("run", "--json", *options)
    assert blamed(result) == blamed(team("report", "--json"))
    return result


def edit(team, change):
    team.change(*change)
    return team.commit("Edit the op")


def change_op_and_kernel(team, how):
    if how == "values":
        team.change(*ADD_ONE)
        return team.set_params(bias=1)
    team.change(*RENAME)
    team.change(*RENAME_IN_KERNEL)
    return team.commit()


either = pytest.mark.parametrize("how", ["values", "arrays"])


def test_a_comment_or_a_count_of_operations_restarts_nothing(team, device):
    slow = team.set_params(cost=200)
    night(team)
    device.paired.clear()
    team.change("import numpy", "# A comment.\nimport numpy")
    edit(team, ("rtol=1e-3", "rtol=1e-3, operations=1000"))
    result = night(team)
    assert (blamed(result), device.paired, events(result)) == ({(slow, "regressed", "open")}, [], [])
    assert result.json["throughput"][0]["unit"] == "GFLOP/s"


@pytest.mark.parametrize("change", [SEED, DEFAULT, FLATTEN], ids=["seed", "default", "arrays"])
def test_an_open_loss_is_paired_again_and_an_acceptance_holds(team, device, change):
    accepted, slow = team.set_params(cost=150), team.set_params(cost=300)
    night(team)
    team("accept", accepted, "--why", "intended")
    device.paired.clear()
    edit(team, change)
    result = night(team)
    assert blamed(result) == {(accepted, "regressed", "accepted"), (slow, "regressed", "open")}
    assert {150, 300} in device.paired
    assert "Left the suite" not in notes(result) and len(events(result)) == 1
    team.set_params(cost=150)
    assert night(team).status == 0


@pytest.mark.parametrize("change", [DEFAULT, FLATTEN], ids=["default", "arrays"])
def test_a_loss_that_only_the_new_problem_shows_is_an_event(team, device, change):
    team.set_params(cost=101)
    night(team)
    edit(team, change)
    device.slowdown = lambda layer, params: 3 if params["cost"] > 100 else 1
    result = night(team)
    assert (result.status, blamed(result)) == (0, set())
    assert "since its problem changed, norm on cpu takes 3.0" in events(result)[-1]
    slow = team.set_params(cost=150)
    assert blamed(night(team)) == {(slow, "regressed", "open")}


def test_no_commit_is_blamed_for_what_it_replies_to_a_new_default(team):
    rule = 'params = params | {"cost": 300} if layer["shift"] > 0.6 else params\n    launch = {'
    edit(team, ("launch = {", rule, "heuristics/__main__.py"))
    night(team)
    edit(team, DEFAULT)
    result = night(team)
    assert (result.status, blamed(result), len(events(result))) == (0, set(), 2)


def test_no_commit_is_blamed_for_failing_on_a_field_that_is_gone(team):
    night(team)
    team.change(", shift: float = 0.5", "")
    edit(team, ("np.float32(shift)", "np.float32(0.5)"))
    result = night(team)
    assert (result.status, blamed(result)) == (2, set())
    edit(team, ('layer["shift"]', "0.5", "heuristics/__main__.py"))
    result = night(team)
    assert (result.status, blamed(result)) == (0, set())


@either
@pytest.mark.parametrize("first_run", [False, True], ids=["on record", "first run"])
def test_op_and_kernel_change_together(team, how, first_run):
    team.set_params(cost=99)
    assert first_run or night(team).status == 0
    team.set_params(cost=98)
    change_op_and_kernel(team, how)
    result = night(team)
    assert (result.status, blamed(result)) == (0, set())
    assert "The problem of norm has changed" in notes(result)
    slow, wrong = team.set_params(cost=200), team.set_params(gain=2)
    result = night(team)
    assert blamed(result) == {(slow, "regressed", "open"), (wrong, "broken", "open")}
    assert "has changed" not in notes(result)


@either
def test_an_open_loss_outlasts_the_kernels_that_showed_it(team, how):
    slow = team.set_params(cost=200)
    night(team)
    change_op_and_kernel(team, how)
    result = night(team)
    assert (result.status, blamed(result)) == (2, {(slow, "unmeasured", "open")})
    edit(team, SEED)
    assert blamed(night(team)) == {(slow, "unmeasured", "open")}
    team("accept", slow, "--undecided", "--why", "the old kernel is gone")
    assert team("report").status == 0


@pytest.mark.parametrize(
    ("change", "first_run"),
    [(ADD_ONE, False), (RENAME, False), (ADD_ONE, True)],
    ids=["values", "arrays", "first run"],
)
def test_a_tip_that_fails_the_edited_problem_is_not_clean_and_blames_nobody(team, change, first_run):
    team.set_params(cost=99)
    assert first_run or night(team).status == 0
    edit(team, change)
    team.set_params(cost=98)
    result = night(team)
    assert (result.status, blamed(result)) == (2, set())
    assert any(
        "its problem has changed, and the kernel at the tip fails it" in each
        for each in result.json["outcome"]["doubts"]
    )


def test_a_kernel_that_never_solved_an_unedited_problem_is_broken(team):
    team.params["gain"] = 2
    team.git("checkout", "--orphan", "other")
    first = team.set_params()
    assert blamed(night(team)) == {(first, "broken", "open")}


def test_a_tolerance_decides_afresh_each_way(team):
    rough = team.set_params(gain=1.01)
    assert blamed(night(team)) == {(rough, "broken", "open")}
    edit(team, SEED)
    assert blamed(night(team)) == {(rough, "broken", "open")}
    edit(team, LOOSEN)
    assert night(team).status == 0


def test_a_tighter_tolerance_blames_neither_the_rough_kernel_nor_those_built_on_it(team):
    team.set_params(gain=1.0005)
    assert night(team).status == 0
    edit(team, TIGHTEN)
    team.set_params(cost=99)
    result = night(team)
    assert (result.status, blamed(result)) == (2, set())
    team.set_params(gain=1)
    assert night(team).status == 0


def test_a_layer_that_the_edit_makes_unsupported_is_not_out_of_scope(team):
    team.write("layers.csv", "name,op,rows,width,shift\nnorm,scale_rows,64,256,\nother,scale_rows,8,8,0.1\n")
    edit(team, ('!= "scale_rows"', '!= "scale_rows" or layer["shift"] > 0.6', "heuristics/__main__.py"))
    assert night(team).status == 0
    edit(team, DEFAULT)
    result = night(team)
    assert (result.status, blamed(result)) == (2, set())


def test_a_suite_on_record_whose_op_has_changed_gets_no_fault(team):
    team.write("other.csv", "name,op,rows,width\nsmall,scale_rows,8,8\n")
    wrong = team.set_params(gain=2)
    before = set(night(team, "--suite", "other.csv").rows("layer", "commit", "reason"))
    edit(team, SEED)
    team.set_params(gain=1)
    result = night(team)
    assert {row for row in result.rows("layer", "commit", "reason") if row[0] == "small"} == before
    assert {row[1] for row in before} == {wrong}
    assert "since it was last run" not in result.out


def test_an_op_that_raises_blames_nobody_and_leaves_the_records_whole(team):
    slow = team.set_params(cost=101)
    night(team)
    edit(team, ("    random =", "    1 / 0\n    random ="))
    for command in (["run"], ["compare", f"{slow}^", slow], ["bisect", team.first, "HEAD"]):
        result = team(*command)
        assert result.status == 2 and "ops.py, line 7: scale_rows raised ZeroDivisionError" in result.err
    assert blamed(team("report", "--json")) == set()
    edit(team, ("    1 / 0\n", ""))
    result = night(team)
    assert (result.status, events(result)) == (0, [])


def test_the_webhook_tells_of_a_loss_once_across_an_edit(team, server):  # noqa: F811
    team.set_params("Slow down", cost=200)
    night(team)
    edit(team, DEFAULT)
    assert night(team).status == 1
    [message] = server.messages
    assert "Slow down" in message and "norm" in message


def test_what_the_tuner_found_holds_for_one_problem(team):
    team.write("tilewatch.toml", 'suite = "layers.csv"\nops = "ops.py"\n[tune]\ncost = [50, 100]\n')
    team.commit()
    assert team("tune").status == 0
    assert len(night(team).json["headroom"]) == 1
    edit(team, SEED)
    assert night(team).json["headroom"] == []


def test_report_needs_neither_the_ops_file_nor_git(team):
    slow = team.set_params(cost=200)
    night(team)
    edit(team, SEED)
    expected = night(team)
    (team.root / "ops.py").unlink()
    shutil.rmtree(team.root / ".git")
    result = team("report", "--json")
    assert result.findings == expected.findings
    assert [(each["commit"], each["cause"][0]) for each in result.findings] == [(slow, "cost")]
