"""A suite's `threshold` column and the `least_loss` setting. A cost of 100 is 1 ms."""

import shutil

import pytest

from tests.lab import LAYERS, costing
from tilewatch.store.folders import Folders
from tilewatch.store.store import Store


def suite(lab, file="layers.csv", **thresholds):
    """A layer such as `a2` has the shape of `a`."""
    rows = [f"{name},matmul,f32,128,128,{LAYERS[name[0]]},{own}" for name, own in thresholds.items()]
    lab.write(file, "\n".join(["name,op,dtype,m,n,k,threshold", *rows]))


def settings(lab, text):
    lab.write("tilewatch.toml", f'suite = "layers.csv"\n{text}')


def passed(result):
    rows = result.json["outcome"]["let_through"]
    return [(row["layer"], round(row["time_ratio"], 2), row["by"], row["limit"]) for row in rows]


def test_a_layer_s_threshold_is_looser_or_stricter_and_is_on_record(lab, tmp_path):
    suite(lab, a="20%", b="0.02", c="")
    lab.choose(a=costing(112), b=costing(104), c=costing(104))
    verdicts = [("a", "equivalent", "threshold"), ("b", "regressed", None), ("c", "equivalent", None)]
    assert lab("run", "--json").rows("layer", "verdict", "let_through_by") == verdicts
    shutil.rmtree(lab.root / ".git")
    (lab.root / "layers.csv").unlink()
    report = lab("report", "--json")
    assert report.rows("layer", "verdict", "let_through_by") == verdicts
    assert passed(report) == [("a", 1.12, "threshold", 0.2)]
    looser = lab("report", "--json", "--threshold=50%")
    assert (looser.rows("layer", "verdict"), passed(looser)) == ([row[:2] for row in verdicts], [])


def test_editing_the_column_asks_and_pairs_nothing_again(lab, fake):
    lab.choose(a=costing(112))
    assert lab("run").status == 1
    fake.paired.clear()
    suite(lab, a="20%", b="", c="")
    lab("run")
    suite(lab, a="30%", b="", c="")
    assert lab("run").status == 0
    first, second = Store.open(Folders.of_project(lab.root)).devices[0].runs[1:]
    assert [t.asked for t in first.timelines] == [t.asked for t in second.timelines]
    assert not second.commits and not fake.paired
    suite(lab, a="", b="", c="")
    assert lab("run", "--json").rows("layer", "verdict", "status") == [("a", "regressed", "open")]


def test_layers_that_share_a_series_take_the_strictest_even_if_one_is_selected(lab):
    suite(lab, a="20%", a2="", b="20%", b2="30%")
    lab.choose(a=costing(112), b=costing(112))
    assert lab("run", "--json").rows("layer", "verdict") == [("a", "regressed"), ("b", "equivalent")]
    lab.choose(a=costing(125))
    assert lab("compare", "HEAD^", "HEAD", "--layer=a").status == 1


def test_each_target_s_suite_has_its_own_thresholds(lab):
    settings(lab, 'targets = ["cpu", { name = "mali", suite = "loose.csv" }]')
    suite(lab, a="")
    suite(lab, "loose.csv", a="20%")
    lab.choose(a=costing(112))
    verdicts = [row for row in lab("run", "--json").rows("target", "verdict") if row[1] != "unmeasured"]
    assert verdicts == [("cpu", "regressed"), ("mali", "equivalent")]


@pytest.mark.parametrize("rule", ["least_loss", "threshold"])
def test_steps_that_are_let_through_are_flagged_once_they_add_up(lab, rule):
    settings(lab, 'least_loss = "0.2 ms"' * (rule == "least_loss"))
    suite(lab, a="20%" * (rule == "threshold"))
    steps = [lab.choose(a=costing(cost)) for cost in (104, 108, 116)]
    result = lab("run", "--json")
    assert (result.status, passed(result)) == (0, [("a", 1.16, rule, 2e-4 if rule == "least_loss" else 0.2)])
    [step] = [each for each in result.findings if each["let_through_by"]]
    assert (step["commit"], step["lost_seconds"]) == (steps[2], pytest.approx(8e-5, rel=0.05))
    steps.append(lab.choose(a=costing(126)))
    result = lab("run", "--json")
    [loss] = [each for each in result.findings if each["verdict"] == "regressed"]
    assert (result.status, loss["commits"], passed(result)) == (1, steps, [])


def test_the_least_loss_spares_only_short_layers_in_a_search(lab, fake):
    settings(lab, 'least_loss = "2us"')
    fake.work = lambda layer: 0.007 if layer.name == "a" else 1
    lab.choose(a=costing(112))
    lab.choose(c=costing(101))
    lab.choose(c=costing(102))
    result = lab("bisect", lab.first, "HEAD", "--search", "--json")
    assert (result.status, result.json["unread_commits"]) == (0, 2)
    assert passed(result) == [("a", 1.12, "least_loss", 2e-6)]
    culprit = lab.choose(b=costing(112))
    assert lab("bisect", lab.first, "HEAD", "--search", "--json").rows("layer", "commit") == [("b", culprit)]


@pytest.mark.parametrize(
    ("edit", "told"),
    [
        (lambda lab: suite(lab, a="20%"), "sets threshold of a default → 20%"),
        (lambda lab: suite(lab, a2="20%"), "sets threshold of a2 default → 20%"),
        (lambda lab: settings(lab, 'least_loss = "1ms"'), "The gate counts a loss however short"),
        (lambda lab: settings(lab, 'cache = "warm"'), "The gate times with cold weights"),
        (
            lambda lab: (suite(lab, "new.csv", a="20%"), lab.write("tilewatch.toml", 'suite = "new.csv"')),
            "sets threshold of a default → 20%",
        ),
    ],
)
def test_a_pull_request_does_not_loosen_its_own_gate(lab, edit, told):
    suite(lab, a="")
    lab.commit()
    edit(lab)
    lab.choose(a=costing(112))
    result = lab("compare", "HEAD^", "HEAD", "--json")
    assert result.status == 1
    assert told in " ".join(result.json["notes"])


def test_a_stored_gate_keeps_what_it_was_judged_by(lab):
    settings(lab, 'least_loss = "0.15ms"')
    suite(lab, a="30%", b="", c="")
    lab.commit()
    lab.choose(a=costing(125), b=costing(112), c=costing(125))
    assert lab("compare", "HEAD^", "HEAD").status == 1
    [stored] = Store.open(Folders.of_project(lab.root)).comparisons
    found = {finding.layer.name: (finding.verdict, finding.let_through_by) for finding in stored.findings}
    assert found == {
        "a": ("equivalent", "threshold"),
        "b": ("equivalent", "least_loss"),
        "c": ("regressed", None),
    }
