"""One history, which moves from a config to a team's own kernel, through every command on real OpenCL."""

import json
import shutil

import pytest

import tilewatch
from tests.asv_tool import asv, cells
from tests.lab import SLOW, Lab
from tests.programs.team import GEMM, KernelLab

HEADER, KERNEL = "heuristics/math.h", "heuristics/gemm.cl"
WASTE = "((a) * (b) + 0 * sin((a) + (b)))"


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    lab = KernelLab(tmp_path_factory.mktemp("kernels") / "repo")
    lab.edit(a=SLOW)
    lab.git("commit", "--all", "--amend", "--message=Config")
    lab.commits = {
        "config": lab.git("rev-parse", "HEAD"),
        "own": lab.adopt_kernel("Own"),
        "comment": lab.replace("Comment", KERNEL, "    const", "    // Row-major.\n\tconst"),
        "wrong": lab.replace("Wrong", KERNEL, "i < k", "i < k - 1"),
        "mended": lab.replace("Mended", KERNEL, "i < k - 1", "i < k"),
        "header": lab.replace("Header", HEADER, "((a) * (b))", WASTE),
        "reverted": lab.replace("Reverted", HEADER, WASTE, "((a) * (b))"),
        "narrow": lab.set_params("Narrow", width=1, spare=2),
    }
    lab.nightly = lab.spawn("run", "--json")
    return lab


def by_name(history, result):
    names = {commit: name for name, commit in history.commits.items()}
    return {names[finding["commit"]]: finding for finding in result.findings}


def test_run_judges_each_commit(history):
    assert history.nightly.status == 1, history.nightly.err
    found = by_name(history, history.nightly)
    assert {name: (f["verdict"], f["status"]) for name, f in found.items() if f["verdict"] != "improved"} == {
        "wrong": ("broken", "fixed"),
        "header": ("regressed", "fixed"),
        "narrow": ("regressed", "open"),
    }
    assert "wrong output" in found["wrong"]["reason"]
    assert (found["narrow"]["cause"][0], found["header"]["cause"]) == ("width", ["source"])
    assert found["narrow"]["after"]["params"] == {"width": 1, "spare": 2}
    assert found["own"]["before"]["thread_tile"]["m"] == 1


def test_a_report_needs_no_git_and_equal_sources_are_stored_once(history, tmp_path):
    shutil.copytree(history.root / ".asv", tmp_path / ".asv")
    assert tilewatch.report(tmp_path).to_json()["findings"] == history.nightly.findings
    files = [json.loads(path.read_text()) for path in tmp_path.glob(".asv/evidence/*.json")]
    assert [text for file in files for text in file.get("sources", {}).values()].count(GEMM) == 1


def test_compare_shows_the_kernels_diff(history):
    result = history("compare", f"{history.commits['header']}^!")
    assert result.status == 1
    assert f"+#define PRODUCT(a, b) {WASTE}" in result.out


def test_a_comment_is_no_change(history):
    result = history("compare", f"{history.commits['comment']}^!", "--json")
    assert (result.status, result.findings) == (0, [])


def test_bisect(history):
    report = tilewatch.bisect(history.root, history.commits["reverted"], "HEAD")
    assert [(f.commit, f.verdict) for f in report.findings] == [(history.commits["narrow"], "regressed")]


def test_diff_and_explain_speak_in_the_teams_params(history):
    assert "width 16 → 1" in history("diff", "HEAD^", "HEAD", "--target=cpu").out
    explained = history("explain", "a").out
    assert "width" in explained and "heuristics/gemm.cl" in explained


def test_tune_and_accept(history, tmp_path):
    lab = history.copy(tmp_path / "repo")
    [row] = lab("tune", "--json").json["layers"]
    assert row["best"]["params"] == {"width": 16, "spare": 2}
    assert lab("accept", "HEAD", "--why=Saves registers").status == 0
    assert lab("report").status == 0


def test_stock_asv(history, tmp_path):
    lab = history.copy(tmp_path / "repo")
    shutil.rmtree(lab.root / ".asv")
    assert lab("init").status == 0
    assert asv(lab.root, "run", "HEAD^!").returncode == 0
    [cell] = cells(lab.root, history.commits["narrow"]).values()
    assert cell.result > 0


def test_the_starter_works_as_written(tmp_path, known_to_work):
    lab = Lab(tmp_path / "repo")
    lab.git("rm", "-r", ".")
    assert lab("init", "--kernels").status == 0
    lab.commit()
    assert "odd_sizes loads, gives the right output" in lab("doctor", "--device=pocl").out
    source = lab.root / "kernels/gemm.cl"
    source.write_text(source.read_text().replace("i < k", "i < kk"))
    broken = lab("doctor", "--device=pocl")
    assert broken.status != 0 and "kernels/gemm.cl:14:" in broken.out
