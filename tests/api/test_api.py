import subprocess
import sys

import pytest

import tilewatch
from tests.lab import SLOW

SCRIPT = """\
import sys, tilewatch
assert not {"pyopencl", "streamlit", "git", "numpy"} & sys.modules.keys()
report = tilewatch.compare(sys.argv[1], "HEAD^", "HEAD")
assert "pyopencl" not in sys.modules
assert report.exit_status == 1
assert [(f.commit, f.verdict) for f in report.findings] == [(sys.argv[2], "regressed")]
"""


def test_a_plain_script_needs_no_main_guard_and_prints_nothing(lab, tmp_path):
    slow = lab.choose(a=SLOW)
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py", lab.root, slow], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_each_function_gives_what_its_command_does(lab, fake, capsys):
    slow = lab.choose(a=SLOW)
    nightly = tilewatch.run(lab.root, threshold="5%", budget=60)
    assert nightly.to_json()["findings"] == tilewatch.report(lab.root).to_json()["findings"]
    assert [f.commit for f in tilewatch.bisect(str(lab.root), lab.first, "HEAD").findings] == [slow]
    assert [change.layer.name for change in tilewatch.diff(lab.root, "HEAD^", targets="cpu").changes] == ["a"]
    assert tilewatch.explain(lab.root, "a").choice.why == "listed"
    assert [layer.name for layer in tilewatch.layers(lab.root / "layers.csv").layers] == ["a", "b", "c"]
    assert capsys.readouterr() == ("", "")
    assert lab("report", "--json").findings == nightly.to_json()["findings"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"treshold": 0.1}, "did you mean 'threshold'"),
        ({"threshold": 5}, "ambiguous"),
        ({"budget": "x"}, "90s"),
    ],
)
def test_bad_options_raise_tilewatch_s_error(lab, fake, options, message):
    with pytest.raises(tilewatch.TilewatchError, match=message):
        tilewatch.run(lab.root, **options)


def test_a_system_error_raises_tilewatch_s_error(lab, fake):
    lab.write(".asv", "a file in the folder's place")
    with pytest.raises(tilewatch.TilewatchError, match=r"\.asv"):
        tilewatch.run(lab.root)
