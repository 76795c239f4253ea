"""No series of a model that is a team's suite ends: its stand-ins are what earlier releases imported."""

import random
from collections import Counter

import pytest

from tests.suites.last_resort import last_resort
from tilewatch import ops
from tilewatch.workloads.model_layers import macs_of
from tilewatch.workloads.onnx.model import read_onnx
from tilewatch.workloads.op_functions import signature_of
from tilewatch.workloads.op_layer import Signatures
from tilewatch.workloads.suites import load_suite, write_layer_file

SHIPPED = Signatures({op: signature_of(op, getattr(ops, op), "shipped") for op in ops.__all__}.copy)


class Draw:
    """A model of unconnected nodes. Each kind gives its text, and the released layers by their role."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.inputs, self.weights, self.constants, self.nodes = [], [], [], []
        self.released = []  # names and keys, once for each use
        self.s, self.u, self.z = self.weight("float"), self.weight("uint8"), self.weight("int8")
        kinds = [getattr(self, name) for name in dir(self) if name.startswith("draw_")]
        for number, kind in enumerate(self.rng.choices(kinds, k=80)):
            text, layers = kind()
            self.nodes.append(f"[n{number}] y{number} = {text.replace('ms.', 'com.microsoft.')}")
            self.released += [(f"net.n{number}{role}", key) for role, key in layers]

    def declare(self, where, kind, shape, value=""):
        name = f"t{len(self.inputs) + len(self.weights) + len(self.constants)}"
        where.append(f"{kind}{list(shape) or ''} {name}{value}")
        return name

    def data(self, kind, *shape):
        return self.declare(self.inputs, kind, shape)

    def weight(self, kind, *shape):
        return self.declare(self.weights, kind, shape)

    def length(self, kind, value):
        return self.declare(self.constants, kind, [1], f" = {{{value}}}")

    def pick(self, *choices):
        return self.rng.choice(choices)

    def sizes(self, count):
        return [self.pick(2, 4) for _ in range(count)]

    def floats(self):
        return self.pick(("float", "f32"), ("float16", "f16"))

    def bytes(self):
        return self.pick(("uint8", self.u), ("int8", self.z))

    def dequantised(self, name, attributes=""):
        self.nodes.append(f"real_{name} = DequantizeLinear{attributes}({name}, {self.s})")
        return f"real_{name}"

    def draw_float_product(self):
        (kind, dtype), (m, n, k), flip = self.floats(), self.sizes(3), self.pick(0, 1)
        op = self.pick(
            "Gemm<", "ms.FusedMatMul<", 'ms.FusedGemm<activation="Relu", ', 'ms.FusedGemm<activation="Elu", '
        )
        second = self.pick(self.weight, self.data)(kind, *((n, k) if flip else (k, n)))
        text = f"{op}transB={flip}>({self.data(kind, m, k)}, {second})"
        return text, [("", f"matmul {dtype} 1x m{m} n{n} k{k}" + " tb" * flip)]

    def draw_8_bit_product(self):
        (left, a_zero), (right, b_zero), (m, n, k), s = self.bytes(), self.bytes(), self.sizes(3), self.s
        a, b = self.data(left, m, k), self.weight(right, k, n)
        text = self.pick(
            f"MatMulInteger({a}, {b})",
            f"ms.MatMulIntegerToFloat({a}, {b}, {s}, {s})",
            f"ms.DynamicQuantizeMatMul({self.data('float', m, k)}, {b}, {s})",
            f"QLinearMatMul({a}, {s}, {a_zero}, {b}, {s}, {b_zero}, {s}, {a_zero})",
            f'ms.QGemm({a}, {s}, {a_zero}, {b}, {s}, {b_zero}, "", {s}, {a_zero})',
            f"MatMul({self.dequantised(a)}, {self.dequantised(b)})",
        )
        return text, [("", f"matmul i8 1x m{m} n{n} k{k}")]

    def draw_quantised_weights(self):
        (m, n), k, bits = self.sizes(2), self.pick(16, 40), self.pick(2, 4, 8)
        a, b = self.data("float", m, k), self.weight(self.pick("int4", "uint4", "int8", "uint8"), k, n)
        text = self.pick(
            f"ms.MatMulNBits<K={k}, N={n}, bits={bits}, block_size=16>({a}, {b}, {self.s})",
            f"MatMul({a}, {self.dequantised(b)})",
        )
        return text, [("", f"matmul f32 1x m{m} n{n} k{k}")]

    def draw_convolution(self):
        (kind, zero), (side, filters), across, s = self.bytes(), self.sizes(2), self.pick(1, 2), self.s
        x, w = (3, 3, side + 4, 9), (filters, 3, 3, 3)
        real, steps = f"{self.data('float', *x)}, {self.weight('float', *w)}", f"strides=[1,{across}]"
        a, b = self.data(kind, *x), self.weight("int8", *w)
        text, dtype = self.pick(
            (f"Conv<{steps}>({real})", "f32"),
            (f'ms.FusedConv<{steps}, activation="{self.pick("Relu", "Sigmoid")}">({real})', "f32"),
            (f"ConvInteger<{steps}>({a}, {b})", "i8"),
            (f"QLinearConv<{steps}>({a}, {s}, {zero}, {b}, {s}, {self.z}, {s}, {zero})", "i8"),
        )
        stride = "1x2" if across == 2 else "1"
        return text, [("", f"conv2d {dtype} 3x{side + 4}x9x3 f3x3x{filters} s{stride} d1 p0.0.0.0")]

    def draw_add(self):
        (kind, zero), (rows, width) = self.bytes(), self.sizes(2)
        each = f"{self.data(kind, rows, width)}, {self.s}, {zero}"
        return f"ms.QLinearAdd({each}, {each}, {self.s}, {zero})", [("", f"add i8 {rows}x1x1x{width}")]

    def draw_quantised_lstm(self):
        (kind, _), (steps, width) = self.bytes(), self.sizes(2)
        operands = f"{self.data('float', steps, 1, width)}, {self.weight(kind, 1, width, 12)}"
        state = [(".state", "matmul i8 1x m1 n12 k3")] * steps
        text = f"ms.DynamicQuantizeLSTM<hidden_size=3>({operands}, {self.weight(kind, 1, 3, 12)})"
        return text, [(".input", f"matmul i8 1x m{steps} n12 k{width}"), *state]

    def draw_grouped_attention(self):
        (kind, dtype), (queries, size), slots = self.floats(), self.sizes(2), self.pick(6, 9)
        keys, window = self.pick(queries + 1, slots + queries), self.pick(-1, 3)
        cache = self.data(kind, 1, 1, slots, size)
        lengths = f"{self.length('int32', keys - 1)}, {self.length('int32', keys)}"
        node = f"ms.GroupQueryAttention<num_heads=2, kv_num_heads=1, local_window_size={window}>"
        text = f'{node}({self.data(kind, 1, queries, 4 * size)}, "", "", {cache}, {cache}, {lengths})'
        return text, products(dtype, queries, slots + queries, size, size)

    def draw_standard_attention(self):
        queries, slots, size, value_size = self.sizes(4)
        shapes = ((queries, size), (slots, size), (slots, value_size))
        operands = ", ".join(self.data("float", 1, 2, *shape) for shape in shapes)
        filled = self.pick("", f', "", "", "", {self.length("int64", 2)}')
        text = f"Attention<is_causal={self.pick(0, 1)}>({operands}{filled})"
        return text, products("f32", queries, slots, size, value_size)

    def draw_multi_head_attention(self):
        queries, size = self.sizes(2)
        x, cache = self.data("float", 1, queries, 2 * size), self.data("float", 1, 2, 9, size)
        filled = self.pick("", f", {self.length('int32', 3)}")
        text = f'ms.MultiHeadAttention<num_heads=2>({x}, {x}, {x}, "", "", "", {cache}, {cache}{filled})'
        return text, products("f32", queries, 9 + queries, size, size)

    def draw_projected_attention(self):
        (tokens, size), s = self.sizes(2), self.s
        op, kind, dtype = self.pick(("Attention", "float", "f32"), ("QAttention", "uint8", "i8"))
        operands = f"{self.data(kind, 1, tokens, 5)}, {self.weight(kind, 5, 6 * size)}, {s}"
        text = f"ms.{op}<num_heads=2>({operands}{f', {s}, {s}' * (dtype == 'i8')})"
        projection = (".qkv", f"matmul {dtype} 1x m{tokens} n{6 * size} k5")
        return text, [projection, *products("f32", tokens, tokens, size, size)]

    def draw_what_was_skipped(self):
        x, w, s = self.data("float", 2, 4), self.weight("float", 3, 4, 4), self.s
        text = self.pick(
            f"RMSNormalization({x}, {s})",
            f"ms.SkipSimplifiedLayerNormalization({x}, {x}, {s})",
            f'ms.MoE<activation_type="silu">({x}, {x}, {w}, "", {w}, "", {w})',
            f"ms.MatMulBnb4<K=4, N=2, block_size=16>({x}, {self.u}, {s})",
            f"Softmax({x})",
        )
        return text, []

    def saved(self, save):
        inputs, constants, weights = map(", ".join, (self.inputs, self.constants, self.weights))
        return save(inputs, " ".join(self.nodes), constants, weights=weights, opset=24)


def products(dtype, queries, keys, size, value_size):
    each = f"matmul {dtype} 2x m{queries}"
    return [(".scores", f"{each} n{keys} k{size} tb"), (".values", f"{each} n{value_size} k{keys}")]


@pytest.mark.parametrize("seed", range(5))
def test_the_last_resort_is_what_was_released(save, seed):
    draw = Draw(seed)
    layers = [*last_resort(read_onnx(draw.saved(save), {}).layers)]
    assert Counter(x.key for x in layers for _ in range(x.count)) == Counter(key for _, key in draw.released)
    first_names = {key: name for name, key in reversed(draw.released)}
    assert {x.key: x.name for x in reversed(layers)} == first_names


@pytest.mark.parametrize("name", ["layers.csv", "layers.json"])
def test_a_layer_file_keeps_the_layers_their_stand_ins_and_their_work(save, tmp_path, name):
    layers = read_onnx(Draw(0).saved(save), {}).layers
    write_layer_file(tmp_path / name, layers)
    assert [(x.to_row(), macs_of(x)) for x in load_suite(name, tmp_path, SHIPPED)] == [
        (x.to_row(), macs_of(x)) for x in layers
    ]
