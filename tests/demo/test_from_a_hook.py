from tilewatch.commands.demo.history import build_history


def test_the_repository_and_settings_that_git_passes_to_a_hook_play_no_part(lab, tmp_path, monkeypatch):
    before = {path: path.read_bytes() for path in lab.root.rglob("*") if path.is_file()}
    passed = {
        "GIT_WORK_TREE": lab.root,
        "GIT_DIR": lab.root / ".git",
        "GIT_COMMON_DIR": lab.root / ".git",
        "GIT_INDEX_FILE": lab.root / ".git/index",
        "GIT_OBJECT_DIRECTORY": lab.root / ".git/objects",
        "GIT_CONFIG_PARAMETERS": "'commit.gpgSign=true'",
    }
    with monkeypatch.context() as patch:
        for name, value in passed.items():
            patch.setenv(name, str(value))
        commits = build_history(tmp_path / "demo", full=False)
    assert before == {path: path.read_bytes() for path in lab.root.rglob("*") if path.is_file()}
    moved = (tmp_path / "demo").rename(tmp_path / "moved")
    assert lab.git("-C", moved, "status", "--porcelain") == ""
    assert lab.git("-C", moved, "rev-parse", "main") == commits[-1].hash
