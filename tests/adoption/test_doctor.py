import shutil

import pytest

from tests.lab import tile
from tilewatch.device.opencl.runner import OpenCLRunner


@pytest.fixture
def device(fake):
    return fake


def details(done, status="problem"):
    return "\n".join(check["detail"] for check in done.json["checks"] if check["status"] == status)


def test_on_opencl_outside_a_repository(lab, tmp_path):
    done = lab.spawn("doctor", "--device", "cpu", "--json", cwd=tmp_path)
    assert (done.status, done.json["ok"]) == (0, True)
    assert [device["kind"] for device in done.json["devices"] if device["selected"]] == ["cpu"]


def test_without_a_platform_it_names_the_fix_and_checks_the_rest(lab, monkeypatch):
    monkeypatch.setattr(OpenCLRunner, "devices", lambda _: [])
    done = lab("doctor", "--json")
    assert (done.status, "doctor --install-pocl" in details(done)) == (2, True)
    assert "3 of the working tree's 3 replies" in details(done, "ok")


def test_without_a_linker_or_git(lab, tmp_path):
    done = lab.spawn("doctor", "--device", "pocl", "--json", env={"PATH": str(tmp_path)})
    assert done.status == 2
    assert "git is not on PATH" in details(done) and "binutils" in details(done)


def test_a_sound_repository_is_left_untouched(lab, device):
    assert lab("doctor").status == 0
    assert not (lab.root / ".asv").exists()


def test_a_bad_reply_is_placed_by_line_and_field(lab, device):
    lab.edit(a={"unsupported": "no rule"}, c=tile(4, vector_widht=4))
    done = lab("doctor", "--json")
    assert done.status == 2
    assert "line 3 of the output (c on cpu)" in details(done) and "'vector_width'" in details(done)
    assert "no rule" in details(done, "warning")


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("tilewatch.toml", "treshold = 0.1", "did you mean 'threshold'"),
        ("tilewatch.toml", 'device = "tpu"', "no OpenCL device matches"),
        ("layers.csv", "name,op,dtype,m,n,k\na,matmul,f32,1,1,x", "line 2"),
        ("heuristics/__main__.py", "print('hello')", "line 1 of the output is not a JSON object"),
        ("heuristics/table.json", '{"*": {"unsupported": "no"}}', "0 of the working tree's 3"),
        (".asv", "a file", "must be a folder"),
        (".asv/evidence/new.json", '{"format": 99}', "newer tilewatch"),
    ],
)
def test_each_problem_is_named(lab, device, name, text, said):
    lab.write(name, text)
    done = lab("doctor", "--json")
    assert (done.status, said in details(done)) == (2, True), done.out


def test_missing_heuristics(lab, device):
    shutil.rmtree(lab.root / "heuristics")
    lab.commit()
    done = lab("doctor", "--json")
    assert "tilewatch init" in details(done) and "not in HEAD" in details(done, "warning")
