"""The unsigned operands of i8 layers, as people write and read them."""

import pytest

from tests.kernels.cases import UNSIGNED
from tests.suites.test_layers_command import run
from tilewatch.model.errors import TilewatchError
from tilewatch.workloads.dense.probing import generate
from tilewatch.workloads.fields import layer_from_shape, shape_name, spellings_of
from tilewatch.workloads.stand_ins import stand_ins_in, with_signed_stand_in
from tilewatch.workloads.suites import load_suite
from tilewatch.workloads.suites.layer_file import suite_row

SHAPES = ["matmul i8 m2 n3 k4 tb act", "conv2d i8 5x5x4 f3x3x2 g2", "depthwise i8 5x5x4 f3x3", "add i8 5x5x4"]


@pytest.fixture
def sheet(tmp_path):
    def sheet(*rows):
        (file := tmp_path / "layers.csv").write_text(
            "\n".join(["name,dtype,unsigned_a,op,m,n,k", *rows]), "utf-8"
        )
        return str(file)

    return sheet


@pytest.mark.parametrize(
    ("shown", "ending", "spellings"),
    [
        ("u8s8", " ua", ["u8s8", "U8S8", "u8i8", "u8xs8", "u8\xd7s8", "u8s8s32", "uint8int8"]),
        ("s8u8", " ub", ["s8u8", "i8u8"]),
        ("u8u8", " ua ub", ["u8u8"]),
        ("i8", "", ["s8s8", "i8xi8"]),
    ],
)
def test_a_dtype_may_name_both_operands(sheet, shown, ending, spellings):
    for spelling in spellings:
        for suite in (sheet(f"up,{spelling},,matmul,2,3,4"), f"matmul {spelling} m2 n3 k4"):
            (layer,) = load_suite(suite)
            assert (layer.key, layer.shown_dtype) == (f"matmul i8 1x m2 n3 k4{ending}", shown)
        assert shown in spellings_of("dtype", spelling)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("u8,", "does not say which operand is unsigned; write u8s8"),
        ("UINT8,true", "does not say which operand is unsigned; write u8s8"),
        ("s8u8,true", "unsigned_a contradicts the dtype s8u8"),
        ("u8s8u8,", "unknown dtype"),
        ("f32,true", "only i8 operands can be unsigned"),
    ],
)
def test_a_sign_in_doubt_is_refused(sheet, cells, message):
    with pytest.raises(TilewatchError, match=message):
        load_suite(sheet(f"up,{cells},matmul,2,3,4"))


def test_a_supplied_pair_reaches_only_rows_without_a_dtype_and_the_table_shows_it(sheet):
    file = sheet("blank,,,matmul,1,1,1", "signed,i8,,matmul,1,1,1", "float,f32,,matmul,1,1,1")
    rows = [line.split() for line in run(file, "--set", "dtype=u8s8").splitlines() if "matmul" in line]
    assert {row[0]: row[2] for row in rows} == {"blank": "u8s8", "signed": "i8", "float": "f32"}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_pair_has_a_key_of_its_own_and_its_signed_twin_as_a_stand_in(shape):
    signed = layer_from_shape(shape)
    assert with_signed_stand_in(signed) is signed
    assert not [field for field in signed.to_json() if "unsigned" in field]
    layers = [with_signed_stand_in(signed.changed(**signs)) for signs in UNSIGNED]
    assert len({layer.key for layer in (signed, *layers)}) == 4
    for layer, signs in zip(layers, UNSIGNED, strict=True):
        assert layer.to_json() == signed.to_json() | signs
        assert layer.features == (*signed.features, *signs)
        assert layer_from_shape(shape_name(layer)).key == layer.key
        assert [each.to_json() for each in stand_ins_in(layer.stand_in, layer)] == [signed.to_json()]


def test_a_row_to_add_needs_no_column_for_the_flags(sheet, tmp_path):
    row = suite_row(layer := layer_from_shape("matmul u8u8 m2 n3 k4"), sheet(), tmp_path)
    assert [each.key for each in load_suite(sheet(row))] == [layer.key]


def test_probes_have_the_pairs_that_the_suite_has():
    unsigned, signed = (layer_from_shape(f"matmul {dtype} m8 n8 k8") for dtype in ("u8s8", "i8"))
    assert {layer.shown_dtype for layer in generate([unsigned], 10)} == {"u8s8"}
    probes = generate([unsigned, signed], 20)
    assert [layer for layer in probes if layer.shown_dtype == "i8"] == generate([signed], 10)
    assert [load_suite(layer.name)[0].key for layer in probes] == [layer.key for layer in probes]
