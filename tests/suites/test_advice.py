"""Following a refusal gives the true layers, or another refusal."""

import csv
import io
import json
import random
import re
import shlex
from math import prod

import pytest

from tilewatch.model.errors import TilewatchError
from tilewatch.workloads.suites import ListOptions, read_suite

# For each field, headers that are read, that are misspelt, and that only a person can tell.
HEADERS = {
    "op": ["op", "kind", "Operator", None],
    "dtype": ["dtype", "Data Type", "dtpye", "precision", "type", "ctype", "in_dtype"],
    "batch": ["batch", "Batch Count", "bacth", "B", "batches", "heads", "time", "ns", "group_count"],
    "count": ["count", "conut", "calls", "name_count", "times", "counter", "runtime", "Instances"],
    "m": ["m", "M", "rows", "ms"],
    "n": ["n", "N", "cols"],
    "k": ["k", "K", "depth"],
    "transpose_b": ["transB", "transpsoe_b", "layout", "b_layout", "transpose"],
    "height": ["height", "hieght", "H", "in_height"],
    "width": ["width", "widht", "W"],
    "channels": ["channels", "chanels", "C"],
    "filters": ["filters", "out_channels", "fliters", "features", "filter"],
    "kernel_size": ["kernel_size", "kernel", "filter_sizes"],
    "stride": ["stride", "strides", "stirde", "step", "S"],
    "groups": ["groups", "gropus", "G", "cardinality"],
}
SHARED = {"dtype": "f16", "batch": 3, "count": 5}
LAYERS = {
    "matmul f16 3x m8 n6 k4 tb": {"op": "matmul", "m": 8, "n": 6, "k": 4, "transpose_b": "T"},
    "conv2d f16 3x9x7x4 f3x3x6 s2 d1 p0.0.0.0 g2": {"op": "conv2d", "height": 9, "width": 7, "channels": 4}
    | {"filters": 6, "kernel_size": 3, "stride": 2, "groups": 2},
}
# They change nothing. Some are one letter away from a field.
EXTRAS = ["latency (us)", "TFLOP/s", "GB/s", "stride_a", "weight", "out_width", "transpose_c", "it's"]


@pytest.fixture
def read(tmp_path):
    def read(text, options="", name="own.csv"):
        words = shlex.split(options)
        given = {"--set": [], "--column": [], "--ignore": []}
        for flag, word in zip(words[::2], words[1::2], strict=True):
            given[flag].append(word)
        supplied, headers = (
            dict(word.split("=", 1) for word in given[flag]) for flag in ("--set", "--column")
        )
        (tmp_path / name).write_text(text)
        return read_suite(name, tmp_path, {}, ListOptions(supplied, headers, given["--ignore"]))

    return read


def refusal(read, *arguments):
    with pytest.raises(TilewatchError) as refused:
        read(*arguments)
    return str(refused.value)


def options_in(message):
    found = re.search(r"These options load it[^:]*: (.*)", message)
    return found and found[1]


def drawn_table(draw):
    key = draw.choice(list(LAYERS))
    row, meanings = {}, {}
    for field, value in (LAYERS[key] | SHARED).items():
        if header := draw.choice(HEADERS[field]) if draw.random() < 0.25 else HEADERS[field][0]:
            row[header], meanings[header] = value, field
    row |= dict.fromkeys(draw.sample(EXTRAS, draw.randrange(3)), 2)
    row = dict(draw.sample(list(row.items()), len(row)))
    if draw.random() < 0.3:
        return key, meanings, "own.json", json.dumps([row])
    text = io.StringIO()
    csv.writer(text, delimiter=draw.choice(",;\t")).writerows([row, row.values()])
    return key, meanings, "own.csv", text.getvalue()


def test_whatever_a_refusal_proposes_gives_the_true_layer_or_another_refusal(read):
    draw = random.Random(0)
    pasted = filled = 0
    for _ in range(300):
        key, meanings, name, text = drawn_table(draw)
        try:
            found = read(text, "", name)
        except TilewatchError as error:
            options = options_in(str(error))
            assert options, text
            if "fill in" in str(error):
                assert "placeholders" in refusal(read, text, options, name)
                options = filled_in(options, meanings, key)
                filled += 1
            else:
                pasted += 1
            found = read(text, options, name)
        assert [(layer.key, layer.count) for layer in found.layers] == [(key, 5)], text
    assert min(pasted, filled) > 15


def filled_in(options, meanings, key):
    """As someone does who knows what the columns hold."""
    words, done = shlex.split(options), []
    for flag, word in zip(words[::2], words[1::2], strict=True):
        field, _, header = word.partition("=")
        if field == "FIELD":
            done += [flag, f"{meanings[header]}={header}"] if header in meanings else ["--ignore", header]
        else:
            done += [flag, {"op=OP": f"op={key.split()[0]}", "dtype=TYPE": "dtype=f16"}.get(word, word)]
    return shlex.join(done)


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("m,n,k", "--set op=matmul --set dtype=TYPE"),
        ("op,dtype,m,n,k,time (us)", "--ignore 'time (us)'"),
        ("op,dtype,m,n,k,time", "--column FIELD=time"),
        ("op,dtype,m,n,k,batch,batch_size", "--column FIELD=batch_size"),
        ("dtype,hieght,width,chanels", "--set op=OP --column height=hieght --column channels=chanels"),
        ("dtype,height,width,channels,kernel_size", "--set op=OP"),
        ("op,dtype,out_height,width,channels", "--column FIELD=out_height"),
    ],
)
def test_only_what_cannot_be_wrong_is_filled_in(read, header, options):
    row = ",".join("matmul" if label == "op" else "2" for label in header.split(","))
    assert options_in(refusal(read, f"{header}\n{row}\n")) == options


def test_leading_dimensions_bring_a_word_on_column_major_calls(read):
    assert "exchange the columns m and n" in refusal(read, "transA,transB,M,N,K,lda\nN,T,1,2,3,4\n")


def test_a_column_of_numbers_that_looks_like_a_comment_is_pointed_out(read):
    text = "#,op,dtype,m,n,k,# calls,# why\n1,matmul,f16,2,3,4,5,hot\n"
    [note] = read(text).notes
    assert "'# calls' is taken for a comment" in note
    found = read(text, "--column 'count=# calls'")
    assert (found.layers[0].count, found.notes) == (5, ())


def test_an_unread_option_of_benchdnn_is_not_offered_for_ignoring(read):
    text = "--encoding=csr+0.9:: 4x2:2x3\n"
    assert "--ignore encoding" not in refusal(read, text)
    assert "--encoding is not read" in refusal(read, text, "--ignore OPTION")


def test_another_type_for_8_bit_floats_leaves_the_other_rows_alone(read):
    text = "M,N,K,q_dtype_w\n1,2,3,torch.float8_e4m3fn\n4,5,6,torch.int8\n"
    assert "--set dtype=TYPE" in read(text).skipped[0].reason
    assert [(layer.dtype, layer.differs) for layer in read(text, "--set dtype=f16").layers] == [
        ("f16", "its operands have another type"),
        ("i8", ""),
    ]


def test_a_summary_of_tracelens_keeps_its_batches_and_counts(read):
    rows = [("aten::mm", 1, 2, 3, 5, 7), ("aten::bmm", 11, 4, 6, 8, 3)]
    text = "name,param: B,param: M,param: N,param: K,name_count\n"
    found = read(text + "".join(",".join(map(str, row)) + "\n" for row in rows))
    assert [layer.count * layer.macs for layer in found.layers] == [prod(row[1:]) for row in rows]
    assert [layer.activation_b for layer in found.layers] == [False, True]
