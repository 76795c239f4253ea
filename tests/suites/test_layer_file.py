import json
import re

import pytest

from tilewatch.model.errors import TilewatchError
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.suites import load_suite, write_layer_file
from tilewatch.workloads.suites.listing import MAX_LAYERS
from tilewatch.workloads.suites.source import MAX_FILE_BYTES

UP = DenseLayer(name="up", op="matmul", dtype="f32", m=128, n=3072, k=768)
HEADER = "name,op,dtype,m,n,k\n"
ROW = "up,matmul,f32,128,3072,768\n"


@pytest.fixture
def load(tmp_path):
    def load(text, name="layers.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return load_suite(name, tmp_path)

    return load


@pytest.mark.parametrize(
    "text",
    [
        *((HEADER + ROW).replace(",", separator) for separator in (",", ";", "\t", "|", " , ")),
        *((HEADER + ROW).replace("\n", ending) for ending in ("\r\n", "\r")),
        "\ufeff" + HEADER + ROW,
        'Our layers, "2026\n\n' + HEADER + ",,,,,\n# a remark, in words\n" + ROW + HEADER + "Total,,,128,,\n",
        "# name,op,dtype,k,n,m\n" + HEADER + "#" + ROW + ROW + ' # 5,"wide\n"# a, b",matmul,f32,1,1,1\n',
        "#," + HEADER + "1," + ROW,
        "Layer,op,dtype,m,n,k,batch_count,transA,transB,padding,groups\nup,gemm,f32,128,3072,768,1,N,false,0,1\n",
        "sep=;\nname;op;dtype;m;n;k\nup;matmul;f32;128,0;3 072;768,00\n",
        " Name ,OP,DType,M,N,K,Filter Height,,Notes,#owner\nup,MatMul,Float32,128.0,3072,7.68E+02,-,,a,b\n",
        ',name,op,dtype,m,n,k,stride\n0,up,gemm,fp32,128,"3,072",768\n',
    ],
)
def test_ways_to_save_a_sheet(load, text):
    assert load(text) == (UP,)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "found no header"),
        (HEADER, "no layers"),
        ("name,op,dtype,chanels\n", "line 1: unknown column 'chanels'; did you mean 'channels'?"),
        ("name,op,dtype,bias\n", "unknown column 'bias'"),
        ("name,op,dtype,m,M\n", "'m' appears twice"),
        ("name,op,m,n,k\n", "no column 'dtype'"),
        ("title\n" + HEADER + ROW + "\n" + ROW, "line 5: duplicate name 'up', as in line 3"),
        (HEADER + "up,matmul,f32,128,3.072,768", "line 2: n is '3.072', whose mark could"),
        ("name;op;dtype;m;n;k\nup;matmul;f32;1;1,000;1", "n is '1,000', whose mark could"),
        (HEADER + "up,matmul,f32,128,3,072,768", "line 2: '768' is in column 7, which has no name"),
        (HEADER + "up,matmul,f32,128,1.28E+05,768", "n is '1.28E+05'"),
        (HEADER + "up,matmul,f32,128,1.285E+01,768", "n is '1.285E+01'"),
        (HEADER + "up,matmul,f32,128,76.8,768", "n is '76.8'"),
        ("m,n,k,op,dtype\n#REF!,1,1,matmul,f32", "line 2: m is '#REF!'"),
        (HEADER + "up,matmul,f32,-1,1,1", "m is '-1'"),
        (HEADER + "up,matmul,f32,1,1,99999999999", "k: Input should be less"),
        (HEADER + "up,matmul,f32,128,,768", "matmul needs n"),
        (HEADER + "up,matmul,f64,1,1,1", "unknown dtype 'f64'; use one of f32, tf32, f16"),
        pytest.param(HEADER + '"' + ROW * 6000, "line 2: field larger", id="open quote"),
    ],
)
def test_bad_sheets_come_with_the_place_and_the_fix(load, text, message):
    with pytest.raises(TilewatchError, match=rf"layers\.csv, read as a CSV sheet: .*{re.escape(message)}"):
        load(text)


@pytest.mark.parametrize(
    "document", [[UP.to_json() | {"k": 768.0, "stride": None}], {"layers": [UP.to_json()]}]
)
def test_json(load, document):
    assert load(json.dumps(document), "layers.JSON") == (UP,)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[", "not valid JSON"),
        pytest.param("[" * 100_000, "not valid JSON", id="deep"),
        ("{}", "expected a list"),
        ("[[]]", "layer 1: expected an object"),
        ('[{"m": 1, "m": 2}]', "appears twice"),
        (json.dumps([UP.to_json() | {"m": True}]), "m is true"),
        (json.dumps([UP.to_json() | {"m": 1.5}]), "m: Input should be a valid integer"),
        (json.dumps([UP.to_json() | {"network": "\ud800"}]), "network"),
        (json.dumps([UP.to_json() | {"bacth": 2}]), "unknown key 'bacth'"),
    ],
)
def test_bad_json(load, text, message):
    with pytest.raises(TilewatchError, match=re.escape(message)):
        load(text, "layers.json")


def test_unreadable_files(load, tmp_path):
    with pytest.raises(TilewatchError, match="save it as UTF-8"):
        load(HEADER + ROW, encoding="utf-16")
    with pytest.raises(TilewatchError, match=r"absent\.csv: No such file"):
        load_suite("absent.csv", tmp_path)


def test_limits_come_before_any_layer_is_checked(load):
    with pytest.raises(TilewatchError, match="limit of 50,000 layers"):
        load(HEADER + "junk\n" * (MAX_LAYERS + 1))
    with pytest.raises(TilewatchError, match="limit of 32 MiB"):
        load(" " * (MAX_FILE_BYTES + 1))


@pytest.mark.parametrize("suffix", [".csv", ".json"])
def test_written_files_read_back_exactly(tmp_path, suffix):
    names = [
        "=1+1",
        "-x",
        "-1",
        "'=a",
        "'b",
        " c ",
        "#d",
        "'#d",
        " #d",
        "Total",
        'e,"f";',
        "g\r\nh",
        "007",
        "n/a",
        "行列",
    ]
    odd = [DenseLayer(**UP.to_json() | {"name": name, "network": name}) for name in names]
    layers = (*odd, *load_suite("standard"))
    write_layer_file(tmp_path / f"out{suffix}", layers)
    assert load_suite(f"out{suffix}", tmp_path) == layers
