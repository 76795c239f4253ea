"""Replies that change while git does not: a compiler that is installed beside it, and chance."""

import json

import pytest

from tests.lab import FAST, HEURISTICS, SLOW, Lab, costing

pytestmark = pytest.mark.usefixtures("fake")

# The toolchain multiplies what each kernel costs.
WITH_TOOLCHAIN = HEURISTICS.replace(
    "    print(",
    "    rows = {4: 100, 1: 200}.get(entry['thread_tile']['m'], entry['thread_tile']['m'])\n"
    "    factor = float(__import__('os').environ['FACTOR']) if layer['k'] == 64 else 1\n"
    "    entry = entry | {'thread_tile': {'m': round(rows * factor), 'n': 1}}\n    print(",
)


def amend(lab, source):
    lab.write("heuristics/__main__.py", source)
    lab.git("commit", "--all", "--amend", "--no-edit")


def comment(lab):
    with (lab.root / "heuristics/__main__.py").open("a") as source:
        source.write("# A comment.\n")
    return lab.commit()


@pytest.fixture
def toolchain(lab, monkeypatch, heuristics_here):
    amend(lab, WITH_TOOLCHAIN)
    monkeypatch.setenv("FACTOR", "1")
    comment(lab)
    assert lab("run").status == 0
    return lambda factor: monkeypatch.setenv("FACTOR", str(factor))


@pytest.mark.parametrize("cache", ["kept", "lost"])
@pytest.mark.parametrize("options", [[], ["--search"]])
def test_a_new_toolchain_is_an_event_and_later_commits_are_held_to_it(
    lab, toolchain, monkeypatch, tmp_path, cache, options
):
    toolchain(2)
    if cache == "lost":
        monkeypatch.setenv("TILEWATCH_CACHE", str(tmp_path / "another"))
    lab.commit("Docs"), comment(lab), comment(lab)
    for command in (["run", *options], ["report"], ["run", *options]):
        result = lab(*command, "--json")
        [event] = result.json["events"]
        assert (result.status, result.findings, event["kind"]) == (0, [], "toolchain")
        assert "thread_tile.m 200 → 100" in event["description"]
    bad = lab.choose(a=costing(120))
    [finding] = [f for f in lab("run", *options, "--json").findings if f["timed"]]
    assert (finding["commit"], round(finding["time_ratio"], 1)) == (bad, 1.2)


@pytest.mark.parametrize("command", [["compare", "HEAD^!"], ["bisect", "HEAD~2", "HEAD"]])
def test_a_gate_does_not_go_by_remembered_replies(lab, toolchain, command):
    toolchain(2)
    comment(lab)
    result = lab(*command, "--json")
    assert (result.status, result.findings) == (0, [])


@pytest.mark.parametrize("factor", [0.4, 1.5])
def test_a_loss_on_the_night_of_a_new_toolchain_is_measured_by_itself(lab, toolchain, factor):
    toolchain(factor)
    bad = lab.choose(a=costing(150))
    result = lab("run", "--json")
    [finding] = [f for f in result.findings if f["timed"]]
    assert (result.status, finding["commit"], round(finding["time_ratio"], 1)) == (1, bad, 1.5)


@pytest.mark.parametrize("factor", [0.3, 1.2])
def test_an_open_loss_outlives_a_new_toolchain_and_its_revert_fixes_it(lab, toolchain, factor):
    bad = lab.choose(a=SLOW)
    lab("run")
    toolchain(factor)
    comment(lab)
    result = lab("run", "--json")
    assert (result.status, [f["commit"] for f in result.findings if f["timed"]]) == (1, [bad])
    lab.choose(a=FAST)
    assert lab("run").status == 0


@pytest.mark.parametrize("change", ["a new layer", "a rewrite"])
def test_a_new_toolchain_blames_nobody_when_the_history_is_read_again(lab, toolchain, change):
    toolchain(2)
    if change == "a new layer":
        lab.layers({"a": 64, "d": 160})
        comment(lab)
    else:
        lab.git("reset", "--soft", "HEAD^")
        amend(lab, f"{WITH_TOOLCHAIN}# Squashed.\n")
    result = lab("run", "--json")
    assert (result.status, [event["kind"] for event in result.json["events"]]) == (0, ["toolchain"])


def test_a_toolchain_that_is_missing_for_a_night_breaks_no_commit(lab, toolchain):
    toolchain("not installed")
    comment(lab)
    result = lab("run", "--json")
    assert (result.status, result.rows("verdict")) == (2, [("inconclusive",)])
    toolchain(1)
    result = lab("run", "--json")
    assert (result.status, result.findings) == (0, [])


def in_turns(tmp_path, picks):
    """Each process makes its own pick, as an autotuner does. They take these in turn, and not at random."""
    counter = tmp_path / "turns"
    turn = (
        f"with open({str(counter)!r}, 'a') as log: log.write('.'); log.flush(); turn = log.tell()\n"
        f"table['64'] = {picks}[turn % {len(picks)}]\n"
    )
    return HEURISTICS.replace("for line in", f"{turn}for line in")


@pytest.mark.parametrize("settings", ["", "[heuristics]\nsearch = true"], ids=["cheap", "costly"])
@pytest.mark.parametrize("picks", [[FAST, SLOW], [FAST, FAST, SLOW, SLOW], [FAST, FAST, FAST, SLOW]])
@pytest.mark.usefixtures("heuristics_here")
def test_unstable_replies_are_called_that_and_blame_no_comment(tmp_path, monkeypatch, settings, picks):
    monkeypatch.setattr("tilewatch.history.trees.usable_cores", lambda: 1)
    lab = Lab(tmp_path / "r", settings)
    amend(lab, in_turns(tmp_path, picks))
    said = ""
    for _ in range(3):
        comment(lab)
        for command in (["run"], ["report"], ["compare", "HEAD^!"]):
            result = lab(*command, "--json")
            assert not {"regressed", "broken"} & {f["verdict"] for f in result.findings}, command
            said += json.dumps(result.json["outcome"])
    assert "unstable" in said and lab("report").status == 2


def test_unstable_replies_stay_in_doubt_until_a_tip_keeps_to_its_own(tmp_path):
    lab = Lab(tmp_path / "r")
    amend(lab, in_turns(tmp_path, [FAST, SLOW]))
    assert lab("run").status == 2
    lab.write("heuristics/__main__.py", HEURISTICS)
    lab.commit()
    assert lab("run").status == lab("report").status == 0


def test_both_sides_are_asked_five_more_times_with_one_build_and_only_once(tmp_path):
    log = tmp_path / "log"
    lab = Lab(tmp_path / "r", f'[heuristics]\nbuild = ["sh", "-c", "echo built >> {log}"]')
    amend(lab, f"print('asked', file=open({str(log)!r}, 'a'))\n{HEURISTICS}")
    lab.choose(a=costing(101))
    lab("run")
    quiet = log.read_text().split()
    log.write_text("")
    lab.choose(a=SLOW)
    assert lab("run").status == 1
    assert log.read_text().count("built") == quiet.count("built") == 2
    assert log.read_text().count("asked") >= 2 * (2 + 5)
    log.write_text("")
    assert (lab("run").status, log.read_text()) == (1, "")


FLAGGED = HEURISTICS.replace(
    "for line in", f"table['64'] = {SLOW} if '--small' in sys.argv else {FAST}\nfor line in"
)


@pytest.mark.parametrize("command", [["compare", "HEAD^!"], ["run"], ["bisect", "HEAD~2", "HEAD"]])
def test_a_commit_that_adds_a_flag_to_the_command_answers_for_it(lab, command):
    amend(lab, FLAGGED)
    lab.commit("Docs")
    lab.write(
        "tilewatch.toml",
        'suite = "layers.csv"\n[heuristics]\ncommand = ["{python}", "-m", "heuristics", "--small"]',
    )
    assert lab("compare", "HEAD").status == 1
    bad = lab.commit()
    result = lab(*command, "--json")
    assert (result.status, [f["commit"] for f in result.findings if f["timed"]]) == (1, [bad])


def test_a_request_that_edits_the_adapter_answers_for_it(tmp_path):
    lab = Lab(tmp_path / "r", '[heuristics]\nadapter = ["ask.py"]\ncommand = ["{python}", "ask.py"]')
    source = HEURISTICS.replace('with_name("table.json")', 'with_name("heuristics").joinpath("table.json")')
    lab.write("ask.py", source)
    lab.commit()
    lab.write("ask.py", source.replace("for line in", f"table['64'] = {SLOW}\nfor line in"))
    assert lab("compare", "HEAD").status == 1
    lab.commit()
    assert lab("compare", "HEAD^!").status == lab("bisect", "HEAD^", "HEAD").status == 1


def test_a_remembered_reply_hides_no_commit_that_happens_to_match_it(lab, toolchain):
    toolchain(2)
    comment(lab)
    assert lab("run").status == 0
    toolchain(1)
    bad = lab.choose(a=SLOW)
    for command in (["compare", "HEAD^!"], ["run"]):
        assert [f["commit"] for f in lab(*command, "--json").findings if f["verdict"] == "regressed"] == [bad]


def test_wrong_output_that_came_with_a_toolchain_breaks_no_commit(lab, fake, toolchain):
    fake.broken = {200}
    toolchain(2)
    comment(lab)
    result = lab("run", "--json")
    assert (result.status, result.rows("verdict")) == (2, [("unmeasured",)])
    assert "something outside git has changed" in result.json["doubt"]


@pytest.mark.parametrize("command", [["compare", "HEAD^!"], ["run"]])
def test_a_commit_that_drops_a_file_from_the_paths_answers_for_it(tmp_path, command):
    lab = Lab(tmp_path / "r", '[heuristics]\npaths = ["heuristics", "tuned"]')
    lab.write("tuned", "")
    lab.git("add", "--all")
    amend(lab, FLAGGED.replace("'--small' in sys.argv", "not pathlib.Path('tuned').exists()"))
    lab.write("tilewatch.toml", 'suite = "layers.csv"')
    lab.commit()
    assert lab(*command).status == 1


def test_nothing_stands_in_for_a_request_whose_own_command_fails(lab):
    lab.switch("--create", "topic")
    lab.write("tilewatch.toml", 'suite = "layers.csv"\n[heuristics]\ncommand = ["{python}", "-m", "typo"]')
    lab.commit()
    lab.switch("main")
    assert lab("compare", "main...topic", "--json").rows("verdict") == [("broken",)]
