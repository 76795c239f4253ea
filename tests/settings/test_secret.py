"""However the webhook's address is given, right or wrong, it is neither shown nor stored."""

import pytest

from tests.lab import SLOW
from tilewatch.analysis.diffs.hunks import as_diff
from tilewatch.analysis.diffs.stored import read_patch
from tilewatch.model.errors import TilewatchError
from tilewatch.model.settings import load_settings

SECRET = "s3cret"
ADDRESS = f"http://127.0.0.1:9/{SECRET}"


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    monkeypatch.delenv("TILEWATCH_WEBHOOK", raising=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('webhook = ["URL"]', "webhook: needs one http"),
        (f'webhook = ["hooks.invalid/{SECRET}"]', "webhook: needs one http"),
        ('webhook = { url = "URL" }', "webhook: needs one http"),
        ('[webhook]\nurl = "URL"', "webhook: needs one http"),
        ('[[webhook]]\nurl = "URL"', "webhook: needs one http"),
        (f'webhook = "http://[{SECRET}]/"', "webhook: needs one http"),
        (f'webhook = "http://127.0.0.1:{SECRET}/"', "webhook: needs one http"),
        ('webhok = "URL"', "did you mean 'webhook'"),
        ('"URL" = true', "unknown key"),
        ('"URL" = 1\n"URL" = 2', "as TOML"),
        ('[heuristics]\nwebhook = "URL"', "move it above"),
        ('[tune]\nwebhook = "URL"', "move it above"),
        ('[tune]\nwebhook = ["URL"]', "move it above"),
        ('[[targets]]\nname = "cpu"\nwebhook = "URL"', "move it to the top"),
        ('[[targets]]\nname = "cpu"\nwebhook_url = "URL"', "move it to the top"),
        ('threshold = "URL"', "not a threshold"),
        ('device = ["URL"]', "valid string"),
        ('[runner]\ncommand = "curl URL"', "needs a list"),
        ("webhook = URL", "line 1"),
        ('webhook = "URL', "line 1"),
        ('webhook "URL"', "line 1"),
        ("URL", "line 1"),
    ],
)
def test_an_error_names_the_slip_and_not_the_address(tmp_path_factory, text, message):
    root = tmp_path_factory.mktemp("settings")
    (root / "tilewatch.toml").write_text(text.replace("URL", ADDRESS) + "\n")
    with pytest.raises(TilewatchError, match=message) as refusal:
        load_settings(root)
    assert SECRET not in str(refusal.value)


def stored(lab):
    return "".join(path.read_text() for path in lab.root.glob(".asv/**/*.json"))


def test_no_command_shows_or_stores_a_bad_setting(lab, fake):
    lab("run")
    lab.write("tilewatch.toml", f'webhook = ["{ADDRESS}"]')
    for command in (["run"], ["run", "--json"], ["doctor"], ["doctor", "--json"], ["report"]):
        result = lab(*command)
        assert result.status == 2 and "webhook: needs" in " ".join((result.out + result.err).split()), command
        assert SECRET not in result.out + result.err, command
    assert "webhook: needs" in stored(lab) and SECRET not in stored(lab)


@pytest.mark.parametrize("line", ['webhook = "URL"', '[hook]\nurl = "URL"'])
def test_a_commit_s_edit_to_the_settings_is_told_without_the_address(lab, fake, line):
    lab.write("tilewatch.toml", 'suite = "layers.csv"\n' + line.replace("URL", ADDRESS))
    lab.commit()
    lab.write("tilewatch.toml", 'suite = "layers.csv"\n')
    lab.choose(a=SLOW)
    shown = [lab(*command, "--all").out for command in (["compare", "HEAD^!"], ["run"], ["report", "HEAD"])]
    assert "edits its own settings" in shown[0] and "+++ b/tilewatch.toml" in stored(lab)
    assert SECRET not in "".join(shown) + stored(lab)


def test_a_patch_that_an_earlier_release_stored_loses_only_the_settings_addresses():
    patch = "".join(
        f'--- a/{file}\n+++ b/{file}\n@@ -1,0 +1 @@\n+url = "{address}"\n'
        for file, address in (
            ("a.py", "http://a.invalid/b"),
            ("tilewatch.toml", ADDRESS),
            ("z.py", "http://z/y"),
        )
    )
    shown = as_diff(read_patch(patch).hunks)
    assert '"http://…"' in shown and SECRET not in shown
    assert "http://a.invalid/b" in shown and "http://z/y" in shown


def test_an_ops_file_does_not_get_the_address(lab, fake, monkeypatch):
    monkeypatch.setenv("TILEWATCH_WEBHOOK", ADDRESS)
    lab.write("tilewatch.toml", 'suite = "layers.csv"\nops = "ops.py"')
    lab.write("ops.py", "import os\nraise ValueError(f'saw {os.environ.get(\"TILEWATCH_WEBHOOK\")}')")
    assert "saw None" in lab("layers").err
