"""A matmul or convolution as a matrix product, which is how the `cpu` and `gpu` rules see both."""

from typing import NamedTuple

from heuristics.arithmetic import ceil_div
from heuristics.layer import Layer


class Product(NamedTuple):
    batch: int
    rows: int
    columns: int
    channels: int  # the contiguous part of the reduction
    length: int  # all of the reduction
    loops: tuple[str, str, str]
    # Only those can be packed beforehand. A batch matmul's are taken for activations, marked or not.
    has_constant_weights: bool

    @staticmethod
    def of(layer: Layer) -> "Product":
        if layer.op == "matmul":
            constant = layer.batch == 1 and not layer.activation_b
            return Product(layer.batch, layer.m, layer.n, layer.k, layer.k, ("m", "n", "k"), constant)
        layer = layer.piece
        pixels = layer.out_height * layer.out_width
        length = layer.filter_height * layer.filter_width * layer.channels
        return Product(
            layer.batch, pixels, layer.filters, layer.channels, length, ("pixels", "oc", "ic"), True
        )

    def blocks(self, rows: int, columns: int) -> int:
        return self.batch * ceil_div(self.rows, rows) * ceil_div(self.columns, columns)

    def tile(self, *sizes: int) -> dict[str, int]:
        """Rows, columns and, if given, the reduction step, under the names of their loops."""
        return dict(zip(self.loops, sizes, strict=False))
