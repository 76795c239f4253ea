"""The rows of the `llm` suite add up to the model that they are named after."""

import pytest

import tilewatch


@pytest.fixture(scope="module")
def rows():
    return {row["name"]: row for row in tilewatch.layers("llm").to_json()["layers"]}


def parameters(row, experts):
    if row["op"] == "moe":
        return 3 * row[experts] * row["width"] * row["expert_width"]
    return row.get("n", 0) * row.get("k", 0)


@pytest.mark.parametrize(("experts", "billions"), [("experts", 30.5), ("top_k", 3.35)])
def test_decoding_has_the_total_and_the_active_parameters(rows, experts, billions):
    decoding = [row for row in rows.values() if row["network"] == "qwen3_decode"]
    embedding = parameters(rows["qwen3_decode.head"], experts)
    total = embedding + sum(row["count"] * parameters(row, experts) for row in decoding)
    assert total / 1e9 == pytest.approx(billions, rel=0.002)


def test_prefill_is_decoding_with_512_tokens(rows):
    prefill = [name for name in rows if name.startswith("qwen3_prefill")]
    assert len(prefill) == 9
    for name in prefill:
        one = dict(rows[name.replace("prefill", "decode")])
        one.pop("past", None)
        many = {field: one[field] * 512 for field in one.keys() & {"m", "rows", "queries", "tokens"}}
        assert rows[name] == one | many | {"name": name, "network": "qwen3_prefill"}
