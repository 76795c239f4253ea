from tilewatch.model.hardware import Limits
from tilewatch.programs import ConfigProgram, changed_fields
from tilewatch.programs.choices import Chooser
from tilewatch.tracking.causes import variants
from tilewatch.workloads.dense.layer import DenseLayer

SHAPE = {"height": 28, "width": 28, "channels": 8, "filters": 32, "filter_height": 3, "filter_width": 3}
LAYER = DenseLayer(name="conv", op="conv2d", dtype="f32", **SHAPE)


def test_fields_go_back_alone_where_that_is_legal_and_else_with_the_fewest_others():
    tiled = {"thread_tile": {"pixels": 4, "oc": 16}, "workgroup_tile": {"pixels": 64}, "vector_width": 8}
    before, after = (
        ConfigProgram.parse({"workgroup": [1, 1, 1]} | c, LAYER) for c in (tiled, {"thread_tile": {}})
    )
    flattening = {"thread_tile.pixels", "thread_tile.oh", "thread_tile.ow"}
    put_back = after.values_in(before, changed_fields(before, after))
    assert set(map(frozenset, variants(after, put_back, Chooser(LAYER, Limits(), ask=None)))) == {
        frozenset({"thread_tile.oc"}),
        frozenset({"thread_tile.oc", "vector_width"}),
        frozenset(flattening),
        frozenset({*flattening, "workgroup_tile.pixels"}),
    }
