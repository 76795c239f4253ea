"""The pages for op functions, from records that have neither the ops file nor git beside them."""

import shutil

import pytest

from tests.dashboard.mixed_ops import LONG_NAME, MARKUP
from tests.dashboard.pages import PAGES, Page
from tests.edits import changes
from tests.edits.conftest import device, team  # noqa: F401
from tilewatch.store import served

OWN = f"own {MARKUP}"


@pytest.fixture
def copied(mixed, tmp_path):
    shutil.copytree(mixed.root.parent / "copy", tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("name", PAGES)
def test_the_filters_pick_a_teams_op_and_its_text_stays_text(copied, name):
    for query in ({"op": "scale_rows"}, {"dtype": MARKUP}):
        page = Page(name, **query)
        assert OWN in page.text and "img" not in page.tags
        assert "shipped" not in page.text and "not on record" not in page.text
        assert "FLOP" not in page.text


def test_the_layer_page_has_the_fields_the_arrays_and_one_scale(copied):
    page = Page("layer", layer=OWN)
    assert f'dtype="{MARKUP}"' in page.text and "shift=0.5" in page.text
    assert [[*row.values()] for row in page.csv("arrays")] == [
        ["x", "input", "f32", "[8, 64]", "2048"],
        [LONG_NAME, "weight", "f32", "[64]", "256"],
        ["y", "output", "f32", "[8, 64]", "2048"],
    ]
    assert "At the tip0.00145 GB/s3.00 msAgainst" in page.text  # 4,352 bytes in 3 ms
    assert "At the tip0.699 GFLOP/s" in Page("layer", layer="shipped").text


def test_a_network_counts_operations_only_if_all_of_its_layers_do(copied):
    text = Page().text
    assert "counted  1 layer0.699 GFLOP/s" in text
    assert "mixed  2 layers0.0226 GB/s" in text  # 4,352 and 131,072 bytes in 6 ms


def test_the_cause_and_the_headroom_name_the_param(copied):
    page = Page("commit", op="scale_rows")
    assert "most to blame" in page.row("span")[3] and "most to blame" not in page.row("spare")[3]
    row = Page("headroom").row(OWN)
    assert row[1:4] == ["3.00 ms", "1.50 ms", "2.00x"] and "span 8 → 16" in row[5]


def test_the_command_of_a_finding_measures_it_again(copied, mixed, tmp_path):
    [[command]] = Page("commit", op="scale_rows").commands()
    done = mixed.copy(tmp_path / "clone")(*command, "--json")
    assert (done.status, done.rows("layer", "verdict")) == (1, [(OWN, "regressed")])


def test_the_asv_results_alone_show_the_case_as_text(mixed, tmp_path, monkeypatch):
    shutil.copytree(mixed.root / ".asv/results", tmp_path / "results")
    monkeypatch.setenv(served.RESULTS_VARIABLE, str(tmp_path / "results"))
    page = Page()
    cases = page.app.selectbox(key="case")
    [at] = [at for at, label in enumerate(cases.options) if "scale_rows dtype=" in label]
    cases.select_index(at)
    assert "<img src=x onerror=alert(1)>" in page.refresh().text and "img" not in page.tags


@pytest.mark.parametrize("edit", [changes.SEED, changes.FLATTEN], ids=["values", "arrays"])
def test_every_page_opens_after_an_edit_and_runs_no_op(team, monkeypatch, edit):  # noqa: F811
    team.set_params("Slow down", cost=200)
    team("run")
    team.change(*edit)
    assert team("run").status == 1
    team.write("ops.py", "open('ran', 'w')")
    monkeypatch.chdir(team.root)
    pages = {name: Page(name) for name in PAGES}
    assert "1 regressed in 1 commit" in pages["overview"].said("error")
    assert pages["layer"].row("x")[3] == ("[16384]" if edit == changes.FLATTEN else "[64, 256]")
    assert not (team.root / "ran").exists()


def test_the_banner_says_that_earlier_kernels_fail_an_edited_op(team, monkeypatch):  # noqa: F811
    team("run")
    team.change(*changes.ADD_ONE)
    team.set_params("Add one", bias=1)
    assert team("run").status == 0
    monkeypatch.chdir(team.root)
    assert "The problem of norm has changed" in Page().said("success")
    for name in PAGES:
        assert "broken" not in Page(name).said("error")
