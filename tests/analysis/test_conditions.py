"""What is said of how a time was taken, and that times taken in different ways stay apart."""

from dataclasses import replace

import pytest

from tests.analysis.histories import LAYERS, TESTBED, history_of, key_of, settled
from tests.fake_runner import INFO
from tilewatch.analysis.conditions import Conditions, Reading, overhead_notes, reading_notes
from tilewatch.analysis.environment import OutsideLoss, RunInfo, environment_events, outside_loss_event
from tilewatch.analysis.levels import Levels
from tilewatch.analysis.networks import NetworkEffects
from tilewatch.model import measurements
from tilewatch.model.measurements import Loading, PairedRun, Setup, Timing
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.work import Work

COLD = replace(TESTBED, cache="cold")
IMAGE = {"height": 8, "width": 8, "channels": 32}
WINDOW = {"filter_height": 3, "filter_width": 3}


@pytest.mark.parametrize(
    ("fields", "moved", "unit"),
    [
        ({"op": "add", "dtype": "f16", **IMAGE}, 3 * 2048 * 2, "GB/s"),
        ({"op": "matmul", "dtype": "i8", "m": 1, "n": 256, "k": 512}, 512 + 512 * 256 + 256 * 4, "GB/s"),
        ({"op": "depthwise", "dtype": "f32", **IMAGE, **WINDOW}, (2048 + 288 + 1152) * 4, "GB/s"),
        ({"op": "matmul", "dtype": "f32", "m": 128, "n": 128, "k": 64}, (2 * 8192 + 16384) * 4, "GFLOP/s"),
        ({"op": "conv2d", "dtype": "i8", **IMAGE, **WINDOW, "filters": 64}, 2048 + 18432 + 9216, "GOP/s"),
    ],
)
def test_a_layer_leads_with_bytes_if_memory_limits_it(fields, moved, unit):
    work = Work.of(DenseLayer(name="x", **fields))
    assert (work.bytes, work.leading.unit) == (moved, unit)


def changed(cost, before=Setup(), after=Setup(), testbed=COLD):  # noqa: B008
    """A history whose one change takes layer `a` from 100 to `cost`, and its finding."""
    history = history_of(100, cost)
    history.testbed = testbed
    for key, setup in ((key_of(100), before), (key_of(cost), after)):
        history.evidence.add(Loading(testbed.id, 0, LAYERS[0].key, key, setup))
    [finding] = settled(history).findings
    return history, finding


@pytest.mark.parametrize(
    ("old", "new", "noted"), [(1, 2, True), (0.1, 1, False), (3, 5.9, False), (None, 9, False), (9, 1, False)]
)
def test_a_load_time_is_noted_if_it_doubles_and_rises_by_a_second(old, new, noted):
    history, finding = changed(50, Setup(old), Setup(new))
    assert finding.verdict == "improved"
    expected = ["The time to build or load rose, which fails nothing: a in 1 (1.00 s → 2.00 s)."] * noted
    conditions = Conditions(history)
    assert conditions.gate_notes([finding]) == conditions.nightly_notes([finding], []) == expected


@pytest.mark.parametrize(("at_tip", "noted"), [(9, True), (1, False)])
def test_the_nightly_notes_a_slow_load_for_as_long_as_the_tip_has_it(at_tip, noted):
    history = history_of(100, 50, 25)
    for cost, seconds in ((100, 1), (50, 9), (25, at_tip)):
        history.evidence.add(Loading(TESTBED.id, 0, LAYERS[0].key, key_of(cost), Setup(seconds)))
    assert len(Conditions(history).nightly_notes(settled(history).findings, [])) == noted


def test_layers_whose_launches_take_most_of_their_time_share_one_line():
    readings = [Reading(name, 6e-6, COLD, Setup(launch_seconds=4e-6)) for name in "abcde"]
    [note] = overhead_notes([Reading("half", 8e-6, COLD, Setup(launch_seconds=4e-6)), *readings])
    assert "launch overhead" in note
    assert "of a (4.00 µs against 6.00 µs), b" in note
    assert note.endswith("and 2 more.")


@pytest.mark.parametrize(
    ("kind", "seconds", "wall_clock", "noted"),
    [
        ("gpu", 199e-6, True, 1),
        ("gpu", 201e-6, True, 0),
        ("cpu", 19e-6, True, 1),
        ("cpu", 21e-6, True, 0),
        ("gpu", 1e-6, False, 0),
    ],
)
def test_a_short_time_by_the_wall_clock_may_hide_a_loss(kind, seconds, wall_clock, noted):
    testbed = replace(COLD, device=replace(INFO, kind=kind))
    notes = overhead_notes([Reading("a", seconds, testbed, Setup(wall_clock=wall_clock))])
    assert ["device's clock" in note for note in notes] == [True] * noted


def test_a_runner_that_stays_warm_is_named_with_the_fix():
    testbed = replace(TESTBED, runner_stays_warm=True)
    [note] = reading_notes(testbed, [Reading("a", 1, testbed, Setup(stays_warm=True))])
    assert 'does not obey "cache": "cold"' in note
    assert "`evict`" in note


@pytest.mark.parametrize(("testbed", "apart"), [(COLD, True), (TESTBED, False)])
def test_pairs_that_one_runner_kept_warm_are_said_to_be_and_leave_the_cold_trend(testbed, apart):
    history, finding = changed(200, before=Setup(stays_warm=True), testbed=testbed)
    for cost, seconds in ((100, 100), (200, 900)):
        history.evidence.add(Timing(testbed.id, "run", 0, LAYERS[0].key, key_of(cost), (seconds,)))
    pair, levels = Conditions(history).of(finding), Levels(history.evidence, testbed).of(LAYERS[0].key)
    assert pair.cache == "warm"
    assert [note.startswith("Paired warm on both sides") for note in pair.notes] == [True] * apart
    assert (levels == {key_of(200): 900}) == apart
    assert bool(NetworkEffects(history).of_commit([finding])) != apart


def test_a_warm_ratio_is_not_weighed_by_cold_times():
    history, finding = changed(50, testbed=TESTBED)
    history.testbed = cold = replace(COLD, kernels="cold")
    for noise in (0.999, 0.9995, 1, 1.0005, 1.001):
        pairs = ((900, 300 * noise),) * 8
        history.evidence.add(PairedRun(cold.id, 1, LAYERS[0].key, *finding.program_keys, 0.01, pairs))
    effects = NetworkEffects(history, {TESTBED.id: TESTBED})
    assert effects.conditions.of(finding).cache == "warm"
    assert [effect.before_seconds for effect in effects.of_commit([finding])] == [pytest.approx(100)]


@pytest.mark.parametrize(
    ("old", "kind", "event", "since"),
    [
        ({"kernels": "kernels-warm"}, "kernels", "weights went from warm to cold", "with cold weights, a"),
        (
            {"kernels": "old"},
            "kernels",
            "changed, and weights",
            "with tilewatch's new timer and cold weights, a",
        ),
        (
            {"kernels": "old", "cache": "cold"},
            "kernels",
            "kernels or timer changed",
            "with tilewatch's new timer, a",
        ),
        (
            {"device": replace(INFO, driver="0.9"), "cache": "cold"},
            "driver",
            "from 0.9 to 1.0",
            "with driver 1.0, a",
        ),
        (
            {"device": replace(INFO, driver="0.9"), "kernels": "kernels-warm"},
            "driver",
            "to cold",
            "with driver 1.0 and cold weights, a",
        ),
    ],
)
def test_a_loss_on_a_new_testbed_is_put_down_to_what_changed(old, kind, event, since):
    history, finding = changed(200)
    earlier = measurements.Testbed(**{"machine": "lab", "device": INFO, "kernels": COLD.kernels} | old)
    runs = [RunInfo("1", -3, earlier, "1"), RunInfo("2", -2, COLD, "1"), RunInfo("3", -1, COLD, "1")]
    judgement = Conditions(history).of(finding).judgement
    loss = OutsideLoss(
        "driver", finding.scope.target, LAYERS[0], "0", finding.before, finding.after, judgement
    )
    told = outside_loss_event(runs, loss)
    assert (told.kind, told.description[: len(since)]) == (kind, since)
    assert event in environment_events(runs, history.evidence)[-1].description
