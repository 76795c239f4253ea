"""The examples that time another project's code, each as its README runs it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab import Lab

EXAMPLES = Path(__file__).parents[2] / "examples"
COLUMNS = (
    "name,op,dtype,m,n,k,height,width,channels,filters,filter_height,filter_width,stride,pad_top,pad_left\n"
)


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
        COLUMNS
        + "".join(
            f"matmul.{dtype},matmul,{dtype},24,32,16\nconv.{dtype},conv2d,{dtype},,,,9,8,4,16,3,2,2,1,0\n"
            for dtype in ("f32", "i8")
        ),
    )


def edit(lab, file, old, new):
    text = (lab.root / file).read_text()
    assert old in text
    lab.write(file, text.replace(old, new))


def compare(lab, *arguments):
    """The exit status, and each layer's finding. Each loss that a test expects is fourfold or more."""
    result = lab.spawn("compare", *arguments, "--threshold=50%", "--json")
    print(result.out, result.err)  # shown if the test fails
    return result.status, {finding["layer"]: finding for finding in result.findings}


def verdicts(findings):
    return {layer: finding["verdict"] for layer, finding in findings.items()}


def test_numpy(lab):
    copy_example(lab, "numpy")
    lab.commit()
    edit(lab, "choose.py", "ROWS = 256", "ROWS = 1")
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

    _, found = compare(lab, "0.11.0", "0.12.0", "--device=pocl")
    assert found["conv.f32"]["verdict"] == "equivalent"
    # With AVX2 it gains just about the threshold, where a verdict may stay open.
    assert found["conv.i8"]["interval"][1] < 1.5
    # 0.12.0 makes these five to ten times slower on some processors.
    assert {found[layer]["verdict"] for layer in ("matmul.f32", "matmul.i8")} <= {"equivalent", "regressed"}

    status, found = compare(lab, "0.12.0", "0.14.0", "--device=pocl")
    assert (status, [*verdicts(found).values()]) == (0, ["equivalent"] * 4)

    edit(lab, "tinygrad/helpers.py", 'ContextVar("NOOPT", 0)', 'ContextVar("NOOPT", 1)')
    lab.git("commit", "--all", "--message=Stop tiling")
    status, found = compare(lab, "HEAD^!", "--device=pocl", "--layer=conv.f32")
    assert (status, verdicts(found)) == (1, {"conv.f32": "regressed"})
    assert found["conv.f32"]["after"]["params"]["local_size"] == [1, 1, 1]


@pytest.mark.installs_projects
def test_onnxruntime(lab):
    copy_example(lab, "onnxruntime")
    subprocess.run([sys.executable, "make_model.py"], cwd=lab.root, check=True)
    assert lab.spawn("layers", "model.onnx", "--output=layers.csv").status == 0
    lab.write("layers.csv", (lab.root / "layers.csv").read_text() + "forward,forward\n")
    lab.commit("Use ONNX Runtime 1.26.0")
    edit(lab, "requirements.txt", "onnxruntime==1.26.0", "onnxruntime==1.27.0")
    assert lab.spawn("diff", "HEAD").out.count("onnxruntime 1.26.0 → 1.27.0") == 8

    # What the model lacks. A layer that is wrong on either side gets no time.
    shapes = {
        "turned": {"op": "matmul", "batch": 2, "m": 3, "n": 4, "k": 5, "transpose_a": 1, "activation_b": 1},
        "uneven": {"op": "conv2d", "height": 9, "width": 8, "channels": 4, "filters": 6, "groups": 2}
        | {"filter_height": 3, "filter_width": 2, "stride_height": 2, "dilation_width": 2, "pad_left": 1},
    }
    rows = [{"name": name, "dtype": "f32"} | shape for name, shape in shapes.items()]
    lab.write("more.json", json.dumps(rows))
    for suite, count in (("layers.csv", 8), ("more.json", 2)):
        result = lab.spawn("compare", "HEAD", f"--suite={suite}", "--threshold=900%", "--json")
        assert [finding["time_ratio"] > 0 for finding in result.findings] == [True] * count, result.err


@pytest.mark.installs_projects
def test_iree(lab):
    copy_example(lab, "iree")
    # Waking IREE's threads takes longer than these layers, and varies from one process to the next.
    edit(lab, "tilewatch.toml", "local-task", "local-sync")
    use_small_layers(lab, "layers.csv")
    lab.commit("Use IREE 3.6.0")
    lab.write("iree-version.txt", "3.7.0\n")
    lab.commit("Use IREE 3.7.0")

    _, found = compare(lab, "HEAD^!")
    assert [found[layer]["verdict"] for layer in ("matmul.f32", "matmul.i8")] == ["equivalent"] * 2
    # 3.7.0 makes these up to twice as slow on some processors, which is too near the threshold for a verdict.
    assert all(1 / 5 < found[layer]["time_ratio"] < 5 for layer in ("conv.f32", "conv.i8"))

    shutil.copy(EXAMPLES / "iree/layers.csv", lab.root)
    layers = ("--layer=resnet50.stem", "--layer=bert.ffn_down")
    changes = lab.spawn("diff", "HEAD^!", "--target=ampere", *layers, "--json").json["changes"]
    stem, matmul = sorted(changes, key=lambda change: change["layer"], reverse=True)
    assert [stem[side]["params"]["workgroup_size"] for side in ("before", "after")] == [
        [16, 2, 1],
        [32, 1, 1],
    ]
    assert "tile_sizes" in stem["fields"] and matmul["fields"] == ["source"]

    lab.write("layers.csv", f"{COLUMNS}product,matmul,f32,256,256,256")
    edit(lab, "tilewatch.toml", "local-sync", "local-task")
    lab.commit("Track a layer that outlasts the call to it")
    flags = '"--iree-opt-data-tiling=false", "--iree-llvmcpu-distribution-size=1"'
    edit(lab, "iree_layers/choose.py", 'target-cpu=host"', f'target-cpu=host", {flags}')
    lab.commit("Give each output a workgroup of its own")
    status, found = compare(lab, "HEAD^!")
    assert (status, verdicts(found)) == (1, {"product": "regressed"})
    assert "tile_sizes" in found["product"]["cause"]


@pytest.fixture
def on_vulkan(lab, monkeypatch):
    drivers = list(Path(sys.prefix).glob("mesa/share/vulkan/icd.d/lvp_icd*.json"))
    if not drivers:
        pytest.skip("it needs Mesa's software Vulkan device, which .ci/run installs")
    monkeypatch.setenv("VK_DRIVER_FILES", str(drivers[0]))
    monkeypatch.setenv("force_vk_devicename", "Mesa software")
    copy_example(lab, "iree")
    use_small_layers(lab, "layers.csv")
    settings = (lab.root / "tilewatch.toml").read_text()
    lab.write("tilewatch.toml", settings.replace('["cpu"]', '["ampere"]').replace("local-task", "vulkan"))
    edit(lab, "iree_layers/choose.py", "GPU_REPEATS = 200", "GPU_REPEATS = 2")


@pytest.mark.installs_projects
def test_iree_on_vulkan_is_flagged_for_the_release_that_slowed_strided_convolutions(lab, on_vulkan):
    lab.write(
        "layers.csv", f"{COLUMNS}product,matmul,f32,128,128,128\nstrided,conv2d,f32,,,,33,33,64,128,3,3,2,0,0"
    )
    lab.commit("Use IREE 3.6.0")
    lab.write("iree-version.txt", "3.7.0\n")
    lab.commit("Use IREE 3.7.0")
    status, found = compare(lab, "HEAD^!")
    assert (status, verdicts(found)) == (1, {"product": "equivalent", "strided": "regressed"})
    assert found["strided"]["after"]["params"]["pipeline"] == "SPIRVBaseDistribute"


@pytest.mark.installs_projects
def test_iree_on_vulkan_gives_right_outputs_and_one_device_across_its_upgrades(lab, on_vulkan):
    devices = []
    for release in ("3.7.0", "3.14.0"):
        lab.write("iree-version.txt", release)
        lab.commit(release)
        result = lab.spawn("doctor", "--json")
        assert result.status == 0, result.out + result.err
        devices.append(result.json["devices"])
    assert devices[0] == devices[1] and devices[0][0]["name"] == "Mesa software"
