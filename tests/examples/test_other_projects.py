"""The examples that time another project's code, each as its README runs it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab import Lab

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path / "repo")
    lab.git("rm", "-r", ".")
    lab.git("commit", "--amend", "--allow-empty", "--no-edit")
    return lab


def copy_example(lab, name):
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(EXAMPLES / name, lab.root, ignore=ignore, dirs_exist_ok=True)


def use_small_layers(lab, file):
    """One of each op and dtype, with sizes that differ on every axis."""
    lab.write(
        file,
        "name,op,dtype,m,n,k,height,width,channels,filters,filter_height,filter_width,stride,pad_top,pad_left\n"
        + "".join(
            f"matmul.{dtype},matmul,{dtype},24,32,16\nconv.{dtype},conv2d,{dtype},,,,9,8,4,16,3,2,2,1,0\n"
            for dtype in ("f32", "i8")
        ),
    )


def test_numpy(lab):
    copy_example(lab, "numpy")
    lab.commit()
    chooser = lab.root / "choose.py"
    chooser.write_text(chooser.read_text().replace("ROWS = 256", "ROWS = 1"))
    result = lab.spawn("compare", "HEAD", "--json")
    assert (result.status, result.rows("verdict", "cause")) == (1, [("regressed", ["rows"])])


@pytest.mark.installs_projects
def test_tinygrad(lab):
    for release in ("0.11.0", "0.12.0", "0.14.0"):
        shutil.rmtree(lab.root / "tinygrad", ignore_errors=True)
        site = lab.root.parent / release
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        subprocess.run([*pip, f"--target={site}", f"tinygrad=={release}"], check=True)
        shutil.move(site / "tinygrad", lab.root)
        lab.git("tag", release, lab.commit(release))
    copy_example(lab, "tinygrad")
    use_small_layers(lab, "tilewatch_layers.csv")

    # These layers are too small for a speed-up to mean much, so nothing short of ten times counts.
    for first, second in [("0.11.0", "0.12.0"), ("0.12.0", "0.14.0")]:
        result = lab.spawn("compare", first, second, "--device=pocl", "--threshold=900%", "--json")
        assert result.status == 0, result.out + result.err
        assert {finding["verdict"] for finding in result.findings} == {"equivalent"}
        assert len(result.findings) == 4


@pytest.mark.installs_projects
def test_iree(lab):
    copy_example(lab, "iree")
    use_small_layers(lab, "layers.csv")
    lab.commit("Use IREE 3.6.0")
    lab.write("iree-version.txt", "3.7.0\n")
    lab.commit("Use IREE 3.7.0")

    result = lab.spawn("compare", "HEAD^!", "--threshold=900%", "--json")
    assert (result.status, result.rows("verdict")) == (0, [("equivalent",)] * 4), result.out + result.err

    shutil.copy(EXAMPLES / "iree/layers.csv", lab.root)
    layers = ("--layer=resnet50.stem", "--layer=bert.ffn_down")
    changes = lab.spawn("diff", "HEAD^!", "--target=ampere", *layers, "--json").json["changes"]
    stem, matmul = sorted(changes, key=lambda change: change["layer"], reverse=True)
    assert [stem[side]["params"]["workgroup_size"] for side in ("before", "after")] == [
        [16, 2, 1],
        [32, 1, 1],
    ]
    assert "tile_sizes" in stem["fields"] and matmul["fields"] == ["source"]


@pytest.mark.installs_projects
def test_iree_on_vulkan_gives_right_outputs_and_one_device_across_its_upgrades(lab, monkeypatch):
    drivers = list(Path(sys.prefix).glob("mesa/share/vulkan/icd.d/lvp_icd*.json"))
    if not drivers:
        pytest.skip("it needs Mesa's software Vulkan device, which .ci/run installs")
    monkeypatch.setenv("VK_DRIVER_FILES", str(drivers[0]))
    monkeypatch.setenv("force_vk_devicename", "Mesa software")
    copy_example(lab, "iree")
    use_small_layers(lab, "layers.csv")
    settings = (lab.root / "tilewatch.toml").read_text()
    lab.write("tilewatch.toml", settings.replace('["cpu"]', '["ampere"]').replace("local-task", "vulkan"))
    chooser = lab.root / "iree_layers/choose.py"
    chooser.write_text(chooser.read_text().replace("GPU_REPEATS = 200", "GPU_REPEATS = 2"))

    devices = []
    for release in ("3.7.0", "3.14.0"):
        lab.write("iree-version.txt", release)
        lab.commit(release)
        result = lab.spawn("doctor", "--json")
        assert result.status == 0, result.out + result.err
        devices.append(result.json["devices"])
    assert devices[0] == devices[1] and devices[0][0]["name"] == "Mesa software"
