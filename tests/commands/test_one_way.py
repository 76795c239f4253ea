"""A command opens the store once, and follows a series again only when there is news about it."""

from collections import Counter

from tests.lab import SLOW
from tilewatch.analysis import review
from tilewatch.store.store import Store


def test_a_run_opens_the_store_once_and_leaves_unchanged_series_alone(lab, fake, monkeypatch):
    lab.choose(a=SLOW)
    opened, followed = [], Counter()
    open_store, follow = Store.__init__, review._review_series

    def counting(history, series, *rest):
        if history.owners[series].scope.timed:
            followed[history.owners[series].scope.shape(series.layer).name] += 1
        return follow(history, series, *rest)

    monkeypatch.setattr(Store, "__init__", lambda *arguments: opened.append(open_store(*arguments)))
    monkeypatch.setattr(review, "_review_series", counting)
    nightly = lab("run", "--json")
    # Before and after the tip's output is checked.
    assert (len(opened), followed["b"], followed["c"]) == (1, 2, 2)
    assert nightly.status == 1 and nightly.findings == lab("report", "--json").findings


def test_report_writes_nothing_unless_merged_results_are_not_listed(lab, fake, monkeypatch, tmp_path):
    for machine, layer in (("one", "a"), ("other", "b")):
        monkeypatch.setenv("TILEWATCH_MACHINE", machine)
        lab("run", f"--layer={layer}")
        if machine == "one":
            of_one = (listing := lab.root / ".asv/results/benchmarks.json").read_text()
    of_both = listing.read_text()

    def written_by_report():
        monkeypatch.setenv("TILEWATCH_CACHE", str(tmp_path / "another host"))
        before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
        assert lab("report", "--json").json["coverage"]
        return {path for path in tmp_path.rglob("*") if before.get(path) != path.stat().st_mtime_ns}

    assert not written_by_report()
    listing.write_text(of_one)
    assert listing in written_by_report() and listing.read_text() == of_both != of_one
    assert not written_by_report()
