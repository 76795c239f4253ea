"""Each shipped op expects what ONNX Runtime computes from the same arrays."""

import numpy as np
import pytest

from tests.ops.onnx_graphs import node, run
from tilewatch import ops


def arrays(problem):
    return {**problem.inputs, **problem.weights}


def assert_expects(problem, y):
    expected = problem.outputs["y"]
    np.testing.assert_allclose(expected, y, rtol=2e-5, atol=2e-5 * np.abs(expected).mean(), strict=True)


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize(
    ("queries", "past", "spare", "kv_heads"), [(1, 40, 0, 2), (5, 9, 3, 3), (300, 0, 0, 1), (7, 0, 2, None)]
)
def test_attention(queries, past, spare, kv_heads, causal):
    problem = ops.attention(queries, 6, 16, kv_heads, past, spare, causal, batch=2)
    q, k, v = arrays(problem).values()
    new = slice(past, past + queries)
    y = run(
        [node("Attention", "q k v - past_k past_v", "y all_k all_v", is_causal=causal)],
        q=q,
        k=k[:, :, new],
        v=v[:, :, new],
        past_k=k[:, :, :past],
        past_v=v[:, :, :past],
    )
    assert_expects(problem, y)
