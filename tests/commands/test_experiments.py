"""`time` and `sweep`: their logic on the fake device, and a team's own programs through a runner."""

import csv
import io
import json

import pytest

import tilewatch
from tests.lab import FAST, SLOW, costing, tile
from tilewatch.commands.experiments.axis import by_worth

RULE = """\
import json, sys

for line in sys.stdin:
    globals().update(json.loads(line).get("layer", {{}}))
    config = {0}
    print(json.dumps({{"config": config}} if config else {{"unsupported": "too odd"}}))
"""
# It takes as long as its params say, for each row, by a clock of its own.
RUNNER = """\
from tilewatch.serving import serve

def load(layer, program, a, b):
    def use():
        return a @ b
    use.seconds = 1e-5 * layer["m"] * program["spec"]["cost"]
    return use

serve({"name": "Abacus", "kind": "cpu", "driver": "1"}, load, lambda use, _: use.seconds)
"""
RUNNER_RULE = """\
import json, sys

for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params") or {"cost": 3 if request["layer"]["m"] > 6 else 2, "other": 1}
    reply = {"program": {"params": params, "spec": params | {"rows": request["layer"]["m"]}}}
    print(json.dumps(reply if params["cost"] else {"unsupported": "nothing is free"}))
"""


@pytest.fixture
def rule(lab, fake):
    """On this fake device the time also follows the work, times `cost(m)`."""

    def rule(expression, cost=lambda m: 1):
        lab.write("heuristics/__main__.py", RULE.format(expression))
        fake.work = lambda layer: layer.m * cost(layer.m)

    return rule


def cliffs(result):
    return [(cliff["fast"], cliff["slow"]) for cliff in result.json["cliffs"]]


def test_time_pairs_each_choice_with_the_rules_and_records_nothing(lab, fake):
    configs = [f"--config={json.dumps(config)}" for config in (SLOW, costing(50), FAST)]
    result = lab("time", "a", *configs, '--params={"thread_tile": {"m": 101}}', "--json")
    choices = result.json["choices"]
    assert (result.status, result.json["reference"]) == (0, "rule")
    assert [each["verdict"] for each in choices] == [None, "regressed", "improved", None, "equivalent"]
    assert [each["seconds"] for each in choices] == pytest.approx([1e-3, 2e-3, 5e-4, 1e-3, 1.01e-3], rel=0.01)
    assert choices[1]["time_ratio"] == pytest.approx(2, rel=0.01)
    assert choices[4]["changes"] == ["thread_tile.m 4 → 101"]
    assert not (lab.root / ".asv").exists()
    assert "slower" in lab("time", "a", configs[0]).out


def test_time_takes_a_shape_and_a_commit(lab, fake):
    lab.choose(a=SLOW)
    [now] = tilewatch.time(lab.root, "matmul f32 m8 n8 k64").choices
    [then] = tilewatch.time(lab.root, "matmul f32 m8 n8 k64", commit="HEAD~").choices
    assert (now.seconds, then.seconds) == pytest.approx((2e-3, 1e-3), rel=0.01)


def test_a_choice_that_cannot_run_has_no_time_and_the_others_do(lab, fake):
    fake.broken.add(7)
    timings = tilewatch.time(lab.root, "a", configs=[tile(7), FAST | {"workgroup": [4096, 2, 1]}, SLOW])
    assert [(each.problem or "").partition(":")[0] for each in timings.choices] == [
        "",
        "broken",
        "illegal",
        "",
    ]
    assert [bool(each.seconds) for each in timings.choices] == [True, False, False, True]
    assert lab("time", "a", "--config", json.dumps(tile(7))).status == 2


def test_where_the_rule_has_no_answer_the_first_config_is_the_reference(lab, rule):
    rule(None)
    result = lab("time", "a", "--config", json.dumps(SLOW), "--config", json.dumps(FAST), "--json")
    assert (result.status, result.json["reference"]) == (0, "config 1")
    assert result.json["choices"][2]["verdict"] == "improved"
    assert lab("time", "a").status == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("time aa", "no layer 'aa'"),
        ("time a --config={m:4}", "not a JSON object"),
        ('time a --params={"thread_tile.m":NaN}', "not a JSON object"),
        ('time a --config={"vector_width":4}', "use --params"),
        ('time a --params={"workgroup.x":4}', "no field 'workgroup.x'"),
        ('time a --params={"thread_tile.q":4}', "no loop 'q'"),
        ('time a --params={"thread_tile":4}', "no field 'thread_tile'"),
        ("sweep a --vary=m=9:1", "two or more rising values"),
        ("sweep a --vary=m=1:9:0", "two or more rising values"),
        ("sweep a --vary=m=1:65536", "m=1:65536:8"),
        ("sweep a --vary=height=1:9", "matmul has no whole-number field 'height'"),
        ("sweep a --vary=m=0,1", "at m=0, matmul needs m"),
        ("sweep a --vary=m=1:9 --points=1", "at least 2"),
        ("sweep a --vary=m=1:9 --config={} --params={}", "not both"),
        ("sweep a --vary=m=1:9 --chart=chart.gif", ".svg"),
        ("sweep a --vary=m=1:9 --chart=nowhere/chart.svg", "folder"),
    ],
)
def test_bad_usage_is_refused_before_anything_is_timed(lab, fake, arguments, message):
    result = lab(*arguments.split())
    assert (result.status, fake.timed) == (2, [])
    assert message in result.err


def test_sweep_finds_a_cliff_one_value_wide_and_shows_that_the_choice_is_to_blame(lab, rule):
    rule(f"{SLOW} if m == 301 else {FAST}")
    result = lab("sweep", "a", "--vary=m=1:512", "--json")
    assert (result.status, sorted(cliffs(result))) == (0, [(300, 301), (302, 301)])
    assert [point["value"] for point in result.json["points"] if point["change"]] == [301, 302]
    cliff = result.json["cliffs"][0]
    assert (cliff["excess"], cliff["with_fast_choice"]["time_ratio"]) == pytest.approx((2, 0.5), rel=0.02)


def test_sweep_homes_in_on_a_cliff_that_no_change_of_choice_points_to(lab, rule):
    rule(FAST, lambda m: 1.5 if m > 333 else 1)
    result = lab("sweep", "a", "--vary=m=1:512", "--points=8", "--json")
    assert cliffs(result) == [(333, 334)]
    assert sum(bool(point["seconds"]) for point in result.json["points"]) < 20
    assert cliffs(lab("sweep", "a", "--vary=m=1:512", "--cliff=60%", "--json")) == []


@pytest.mark.parametrize("cost", [lambda m: 1 / m, lambda m: 1 + m / 64], ids=["fixed cost", "slope"])
def test_a_fixed_cost_a_slope_and_noise_are_no_cliffs(lab, rule, fake, cost):
    rule(FAST, cost)
    fake.noise = 0.15
    assert cliffs(lab("sweep", "a", "--vary=m=1:512", "--points=8", "--json")) == []


def test_sweep_in_each_format(lab, rule, tmp_path):
    rule(f"None if m == 2 else {SLOW} if m > 4 else {FAST}")
    result = lab("sweep", "a", "--vary=m=1:6", "--format=csv")
    rows = [*csv.DictReader(io.StringIO(result.out))]
    assert (result.status, [row["m"] for row in rows if row["cliff"] == "True"]) == (0, ["5"])
    assert (rows[1]["seconds"], rows[1]["problem"]) == ("", "unsupported: too odd")
    assert float(rows[0]["throughput"]) == pytest.approx(2 * 128 * 64 / 1e6, rel=0.02)
    assert "From m=4 to 5" in lab("sweep", "a", "--vary=m=1:6", f"--chart={tmp_path}/chart.svg").out
    assert "the choice changes" in (tmp_path / "chart.svg").read_text()


def test_a_layers_name_stays_text_in_a_chart(lab, rule, tmp_path):
    rule(FAST)
    lab.layers({"</script><b>": 64})
    assert lab("sweep", "</script><b>", "--vary=m=1,2", f"--chart={tmp_path}/chart.html").status == 0
    assert "</script><b>" not in (tmp_path / "chart.html").read_text()


def test_a_broken_value_or_a_spent_budget_is_not_a_clean_sweep(lab, rule, fake):
    rule(f"{tile(7)} if m == 3 else {FAST}")
    assert lab("sweep", "a", "--vary=m=4:6", "--budget=0.001s").status == 2
    fake.broken.add(7)
    result = lab("sweep", "a", "--vary=m=1:4", "--json")
    assert (result.status, result.json["points"][2]["problem"]) == (2, "broken: wrong output")


def test_the_first_values_hold_the_ends_the_changes_and_powers_of_two():
    first = by_worth(range(1, 513), [77, 400], 16)[:16]
    assert {1, 512, 76, 77, 399, 400, 256, 257} < set(first)
    assert by_worth([3, 5, 9], [5], 16) == [3, 9, 5]


def test_a_teams_runner_is_timed_and_swept_by_its_params(lab, worker_here):
    lab.write(
        "tilewatch.toml", 'suite = "layers.csv"\n[runner]\ncommand = ["{python}", "heuristics/run.py"]\n'
    )
    lab.write("heuristics/run.py", RUNNER)
    lab.write("heuristics/__main__.py", RUNNER_RULE)
    _, cheaper, free = tilewatch.time(lab.root, "a", params=[{"cost": 1}, {"cost": 0}]).choices
    assert (cheaper.verdict, cheaper.changes) == ("improved", ["cost 3 → 1"])
    assert cheaper.estimate.ratio == pytest.approx(1 / 3, rel=0.01)
    assert free.problem == "unsupported: nothing is free"
    with pytest.raises(tilewatch.TilewatchError, match="did you mean 'cost'"):
        tilewatch.time(lab.root, "a", params={"cots": 1})

    curve = tilewatch.sweep(lab.root, "a", "m=5:8")
    assert [point.change for point in curve.points] == ["", "", "cost 2 → 3", ""]
    [cliff] = curve.cliffs
    assert (cliff.step.slow.value, cliff.borrowed.estimate.ratio) == (7, pytest.approx(2 / 3, rel=0.01))
    assert not tilewatch.sweep(lab.root, "a", "m=6:7", params={"cost": 2}).cliffs
