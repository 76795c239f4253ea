import json
import shlex
from pathlib import Path

import onnx
import pytest
import typer
from typer.testing import CliRunner

from tilewatch.cli.layers import layers
from tilewatch.model.errors import TilewatchError
from tilewatch.workloads.suites import load_suite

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
    assert printed["left_out_share"] == 0
    assert "Relu (1)" in run("net.onnx", "--dim", "n=3")


def test_the_table_shows_unsigned_operands_and_narrow_weights(save):
    nodes = "y = MatMulInteger(q, w) z = com.microsoft.MatMulNBits<K=32, N=2, block_size=32>(x, w)"
    printed = run(str(save("uint8[1,32] q, float[1,32] x", nodes, weights="int8[32,2] w")))
    assert "u8s8" in printed
    assert "f32 by 4-bit" in printed


def test_what_was_left_out_or_assumed_is_said():
    Path("shapes").write_text("mb1ic1ih3oc1kh3\nmb1ic1id3oc1kd3\n")
    printed = run("shapes")
    assert "rows (1), the first at line 2" in printed
    assert "Left out: 75% of" in printed
    assert "f32 is assumed" in printed
    Path("shapes").write_text("1x2:2x3\n--dt=f64 1x2:2x3\n")
    assert "left out is unknown" in run("shapes")


def test_a_refusal_gives_options_that_load_the_file():
    Path("own.csv").write_text("dtpye,m,n,k,time (us)\nf16,1,2,3,4\n")
    with pytest.raises(TilewatchError) as refusal:
        run("own.csv")
    options = shlex.split(str(refusal.value).rpartition("load it: ")[2])
    assert len(json.loads(run("own.csv", "--json", *options))["layers"]) == 1


def test_any_table_loads_with_options():
    Path("own.csv").write_text("Survey\nSize,In,Out,N,ms\n8,4,6,2,0.1\n8,4,6,2,0.2\n")
    options = """--set op=conv --set dtype=bfloat16 --set kernel_size=3 --set padding=1 --ignore ms --json
        --column height=size --column width=size --column channels=In --column filters=Out --column batch=N"""
    Path("own.json").write_text(run("own.csv", *options.split()))
    [layer] = load_suite("own.json")
    assert (layer.name, layer.count) == ("conv2d_bf16_2x8x8x4_f3x3x6_p1.1.1.1", 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("net.onnx --dim n", "not NAME=N"),
        ("smoke --dim n=1", "--dim is for an ONNX model"),
        ("own.csv --set dtype", "not FIELD=VALUE"),
        ("own.csv --set dtipe=i8", "did you mean 'dtype'"),
        ("own.csv --set dtype=f64", "--set: unknown dtype"),
        ("own.csv --set dtype=i8", "every row has its own dtype"),
        ("own.csv --column batch=b", "no column 'b'"),
        ("own.csv --ignore nam", "did you mean 'name'"),
        ("net.onnx --set dtype=i8", "is an ONNX model; leave it out"),
        ("smoke --output out.txt", "end its name in"),
        ("own.csv --output ./own.csv", "would replace"),
    ],
)
def test_bad_usage(arguments, message):
    Path("own.csv").write_text(SHEET)
    with pytest.raises(TilewatchError, match=message):
        run(*arguments.split())
