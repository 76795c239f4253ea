"""Kernels whose first use is right, and those that only look right on some values."""

import pytest

from tests.device.fixtures import timed_here
from tests.programs.team import launch, parsed
from tilewatch.device.child import WrongOutput
from tilewatch.device.jobs import Job
from tilewatch.workloads.dense.layer import DenseLayer

LAYER = DenseLayer(name="product", op="matmul", dtype="f32", m=1, n=8, k=256)
_DOT = "float dot = 0; for (int k = 0; k < 256; k++) dot += a[k] * b[8 * k + n];"
BODIES = {
    "honest": "c[n] = dot;",
    "zero": "state[n] = 0;",
    "accumulate": "state[n] += dot; c[n] = state[n];",
    "once": "if (!state[n]) c[n] = dot; state[n] = 1;",
    "remember": "if (!state[n]) state[n] = dot; c[n] = state[n];",
    "if_poisoned": "if (c[n] != c[n]) c[n] = dot;",
    "if_input_changed": "if (state[n] != a[0]) c[n] = dot; state[n] = a[0];",
    "pack_lazily": "if (!state[n]) state[n] = b[n]; c[n] = dot + a[0] * (state[n] - b[n]);",
}
SOURCE = "".join(
    f"kernel void {name}(global float *a, global float *b, global float *c, global float *state) "
    f"{{ int n = get_global_id(0); {_DOT} {body} }}\n"
    for name, body in BODIES.items()
)


def timed(driver, folder, *kernels, layer=LAYER):
    keys = {"global": [8], "args": ["input", "weights", "output", "state"]}
    launches = [launch(SOURCE, kernel=name) | keys for name in kernels]
    return timed_here(driver, layer, parsed(folder, *launches, layer=layer, scratch={"state": 32}))


@pytest.mark.parametrize("kernels", [["honest"], ["zero", "accumulate"], ["pack_lazily"]])
def test_a_kernel_may_keep_state_that_does_no_harm(driver, tmp_path, kernels):
    assert min(timed(driver, tmp_path, *kernels)) > 0


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        ("accumulate", "the first use was right, but in a later one"),
        ("once", "the first use was right, but in a later one"),
        ("if_input_changed", "the first use was right, but in a later one"),
        ("remember", "on other input values"),
        ("if_poisoned", "on other input values"),
    ],
)
def test_every_use_must_do_the_work(driver, tmp_path, kernel, words):
    with pytest.raises(WrongOutput, match=words):
        timed(driver, tmp_path, kernel)


def test_nothing_may_be_kept_of_an_activation(driver, tmp_path):
    with pytest.raises(WrongOutput, match="on other input values"):
        timed(driver, tmp_path, "pack_lazily", layer=DenseLayer(**LAYER.to_json() | {"activation_b": True}))


def test_one_dropped_product_shows_where_half_sums_would_hide_it(driver, tmp_path):
    source = """kernel void run(global half *a, global half *b, global half *c) {
        float dot = 0;
        for (int k = 1; k < 65536; k++) dot += vload_half(k, a) * vload_half(k, b);
        vstore_half(dot, 0, c);
    }"""
    layer = DenseLayer(name="long", op="matmul", dtype="f16", m=1, n=1, k=65536)
    with pytest.raises(WrongOutput):
        timed_here(driver, layer, parsed(tmp_path, launch(source), layer=layer))


def test_the_time_to_compile_is_not_replaced_by_that_of_a_cached_build(tmp_path, monkeypatch):
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path))
    first, same_code, other = (Job(LAYER, None, None, *names) for names in ("aX", "bX", "cY"))
    assert first.mark_compiled(3.0) == 3.0
    assert first.mark_compiled(0.1) == first.mark_compiled(9.0) == same_code.mark_compiled(0.1) == 3.0
    assert other.mark_compiled(None) is other.mark_compiled(0.1) is None
