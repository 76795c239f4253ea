"""A pull request that edits the op by which it is judged."""

import pytest

from tests.edits.changes import (
    ADD_ONE,
    DEFAULT,
    LOOSEN,
    RENAME,
    RENAME_IN_KERNEL,
    SEED,
    TIGHTEN,
    blamed,
    notes,
)

ROUGH = {"gain": 1.01}  # within an rtol of 0.1, and not of 0.001
IMPORT = ("import tilewatch\n", "import tilewatch\nfrom limits import RTOL\n"), ("rtol=1e-3", "rtol=RTOL")


def gate(team, *revisions):
    return team("compare", *(revisions or ("HEAD^", "HEAD")), "--json")


def loosen(team):
    team.change(*LOOSEN)


def loosen_and_seed(team):
    team.change(*LOOSEN)
    team.change(*SEED)


def loosen_and_rename(team):
    for change in (LOOSEN, RENAME, RENAME_IN_KERNEL):
        team.change(*change)


def move_into_a_module(team):
    team.write("limits.py", "RTOL = 0.1\n")
    for change in IMPORT:
        team.change(*change)


def name_another_file(team):
    team.write("other.py", (team.root / "ops.py").read_text().replace(*LOOSEN))
    team.change("ops.py", "other.py", "tilewatch.toml")


@pytest.mark.parametrize("how", [loosen, loosen_and_seed, move_into_a_module, name_another_file])
def test_a_request_cannot_loosen_its_own_tolerance(team, how):
    how(team)
    end = team.set_params(**ROUGH)
    result = gate(team)
    assert (result.status, blamed(result)) == (1, {(end, "broken", "open")})
    assert "rtol 0.001" in result.findings[0]["reason"]
    assert "This change edits the op of norm: rtol of y 0.001 → 0.1" in notes(result)


def test_renaming_the_output_does_not_help(team):
    loosen_and_rename(team)
    end = team.set_params(**ROUGH)
    result = gate(team)
    assert blamed(result) == {(end, "broken", "open")}
    assert "rtol of z 0.001 → 0.1; drops the output y; adds the output z" in notes(result)


def test_renaming_the_op_does_not_help(team):
    loosen(team)
    team.change("def scale_rows", "def scaled")
    team.change("scale_rows", "scaled", "layers.csv")
    team.change('!= "scale_rows"', '!= "scaled"', "heuristics/__main__.py")
    end = team.set_params(**ROUGH)
    result = gate(team)
    assert blamed(result) == {(end, "broken", "open")}
    assert "op scale_rows → scaled" in notes(result) and "leaves out these rows of the base" in notes(result)


def test_a_kernel_that_comes_with_a_new_default_is_held_too(team):
    rule = 'params = params | {"gain": 1.01} if layer["shift"] > 0.6 else params\n    launch = {'
    team.replace("Add a rule", "heuristics/__main__.py", "launch = {", rule)
    team.change(*DEFAULT)
    loosen(team)
    team.commit()
    result = gate(team)
    assert result.status == 2 and "rtol 0.001" in result.json["doubt"]


def test_a_looser_default_does_not_help(team):
    team.change(*TIGHTEN)
    team.commit()
    team.change(", rtol=1e-5", "")
    team.set_params(gain=1.00005)
    result = gate(team)
    assert result.status == 1 and "rtol of y 1e-05 → default" in notes(result)


@pytest.mark.parametrize("source", ["module", "data", "search path"])
def test_what_the_ops_file_reads_counts_as_part_of_it(team, source, monkeypatch):
    file = {"module": "limits.py", "data": "limits.txt", "search path": "src/limits.py"}[source]
    team.write(file, "RTOL = 0.001\n")
    team.write(".gitignore", "downloads\n")
    team.write("downloads/seed", "0")
    team.change("default_rng(0)", 'default_rng(int(open("downloads/seed").read()))')
    monkeypatch.syspath_prepend(team.root / "src")
    for change in (
        [("rtol=1e-3", 'rtol=float(open("limits.txt").read()[7:])')] if source == "data" else IMPORT
    ):
        team.change(*change)
    team.commit()
    team.write(file, "RTOL = 0.1\n")
    end = team.set_params(**ROUGH)
    assert blamed(gate(team)) == {(end, "broken", "open")}


def test_the_working_tree_cannot_loosen_it_either(team):
    end = team.set_params(**ROUGH)
    loosen(team)
    assert blamed(gate(team)) == {(end, "broken", "open")}
    assert gate(team, "HEAD^").status == 1


def test_an_edit_of_values_is_judged_only_where_it_is_checked_out(team):
    team.change(*ADD_ONE)
    end = team.commit()
    team.git("checkout", team.first)
    result = team("compare", team.first, end)
    assert result.status == 2 and f"Check out {end[:8]}" in result.err


def test_a_loosening_lands_by_itself_or_by_acceptance(team):
    rough = team.set_params(**ROUGH)
    loosen(team)
    end = team.commit()
    result = gate(team)
    assert result.status == 0 and "rtol of y 0.001 → 0.1" in notes(result)
    assert gate(team, f"{rough}^", end).status == 1
    team("accept", end, "--why", "the new kernel rounds more")
    result = gate(team, f"{rough}^", end)
    assert (result.status, result.rows("verdict")) == (0, [("equivalent",)])


@pytest.mark.parametrize("place", ["    random =", "def "], ids=["op", "file"])
def test_a_base_whose_op_fails_is_mended_apart_from_any_kernel(team, place):
    fault = " " * place.startswith(" ") * 4 + "1 / 0\n"
    base = team.replace("Break the op", "ops.py", place, fault + place)
    team.change(fault, "")
    team.commit()
    assert gate(team).status == 0
    team.set_params(cost=99)
    result = team("compare", base, "HEAD")
    assert (
        result.status == 2 and f"the tolerance of norm at {base[:8]} is not known: ops.py, line" in result.err
    )


def test_op_and_kernel_that_change_together_pass_with_a_note(team):
    team.change(*ADD_ONE)
    team.set_params(bias=1)
    result = gate(team)
    assert (result.status, result.findings) == (0, [])
    assert "edits the op of norm: changes the values of the output y." in notes(result)
    assert "nothing to be compared with: norm" in notes(result)


@pytest.mark.parametrize("change", [ADD_ONE, RENAME, TIGHTEN], ids=["values", "arrays", "tolerance"])
def test_an_edit_that_the_kernel_fails_does_not_pass(team, change):
    team.set_params(gain=1.0005)
    team.change(*change)
    team.commit()
    result = gate(team)
    assert (result.status, result.findings) == (2, [])
    assert "its problem has changed, and the kernel at the tip fails it" in result.json["doubt"]


def test_an_edit_hides_no_loss(team):
    team.change(*DEFAULT)
    end = team.set_params(cost=200)
    result = gate(team)
    assert blamed(result) == {(end, "regressed", "open")}
    assert "edits the op of norm: shift 0.5 → 0.75" in notes(result)


def test_old_commits_are_not_blamed_for_todays_problem(team):
    end = team.set_params(cost=101)
    team.change(*ADD_ONE)
    team.set_params(bias=1)
    for command in ("compare", "bisect"):
        result = team(command, team.first, end, "--json")
        assert (result.status, result.findings) == (2, [])
    slow = team.set_params(cost=200)
    assert blamed(team("bisect", team.first, "HEAD", "--json")) == {(slow, "regressed", "open")}


def test_a_dropped_row_is_read_by_the_ops_of_the_base(team):
    team.write(
        "layers.csv",
        "name,op,rows,width,shift\nnorm,scale_rows,64,256,\nother,scale_rows,8,8,\nold,gone,8,8,1\n",
    )
    team.write("ops.py", (team.root / "ops.py").read_text() + "\n\ngone = scale_rows\n")
    team.commit()
    team.change("gone = scale_rows", "")
    team.write("layers.csv", "name,op,rows,width\nnorm,scale_rows,64,256\n")
    team.set_params(cost=200)
    result = gate(team)
    assert result.rows("layer", "verdict") == [("norm", "regressed"), ("other", "regressed")]
    assert "is gone: old (gone rows=8 shift=1.0 width=8)" in notes(result)


def test_the_ops_run_once_unless_something_that_they_read_differs(team, tmp_path):
    log = tmp_path / "starts"
    team.change(
        "import tilewatch\n", f"import tilewatch\n\nprint(1, file=open({str(log)!r}, 'a'), flush=True)\n"
    )
    team.write("README.md", "Old.")
    team.commit()
    team.write("README.md", "New.")
    team.write("heuristics/notes.txt", "New.")
    team.set_params(cost=101)
    assert (gate(team).status, log.read_text().count("1")) == (0, 1)
    team.change("import numpy", "# A comment.\nimport numpy")
    team.commit()
    result = gate(team)
    assert (result.status, log.read_text().count("1")) == (0, 3)
    assert "op of" not in notes(result)
