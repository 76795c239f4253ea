"""The pages over what `tilewatch run` itself records of an awkward history, on a fake clock."""

from urllib.parse import parse_qsl, urlsplit

from tests.dashboard.pages import PAGES, Page
from tests.lab import FAST, SLOW, costing, tile


def test_every_kind_of_finding_has_a_page_that_explains_it(lab, fake, monkeypatch):
    fake.broken, fake.beyond = {7}, {9}
    dropped = lab.choose(a=SLOW)
    lab("run")
    lab.git("reset", "--hard", lab.first)
    lab.switch("--create", "side")
    merged = lab.choose(b=SLOW)
    lab.switch("main")
    lab.choose(a=costing(103))
    crept = lab.choose(a=costing(107))
    merge = lab.merge("side", b=SLOW)
    expected = {
        dropped: "regressed, obsolete",
        merged: f"merged by {merge[:8]}",
        crept: "cumulative over",
        lab.choose(c=tile(0)): "thread_tile.m",
        lab.choose(c={"unsupported": "too odd"}): "no longer supported: too odd",
        lab.choose(c=tile(7)): "wrong output",
        lab.choose(c=FAST | {"workgroup": [4096, 4096, 1]}): "broken",
        lab.choose(c=tile(9)): "beyond this device",
    }
    lab("run")
    monkeypatch.chdir(lab.root)

    for commit, words in expected.items():
        assert words in Page("commit", commit=commit).text
    for name in PAGES:
        assert "Fake @" in Page(name).text
    layer_links = {link for link in Page("triage").links if link.startswith("./layer")}
    assert len(layer_links) == 3
    for link in layer_links:
        page = Page("layer", raw="1", **dict(parse_qsl(urlsplit(link).query)))
        assert page.marks("marker")
