from tilewatch.kernels.config import parse_config
from tilewatch.model.hardware import Limits
from tilewatch.tracking.causes import variants_of
from tilewatch.workloads.layer import Layer

SHAPE = {"height": 28, "width": 28, "channels": 8, "filters": 32, "filter_height": 3, "filter_width": 3}
LAYER = Layer(name="conv", op="conv2d", dtype="f32", **SHAPE)


def test_fields_go_back_alone_where_that_is_legal_and_else_with_the_fewest_others():
    tiled = {"thread_tile": {"pixels": 4, "oc": 16}, "workgroup_tile": {"pixels": 64}, "vector_width": 8}
    before, after = (parse_config({"workgroup": [1, 1, 1]} | c, LAYER) for c in (tiled, {"thread_tile": {}}))
    flattening = {"thread_tile.pixels", "thread_tile.oh", "thread_tile.ow"}
    assert set(map(frozenset, variants_of(LAYER, before, after, Limits()))) == {
        frozenset({"thread_tile.oc"}),
        frozenset({"thread_tile.oc", "vector_width"}),
        frozenset(flattening),
        frozenset({*flattening, "workgroup_tile.pixels"}),
    }
