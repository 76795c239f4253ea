"""Calls that fail, or whose output only seems right, and odd ones that are right."""

import pytest

from tests.calls.team import FORKING_OPS, OPS, QUICK, CallLab, cases, modules

RIGHT = "return x.sum(1)"
# By layer: its function, and what is said of it.
FAILING = {
    "raises": (
        "raise ValueError('too wide')",
        "src/kern/raises.py, line 4: row_sums raised ValueError: too wide",
    ),
    "exits": ("sys.exit(0)", "raised SystemExit"),
    "crashes": ("os.write(2, b'double free'); os.abort()", "crashed (Aborted). Its last words: double free"),
    "vanishes": ("os._exit(0)", "exited with status 0"),
    "nothing": ("pass", "must return y, and nothing else"),
    "two": ("return x.sum(1), x", "must return y, and nothing else"),
}
COUNTING = "STATE[len(STATE)] = 1; return x.sum(1) * np.float32(len(STATE) <= {})"
WRONG = {
    "shape": ("return x.sum(1)[None]", "gives y as float32 of shape (1, 8)"),
    "type": ("return x.sum(1, dtype=float)", "gives y as float64"),
    "dict": ("return {'y': x.sum(1)}", "gives y as object"),
    # Right values from an earlier use stand in for those that an allocator may leave there.
    "unwritten": (
        "y = STATE.setdefault('y', x.sum(1)); y[:-1] = x[:-1].sum(1); return y",
        "1 of 8 outputs are wrong; the first, y[7], is nan",
    ),
    "empty": ("y = np.empty(8, 'f4'); x[:-1].sum(1, out=y[:-1]); return y", "1 of 8 outputs are wrong"),
    "memoised": ("return STATE.setdefault('y', x.sum(1))", "is nan"),
    "once": (COUNTING.format(1), "8 of 8 outputs are wrong"),
    "until_timed": (COUNTING.format(3), "8 of 8 outputs are wrong"),
}
ODD = {
    "prints": f"print('{{}}'); os.write(1, b'noise'); {RIGHT}",
    "reads": f"assert not sys.stdin.read(); {RIGHT}",
    "in_place": "y = x.sum(1); x[:] = 0; return y",
    "view": "x[:, 0] = x.sum(1); return x[:, 0]",
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("faults")


@pytest.fixture(scope="module")
def problems(root):
    lab = CallLab(root / "failing", cases(dict.fromkeys(FAILING, RIGHT), FORKING_OPS))
    lab.put(modules({name: body for name, (body, _) in FAILING.items()}))
    return {layer: change["problem"] for layer, change in lab.changes("HEAD").items()}


@pytest.fixture(scope="module")
def run(root):
    bodies = ODD | {name: body for name, (body, _) in WRONG.items()}
    return CallLab(root / "wrong", cases(bodies, FORKING_OPS), QUICK)("run", "--json")


@pytest.mark.parametrize("layer", FAILING)
def test_a_failure_is_told_for_its_own_layer(problems, layer):
    assert FAILING[layer][1] in problems[layer]


@pytest.mark.parametrize("layer", WRONG)
def test_a_wrong_output_is_broken(run, layer):
    [finding] = [each for each in run.findings if each["layer"] == layer]
    assert (run.status, finding["verdict"]) == (1, "broken")
    assert WRONG[layer][1] in finding["reason"]


def test_a_call_may_print_read_and_overwrite_its_inputs(run):
    assert {each["layer"] for each in run.json["throughput"] if each["seconds"]} >= {*ODD}
    assert not {each["layer"] for each in run.findings} & {*ODD}


def test_every_process_makes_the_same_problem_and_each_output_is_checked(new_lab, tmp_path):
    log = tmp_path / "log"
    ops = OPS.replace('"y": x.sum(1)', '"y": x.sum(1), "most": x.max()').replace(
        "    return",
        f"    print(x.sum(), __import__('random').random(), file=open({str(log)!r}, 'a'))\n    return",
    )
    lab = new_lab({"ops.py": f"# torch\n{ops}", "src/kern/sums.py": "def sums(x): return x.sum(1), x.min()"})
    assert "the first, most[]" in lab("run").err
    lines = log.read_text().splitlines()
    assert len(lines) > 2 and len({*lines}) == 1
