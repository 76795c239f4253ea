import pytest

from tilewatch.model.errors import TilewatchError
from tilewatch.workloads.suites import load_suite, write_layer_file


def load(tmp_path, *cells):
    rows = [f"matmul;f32;8;8;8;{cell}" for cell in cells]
    (tmp_path / "suite.csv").write_text("\n".join(["op;dtype;m;n;k;Threshold", *rows]), encoding="utf-8")
    return load_suite("suite.csv", tmp_path)


@pytest.mark.parametrize("name", ["again.csv", "again.json"])
def test_thresholds_are_read_and_written_and_stay_out_of_keys_and_requests(tmp_path, name):
    layers = load(tmp_path, "10%", "0.1", "0,1", "12,5\N{NO-BREAK SPACE}%", "150%", "", "n/a")
    assert [(each.threshold, each.count) for each in layers] == [(0.1, 3), (0.125, 1), (1.5, 1), (None, 2)]
    assert {each.key for each in layers} == {"matmul f32 1x m8 n8 k8"}
    assert not any("threshold" in each.json_text for each in layers)
    write_layer_file(tmp_path / name, layers)
    assert [each.threshold for each in load_suite(name, tmp_path)] == [0.1, 0.125, 1.5, None]


@pytest.mark.parametrize(
    ("cell", "fix"), [("10", "write 0.1 or '10%'"), ("0", "above 0"), ("2us", "such as")]
)
def test_a_bad_threshold_names_its_line_and_the_fix(tmp_path, cell, fix):
    with pytest.raises(TilewatchError, match=f"line 3: .*{fix}"):
        load(tmp_path, "", cell)


def test_repeats_with_different_activation_flags_are_not_merged(tmp_path):
    (tmp_path / "suite.csv").write_text(
        "op,dtype,m,n,k,activation_b\nmatmul,f32,8,8,8,T\nmatmul,f32,8,8,8,\n"
    )
    assert [each.activation_b for each in load_suite("suite.csv", tmp_path)] == [True, False]
