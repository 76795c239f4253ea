import subprocess
from pathlib import Path

import pytest

import heuristics
from tests.heuristics.upstream import ask, mismatches
from tilewatch.commands.demo.history import build_history
from tilewatch.kernels.config import Config
from tilewatch.kernels.legality import check_config
from tilewatch.model.errors import TilewatchError
from tilewatch.model.hardware import OWN_TARGETS, STOCK_TARGETS, Target
from tilewatch.model.settings import load_settings
from tilewatch.workloads.suites import load_suite


def git(folder, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=folder, text=True).strip()


def timed_series(folder, own_targets=OWN_TARGETS):
    settings = load_settings(folder)
    return [
        (name, layer)
        for entry in settings.targets
        for name in (own_targets if entry.target.name == "auto" else [entry.target.name])
        for layer in load_suite(entry.suite or settings.suite, folder)
    ]


class History:
    def __init__(self, root):
        self.folder = root / "repository"
        self.commits = build_history(self.folder, full=False)
        smoke = [(name, layer) for name in STOCK_TARGETS for layer in load_suite("smoke")]
        series = [*timed_series(self.folder), *smoke]
        requests = [{"layer": layer.to_json(), "target": {"name": name}} for name, layer in series]
        self.trees, self.configs = [], []
        for commit in self.commits:
            self.trees.append(root / commit.hash)
            git(self.folder, "worktree", "add", "--quiet", "--detach", self.trees[-1], commit.hash)
            replies = zip(series, ask(requests, self.trees[-1]), strict=True)
            self.configs.append({key: Config.parse(reply["config"], key[1]) for key, reply in replies})

    def index(self, words):
        [found] = [index for index, commit in enumerate(self.commits) if words in commit.subject]
        return found

    def changed(self, index):
        return {key for key, config in self.configs[index].items() if config != self.configs[index - 1][key]}


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    return History(tmp_path_factory.mktemp("demo"))


def test_commits_are_on_main_in_order_of_date(history):
    log = [
        line.split(" ", 2) for line in git(history.folder, "log", "--format=%H %ct %s", "main").split("\n")
    ]
    assert [(commit, subject) for commit, _, subject in reversed(log)] == [c[:2] for c in history.commits]
    dates = [int(date) for _, date, _ in log]
    assert dates == sorted(set(dates), reverse=True)
    assert git(history.folder, "status", "--porcelain") == ""
    assert git(history.folder, "tag", "--points-at", "main") == f"v{heuristics.__version__}"


def test_harmless_commits_change_files_but_no_choice(history):
    harmless = [index for index, commit in enumerate(history.commits) if index and commit.kind == "harmless"]
    assert len(harmless) >= 5
    for index in harmless:
        assert git(history.folder, "show", "--format=", "--name-only", history.commits[index].hash)
        assert history.changed(index) == set()


def test_other_commits_change_timed_layers_of_their_target_alone(history):
    timed = set(timed_series(history.folder))
    for index, commit in enumerate(history.commits):
        if commit.kind == "harmless":
            continue
        changed = history.changed(index) & timed
        assert {name for name, _ in changed} == (
            {*OWN_TARGETS} if commit.target == "auto" else {commit.target}
        )
        if commit.kind == "replay":
            assert changed == {key for key in timed if key[0] == commit.target}


@pytest.mark.parametrize(
    ("words", "offset", "cases"),
    [
        ("every parallel loop", 0, "fallback_before"),
        ("Stop tiling the batch loop", 0, "fallback"),
        ("input's width", 0, "conv_before"),
        ("accumulator's width", 0, "conv"),
        ("Rework the G78", -1, "valhall_before"),
        ("Rework the G78", 0, "valhall"),
    ],
)
def test_replayed_commits_match_upstream_at_the_time(history, words, offset, cases):
    assert mismatches(cases, history.trees[history.index(words) + offset]) == []


def configs_after(history, words):
    index = history.index(words)
    return [history.configs[index][key] for key in history.changed(index) & {*timed_series(history.folder)}]


def test_the_axis_bug_leaves_one_busy_lane(history):
    assert {
        (config.workgroup, config.thread_axes, *sorted(config.workgroup_tile.items()))
        for config in configs_after(history, "every parallel loop")
    } == {((64, 1, 1), ("ow", "oh", "b"), ("oc", 64), ("ow", 1))}


def test_the_mali_edit_drops_layers_to_the_scalar_fallback(history):
    found = {(config.workgroup, *config.thread_tile.values()) for config in configs_after(history, "Prune")}
    assert found == {((32, 16, 1), 1, 1, 1, 1)}


@pytest.mark.parametrize(("words", "layout"), [("Keep tiled lanes", "TileY"), ("columns first", "X")])
def test_the_walk_order_commits_leave_rows(history, words, layout):
    assert {(c.lane_layout, c.walk_order) for c in configs_after(history, words)} == {(layout, "YXZ")}


def test_the_tip_is_the_real_package_but_for_the_open_regression(history):
    real = Path(heuristics.__file__).parent
    before_it = history.trees[history.index("Simplify strided") - 1]

    def differing(tree):
        files = (path.relative_to(real) for path in real.rglob("*.py"))
        return [str(f) for f in files if (real / f).read_text() != (tree / "heuristics" / f).read_text()]

    assert differing(history.trees[-1]) == ["dispatch.py"]
    assert differing(before_it) == ["__init__.py"]


def test_every_timed_config_is_legal_and_there_are_few(history):
    for own in OWN_TARGETS:
        series = timed_series(history.folder, [own])
        kernels = {
            (name, layer, configs[name, layer]) for configs in history.configs for name, layer in series
        }
        for name, layer, config in kernels:
            check_config(layer, config, Target(name).limits(None))
        assert len(kernels) <= 45


def test_full_adds_layers_to_every_target(history, tmp_path):
    build_history(tmp_path, full=True)
    default, full = set(timed_series(history.folder)), set(timed_series(tmp_path))
    assert default < full
    assert {name for name, _ in full - default} == {name for name, _ in default}


def test_the_users_git_settings_play_no_part(tmp_path, monkeypatch):
    (tmp_path / ".gitconfig").write_text("[commit]\ngpgSign = true\n[tag]\ngpgSign = true\n")
    (tmp_path / "git").mkdir()
    (tmp_path / "git" / "ignore").write_text("*.csv\n")
    with monkeypatch.context() as patch:
        patch.setenv("HOME", str(tmp_path))
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path))
        patch.setenv("GIT_DIR", str(tmp_path / "elsewhere"))
        build_history(tmp_path / "demo", full=False)
    assert "layers/mali.csv" in git(tmp_path / "demo", "ls-files")
    assert not (tmp_path / "elsewhere").exists()


def test_a_folder_in_use_is_left_alone(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    with pytest.raises(TilewatchError, match="not empty"):
        build_history(tmp_path, full=False)
    with pytest.raises(TilewatchError, match="cannot build the demo"):
        build_history(notes, full=False)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
