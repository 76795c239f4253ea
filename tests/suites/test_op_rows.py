"""Rows and shapes whose op is a function. The signatures are read in this process, so nothing is started."""

import json
from pathlib import Path
from typing import Literal

import pytest

from tilewatch.model.errors import OpError, TilewatchError
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.fields import shape_name
from tilewatch.workloads.op_fields import op_layer_of
from tilewatch.workloads.op_functions import signature_of
from tilewatch.workloads.op_layer import OpLayer, Signatures
from tilewatch.workloads.suites import DENSE_SUITES, ListOptions, load_suite, read_suite, write_layer_file
from tilewatch.workloads.suites.layer_file import suite_row


def rms_norm(rows: int, width: int, eps: float = 1e-6, dtype: Literal["f32", "f16"] = "f32"): ...
def shifted(
    by: int = 0, gain: float = 1, causal: bool = False, tag: str = "", act: Literal["id", "none"] = "id"
): ...
def pool(padding: str, kernel_size: float, note: int, layer: int, K: int, k: int): ...
def blur(filter_height: int, filter_width: int, channels: int): ...
def conv(taps: int): ...
def add(left, right): ...
def untyped(size): ...
def reduce_sum(rows: int): ...


def signatures(*functions):
    return {each.__name__: signature_of(each.__name__, each, "ops.py, line 7") for each in functions}


KNOWN = signatures(rms_norm, shifted, pool, blur, conv, add, untyped, reduce_sum)
OPS = Signatures(KNOWN.copy, may_shadow=True)
MIXED = """\
name,op,dtype,count,m,n,k,rows,width,eps
ffn,matmul,i8,2,4,8,16,,,
norm,rms_norm,f16,3,,,,8,64,1e-5
"""


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, file="own.csv", ops=OPS, **options):
    Path(file).write_text(text)
    return read_suite(file, Path(), {}, ListOptions(**options), ops=ops).layers


def shapes(*arguments, **options):
    return [layer.shape for layer in read(*arguments, **options)]


def never():
    raise AssertionError("the op functions were consulted")


def test_built_in_ops_and_functions_share_a_file():
    ffn, norm = read(MIXED)
    assert ffn == DenseLayer(name="ffn", op="matmul", dtype="i8", count=2, m=4, n=8, k=16)
    common = {"name": "norm", "op": "rms_norm", "network": "", "count": 3}
    assert norm.to_json() == common | {"rows": 8, "width": 64, "eps": 1e-5, "dtype": "f16"}
    assert norm.shape == "rms_norm dtype=f16 eps=1e-05 rows=8 width=64"


@pytest.mark.parametrize(
    "text",
    [
        "op,rows,width\nrms_norm,8,64",
        "Our norms\n\nOp;Rows;Width;Data Type;notes\nRMS Norm;8,0;64;Float32;first\nTotal;8;;;",
        "#name,op,dtype,m,n,k\nop,rows,width,m,eps\nrmsNorm,8.0,+64,n/a,0.000001",
    ],
)
def test_spelling_and_stated_defaults_change_no_shape(text):
    (layer,) = read(text)
    assert (layer.name, layer.shape) == ("rms_norm:rows=8:width=64", "rms_norm rows=8 width=64")


@pytest.mark.parametrize("title", ["", "Op\n", "#name,op,dtype,m,n,k\n"])
def test_a_header_needs_only_an_op(title):
    assert shapes(f"{title}op,rows\nreduce_sum,8") == ["reduce_sum rows=8"]


def test_a_new_parameter_renames_nothing():
    def rms_norm(rows: int, width: int, fused: bool = False): ...

    later = Signatures(signatures(rms_norm).copy)
    assert shapes("op,rows,width,fused\nrms_norm,8,64,no", ops=later) == shapes(
        "op,rows,width\nrms_norm,8,64"
    )


@pytest.mark.parametrize(
    ("field", "cell", "value"),
    [
        ("by", "-3", -3),
        ("by", "\N{MINUS SIGN}3 072", -3072),
        ("by", "NaN", 0),
        ("gain", "8", 8.0),
        ("gain", "-0,25", -0.25),
        ("gain", "1,125", 1.125),
        ("gain", "1,00E-06", 1e-6),
        ("gain", ".5", 0.5),
        ("gain", "1.234,5", 1234.5),
        ("gain", "1,000,000", 1e6),
        ("gain", "10 000", 1e4),
        ("gain", "-0", 0.0),
        ("gain", "-", 1.0),
        ("causal", "TRUE", True),
        ("tag", "None", "None"),
        ("act", "NONE", "none"),
        ("act", "n/a", "id"),
    ],
)
def test_values_follow_the_annotations(field, cell, value):
    (layer,) = read(f"op;{field}\nshifted;{cell}")
    assert repr(layer.to_json()[field]) == repr(value)


def test_a_point_is_decimal_unless_semicolons_hint_at_thousands():
    assert shapes("op,gain\nshifted,1.125") == ["shifted gain=1.125"]
    assert shapes('[{"op": "shifted", "gain": 1.125, "by": 2.0}]', "own.json") == ["shifted by=2 gain=1.125"]
    with pytest.raises(TilewatchError, match=r"decimals or thousands; write 1\.1250 or 1125"):
        read("op;gain\nshifted;1.125")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("op,rows\nrms_norm,8", "the row needs width"),
        ("op,rows,widht\nrms_norm,8,64", "unknown field 'widht'; did you mean 'width'?"),
        ("op,rows,dtype\nreduce_sum,8,f32", "unknown field 'dtype'"),
        ("op,by\nshifted,1.5", "by is '1.5'; write a whole number"),
        ("op,by\nshifted,--1", "by is '--1'"),
        ("op,gain\nshifted,nan", "gain is 'nan'; write a finite number"),
        ("op,gain\nshifted,-inf", "write a finite number"),
        ("op,gain\nshifted,1e999", "write a finite number"),
        ('op,gain\nshifted,"1,125"', "decimals or thousands"),
        ("op,causal\nshifted,2", "causal is '2'"),
        ("op,act\nshifted,tanh", "act is 'tanh'; use one of id, none"),
        ("op,by,By\nshifted,1,2", "by is given as both 1 and 2"),
        ("op,size\nuntyped,1", "annotate size as int"),
    ],
)
def test_a_bad_row_names_its_line_and_the_op(text, problem):
    place = r"^own\.csv, read as a CSV sheet: line 2: \w+ \(ops\.py, line 7\)"
    with pytest.raises(TilewatchError, match=place) as caught:
        read(text)
    assert problem in str(caught.value)


@pytest.mark.parametrize(
    "fields", [{"by": True}, {"by": [1]}, {"gain": float("nan")}, {"gain": True}, {"tag": 5}]
)
def test_json_values_of_another_type_are_refused(fields):
    with pytest.raises(TilewatchError, match=rf"layer 1: shifted \(ops\.py, line 7\): {next(iter(fields))} "):
        read(json.dumps([{"op": "shifted"} | fields]), "own.json")


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("x,rms_nrm,,,,,,8,64,", "unknown op 'rms_nrm'; did you mean 'rms_norm'?"),
        ("x,matmul,f32,1,1,1,1,8,,", "matmul has no rows"),
        ("x,matmul,,1,1,1,1,,,", "dtype is missing"),
        ("x,,,,,,,8,64,", "op is missing"),
        ("norm,rms_norm,,,,,,8,64,", "duplicate name 'norm'"),
    ],
)
def test_other_faults_of_a_mixed_file(row, problem):
    with pytest.raises(TilewatchError) as caught:
        read(MIXED + row)
    assert f"own.csv, read as a CSV sheet: line 4: {problem}" in str(caught.value)


def test_an_ops_own_names_come_before_built_in_ones():
    header = "op,dtype,padding,kernel_size,note,layer,K,k,height,width,In Channels\n"
    rows = "pool,,same,2.5,1,2,3,4,,,\ndepthwise,f32,1,3,a remark,dw,,,8,8,4\nblur,,,5,a remark,soft,,,,,4"
    pooled, depthwise, blurred = read(header + rows)
    assert pooled.shape == "pool K=3 k=4 kernel_size=2.5 layer=2 note=1 padding=same"
    assert (depthwise.name, depthwise.shape) == ("dw", "depthwise f32 1x8x8x4 f3x3 s1 d1 p1.1.1.1")
    assert (blurred.name, blurred.shape) == ("soft", "blur channels=4 filter_height=5 filter_width=5")


def test_a_loose_spelling_of_two_names_is_refused():
    def twins(top_k: int, topk: int): ...
    def Twins(): ...

    ops = Signatures(signatures(twins, Twins).copy)
    with pytest.raises(TilewatchError, match="'Top K' could be top_k or topk"):
        read("op,Top K\ntwins,1", ops=ops)
    with pytest.raises(TilewatchError, match="'TWINS' could be twins or Twins"):
        read("op\nTWINS", ops=ops)


def test_a_function_shadows_a_built_in_spelling_and_a_helper_does_not():
    text = "op,dtype,taps,height,width,channels\nconv,,3,,,\nadd,f32,,2,2,4"
    assert shapes(text) == ["conv taps=3", "add f32 1x2x2x4"]


def test_built_in_ops_consult_no_function_unless_one_could_shadow_them():
    left_over = MIXED.replace("norm,rms", "#norm,rms")
    assert shapes(left_over, ops=Signatures(never)) == ["matmul i8 1x m4 n8 k16"]
    record = {"op": "gemm", "dtype": "i8", "m": 4, "n": 8, "k": 16, "rows": None}
    assert shapes(json.dumps([record]), "own.json", Signatures(never)) == ["matmul i8 1x m4 n8 k16"]


def test_built_in_suites_and_published_lists_never_consult_functions():
    ops = Signatures(never, may_shadow=True)
    assert all(load_suite(name, ops=ops) == load_suite(name) for name in DENSE_SUITES)
    assert shapes("Layer,M,N,K\nqk,4,8,16", ops=ops) == ["matmul f32 1x m4 n8 k16"]
    assert load_suite("matmul f32 m4 n8 k16", ops=ops)[0].k == 16


@pytest.mark.parametrize(("file", "text"), [("own.csv", MIXED), ("own.json", '[{"op": "rms_norm"}]')])
def test_a_broken_ops_file_is_not_blamed_on_the_suite(file, text):
    def broken():
        raise OpError("ops.py, line 3: the ops file raised NameError")

    with pytest.raises(OpError, match=r"^ops\.py, line 3"):
        read(text, file, Signatures(broken))


def test_repeats_add_up_and_a_layer_may_be_called_sum():
    layers = read(
        "name,op,rows,count\n,reduce_sum,8,2\n,reduce_sum,8.0,3\nsum,Reduce Sum,4,\nTotal,3 rows,,6"
    )
    assert [(layer.name, layer.count) for layer in layers] == [("reduce_sum:rows=8", 5), ("sum", 1)]


def test_merging_keeps_strides_that_differ_by_axis():
    row = "depthwise,f32,8,8,4,3,2,1\n"
    (layer,) = read("op,dtype,height,width,channels,kernel_size,stride,stride_w\n" + 2 * row)
    assert (layer.count, layer.strides) == (2, (2, 1))


def test_options_reach_the_rows_whose_op_has_the_field():
    text = "kind,tokens,m,n,k,latency\nrms_norm,8,,,,1\nreduce_sum,4,,,,2\nmatmul,,1,2,3,3"
    options = {"headers": {"op": "kind", "rows": "tokens"}, "ignored": ["latency"]}
    assert shapes(text, supplied={"dtype": "fp16", "width": "64"}, **options) == [
        "rms_norm dtype=f16 rows=8 width=64",
        "reduce_sum rows=4",
        "matmul f16 1x m1 n2 k3",
    ]
    assert shapes("rows,width\n8,64", supplied={"op": "rms_norm"}) == ["rms_norm rows=8 width=64"]
    with pytest.raises(TilewatchError, match="--set names the unknown field 'epz'; did you mean 'eps'"):
        read(MIXED, supplied={"epz": "1"})
    with pytest.raises(TilewatchError, match="every row has its own rows"):
        read(MIXED, supplied={"rows": "1"})


def odd_layers():
    tags = ["=1+1", "#x", 'a, b: "c" \\', "-", "é\n2"]
    return [
        *(
            op_layer_of(KNOWN["shifted"], {"tag": tag, "by": -2, "gain": 1.125, "causal": True})
            for tag in tags
        ),
        op_layer_of(KNOWN["shifted"], {}),
        op_layer_of(
            KNOWN["pool"],
            {
                "padding": "3",
                "kernel_size": 1e20,
                "note": 1,
                "layer": 2,
                "K": 3,
                "k": 4,
            },
        ),
    ]


@pytest.mark.parametrize("file", ["copy.csv", "copy.json"])
def test_a_written_file_reads_back_the_same(file):
    layers = (*read(MIXED), *(layer.with_threshold(0.25) for layer in odd_layers()))
    write_layer_file(Path(file), layers)
    assert load_suite(file, ops=OPS) == layers


@pytest.mark.parametrize("layer", odd_layers(), ids=range(7))
def test_a_shape_and_its_name_read_back_the_same(layer):
    for text in (layer.shape, shape_name(layer), f"probe:{shape_name(layer)}"):
        assert load_suite(text, ops=OPS) == (layer.changed(name=text),)


def test_any_op_may_be_written_with_named_fields():
    assert load_suite("gemm dtype=f16, m=1, n=2, k=3")[0].shape == "matmul f16 1x m1 n2 k3"
    with pytest.raises(TilewatchError, match="'64' is no part of a shape"):
        load_suite("rms_norm rows=8 64", ops=OPS)


def test_a_row_to_add_has_the_form_of_the_suite():
    ffn, norm = read(MIXED.replace(",", ";"))
    assert suite_row(ffn, "own.csv", Path()) == "matmul_i8_m4_n8_k16;matmul;i8;2;4;8;16;;;"
    assert suite_row(norm, "own.csv", Path()) == f"{shape_name(norm)};rms_norm;f16;3;;;;8;64;1e-05"
    other = op_layer_of(KNOWN["shifted"], {"by": 1})
    assert suite_row(other, "own.csv", Path()) == "name,op,network,count,by\nshifted:by=1,shifted,,1,1"
    assert shapes(f"[{suite_row(other, 'own.json', Path())}]", "own.json") == [other.shape]


def test_layers_on_record_stand_in_for_the_ops_file():
    text = "op,rows,width,eps,dtype,by\nrms_norm,8,64,1e-6,F16,\nrms_norm,4,64,1,,\n"
    recorded = read(text)
    Path("own.csv").write_text(text + "shifted,,,,,1\n")
    found = read_suite("own.csv", Path(), {}, ops=Signatures.on_record(recorded))
    assert found.layers == recorded
    assert [(row.node, row.reason) for row in found.skipped] == [
        ("line 4", "no layer of the op 'shifted' is on record")
    ]


def test_a_former_default_on_record_is_none_today():
    fields = (("rows", 8), ("eps", 0.5))
    new, old = (
        OpLayer(name="x", op="norm", fields=fields, stated=each) for each in (("rows", "eps"), ("rows",))
    )
    assert shapes("op,rows,eps\nnorm,8,0.5", ops=Signatures.on_record([new, old])) == [new.shape]
