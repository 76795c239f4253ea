"""The pages and the report say alike what a time means."""

from dataclasses import replace

import pytest

from scripts.synthetic_records import synthetic_testbed
from tests.dashboard.conftest import LAYERS
from tests.dashboard.pages import Page
from tests.lab import costing
from tilewatch import api
from tilewatch.cli.options import Format
from tilewatch.cli.report.formats import print_report
from tilewatch.model.measurements import Loading, Setup
from tilewatch.store import served
from tilewatch.store.evidence_files import write_records
from tilewatch.store.schema import Records

WARM = synthetic_testbed("cpu")
COLD = replace(WARM, kernels="synthetic-cold", cache="cold")
ADD = LAYERS[2]


def test_a_slow_load_and_the_launch_overhead_are_noted_and_fail_nothing(records, capsys):
    records.commit("Narrow the add", {"unet.add": 4})
    records.run(COLD)
    fix = records.commit("Widen the add", {"unet.add": 8})
    records.run(COLD)
    setups = Setup(0.5), Setup(4.0, launch_seconds=0.6e-6)
    keys = api.report().findings[0].program_keys
    loadings = [Loading(COLD.id, 1, ADD.key, *each) for each in zip(keys, setups, strict=True)]
    write_records(records.folders.evidence, Records(loadings=loadings))

    report = api.report()
    told = report.to_json()
    finding, row = told["findings"][0], told["throughput"][2]
    assert (report.exit_status, finding["verdict"], told["cache"]) == (
        0,
        "improved",
        {COLD.device_label: "cold"},
    )
    assert (finding["before_load_seconds"], finding["after_load_seconds"], row["load_seconds"]) == (0.5, 4, 4)
    assert (row["unit"], row["limited_by_memory"]) == ("GFLOP/s", True)
    assert row["bytes_per_second"] == pytest.approx(6e9 * row["throughput"])
    print_report(report, Format.MARKDOWN, as_json=False, everything=True)
    printed = capsys.readouterr().out
    assert "Weights were cold" in printed
    assert " GB/s | " in next(line for line in printed.splitlines() if line.startswith("| unet.add"))
    for text in (printed, Page().text, Page("layer", layer="unet.add").text, Page("commit", commit=fix).text):
        assert f"unet.add in {fix[:8]} (500 ms → 4.00 s)" in text
        assert "unet.add (0.600 µs against " in text
        assert "GB/s" in text


def test_the_tip_s_figure_is_never_that_of_the_other_cache_state(records):
    records.run(COLD)
    records.commit("Edit the docs")
    records.run(WARM)
    records.run(COLD)
    [row] = [row for row in api.report().tip_layers if row.layer.name == "bert.up"]
    slow = replace(row.timing, samples=(2.0,))
    write_records(
        records.folders.evidence, Records(timings=[replace(slow, at=slow.at + i) for i in (1, 2, 3)])
    )
    page = Page("layer", layer="bert.up")
    assert "2.00 s, " in page.text
    assert "weights went from warm to cold" in page.text
    lines = [{mark["line"] for mark in page.marks(kind)} for kind in ("level", "earlier level")]
    assert lines == [{f"{COLD.id} 0"}, {f"{WARM.id} 0"}]


def test_what_a_threshold_and_the_least_loss_let_through_is_listed(lab, fake, monkeypatch):
    lab.write("tilewatch.toml", 'suite = "layers.csv"\nleast_loss = "100us"')
    lab.write("layers.csv", "name,op,dtype,m,n,k,threshold\na,matmul,f32,8,8,64,20%\nb,matmul,f32,8,8,96,")
    lab.commit()
    slower = lab.choose(a=costing(115), b=costing(108))
    for result in (lab("run", "--format=md"), lab("compare", "HEAD^!", "--format=md")):
        rows = [line for line in result.out.partition("### Let through")[2].splitlines() if "| cpu |" in line]
        assert result.status == 0
        assert rows[0].startswith("| a |")
        assert rows[0].endswith("µs | its threshold of 20% |")
        assert rows[1].endswith("µs | least_loss of 100 µs |")
    monkeypatch.setenv(served.ROOT_VARIABLE, str(lab.root))
    overview = Page()
    assert "2 layers behind the baseline, and let through" in overview.said("success")
    assert [row["by"] for row in overview.csv("let-through")] == ["threshold", "least_loss"]
    assert "A loss counts beyond 20% and 100 µs a use." in Page("layer", layer="a").text
    assert "This loss is let through by " in Page("commit", commit=slower).text
