"""A new version of the timer, and a flip of `activation_b`, which is one for a single layer."""

from dataclasses import replace

import pytest

from tests.lab import FAST, costing
from tilewatch.store.asv.results import read_results
from tilewatch.store.folders import Folders
from tilewatch.store.store import Store, asv_environment_of
from tilewatch.tracking import session


def suite(lab, file="layers.csv", **activations):
    rows = [f"{name},matmul,f32,128,128,64,{flag}" for name, flag in activations.items()]
    lab.write(file, "\n".join(["name,op,dtype,m,n,k,activation_b", *rows]))


@pytest.fixture
def timer(lab, fake, monkeypatch):
    """Turns to the new timer, or back. A keyword such as `m103` gives that program another cost."""
    suite(lab, a=False)
    lab.commit()

    as_installed = session.testbed_for

    def with_new_timer(*arguments):
        return replace(as_installed(*arguments), kernels="new")

    def turn(new, flag=False, **costs):
        if flag:
            suite(lab, a=new)
        else:
            monkeypatch.setattr(session, "testbed_for", with_new_timer if new else as_installed)
        fake.bias = lambda config: costs.get(f"m{config.tile('m')}", config.tile("m")) / config.tile("m")
        fake.paired.clear()

    return turn


either_way = pytest.mark.parametrize("flag", [False, True], ids=["timer", "flag"])


def failing(result):
    rows = result.rows("commit", "verdict", "status")
    return [row[:2] for row in rows if row[1:] in {("regressed", "open"), ("broken", "open")}]


def losses(result):
    return [round(event["time_ratio"], 1) for event in result.json["events"] if event["time_ratio"]]


@either_way
def test_an_open_regression_is_paired_again_and_closed_if_it_has_gone(lab, fake, timer, flag):
    slow = lab.choose(a=costing(150))
    assert failing(lab("run", "--json")) == [(slow, "regressed")]
    timer(True, flag, m150=100)
    assert lab("run").status == 0
    assert ("a", 4, 150) in fake.paired
    timer(False, flag)
    assert failing(lab("run", "--json")) == [(slow, "regressed")]
    assert not fake.paired


@either_way
def test_a_loss_that_only_the_new_timer_shows_is_an_event_there_and_back(lab, timer, flag):
    lab.choose(a=costing(101))
    assert lab("run").status == 0
    timer(True, flag, m101=300, m102=300)
    result = lab("run", "--json")
    assert (result.status, losses(result)) == (0, [3.0])
    lab.choose(a=costing(102))
    assert lab("run").status == 0
    timer(False, flag)
    assert lab("run").status == 0
    slow = lab.choose(a=costing(150))
    assert failing(lab("run", "--json")) == [(slow, "regressed")]


@either_way
def test_no_commit_is_blamed_for_a_pair_that_the_old_timer_never_needed(lab, timer, flag):
    slow, _, _ = (lab.choose(a=costing(cost)) for cost in (150, 151, 152))
    assert failing(lab("run", "--json")) == [(slow, "regressed")]
    timer(True, flag, m152=450)
    result = lab("run", "--json")
    assert (failing(result), losses(result)) == ([(slow, "regressed")], [3.0])


@either_way
@pytest.mark.parametrize("command", [["compare"], ["bisect", "--search"]], ids=" ".join)
def test_a_gate_takes_no_pairs_from_the_other_timer(lab, timer, flag, command):
    timer(True, flag)
    base = lab.commit()
    culprit = lab.choose(a=costing(101))
    lab.commit()
    lab.choose(c=costing(101))
    timer(False, flag)
    assert lab("run").status == 0
    timer(True, flag, m101=300)
    result = lab(*command, base, "HEAD", "--json")
    assert [verdict for _, verdict in failing(result)] == ["regressed"]
    assert "compare" in command or (failing(result)[0][0], result.findings[0]["unread"]) == (culprit, [])
    assert lab("report").status == 0


def test_cold_then_warm_then_cold_blames_only_what_its_own_night_showed(lab, fake):
    def night(cache, cost_of_101):
        lab.write("tilewatch.toml", f'suite = "layers.csv"\ncache = "{cache}"')
        fake.bias = lambda config: cost_of_101 / 101 if config.tile("m") == 101 else 1
        return failing(lab("run", "--json"))

    slow = lab.choose(a=costing(101))
    assert night("cold", 300) == [(slow, "regressed")]
    lab.choose(b=costing(101))
    assert night("warm", 101) == []
    assert night("cold", 300) == [(slow, "regressed")]
    assert losses(lab("report", "--json")) == [3.0]


def test_a_stricter_check_names_the_commit_where_the_wrong_output_began(lab, fake, timer):
    began, later = lab.choose(a=costing(50)), lab.choose(a=costing(51))
    assert lab("run").status == 0
    timer(True)
    fake.broken = {50, 51}
    result = lab("run", "--json")
    assert result.status == 1
    assert {(began, lab.git("rev-parse", f"{began}^")), (later, lab.git("rev-parse", f"{began}^"))} == {
        (each["commit"], each["base"]) for each in result.findings if each["verdict"] == "broken"
    }
    lab.choose(a=costing(101))
    assert lab("run").status == 0


def test_a_wrong_program_in_the_past_makes_no_later_commit_a_culprit(lab, fake, timer):
    wrong, _ = lab.choose(a=costing(90)), lab.choose(a=costing(91))
    assert lab("run").status == 0
    timer(True, m91=300)
    fake.broken = {90}
    result = lab("run", "--json")
    assert (result.status, losses(result)) == (0, [3.0])
    assert (wrong, "broken", "fixed") in result.rows("commit", "verdict", "status")


def test_the_revert_of_a_wrong_baseline_is_cleared(lab, fake, timer):
    wrong, revert = lab.choose(a=costing(2)), lab.choose(a=FAST)
    assert failing(lab("run", "--json")) == [(revert, "regressed")]
    timer(True)
    fake.broken = {2}
    result = lab("run", "--json")
    assert (result.status, result.rows("commit", "verdict", "fixed_by")) == (0, [(wrong, "broken", revert)])


def test_a_wrong_output_is_remembered_on_a_return_to_the_timer_that_found_it(lab, fake, timer):
    wrong = lab.choose(a=costing(101))
    for new in (True, False, True):
        timer(new)
        fake.broken = {101} if new else set()
        assert failing(lab("run", "--json")) == [(wrong, "broken")] * new


def test_the_cause_of_an_open_regression_is_measured_again(lab, timer):
    lab.choose(a=costing(150))
    lab("run")
    timer(True)
    lab("run")
    store = Store.open(Folders.of_project(lab.root))
    assert [cause.testbed for cause in store.stored.causes] == [run.testbed for run in store.devices[0].runs]


def test_a_layer_that_gains_the_flag_keeps_its_acceptance_and_draws_only_new_times(lab, fake, timer):
    slow = lab.choose(a=costing(150))
    lab("run")
    lab("accept", slow, "--why", "intended")
    timer(True, flag=True)
    fake.drift = 0.5
    result = lab("run", "--json")
    assert (result.status, result.rows("commit", "status")) == (0, [(slow, "accepted")])
    [trend] = Store.open(Folders.of_project(lab.root)).devices[0].trends
    assert trend.scope.layers[0].activation_b
    assert trend.seconds[-2:, 0] == pytest.approx([0.5e-3, 0.75e-3], rel=0.02)
    timer(False, flag=True)
    fake.drift = 1
    lab("run")
    store = Store.open(Folders.of_project(lab.root))
    results = read_results(
        store.folders.results, asv_environment_of(store.devices[0].history.testbed), lab.first
    )
    assert [samples[0] for samples in results.values()] == pytest.approx([1e-3], rel=0.02)


@pytest.mark.parametrize("where", ["one suite", "two targets", "two sides"])
def test_layers_of_one_shape_with_different_flags_share_no_pairs(lab, fake, where):
    fake.settle = lambda layer, config: 2 if config.tile("m") == 101 and layer.activation_b else 1
    suite(lab, **({"b": True, "a": False} if where == "one suite" else {"a": False}))
    if where == "two targets":
        suite(lab, "other.csv", a=True)
        lab.write(
            "tilewatch.toml", 'suite = "layers.csv"\ntargets = ["cpu", {name = "mali", suite = "other.csv"}]'
        )
    lab.commit()
    if where == "two sides":
        suite(lab, a=True)
    lab.choose(a=costing(101))
    assert lab(*(["compare", "HEAD^", "HEAD"] if where == "two sides" else ["run"])).status == 1
    store = Store.open(Folders.of_project(lab.root))
    [record] = store.devices or store.comparisons
    found = {(f.layer.activation_b, f.verdict) for f in record.findings if f.scope.timed}
    assert found == {(False, "equivalent"), (True, "regressed")}
