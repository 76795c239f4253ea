"""The search for the fewest guilty fields, and how it is told."""

import pytest

from tests.analysis.histories import LAYERS
from tests.calls.made_up import call
from tests.dashboard.pages import Page
from tests.lab import tile
from tilewatch.analysis.cause_wording import cause_doubt, cause_in_brief, cause_lines
from tilewatch.analysis.finding import Finding
from tilewatch.model.hardware import STOCK_TARGETS, Limits
from tilewatch.model.measurements import Blame
from tilewatch.programs import ConfigProgram, changed_fields
from tilewatch.programs.choices import Choice, Chooser
from tilewatch.tracking.cause_search import CauseSearch
from tilewatch.workloads.dense.layer import DenseLayer

SHAPE = {"height": 28, "width": 28, "channels": 8, "filters": 32, "filter_height": 3, "filter_width": 3}
LAYER = DenseLayer(name="conv", op="conv2d", dtype="f32", **SHAPE)
NAMES = "abcdefg"


def test_fields_go_back_alone_where_that_is_legal_and_else_with_the_fewest_others():
    tiled = {"thread_tile": {"pixels": 4, "oc": 16}, "workgroup_tile": {"pixels": 64}, "vector_width": 8}
    before, after = (
        ConfigProgram.parse({"workgroup": [1, 1, 1]} | c, LAYER) for c in (tiled, {"thread_tile": {}})
    )
    flattening = {"thread_tile.pixels", "thread_tile.oh", "thread_tile.ow"}
    first = next(CauseSearch(before, after, Chooser(LAYER, Limits(), ask=None)).rounds())
    assert {frozenset(changed_fields(variant, after)) for variant in first} == {
        frozenset({"thread_tile.oc"}),
        frozenset({"thread_tile.oc", "vector_width"}),
        frozenset(flattening),
        frozenset({*flattening, "workgroup_tile.pixels"}),
    }


def put_back(params):
    return {name for name, value in params.items() if value == 1}


def finding_with(names, blames, refusals=()):
    before, after = (Choice.of(call(**dict.fromkeys(names, value)), None) for value in (1, 2))
    return Finding("c0", None, "", "regressed", before=before, after=after, blames=blames, refusals=refusals)


def searched(wins, legal=lambda back: True, runs=lambda back: True):
    """Seven params went from 1 to 2. Each function takes those that are put back."""

    def ask(wanted):
        refused = Choice(unsupported="illegal")
        return [Choice.of(call(**each), None) if legal(put_back(each)) else refused for each in wanted]

    search = CauseSearch(*finding_with(NAMES, ()).programs, Chooser(LAYERS[0], STOCK_TARGETS["gpu"], ask))
    trials = 0
    for programs in search.rounds():
        trials += len(programs)
        for program in programs:
            if runs(back := put_back(program.flat())):
                search.shares[program.key] = float(wins(back))
            else:
                search.faults[program.key] = "wrong output"
    finding = finding_with(NAMES, search.blames(), search.refusals())
    assert [" ".join(cause_lines(finding)).count(f"{name} 1 → 2") for name in NAMES] == [1] * len(NAMES)
    return finding, trials


def tied(*groups):
    return lambda back: all(set(group) <= back or not set(group) & back for group in groups)


def adding(**shares):
    return lambda back: sum(shares.get(name, 0) for name in back)


@pytest.mark.parametrize(
    ("world", "guilty", "most_trials"),
    [
        ({"wins": adding(c=0.9, d=0.1)}, "c", 7),
        ({"wins": adding(b=0.5, f=0.43, a=0.07)}, "bf", 8),
        ({"wins": lambda back: 1 if {"b", "f"} <= back else 0.07 * ("a" in back)}, "bf", 15),
        ({"wins": lambda back: 1 if {"b", "f"} <= back else 0.55 * ("b" in back)}, "bf", 15),
        ({"wins": lambda back: {*"adg"} <= back}, "adg", 18),
        ({"wins": adding(e=1), "legal": tied("eg")}, "eg", 6),
        ({"wins": lambda back: {"a", "e"} <= back, "legal": tied("efg")}, "aefg", 12),
        ({"wins": adding(e=1), "runs": tied("eg")}, "eg", 18),
        ({"wins": lambda back: {"b", "f"} <= back, "legal": lambda back: "a" not in back}, "bf", 14),
    ],
)
def test_the_fewest_fields_that_win_back_most_are_found(world, guilty, most_trials):
    finding, trials = searched(**world)
    assert finding.guilty_fields == tuple(guilty)
    assert trials <= most_trials


def test_a_loss_that_is_spread_thin_takes_a_bounded_number_of_trials():
    finding, trials = searched(lambda back: len(back) / len(NAMES))
    assert finding.blames[0].share >= 0.5 and trials <= 4 * len(NAMES)


def test_a_field_that_wins_little_is_not_blamed_because_the_others_cannot_be_tried():
    finding, _ = searched(adding(a=0.07), legal=lambda back: back <= {"a"})
    assert finding.guilty_fields == ()
    assert cause_in_brief(finding) == "b 1 → 2, c 1 → 2 and 5 more (the cause was not measured)"
    assert cause_lines(finding)[-2:] == ["g 1 → 2 (not measured)", "a 1 → 2 (7% alone)"]
    assert cause_doubt(finding) == "the cause was not measured (b, c, d, e and 2 more: illegal)"


def test_fields_are_not_all_blamed_where_no_fewer_could_be_tried():
    finding, _ = searched(lambda back: 1, legal=tied(NAMES))
    assert (finding.guilty_fields, len(finding.unmeasured)) == ((), len(NAMES))


def test_sets_that_overlap_tell_of_each_field_once():
    shares = {"ac": 0.62, "a": 0.6, "ab": 0.75, "de": 0.14, "f": -0.02}
    finding = finding_with(NAMES, tuple(Blame(tuple(names), share) for names, share in shares.items()))
    assert cause_lines(finding) == [
        "a 1 → 2 with b 1 → 2 (75% of the loss)",
        "d 1 → 2 with e 1 → 2 (14% together)",
        "c 1 → 2 (2% on top of a)",
        "f 1 → 2 (0% alone)",
        "g 1 → 2 (not measured)",
    ]
    assert cause_in_brief(finding) == cause_lines(finding)[0]


def test_no_field_is_blamed_for_less_than_half():
    finding = finding_with("ab", (Blame(("a",), 0.07), Blame(("b",), 0.0)))
    assert finding.guilty_fields == ()
    assert cause_doubt(finding) == "nothing that was tried wins back half of the loss"


def test_two_fields_that_help_only_together_are_the_cause_everywhere(lab, fake, monkeypatch):
    fake.bias = lambda config: 2 if config.workgroup[0] == 2 or config.tile("n") == 4 else 1
    slip = lab.choose(a=tile(4, 4, workgroup=[2, 1, 1], walk_order="YXZ"))
    [finding] = lab("run", "--json").findings
    assert (finding["cause"], finding["cause_measured"]) == (
        ["workgroup", "thread_tile.n", "walk_order"],
        True,
    )
    assert finding["shares"][0] == {"fields": finding["cause"][:2], "share": pytest.approx(1, abs=0.005)}
    assert "workgroup [1,1,1] → [2,1,1] with thread_tile.n 8 → 4 (100% of the loss)" in lab("report").out
    monkeypatch.chdir(lab.root)
    assert "That explains 100% of the loss." in Page().text
    page = Page("commit", commit=slip)
    assert [page.row(field)[3] for field in finding["cause"]] == [
        "◀ most to blame  100% of the loss, with thread_tile.n",
        "◀ most to blame  with workgroup",
        "0% alone",
    ]
