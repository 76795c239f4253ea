"""A night that went wrong hides nothing, and every command and the banner give one answer about it."""

import re
import shutil
from dataclasses import replace

import pytest

from tests.dashboard.pages import Page
from tests.fake_runner import INFO
from tests.lab import FAST, SLOW, costing
from tilewatch.store import served

FAULTS = ["crashing", "beyond"]
GPU = replace(INFO, name="Card", kind="gpu")


@pytest.fixture
def answer(lab, monkeypatch):
    """The exit status of `report`, which the banner must share."""
    monkeypatch.setenv(served.ROOT_VARIABLE, str(lab.root))

    def answer():
        status, app = lab("report").status, Page().app
        [banner] = [each for each in (*app.error, *app.warning, *app.success) if each.value.startswith("**")]
        assert ["**Clean", "**Not clean", "**Cannot tell"][status] in banner.value
        return status

    return answer


def open_findings(result):
    return [
        (f["commit"], f["verdict"])
        for f in result.findings
        if f["status"] == "open" and f["verdict"] != "improved"
    ]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("nights", [1, 4])
@pytest.mark.parametrize("ran_before", [True, False])
@pytest.mark.parametrize("lands", ["during", "after"])
def test_a_layer_that_fails_for_a_time_hides_no_loss(lab, fake, fault, nights, ran_before, lands):
    if ran_before:
        assert lab("run").status == 0
    bad = lab.choose(a=costing(500)) if lands == "during" else None
    setattr(fake, fault, {"a"})
    for _ in range(nights):
        assert lab("run").status != 0 or (fault == "beyond" and not ran_before)
    setattr(fake, fault, set())
    bad = bad or lab.choose(a=costing(500))
    result = lab("run", "--json")
    assert (result.status, result.rows("commit", "verdict", "status")) == (1, [(bad, "regressed", "open")])
    lab.choose(a=FAST)
    assert lab("run").status == 0


@pytest.mark.parametrize("fault", FAULTS)
def test_a_tip_that_fails_after_it_has_run_blames_nobody(lab, fake, answer, fault):
    lab("run")
    setattr(fake, fault, {"a"})
    result = lab("run", "--json")
    assert (result.status, result.findings, answer()) == (2, [], 2)
    assert result.json["doubt"].startswith("a for cpu on Fake")
    setattr(fake, fault, set())
    assert lab("run").status == answer() == 0


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("side", [4, 1])
def test_a_fault_in_a_compare_erases_no_regression(lab, fake, fault, side):
    bad = lab.choose(a=SLOW)
    lab("run")
    setattr(fake, fault, {side})
    assert lab("compare", "HEAD^!").status == 2
    assert open_findings(lab("report", "--json")) == [(bad, "regressed")]


def test_a_fault_in_a_compare_leaves_a_clean_nightly_clean(lab, fake):
    lab("run")
    lab.edit(a=SLOW)
    fake.crashing = {4}
    assert (lab("compare", "HEAD").status, lab("report").status) == (2, 0)


def test_a_faster_kernel_that_has_only_failed_is_tried_again_and_then_once_a_week(lab, fake):
    lab.choose(a=costing(50))
    back = lab.choose(a=costing(100))
    fake.crashing = {50}
    assert [lab("run").status for _ in range(3)] == [0, 0, 0]
    fake.crashing = set()
    assert [lab("run").status for _ in range(7)] == [0] * 6 + [1]
    assert open_findings(lab("report", "--json")) == [(back, "regressed")]


def test_wrong_output_that_was_seen_once_counts_until_the_testbed_changes(lab, fake):
    commit = lab.choose(a=costing(100))
    assert lab("run").status == 0
    fake.broken = {100}
    lab("run")
    fake.broken = set()
    assert open_findings(lab("run", "--json")) == [(commit, "broken")]
    fake.info = replace(fake.info, driver="2.0")
    assert lab("run").status == 0


def test_a_layer_that_the_device_could_never_run_is_counted_and_fails_nothing(lab, fake, answer):
    fake.beyond = {"a"}
    lab.table["128"] = {"unsupported": "no rule"}
    lab.edit()
    lab.git("commit", "--all", "--amend", "--no-edit")
    lab.choose(a=SLOW)
    result = lab("run", "--json")
    assert (result.status, answer(), lab("compare", "HEAD^!").status) == (0, 0, 0)
    assert result.json["outcome"] == {
        "name": "clean",
        "doubts": [],
        "out_of_scope": {"unsupported": 1, "beyond_device": 1},
        "let_through": [],
    }
    assert "1 layer that the device could never run" in lab("report").out


@pytest.mark.parametrize("fault", [*FAULTS, "broken"])
def test_a_gate_whose_base_fails_on_the_device_cannot_tell(lab, fake, fault):
    lab.choose(a=costing(500))
    lab.layers({"a": 64})
    setattr(fake, fault, {4})
    result = lab("compare", "HEAD^!")
    assert result.status == 2
    assert lab(*re.search(r"`tilewatch\s+(accept[^`]*)`", result.out)[1].split()).status == 0
    assert lab("compare", "HEAD^!").status == 0


@pytest.mark.parametrize(
    ("fault", "nightly", "cost", "status"),
    [
        ("broken", False, 500, 1),
        ("broken", False, 100, 0),
        ("crashing", True, 500, 2),
        ("beyond", True, 100, 2),
        ("crashing", False, 100, 2),
    ],
)
def test_a_gate_steps_over_a_base_only_for_wrong_output(lab, fake, fault, nightly, cost, status):
    setattr(fake, fault, {50})
    lab.choose(a=costing(50))
    if nightly:
        lab("run")
    lab.choose(a=costing(cost))
    assert lab("compare", "HEAD^!").status == status


def test_a_damaged_file_that_held_the_baseline_is_not_clean(lab, answer):
    lab.choose(a=costing(50))
    lab("run")
    lab.edit(a=FAST)
    lab.git("commit", "--all", "--amend", "--no-edit")
    path = max((lab.root / ".asv/evidence").glob("*.json"), key=lambda path: path.stat().st_size)
    whole = path.read_bytes()
    path.write_bytes(whole[:-20])
    assert lab("run").status == lab("bisect", lab.first, "HEAD").status == answer() == 2
    path.unlink()
    assert lab("run").status == answer() == 0


def test_a_file_that_is_gone_is_noticed(lab, answer):
    lab("run")
    before = {*(lab.root / ".asv/evidence").glob("*.json")}
    lab.choose(a=SLOW)
    lab("run")
    second_night = {*(lab.root / ".asv/evidence").glob("*.json")} - before
    lab.commit("Docs")
    lab("run")
    for path in second_night:
        path.unlink()
    assert answer() == 2
    assert lab("run").status == answer() == 1


def dead_device(lab, fake):
    fake.dead = "it fell off the bus"


def no_device(lab, fake):
    fake.drivers = {}


def bad_settings(lab, fake):
    lab.write("tilewatch.toml", "suite = ")


def no_suite(lab, fake):
    (lab.root / "layers.csv").unlink()


def interrupted(lab, fake):
    def stop():
        raise KeyboardInterrupt

    fake.before_sampling = stop


@pytest.mark.parametrize("mishap", [dead_device, no_device, bad_settings, no_suite, interrupted])
def test_the_morning_after_a_failed_run_is_not_clean(lab, fake, answer, mishap):
    assert lab("run").status == 0
    mishap(lab, fake)
    assert lab("run").status in (2, 130)
    assert answer() == 2 and "the last run on Fake" in lab("report").out
    fake.__init__()
    lab.git("checkout", ".")
    assert lab("run").status == answer() == 0


def test_a_run_in_progress_leaves_the_last_answer_and_one_that_never_ends_does_not(lab, fake, tmp_path):
    lab("run")
    statuses = []

    def look():
        if not statuses:
            statuses.append(lab("report").status)
            shutil.copytree(lab.root / ".asv", tmp_path / "killed/.asv")

    fake.before_sampling = look
    assert (lab("run").status, statuses) == (0, [0])
    lab.root = tmp_path / "killed"
    result = lab("report")
    assert result.status == 2 and "was killed" in result.out


def test_a_good_run_of_one_device_does_not_clear_another_s_failure(lab, fake):
    fake.drivers = {GPU: True, INFO: True}
    assert lab("run", "--device=gpu").status == lab("run", "--device=cpu").status == 0
    del fake.drivers[GPU]
    assert (lab("run", "--device=gpu").status, lab("run", "--device=cpu").status) == (2, 0)
    assert (lab("report").status, lab("report", "--device=cpu").status) == (2, 0)


@pytest.mark.parametrize("left", [{INFO: True}, {INFO: True, GPU: False}, {replace(GPU, name="Other"): True}])
def test_nothing_stands_in_for_a_missing_gpu_unless_it_is_named_or_the_gpu_retired(lab, fake, answer, left):
    lab.commit()
    fake.drivers = {GPU: True, INFO: True}
    assert lab("run").status == 0
    fake.drivers = left
    for command in (["compare", "HEAD^!"], ["run"]):
        result = lab(*command)
        assert result.status == 2 and "Card is on record" in result.err
    assert answer() == 2
    assert lab("run", f"--device={next(iter(left)).name}").status == 0
    assert lab("run").status == 2
    lab("retire", "Card", "--why=sold")
    assert answer() == lab("run").status == answer() == 0


@pytest.mark.parametrize(("measured", "status"), [(True, 1), (False, 2)])
def test_a_run_of_one_layer_vouches_for_no_other(lab, answer, measured, status):
    lab("run")
    lab.choose(a=SLOW)
    if measured:
        lab("run")
    lab("run", "--layer=b")
    assert answer() == status
