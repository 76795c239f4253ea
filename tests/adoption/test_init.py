import json
import shutil
from pathlib import Path

import pytest

from tests.asv_tool import asv, cells
from tilewatch.commands.adoption.init import asv_configuration


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def configuration(lab, name="asv.conf.json"):
    return json.loads((lab.root / name).read_text())


def test_this_repository_has_the_configuration_that_init_writes():
    assert (Path(__file__).parents[2] / "asv.conf.json").read_text() == asv_configuration(
        "heuristics", "main"
    )


def test_an_empty_repository_gets_a_working_starter(lab, fake):
    for name in (".git", "heuristics"):
        shutil.rmtree(lab.root / name)
    (lab.root / "tilewatch.toml").unlink()
    lab.git("init", "--initial-branch=trunk")
    assert "heuristics/__main__.py" in lab("init", "--json").json["written"]
    assert configuration(lab)["branches"] == ["trunk"]
    lab.commit()
    done = lab("run", "--suite", "standard", "--json")
    assert (done.status, done.findings) == (0, [])
    assert all(row["seconds"] for row in done.json["throughput"])
    # What imports bring.
    for shape in ("matmul bf16 m8 n96 k64 ta tb", "conv2d u8u8 9x9x8 f3x3x16 s1x2 d2x1 g2 transposed"):
        assert lab("explain", shape, "--json").json["launches"]


def test_a_second_time_it_writes_nothing(lab):
    lab("init")
    before = contents(lab.root)
    assert lab("init", "--json").json["written"] == []
    assert contents(lab.root) == before


@pytest.mark.parametrize("own", ["heuristics/rules.c", "heuristics.py", "tilewatch.toml"])
def test_no_starter_beside_heuristics_that_exist_or_are_configured(lab, own):
    shutil.rmtree(lab.root / "heuristics")
    lab.write(own, '[heuristics]\npaths = ["src"]\n')
    assert not [name for name in lab("init", "--json").json["written"] if name.startswith("heuristics")]


def test_the_branch_is_the_one_that_outlives_the_adoption(lab):
    lab.git("branch", "--move", "master")
    lab.git("switch", "--create", "adopt")
    lab("init")
    assert configuration(lab)["branches"] == ["master"]


def test_asv_works_beside_a_repositorys_own_suite_and_nothing_is_overwritten(lab):
    lab.write("benchmarks/__init__.py", "raise SystemExit('the wrong suite')")
    lab.write("asv.conf.json", '{"version": 1, // theirs\n "repo": "."}')
    lab.write(".gitignore", "build/")
    lab.write(".asv/results/benchmarks.json", '{"version": 2, "time_theirs": {"name": "time_theirs"}}')
    before = contents(lab.root)

    done = lab("init")

    assert before.items() <= contents(lab.root).items()
    assert "--config asv.tilewatch.json" in done.out
    commit = lab.commit()
    measured = asv(lab.root, "run", "--config", "asv.tilewatch.json", TILEWATCH_DEVICE="cpu")
    assert measured.returncode == 0, measured.stdout
    assert all(cell.result > 0 for cell in cells(lab.root, commit).values())
    assert {"time_theirs", "layers.track_time"} <= configuration(lab, ".asv/results/benchmarks.json").keys()
    assert lab.git("status", "--porcelain", "--", ":!.asv") == ""


def test_a_dangling_link_is_not_written_through(lab, tmp_path):
    (lab.root / ".gitignore").symlink_to(tmp_path / "elsewhere")
    assert ".gitignore" in lab("init", "--json").json["left"]
    assert not (tmp_path / "elsewhere").exists()


def test_a_kernel_starter_that_the_team_has_made_its_own_gets_no_file_back(lab):
    (lab.root / "tilewatch.toml").unlink()
    lab("init", "--kernels")
    for name in ("ops.py", "add_norm.cl"):
        (lab.root / "kernels" / name).unlink()
    assert lab("init", "--kernels", "--json").json["written"] == []


def test_the_kernel_starter_keeps_clear_of_a_teams_ops_and_settings(lab):
    lab.write("kernels/ops.py", "raise SystemExit('not the starter')")
    before = contents(lab.root)
    notes = lab("init", "--kernels", "--json").json["notes"]
    assert before.items() <= contents(lab.root).items()
    lab.write("tilewatch.toml", "\n".join(notes[1:]))
    assert "norm loads, gives the right output" in lab("doctor", "--device=pocl").out
