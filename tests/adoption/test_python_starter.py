"""`init --python`, and the steps that it prints."""

import shutil

import pytest

from tests.adoption.test_doctor import details
from tests.adoption.test_init import contents
from tests.asv_tool import asv, cells


@pytest.fixture
def bare(lab):
    shutil.rmtree(lab.root / "heuristics")
    for name in ("tilewatch.toml", "layers.csv"):
        (lab.root / name).unlink()
    return lab


def test_the_printed_steps_work_beside_a_teams_own_files(bare):
    bare.write("src/theirs/__init__.py", "raise SystemExit('not the starter')")
    bare.write("ops.py", "raise SystemExit('not the starter')")
    bare.write(".gitignore", "build/")
    before = contents(bare.root)
    assert "BLOCK to 16 in starter_kernels/matmul.py" in bare("init", "--python").out
    assert before.items() <= contents(bare.root).items()
    assert bare("init", "--python", "--json").json["written"] == []
    bare.commit()

    done = bare("doctor")
    assert (done.status, done.out.count("gives the right output")) == (0, 2), done.out
    assert "OpenCL" not in done.out and "warning" not in done.out

    bare.replace("Shrink the tiles", "starter_kernels/matmul.py", "BLOCK = 64", "BLOCK = 16")
    changed = bare("diff", "HEAD~1", "HEAD").out
    assert ("projection" in changed, "odd_sizes" in changed, "norm" in changed) == (True, True, False)
    done = bare("compare", "HEAD~1", "HEAD", "--layer", "odd_sizes", "--json")
    assert (done.status, done.rows("verdict")) == (1, [("regressed",)])


def test_it_keeps_clear_of_files_and_settings_that_are_the_teams(lab):
    lab.write("tilewatch.toml", 'suite = "layers.csv"\n[heuristics]\n')
    lab.write("tilewatch_ops.py", "raise SystemExit('not the starter')")
    before = contents(lab.root)
    notes = lab("init", "--python", "--json").json["notes"]
    assert before.items() <= contents(lab.root).items()
    assert "in place of its heuristics, suite" in notes[0]
    assert lab("init", "--python", "--json").json["written"] == []
    lab.write("tilewatch.toml", "\n".join(notes[1:]))
    done = lab("doctor", "--json")
    assert (done.status, "starter_kernels2/norm.py" in details(done, "ok")) == (0, True)


def test_plain_init_adds_no_heuristics_to_it(bare):
    bare("init", "--python")
    assert bare("init", "--json").json["written"] == []


def test_two_starters_are_refused(bare):
    assert bare("init", "--python", "--kernels").status == 2
    assert not (bare.root / "tilewatch.toml").exists()


def test_stock_asv_and_a_run_fill_the_same_series(bare):
    bare("init", "--python")
    first = bare.commit()
    measured = asv(bare.root, "run", "--quick", "HEAD^!")
    assert measured.returncode == 0, measured.stdout
    second = bare.replace("Reword", "starter_kernels/norm.py", "one step", "a step")
    assert bare("run").status == 0
    by_asv, by_run = cells(bare.root, first), cells(bare.root, second)
    assert len(by_asv) == 3 and by_asv.keys() == by_run.keys()
    assert all(cell.result > 0 for cell in [*by_asv.values(), *by_run.values()])
