"""Losses that could get past the gate by way of a layer's name, or of the settings."""

import shlex

import pytest

from tests.lab import FAST, HEURISTICS, LAYERS, SLOW, Lab, costing

BY_NAME = HEURISTICS.replace("table.get(str", "table.get(layer['name']) or table.get(str")


@pytest.fixture
def twins(lab):
    lab.write("heuristics/__main__.py", BY_NAME)
    lab.layers({"one": 64, "two": 64, "three": 64})
    lab.commit()

    def choose(**configs):
        lab.table |= configs
        return lab.choose()

    return choose


@pytest.mark.parametrize(
    "command", [["compare", "HEAD^!"], ["run"], ["run", "--search"], ["bisect", "HEAD~2", "HEAD"]]
)
@pytest.mark.parametrize("name", ["one", "two"])
def test_a_layer_that_shares_its_shape_is_asked_about_by_its_own_name(lab, twins, command, name):
    lab("run")
    bad = twins(**{name: SLOW})
    result = lab(*command, "--json")
    assert (result.status, result.rows("commit", "layer", "shape")) == (
        1,
        [(bad, name, "matmul f32 1x m128 n128 k64")],
    )
    assert [
        change["layer"] for change in lab("diff", "HEAD^!", "--target=cpu", "--json").json["changes"]
    ] == [name]


def test_layers_with_equal_replies_share_one_series(lab, fake, twins):
    twins(one=SLOW, two=SLOW, three=SLOW)
    assert lab("run", "--json").rows("layer") == [("one",)]


def test_a_layer_keeps_its_own_series_through_edits_of_the_suite(lab, twins):
    bad = twins(two=SLOW)
    lab("run")
    for order in (["two", "one"], ["new", "two", "one"]):
        lab.table["new"] = costing(300)
        lab.layers(dict.fromkeys(order, 64))
        lab.git("add", "--all")
        result = lab("run", "--json")
        assert (
            result.rows("commit", "layer", "status")
            == [(bad, "two", "open")]
            == lab("report", "--json").rows("commit", "layer", "status")
        )
    twins(two=FAST)
    assert ("two", "fixed") in lab("run", "--json").rows("layer", "status")


def test_accepting_one_twin_leaves_the_other_open(lab, twins):
    twins(one=SLOW, two=costing(300))
    lab("compare", "HEAD^!", "--layer=two")
    lab("accept", "HEAD", "--why=intended")
    assert lab("run", "--json").rows("layer", "status") == [("one", "open"), ("two", "accepted")]


EDITS = {
    "drops the layer": (lambda lab: lab.layers({"b": 96}), "drops the layers a, c"),
    "reshapes the layer": (lambda lab: lab.layers(LAYERS | {"a": 32}), "drops the layers a"),
    "takes another suite": (
        lambda lab: (
            lab.layers({"b": 96}, "few.csv"),
            lab.git("rm", "layers.csv"),
            lab.write("tilewatch.toml", 'suite = "few.csv"'),
        ),
        "suite layers.csv → few.csv",
    ),
    "raises the threshold": (
        lambda lab: lab.write("tilewatch.toml", 'suite = "layers.csv"\nthreshold = "900%"'),
        "threshold default → 900%",
    ),
    "takes another target": (
        lambda lab: lab.write("tilewatch.toml", 'suite = "layers.csv"\ntargets = ["mali"]'),
        "targets default → [mali]",
    ),
    "retires the target": (
        lambda lab: lab.write("tilewatch-accepted.toml", '[[retired]]\nwhy = "old"\ntarget = "cpu"'),
        "retires cpu (old)",
    ),
}


@pytest.mark.parametrize(("edit", "words"), EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("committed", [True, False])
def test_a_gate_is_not_judged_by_its_own_request(lab, edit, words, committed):
    lab.edit("cpu", a=SLOW)
    edit(lab)
    ends = [lab.first, *([lab.commit()] if committed else [])]
    result = lab("compare", *ends, "--json")
    [finding] = [f for f in result.findings if f["timed"]]
    assert (result.status, finding["layer"], finding["verdict"]) == (1, "a", "regressed")
    assert words in " ".join(result.json["notes"])
    assert lab(*shlex.split(finding["reproduce"])[1:]).status == 1


def test_an_acceptance_is_the_way_to_pass_and_the_gate_says_so(lab):
    lab.layers({"b": 96})
    lab.choose(a=SLOW)
    lab("compare", "HEAD^!")
    lab("accept", "HEAD", "--why=gone for good")
    lab.commit()
    result = lab("compare", lab.first, "HEAD")
    assert result.status == 0 and "This change accepts a in" in result.out and "gone for good" in result.out


def test_the_command_line_still_overrides_both_sides(lab):
    lab.write(
        "tilewatch.toml", 'suite = "layers.csv"\nthreshold = "10%"\nwebhook = "http://127.0.0.1:9/secret"'
    )
    lab.choose(a=SLOW)
    result = lab("compare", "HEAD^!", "--threshold=200%")
    assert result.status == 0 and "webhook" in result.out and "secret" not in result.out


def test_a_request_that_lowers_the_threshold_is_held_to_it(tmp_path):
    lab = Lab(tmp_path / "r", 'threshold = "50%"')
    lab.switch("--create", "topic")
    lab.write("tilewatch.toml", 'suite = "layers.csv"')
    lab.choose(a=costing(120))
    lab.switch("main")
    assert lab("compare", "main...topic").status == 1


def test_a_search_says_that_it_misses_a_gain_that_came_and_went(lab):
    lab.choose(a=costing(50)), lab.choose(a=costing(100))
    result = lab("run", "--search", "--json")
    assert result.status == 0 and "A gain that came and went is missed too" in " ".join(result.json["notes"])


@pytest.mark.parametrize(("cost", "status"), [(50, 0), (80, 1)])
@pytest.mark.parametrize("others", [[], ["one"]])
def test_a_renamed_layer_is_held_to_what_it_had_under_its_old_name(lab, twins, cost, status, others):
    lab.layers(dict.fromkeys([*others, "old"], 64))
    twins(old=costing(50))
    lab("run")
    del lab.table["old"]
    lab.layers(dict.fromkeys([*others, "new"], 64))
    twins(new=costing(cost))
    assert lab("compare", "HEAD^!").status == lab("run").status == status
