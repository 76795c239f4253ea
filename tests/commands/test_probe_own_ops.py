"""`--probe` on ops that are functions: what it generates, what it makes, and whom it does not blame."""

import shlex

import pytest

from tests.commands.counted_ops import CountedLab, CountedRunnerLab
from tilewatch import ops
from tilewatch.workloads.op_fields import op_layer_of
from tilewatch.workloads.op_functions import ops_in, signature_of
from tilewatch.workloads.probing import generate
from tilewatch.workloads.suites import load_suite

SHIPPED = {name: signature_of(name, op, "") for name, op in ops_in(ops).items()}
PROBE = ("compare", "HEAD~", "HEAD", "--layer=norm", "--probe=2", "--json")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return CountedRunnerLab(tmp_path_factory.mktemp("ops") / "repo")


@pytest.fixture
def abacus(original, tmp_path, worker_here):
    return original.copy(tmp_path / "repo")


def test_only_the_sizes_that_a_row_states_vary_and_they_stay_near():
    row = op_layer_of(SHIPPED["block_matmul"], {"m": 1, "n": 96, "k": 4096, "bits": 8, "dtype": "f16"})
    layers = generate([row], 4000, lambda: SHIPPED)
    fields = [dict(layer.fields) for layer in layers]
    assert {name: {each[name] for each in fields} for name in fields[0]} == {
        "m": {1, 2, 3, 4},
        "n": {48, 64, 88, 95, 96, 97, 104, 128, 192},
        "k": {2048, 3840, 4064, 4088, 4095, 4096, 4097, 4104, 4128, 4352, 8192},
        "bits": {8},
        "block": {32},
        "zero_points": {False},
        "dtype": {"f16"},
    }
    assert max(each["m"] * each["n"] * each["k"] for each in fields) == 4 * 96 * 4096
    assert len({row.key, *(layer.key for layer in layers)}) == len(layers) + 1
    assert generate([row], 30, lambda: SHIPPED) == layers[:30]


def test_ops_share_the_pool_with_the_built_in_ones():
    suite = [*load_suite("matmul f32 m8 n8 k8"), op_layer_of(SHIPPED["softmax"], {"rows": 8, "width": 64})]
    assert [layer.op for layer in generate(suite, 6, lambda: SHIPPED)] == ["matmul"] * 3 + ["softmax"] * 3


def test_a_cliff_beside_a_row_fails_the_gate_and_its_row_can_be_added(abacus):
    abacus.set_rule("Costlier", "3 if rows == 65 and width == 256 else 1")
    result = abacus(*PROBE)
    assert (result.status, result.rows("verdict", "probe")) == (1, [("regressed", True)])
    assert abacus.calls() == {(64, 256), (65, 256)}
    again = abacus(*shlex.split(result.findings[0]["reproduce"])[1:], "--json")
    assert again.rows("shape", "verdict") == [(result.findings[0]["shape"], "regressed")]

    [row] = result.json["probe"]["rows"]["layers.csv"]
    abacus.write("layers.csv", (abacus.root / "layers.csv").read_text() + row)
    added = abacus("compare", "HEAD~", "--json")
    assert added.rows("shape", "probe") == [(result.findings[0]["shape"], False)]


@pytest.mark.parametrize("cost", ["3", "None", "1 / 0"], ids=["slower", "unsupported", "crash"])
def test_a_size_that_the_op_refuses_blames_nobody(abacus, cost):
    abacus.set_rule("Only whole vectors", f"{cost} if width % 4 else 1")
    result = abacus(*PROBE)
    assert (result.status, result.findings) == (0, [])
    assert any("their op refuses them: scale_rows" in note for note in result.json["notes"])
    assert len(abacus.calls()) == 2


def test_heuristics_that_rely_on_what_the_op_demands_are_still_probed(abacus):
    abacus.set_rule("Only whole vectors", "1 / 0 if width % 4 else 1")
    abacus.set_rule("Costlier", "1 / 0 if width % 4 else 3 if (rows, width) == (64, 264) else 1")
    [finding] = abacus(*PROBE).findings
    assert (finding["verdict"], "width=264" in finding["shape"]) == ("regressed", True)


def test_a_size_that_loses_its_program_is_broken(abacus):
    abacus.set_rule("Drop it", "None if (rows, width) == (63, 256) else 1")
    assert abacus(*PROBE).rows("verdict", "probe") == [("broken", True)]


def test_a_runner_that_always_failed_on_other_sizes_blames_nobody(abacus):
    abacus.replace("Even rows", "runtime/run.py", "    def use", "    assert len(x) % 2 == 0\n    def use")
    abacus.set_rule("Costlier", "3 if rows % 2 else 1")
    result = abacus(*PROBE)
    assert (result.status, result.findings) == (0, [])


def test_a_kernel_that_was_always_wrong_on_other_sizes_blames_nobody(tmp_path):
    team = CountedLab(tmp_path / "repo")
    team.replace("Whole spans", "heuristics/__main__.py", '-(-layer["width"] //', '(layer["width"] //')
    team.replace("Retune", "heuristics/__main__.py", "{params['spare']}", "{1 + (layer['width'] == 264)}")
    result = team(*PROBE)
    assert (result.status, result.findings) == (0, [])
    assert any("the base fails on them already: scale_rows" in note for note in result.json["notes"])
