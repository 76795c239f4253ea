"""What a finding says when its changed fields cannot all be put back."""

import pytest

from tests.analysis.histories import LAYERS
from tests.calls.made_up import call, launch
from tests.dashboard.pages import Page
from tests.runners.team import CHOOSE, RunnerLab
from tilewatch.model.hardware import STOCK_TARGETS
from tilewatch.programs import changed_fields
from tilewatch.programs.choices import Choice, Chooser
from tilewatch.tracking.cause_search import CauseSearch
from tilewatch.tracking.refusals import without_stale_grids


@pytest.mark.parametrize(("follows", "refused"), [(False, ["BM"]), (True, [])])
def test_a_tile_is_not_put_back_on_a_grid_that_does_not_follow_it(follows, refused):
    before, after = (
        call([launch(4)], BM=128, BK=16, num_warps=8),
        call([launch(8)], BM=64, BK=32, num_warps=4),
    )

    def ask(wanted):
        return [Choice.of(call([launch(512 // p["BM"] if follows else 8)], **p), None) for p in wanted]

    chooser = Chooser(LAYERS[0], STOCK_TARGETS["gpu"], ask)
    changes = [before.params, *({name: value} for name, value in before.params.items())]
    answers = after.varied(
        changes, without_stale_grids(before, after, after.varied(changes, chooser), chooser)
    )
    assert [
        name for name, each in zip(before.params, answers[1:], strict=True) if not each.runnable
    ] == refused


def test_each_field_that_cannot_be_put_back_has_its_reason():
    before = call(BM=128, num_warps=4)
    after = call(source="edited", libraries={"triton": "3.7.0"}, BM=64, num_warps=8, SPLIT=2)
    assert after.values_in(before, changed_fields(before, after)) == {"BM": 128, "num_warps": 4}

    def ask(wanted):
        wrong = Choice(unsupported="y is wrong")
        return [wrong if p["BM"] == 128 else Choice.of(call(source="edited", **p), None) for p in wanted]

    search = CauseSearch(before, after, Chooser(LAYERS[0], STOCK_TARGETS["gpu"], ask))
    for programs in search.rounds():
        search.shares |= {program.key: 0.1 for program in programs}
    assert {each.field: each.reason for each in search.refusals()} == {
        "BM": "y is wrong",
        "SPLIT": "it has no earlier value to put back",
        "triton": "a library's version cannot be put back",
        "source": "only params can be put back",
    }


REFUSING = """\
    if (params := request.get("params")) and params["{0}"] == 1:
        print(json.dumps({{"unsupported": "<i>no</i> {0} of 1"}}))
        continue
    spec = """


def regressed(tmp_path, chooser):
    """A runner's program, in which `cost` is to blame and `spare` is not."""
    lab = RunnerLab(tmp_path / "repo")
    lab.layers({"a": 64})
    lab.write("heuristics/__main__.py", chooser)
    lab.choose(a={"cost": 1, "spare": 1})
    lab.choose(a={"cost": 3, "spare": 2})
    [finding] = lab("run", "HEAD^!", "--json").findings
    return lab, finding


def test_fields_that_cannot_be_put_back_get_no_share(tmp_path, worker_here, monkeypatch):
    lab, finding = regressed(tmp_path, CHOOSE.replace('request.get("params") or ', ""))
    assert (finding["shares"], finding["cause_measured"]) == ([], False)
    assert [each["field"] for each in finding["unmeasured_fields"]] == ["cost", "spare"]
    doubt = "cause was not measured (cost, spare: the command does not answer for the params in a request)"
    assert doubt in lab("report", finding["commit"]).out
    monkeypatch.chdir(lab.root)
    page = Page("commit", commit=finding["commit"])
    assert doubt in page.text and "most to blame" not in page.text and "of the loss" not in page.text


@pytest.mark.parametrize(("refused", "measured"), [("cost", False), ("spare", True)])
def test_the_only_field_with_a_share_is_blamed_only_if_it_explains_the_loss(
    tmp_path, worker_here, monkeypatch, refused, measured
):
    lab, finding = regressed(tmp_path, CHOOSE.replace("    spec = ", REFUSING.format(refused)))
    assert (finding["cause"], finding["cause_measured"]) == (["cost", "spare"], measured)
    assert finding["unmeasured_fields"] == [{"field": refused, "reason": f"<i>no</i> {refused} of 1"}]
    assert [each["fields"] for each in finding["shares"]] == [["cost" if measured else "spare"]]
    assert ("the cause was not measured" in lab("report").out) != measured
    monkeypatch.chdir(lab.root)
    page = Page("commit", commit=finding["commit"])
    assert page.row(refused)[3] == "not measured" and "i" not in page.tags
    assert ("most to blame" in page.row("cost")[3], "most to blame" in page.row("spare")[3]) == (
        measured,
        False,
    )
