"""Each host runs its own nightly, and their folders are copied together."""

import itertools
import json
import shutil
from dataclasses import replace

import pytest

from tests.asv_tool import asv
from tests.faults.clones import at, clone
from tests.lab import SLOW, costing


def merged(lab, name, sources):
    for source in sources:
        shutil.copytree(source, lab.root.parent / name / ".asv", dirs_exist_ok=True)
    return at(lab, lab.root.parent / name)


@pytest.fixture
def fleet(lab, fake, monkeypatch, tmp_path):
    """The folders to merge, and each host's own findings. One folder was copied in the middle of a run."""
    lab.choose(a=SLOW)
    lab.commit("Docs")
    lab.choose(b=costing(50))
    first, second = clone(lab, "first"), clone(lab, "second", "--depth=2")
    monkeypatch.setenv("TILEWATCH_MACHINE", "first")
    monkeypatch.setattr(
        fake,
        "before_sampling",
        lambda: (tmp_path / "early").exists() or shutil.copytree(first.root / ".asv", tmp_path / "early"),
    )
    findings = first("run", "--json").findings
    monkeypatch.setenv("TILEWATCH_MACHINE", "second")
    fake.info = replace(fake.info, name="Other", kind="gpu")
    fake.bias = lambda config: 4 if config.tile("m") == 50 else 1
    findings += second("run", "--json").findings
    return [first.root / ".asv", second.root / ".asv", tmp_path / "early"], findings


def test_any_order_and_any_repeat_gives_every_host_s_findings(lab, fleet):
    sources, findings = fleet
    assert [(f["device"], f["layer"], f["verdict"]) for f in findings] == [
        ("Fake @ first", "b", "improved"),
        ("Fake @ first", "a", "regressed"),
        ("Other @ second", "b", "regressed"),
    ]
    for number, order in enumerate(itertools.permutations(sources)):
        result = merged(lab, f"merged-{number}", [*order, order[0]])("report", "--json")
        assert (result.status, result.findings) == (1, findings)


def test_a_host_goes_on_from_merged_records_and_answers_for_its_own_device(lab, fleet, fake):
    sources, findings = fleet
    second = merged(lab, "second", [sources[0], sources[2]])
    fake.paired.clear()
    assert second("run", "--json").findings == findings[2:]
    assert not fake.paired
    assert second("report", "--json").findings == findings


def test_a_folder_copied_into_the_other_by_mistake_still_counts(lab, fleet):
    sources, findings = fleet
    shutil.copytree(sources[1] / "evidence", sources[0] / "evidence/evidence")
    assert at(lab, sources[0].parent)("report", "--json").findings == findings


def test_copied_records_are_read_without_git_or_opencl(lab, fleet, tmp_path):
    sources, findings = fleet
    (tmp_path / "nothing").mkdir()
    bare = {"PATH": str(tmp_path / "nothing"), "OCL_ICD_VENDORS": str(tmp_path / "nothing")}
    result = merged(lab, "laptop", sources).spawn("report", "--json", env=bare)
    assert (result.status, result.findings) == (1, findings)


@pytest.mark.parametrize("with_plugin", [True, False])
def test_asv_publishes_every_host(lab, fleet, with_plugin):
    merged(lab, lab.root.name, fleet[0])
    settings = {"version": 1, "repo": ".", "branches": ["main"], "results_dir": ".asv/results"}
    if with_plugin:
        settings["plugins"] = [".tilewatch.stock_asv.plugin"]
    else:
        lab("report")
    lab.write("asv.conf.json", json.dumps(settings))
    published = asv(lab.root, "publish", "--no-pull")
    assert published.returncode == 0, published.stdout
    for machine, commits in (("first", 4), ("second", 2)):
        (graph,) = lab.root.glob(f"html/graphs/**/machine-{machine}/**/layers.track_time.json")
        timed = [sum(map(bool, values)) for _, values in json.loads(graph.read_text())]
        assert timed == [3] * commits
