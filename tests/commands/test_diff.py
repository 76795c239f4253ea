import pytest

from tests.lab import HEURISTICS, SLOW, tile
from tilewatch.device.faults import DeviceError

pytestmark = pytest.mark.usefixtures("fake")


def changes(result):
    assert result.status == 0
    return [(change["layer"], change["target"]) for change in result.json["changes"]]


def test_lists_changes_of_the_working_tree_and_of_untimed_targets(lab):
    lab.choose(target="mali", b=SLOW)
    lab.edit(a=tile(2))
    assert changes(lab("diff", "HEAD~", "HEAD", "--json")) == [("b", "mali")]
    result = lab("diff", "HEAD", "--json", "--target", "cpu")
    [change] = result.json["changes"]
    assert (change["before"]["thread_tile"]["m"], change["after"]["thread_tile"]["m"]) == (4, 2)
    assert "thread_tile.m 4 → 2" in lab("diff", "HEAD").out
    assert not (lab.root / ".asv").exists()


def test_a_changed_config_past_its_target_s_limits_says_so(lab):
    lab.edit(target="mali", a=SLOW | {"workgroup": [32, 32, 1]})
    [change] = lab("diff", "HEAD", "--json", "--target", "mali").json["changes"]
    assert "1024 threads pass the target's max_workgroup_threads" in change["problem"]


def test_heuristics_that_ignore_the_target_give_each_change_once(lab):
    lab.choose(a=SLOW)
    assert changes(lab("diff", "HEAD^!", "--json")) == [("a", "cpu")]


def test_heuristics_that_crash_on_other_targets_still_work(lab):
    lab.write("heuristics/__main__.py", HEURISTICS + "    assert target in ('cpu', 'amd')\n")
    lab.commit()
    lab.choose(a=SLOW)
    assert changes(lab("diff", "HEAD^!", "--json")) == [("a", "cpu"), ("a", "amd")]
    assert lab("run", "--json").rows("target", "verdict") == [("amd", "unmeasured"), ("cpu", "regressed")]


def test_says_so_without_a_device(lab, fake, monkeypatch):
    def no_device(_):
        raise DeviceError("none")

    monkeypatch.setattr(fake, "recall_device", no_device)
    lab.edit(a=SLOW)
    result = lab("diff", "HEAD", "--json")
    assert changes(result) == [("a", "cpu")]
    assert "stock properties" in result.err


def test_the_installed_package_never_answers_for_a_commit(lab, fake):
    lab.git("rm", "heuristics/__init__.py")
    lab.choose(a=SLOW)
    [change] = lab("diff", "HEAD^!", "--json").json["changes"]
    assert (change["layer"], change["why_after"]) == ("a", "listed")

    lab.git("rm", "heuristics/__main__.py")
    lab.commit()
    result = lab("diff", "HEAD^!")
    assert result.status == 2
    assert "No module named heuristics.__main__" in result.err


def test_safe_path_and_export_attributes_do_not_change_what_runs(lab, monkeypatch):
    monkeypatch.setenv("PYTHONSAFEPATH", "1")
    lab.write(".gitattributes", "heuristics/table.json export-ignore")
    lab.choose(a=SLOW)
    assert changes(lab("diff", "HEAD^!", "--json")) == [("a", "cpu")]
