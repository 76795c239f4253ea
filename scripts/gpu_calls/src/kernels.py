"""Ways to compute 2x + 1 on a GPU, and an autotuned matmul."""

import functools
import time

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

BLOCK, WARPS, TILES = 1024, 4, (64, 128)


@triton.jit
def scale_kernel(x, y, count, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + index, tl.load(x + index, index < count) * 2 + 1, index < count)


def scale(x, y):
    def grid(params):
        return (triton.cdiv(x.numel(), params["BLOCK"]),)

    scale_kernel[grid](x, y, x.numel(), BLOCK=BLOCK, num_warps=WARPS)
    return y


def plain(x):
    return scale(x, torch.empty_like(x))


def in_place(x):
    return scale(x, x)


def on_two_streams(x):
    y = torch.empty_like(x)
    for stream, part, result in zip(streams(), x.chunk(2), y.chunk(2), strict=True):
        with torch.cuda.stream(stream):
            scale(part, result)
    return y


@functools.cache
def streams():
    return torch.cuda.Stream(), torch.cuda.Stream()


def with_python_between(x):
    y = torch.empty_like(x)
    for part, result in zip(x.chunk(2), y.chunk(2), strict=True):
        scale(part, result)
        torch.cuda.synchronize()
        time.sleep(0.001)
    return y


@triton.jit
def descriptor_kernel(x, y, ROWS: tl.constexpr):
    corner = [tl.program_id(0) * ROWS, tl.program_id(1) * 64]
    y.store(corner, x.load(corner) * 2 + 1)


def through_descriptors(x):
    y, rows = torch.empty_like(x), BLOCK // 64
    views = (TensorDescriptor.from_tensor(each, [rows, 64]) for each in (x, y))
    descriptor_kernel[len(x) // rows, x.shape[1] // 64](*views, rows)
    return y


def from_a_graph(x):
    graph, y = captured(x)
    graph.replay()
    return y


@functools.lru_cache(maxsize=1)
def captured(x):
    y, graph = plain(x), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        scale(x, y)
    return graph, y


def in_cupy(x):
    import cupy

    source = "{ int i = blockIdx.x * blockDim.x + threadIdx.x; y[i] = x[i] * 2 + 1; }"
    kernel = cupy.RawKernel(f'extern "C" __global__ void scale(float *x, float *y) {source}', "scale")
    y, threads = cupy.empty(x.shape, "float32"), BLOCK // 4
    kernel((x.numel() // threads,), (threads,), (cupy.from_dlpack(x), y))
    return y


def in_pytorch(x):
    return x * 2 + 1


@triton.autotune([triton.Config({"TILE": t}, num_warps=w) for t in TILES for w in (4, 8)], key=["n"])
@triton.jit
def matmul_kernel(a, b, c, n, k, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for first in range(0, k, DEPTH):
        terms = first + tl.arange(0, DEPTH)
        total += tl.dot(tl.load(a + rows * k + terms[None, :]), tl.load(b + terms[:, None] * n + columns))
    tl.store(c + rows * n + columns, total.to(tl.float16))


def matmul(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    matmul_kernel[lambda params: (m // params["TILE"], n // params["TILE"])](a, b, c, n, k, DEPTH=32)
    return c
