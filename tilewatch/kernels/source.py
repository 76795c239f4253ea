"""A kernel's source: a block of #defines, and the OpenCL C files that read them."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from tilewatch.workloads.layer import Layer

Defines = dict[str, int | str]


def window_defines(layer: Layer) -> Defines:
    return {
        "FILTER_H": layer.filter_height or 1,
        "FILTER_W": layer.filter_width or 1,
        **dict(zip(("STRIDE_H", "STRIDE_W"), layer.strides, strict=True)),
        **dict(zip(("DILATION_H", "DILATION_W"), layer.dilations, strict=True)),
        "PADDED": layer.padded,
        "PAD_TOP": layer.pad_top,
        "PAD_LEFT": layer.pad_left,
    }


def assemble(defines: Defines, files: Iterable[str]) -> str:
    header = "".join(
        f"#define {name} {value if isinstance(value, str) else int(value)}\n"
        for name, value in defines.items()
    )
    return "\n".join([header, *map(read_file, files)])


@cache
def read_file(name: str) -> str:
    return (Path(__file__).with_name("cl") / f"{name}.cl").read_text("utf-8")
