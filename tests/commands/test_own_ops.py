"""`time`, `sweep`, `tune`, `explain` and `diff` on ops that are functions, through OpenCL and a runner."""

import json
import tempfile

import pytest

import tilewatch
from tests.commands.counted_ops import CountedLab, CountedRunnerLab
from tests.faults.processes import survivors
from tilewatch.commands.experiments import swept_layers


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ops")
    return CountedLab(folder / "opencl"), CountedRunnerLab(folder / "runner")


@pytest.fixture
def team(originals, tmp_path):
    return originals[0].copy(tmp_path / "repo")


@pytest.fixture
def abacus(originals, tmp_path, worker_here):
    return originals[1].copy(tmp_path / "repo")


def test_explain_shows_the_arrays_and_runs_one_op(team):
    shown = team("explain", "norm", "--json").json
    assert [(each["name"], each["role"], each["shape"]) for each in shown["arrays"]] == [
        ("x", "input", [64, 256]),
        ("gain", "weight", [256]),
        ("y", "output", [64, 256]),
    ]
    assert [each["rtol"] for each in shown["arrays"]] == [None, None, 1e-3]
    assert (shown["operations"], shown["bytes"]) == (None, 4 * (2 * 64 * 256 + 256))
    assert shown["launches"] and team.calls() == {(64, 256)}


def test_explain_a_shipped_op_that_has_no_kernel_yet(team):
    result = team("explain", "soft")
    assert (result.status, team.calls()) == (0, set())
    assert all(
        part in result.out for part in ("f16", "4 x 32", "rtol 0.0078", "512 bytes", "no kernel for it")
    )


def test_explain_an_array_that_is_updated_in_place(team):
    team.replace("In place", "ops.py", '{"y": y}', '{"x": y}')
    result = team("explain", "norm", "--json")
    roles = [(each["name"], each["role"], each["rtol"]) for each in result.json["arrays"]]
    assert roles == [("x", "in place", 1e-3), ("gain", "weight", None)]
    assert (result.status, "no buffer 'y'" in result.json["problem"]) == (2, True)


def test_a_config_is_illegal(team):
    config = json.dumps({"workgroup": [1, 1, 1], "thread_tile": {"m": 1}})
    result = team("time", "norm", "--config", config)
    assert (result.status, "no kernel is generated for scale_rows; use --params" in result.err) == (2, True)
    team.write("heuristics/__main__.py", f"import sys\nfor _ in sys.stdin: print('{{\"config\": {config}}}')")
    result = team("explain", "norm")
    assert (result.status, "Illegal: no kernel is generated for scale_rows" in result.out) == (2, True)
    assert "no kernel is generated" in team("tune", "--layer=norm", "--json").json["untuned"][0]["reason"]


def test_diff_runs_no_op(team):
    team.set_params("Narrower", span=1)
    result = team("diff", "HEAD~", "--layer=no*", "--probe", "--json").json
    assert [(each["layer"], each["fields"]) for each in result["changes"]] == [("norm", ["span"])]
    assert [each["share"] for each in result["probe"]["targets"]] == [1]
    assert team.calls() == set()


def test_time_on_opencl_is_in_bytes(team):
    result = team("time", "norm", '--params={"span": 1}', "--threshold=30%", "--json").json
    rule, narrow = result["choices"]
    assert (result["unit"], narrow["verdict"], narrow["changes"]) == ("GB/s", "regressed", ["span 16 → 1"])
    assert rule["throughput"] == pytest.approx(4 * (2 * 64 * 256 + 256) / rule["seconds"] / 1e9)
    assert team.calls() == {(64, 256)}


def test_sweep_on_opencl_skips_what_the_op_refuses(team, tmp_path):
    result = team("sweep", "norm", "--vary=width=60:66", f"--chart={tmp_path}/chart.svg", "--cliff=900%")
    assert (result.status, team.calls(accepted=True)) == (0, {(64, 60), (64, 64)})
    assert "Left out 5 of the values" in result.out and "ops.py, line" in result.out
    assert "GB/s" in (tmp_path / "chart.svg").read_text() and "FLOP" not in result.out


def test_sweep_narrows_a_cliff_down_to_the_values_that_the_op_accepts(abacus):
    abacus.set_rule("Costlier", "3 if width > 300 else 1")
    curve = tilewatch.sweep(abacus.root, "norm", "width=1:512", points=6)
    [cliff] = curve.cliffs
    assert (cliff.step.fast.value, cliff.step.slow.value, curve.complete) == (300, 304, True)
    assert (cliff.excess.ratio, cliff.borrowed.estimate.ratio) == pytest.approx((3, 1 / 3), rel=0.02)
    assert 6 <= len(abacus.calls(accepted=True)) == len(curve.points) < 14


def test_sweep_along_a_field_that_the_row_leaves_at_its_default(abacus):
    result = abacus("sweep", "norm", "--vary=copies=1,2,3", "--json").json
    assert [each["shape"] for each in result["points"]] == [
        f"scale_rows {copies}rows=64 width=256" for copies in ("", "copies=2 ", "copies=3 ")
    ]
    assert result["unit"] == "GB/s" and all(each["seconds"] for each in result["points"])


def test_sweep_a_shipped_op_by_its_operations(abacus):
    result = abacus("sweep", "up", "--vary=M=1,2", "--json").json
    assert result["unit"] == "GFLOP/s"
    assert [each["throughput"] * each["seconds"] for each in result["points"]] == pytest.approx(
        [256e-9, 512e-9]
    )


def test_sweep_keeps_few_problems_on_disk(abacus, monkeypatch, tmp_path):
    monkeypatch.setattr(swept_layers, "_MOST_SAVED_BYTES", 300_000)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    saved = []

    class Watching(tilewatch.Progress):
        def advance(self, items=1):
            saved.append(len([*tmp_path.glob("*/*/outputs-*.npy")]))

    curve = tilewatch.sweep(abacus.root, "norm", "rows=64:69", progress=Watching())
    assert [bool(point.seconds) for point in curve.points] == [True] * 6
    assert max(saved) == 3


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ("shift=1:3", "scale_rows has no whole-number field 'shift'; expected one of copies, rows, width"),
        ("width=1:3", "scale_rows raised ValueError: width must be a multiple of 4"),
    ],
)
def test_a_sweep_with_nothing_to_time(abacus, vary, message):
    result = abacus("sweep", "norm", f"--vary={vary}")
    assert (result.status, message in result.err) == (2, True)


def test_tune_searches_the_params_and_runs_only_the_ops_that_it_needs(abacus):
    abacus.set_rule("Costlier", "3 if rows == 64 else None")
    result = abacus("tune", "--json").json
    [row] = result["layers"]
    assert (row["layer"], row["best"]["params"], row["trials"]) == ("norm", {"cost": 1}, 3)
    assert [each["layer"] for each in result["untuned"]] == ["short", "soft", "up"]
    assert abacus.calls() == {(64, 256)}


def test_what_is_tuned_one_by_one_reaches_the_report(abacus):
    abacus.set_rule("Costlier", "2")
    for layer, call in (("norm", (64, 256)), ("short", (2, 64))):
        assert (abacus("tune", f"--layer={layer}").status, abacus.calls()) == (0, {call})
    assert {row["layer"] for row in abacus("report", "--json").json["headroom"]} == {"norm", "short"}


def test_time_after_a_run_needs_no_other_op(abacus):
    assert abacus("run").status == 0
    abacus.calls()
    [_, costly] = tilewatch.time(abacus.root, "norm", params={"cost": 2}).choices
    assert (costly.estimate.ratio, abacus.calls()) == (pytest.approx(2, rel=0.02), {(64, 256)})


@pytest.mark.parametrize(
    "command",
    [
        lambda root: tilewatch.explain(root, "norm"),
        lambda root: tilewatch.time(root, "norm"),
        lambda root: tilewatch.sweep(root, "norm", "rows=1,2"),
        lambda root: tilewatch.tune(root),
    ],
    ids=["explain", "time", "sweep", "tune"],
)
def test_an_op_that_raises_is_an_error_and_leaves_nothing_behind(abacus, command, monkeypatch, tmp_path):
    abacus.replace("Break it", "ops.py", "width % 4", "width")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with pytest.raises(tilewatch.TilewatchError, match=r"ops.py, line \d+: scale_rows raised ValueError"):
        command(abacus.root)
    assert ([*scratch.iterdir()], survivors(abacus)) == ([], [])


@pytest.mark.parametrize("command", ["diff HEAD", "explain norm", "sweep norm --vary=rows=1,2", "tune"])
def test_an_ops_file_that_does_not_load_is_exit_2(abacus, command):
    abacus.write("ops.py", "import no_such_module\n")
    result = abacus(*command.split(), "--json")
    assert (result.status, "ops.py, line 1: the ops file raised" in result.json["error"]) == (2, True)
