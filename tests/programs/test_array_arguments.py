"""How the arguments of a launch are checked, compared and shown. No device is needed."""

from dataclasses import replace

import numpy as np
import pytest

from tests.programs.arrays import SCALE, X, launch, layer_of, parsed
from tilewatch.model.errors import IllegalProgram


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ({"i8": 128}, "i8 takes a whole number from -128 to 127"),
        ({"u16": [1, -1]}, "u16 takes a whole number from 0 to 65535"),
        ({"u64": 2**64}, "u64 takes a whole number"),
        ({"f16": 1e5}, "f16 takes a number from -65504"),
        ({"i32": [1, True]}, "i32 takes a whole number"),
        ({"i32": [1] * 5}, "2, 3, 4, 8 or 16 elements, not 5"),
        ({"local": [4, 4]}, "local takes a whole number"),
        ({"image": "x"}, "`width` counts texels"),
        ({"image": "x", "width": 1, "height": 0}, "`height` counts texels"),
        ({"image": "x", "width": 1, "hight": 1}, "did you mean 'height'"),
        ({"image": ["x"], "width": 1}, "takes the name of an array"),
        ({"image": "gian", "width": 1}, "did you mean 'gain'"),
        ({"image": "x", "width": 1, "channels": 3}, "1, 2 or 4 `channels`"),
        ({"image": "x", "width": 1, "type": ["i64"]}, "`type` is one of f32, f16"),
        ({"image": "x", "width": 33}, "takes 528 bytes, but 'x' has only 512"),
        ({"image": "state", "width": 2, "height": 2, "type": "f16"}, "32 bytes, but 'state' has only 16"),
        ({"image": "state", "width": 1}, "give the image over 'state' a `type`"),
        ({"image": "ids", "width": 1}, "give the image over 'ids' a `type`"),
        ({"image": "y", "width": 1, "height": 1}, "may write 'y' can have it in only one form"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_argument_is_told_its_place_and_the_fix(argument, words):
    layer = layer_of(replace(SCALE, inputs={"x": X, "ids": np.arange(4, dtype=np.int64)}))
    with pytest.raises(IllegalProgram, match=r"launches\.0\.args") as refusal:
        parsed(layer, launch("run", "y", argument), scratch={"state": 16})
    assert words in str(refusal.value)


def test_prepare_gets_no_input_even_as_an_image():
    with pytest.raises(IllegalProgram, match=r"prepare\.0\.args: no buffer 'x' here"):
        parsed(layer_of(SCALE), launch("run"), prepare=[launch("run", {"image": "x", "width": 1})])


def test_what_counts_of_the_new_arguments():
    made = layer_of(SCALE)

    def key(*args, layer=made, scratch="state"):
        return parsed(layer, launch("run", *args), scratch={scratch: 64}).key

    image = {"image": "state", "width": 2}
    assert key(image) == key(image | {"channels": 4}) == key(image, layer=made.changed(made=None))
    assert key(image) == key(image | {"image": "renamed"}, scratch="renamed")
    edits = [{"width": 1}, {"height": 1}, {"channels": 1}, {"type": "u8"}, {"image": "x"}]
    others = [image, *(image | edit for edit in edits), "state", None, {"i32": [1, 2]}, {"i32": [2, 1]}]
    assert len({*map(key, others)}) == len(others)


def test_the_new_arguments_are_shown():
    layer, image = layer_of(SCALE), {"image": "x", "width": 4, "height": 8}
    [shown] = parsed(layer, launch("run", image, {"i32": [4, 8]}, None, "y")).outline(layer).launches
    assert shown.call == "run(image of 4 by 8 texels (4 f32) over x, i32 [4, 8], null, y)"
    assert shown.to_json()["arguments"] == (
        image | {"channels": 4, "type": "f32"},
        ("i32", (4, 8)),
        None,
        "y",
    )


@pytest.mark.parametrize("options", [[], ["-cl-std=CL1.2"], ["-cl-std=CL2.0 -cl-uniform-work-group-size"]])
def test_a_grid_that_no_device_would_take_is_illegal(options):
    with pytest.raises(IllegalProgram, match=r"Non-uniform workgroups take the option -cl-std=CL2\.0"):
        parsed(layer_of(SCALE), launch("run", local=[5], options=options))
