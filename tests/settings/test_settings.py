import re
from pathlib import Path

import pytest

from tilewatch.model.errors import TilewatchError
from tilewatch.model.hardware import OWN_TARGETS, STOCK_TARGETS, Target
from tilewatch.model.settings import AUTO_TARGET, TargetEntry, load_settings, parse_duration, parse_threshold

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    monkeypatch.delenv("TILEWATCH_MACHINE", raising=False)
    monkeypatch.delenv("TILEWATCH_WEBHOOK", raising=False)


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "tilewatch.toml").write_text(text, encoding)
        return load_settings(tmp_path)

    return load


def test_defaults_need_no_file(tmp_path):
    settings = load_settings(tmp_path)
    assert (settings.suite, settings.threshold, settings.machine) == ("standard", 0.05, None)
    assert settings.targets == (TargetEntry(Target(AUTO_TARGET)),)
    assert settings.heuristics.command == ("{python}", "-m", "heuristics")
    assert (settings.heuristics.timeout, settings.heuristics.build_timeout) == (30, 600)


def test_a_full_file_with_a_byte_order_mark(load):
    settings = load(
        """threshold = "8%"
        targets = ["cpu", "mali", { name = "mali", suite = "smoke", subgroup_size = 16, cores = 2.5 }]
        [heuristics]
        paths = ["./src/tiling/", "src//tiling", "a/../Makefile"]
        build = ["make"]
        build_timeout = "20m"
        """,
        "utf-8-sig",
    )
    assert settings.threshold == 0.08
    assert settings.targets[2] == TargetEntry(Target("mali", {"subgroup_size": 16, "cores": 2.5}), "smoke")
    assert settings.heuristics.paths == ("src/tiling", "Makefile")
    assert (settings.heuristics.build, settings.heuristics.build_timeout) == (("make",), 1200)


def test_the_environment_wins_unless_empty(load, monkeypatch):
    monkeypatch.setenv("TILEWATCH_MACHINE", "lab-2")
    monkeypatch.setenv("TILEWATCH_WEBHOOK", "")
    settings = load('machine = "lab-1"\nwebhook = "https://hooks.invalid/a"')
    assert (settings.machine, settings.webhook) == ("lab-2", "https://hooks.invalid/a")


def test_a_bad_webhook_is_traced_to_its_source_and_not_shown(load, monkeypatch):
    monkeypatch.setenv("TILEWATCH_WEBHOOK", "ftp://hooks.invalid/secret")
    with pytest.raises(TilewatchError, match=r"^TILEWATCH_WEBHOOK: .*https://") as refusal:
        load("")
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("treshold = 0.1", "did you mean 'threshold'"),
        ("[heuristics]\ncomand = ['a']", "did you mean 'command'"),
        ("[heuristics]\nthreshold = 0.1", "move it above"),
        ("command = ['a']", "move it below"),
        ("heuristics = 'src'", "must be a table"),
        ("[[targets]]\nname = 'mali'\nthreshold = 0.1", "move it to the top"),
        ("threshold = 5", "write 0.05 or '5%'"),
        ("least_loss = 2", 'such as "2us"'),
        ("least_loss = 2e-6", "has no unit"),
        ("least_loss = '5%'", "not a time"),
        ("least_loss = '-2us'", "not a time"),
        ("least_loss = '1,500ns'", "decimals or thousands"),
        ("threshold = true", "not a threshold"),
        ("targets = 'mali'", 'such as ["mali"]'),
        ("targets = []", "at least one"),
        ("targets = [1]", "needs a name"),
        ("targets = ['mali', { name = 'mali', suite = 'smoke' }]", "listed 2 times"),
        ("targets = [{ name = 'mali', subgroup_sise = 8 }]", "did you mean 'subgroup_size'"),
        ("targets = [{ name = 'mali', subgroup_size = true }]", "whole number"),
        ("targets = [{ name = 'mali', shared_memory_bytes = 0 }]", "at least 1"),
        ("targets = [{ name = 'mali', tiles = [1] }]", "finite number"),
        ("targets = [{ name = 'mali', scale = nan }]", "finite number"),
        ("[heuristics]\npaths = ['a/../../b']", "not inside the repository"),
        ("[heuristics]\npaths = ['/src']", "not inside the repository"),
        ("[heuristics]\ncommand = 'make run'", 'such as ["make", "run"]'),
        ("[heuristics]\ntimeout = 0", "above 0"),
        ("ops = 'o.py'\n[python]\n[heuristics]", "keep one of the two"),
        ("[python]", 'write ops = "ops.py"'),
        ("[python]\nops = 'o.py'", "move it above"),
        ("[Python]", "did you mean 'python'"),
        ("python = '3.12'", "interpreter = "),
        ("[python]\npython = 'python3'", "interpreter = "),
        ("paths = ['src']\n[python]", "below a line [python]"),
        ("[python]\nrequirements = ['numpy']", "one file that lists the packages"),
        ("suite = smoke", "line 1"),
    ],
)
def test_mistakes_come_with_their_fix(load, text, message):
    with pytest.raises(TilewatchError, match=rf"tilewatch\.toml.*{re.escape(message)}"):
        load(text)


@pytest.mark.parametrize(
    "text", ["2us", "2 \N{MICRO SIGN}s", "2\N{GREEK SMALL LETTER MU}s", "0,002 ms", "2000ns", "2e-6s"]
)
def test_the_least_loss_is_a_time(load, text):
    assert load(f"least_loss = '{text}'").least_loss == pytest.approx(2e-6)


def test_another_encoding_is_named(load):
    with pytest.raises(TilewatchError, match="save it as UTF-8"):
        load("suite = 'smoke'", "utf-16")


@pytest.mark.parametrize(("text", "value"), [("0.05", 0.05), ("5%", 0.05), (" 2,5 % ", 0.025), ("150%", 1.5)])
def test_thresholds(text, value):
    assert parse_threshold(text) == value


@pytest.mark.parametrize("text", ["5", "1", "0", "-5%", "nan", "inf%", "", "5%%", "0,0,5"])
def test_bad_thresholds(text):
    with pytest.raises(TilewatchError, match="threshold"):
        parse_threshold(text)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("0.5s", 0.5), ("10m", 600), ("1h30m", 5400), ("1.5 H", 5400), ("2min", 120)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "-1", "soon", "1h30", "10ms", "inf", "m", "1:30"])
def test_bad_durations(text):
    with pytest.raises(TilewatchError, match="like 90s"):
        parse_duration(text)


def test_this_repository_times_every_published_target():
    suites = {entry.target.name: entry.suite for entry in load_settings(ROOT).targets}
    assert suites == {AUTO_TARGET: None} | dict.fromkeys(STOCK_TARGETS.keys() - OWN_TARGETS, "smoke")


def test_the_manuals_example_is_valid(load):
    example = re.search(r"```toml\n(.*?)```", (ROOT / "docs/settings.md").read_text(), re.DOTALL)[1]
    assert load(example).machine == "lab-1"
