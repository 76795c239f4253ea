"""oneDNN's problem descriptors, such as `mb1ic3ih224oc64kh7sh2ph3`, which its log and benchdnn share."""

import re
from collections.abc import Mapping
from math import prod
from typing import Any

from tilewatch.workloads.model_layers import NoLayer
from tilewatch.workloads.suites.listing import padding_after

SIZE = r"(g|mb|[io]c|[ioksdp][dhw])(\d{1,10})"


def sizes_in(descriptor: str) -> dict[str, int]:
    return {key: int(size) for key, size in re.findall(SIZE, descriptor)}


def inner_product_fields(sizes: Mapping[str, int], batch: int) -> dict[str, Any]:
    return {
        "op": "matmul",
        "m": batch,
        "n": sizes["oc"],
        "k": sizes["ic"] * prod(a.get("i", 1) for a in _axes(sizes)),
    }


def _axes(sizes: Mapping[str, int]) -> list[dict[str, int]]:
    """The sizes along the depth, height and width. An axis that is left out repeats the one before it."""
    axes: list[dict[str, int]] = []
    for letter in "dhw":
        given = {key[0]: size for key, size in sizes.items() if key[1:] == letter}
        axes.append(given if "i" in given or "k" in given or not axes else axes[-1])
    return axes


def convolution_macs(sizes: Mapping[str, int], transposed: bool) -> int:
    """Of one image."""
    axes = [_completed(axis or {"i": 1, "k": 1}, transposed) for axis in _axes(sizes)]
    pixels = prod(axis["i" if transposed else "o"] * axis["k"] for axis in axes)
    return pixels * sizes["ic"] * sizes["oc"] // (sizes.get("g") or 1)


def convolution_fields(sizes: Mapping[str, int], transposed: bool, uses: int) -> dict[str, Any]:
    axes = [_completed(axis or {"i": 1, "k": 1}, transposed) for axis in _axes(sizes)]
    if axes[0]["i"] * axes[0]["k"] * axes[0]["o"] > 1:
        raise NoLayer("no kernel for a convolution over 3 axes", uses * convolution_macs(sizes, transposed))
    groups = sizes.get("g") or 1
    fields = {"op": "conv2d", "channels": sizes["ic"], "filters": sizes["oc"], "groups": groups}
    for axis, name, sides in zip(
        axes[1:], ("height", "width"), (("top", "bottom"), ("left", "right")), strict=True
    ):
        if axis["p"] < 0:
            raise NoLayer("no kernel for a convolution that reads only part of its input")
        if transposed:
            after = (axis["i"] - 1) * axis["s"] + axis["window"] - axis["p"] - axis["o"]
            fields[f"output_pad_{name}"] = max(-after, 0)
        else:
            after = padding_after(axis["i"], axis["o"], axis["window"], axis["s"], axis["p"])
        fields |= {name: axis["i"], f"filter_{name}": axis["k"], f"stride_{name}": axis["s"]}
        fields |= {
            f"dilation_{name}": axis["d"] + 1,
            f"pad_{sides[0]}": axis["p"],
            f"pad_{sides[1]}": max(after, 0),
        }
    return fields


def _completed(given: Mapping[str, int], transposed: bool) -> dict[str, int]:
    """With the output size or the padding that benchdnn would deduce. Its dilation counts from 0."""
    axis = {"s": 1, "d": 0, **given}
    if not all(axis.get(key) for key in "iks"):
        raise ValueError(
            "each axis needs an input size, a kernel size and a stride of at least 1, as in ih56kh3"
        )
    inputs, stride, window = axis["i"], axis["s"], (axis["k"] - 1) * (axis["d"] + 1) + 1
    if not axis.get("o"):
        padding = 2 * axis.setdefault("p", 0)
        axis["o"] = (
            (inputs - 1) * stride + window - padding
            if transposed
            else (inputs + padding - window) // stride + 1
        )
    narrow, wide = (inputs, axis["o"]) if transposed else (axis["o"], inputs)
    return {"p": int(((narrow - 1) * stride + window - wide) / 2), **axis, "window": window}
