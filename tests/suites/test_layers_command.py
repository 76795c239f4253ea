import json
from pathlib import Path

import onnx
import pytest
import typer
from typer.testing import CliRunner

from tilewatch.cli.layers import layers
from tilewatch.errors import TilewatchError
from tilewatch.suites import load_suite

SHEET = "name,op,dtype,m,n,k\n[bold]:tada:\x1b[2J,matmul,f32,1,2,3\n"


@pytest.fixture(autouse=True)
def outside_a_repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    app = typer.Typer()
    app.command()(layers)
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_the_default_is_the_standard_suite_with_its_totals():
    assert ["resnet50", "28", "70", "4,089,184,256"] in [line.split() for line in run().splitlines()]


def test_the_configured_suite_is_found_from_a_subfolder(monkeypatch):
    Path(".git").mkdir()
    Path("sub").mkdir()
    Path("own.csv").write_text(SHEET)
    Path("tilewatch.toml").write_text('suite = "own.csv"')
    monkeypatch.chdir("sub")
    assert r"[bold]:tada:\x1b[2J" in run()


def test_json_output_is_a_layer_file():
    Path("smoke.json").write_text(run("smoke", "--json"))
    assert load_suite("smoke.json") == load_suite("smoke")


def test_a_model_becomes_a_layer_file():
    text = '<opset_import: ["": 19]> net (float[n,4] x, float[4,2] w) => () { y = MatMul(x, w) z = Relu(y) }'
    onnx.save(onnx.parser.parse_model(text), "net.onnx")
    printed = json.loads(run("net.onnx", "--dim", "n=3", "--output", "net.csv", "--json"))
    assert printed["layers"] == [layer.to_json() for layer in load_suite("net.csv")]
    assert printed["layers"][0]["m"] == 3
    assert printed["skipped"] == [{"node": "Relu_1", "op": "Relu", "reason": "no kernel for this op"}]
    assert "Relu (1)" in run("net.onnx", "--dim", "n=3")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("net.onnx --dim n", "not NAME=N"),
        ("smoke --dim n=1", "for ONNX models"),
        ("smoke --output out.txt", "end its name in"),
        ("own.csv --output ./own.csv", "would replace"),
    ],
)
def test_bad_usage(arguments, message):
    Path("own.csv").write_text(SHEET)
    with pytest.raises(TilewatchError, match=message):
        run(*arguments.split())
