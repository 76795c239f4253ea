"""cuBLAS and cuDNN through PyTorch, with TF32 off, as a peer for `kernel_speed.py`."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from scripts.kernel_speed_peers import (
    GPU_ROUND_SECONDS,
    Timing,
    median_when_warm,
    prepared,
    uses_in_a_row,
    wall_seconds,
)
from tilewatch.device.opencl.driver import Driver
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.operands import Array, Operands

# The GPU spins this long while a graph is queued, as it does before our own kernels.
_SPIN_CYCLES = 1_000_000


def cuda_libraries(layer: Layer, operands: Operands, _: Driver) -> Timing:
    """PyTorch gets the better of two layouts wherever we may pack weights, and cuDNN its best algorithm."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    expected = _on_gpu(prepared(layer).reference.expected).squeeze(0)
    inputs, weights = _on_gpu(operands.input), _on_gpu(operands.weights)
    if layer.op == "matmul":
        left, right = inputs.squeeze(0), weights.squeeze(0)
        layouts = [right, right.t().contiguous().t()] if layer.batch == 1 else [right]
        calls = [
            partial(torch._int_mm if layer.dtype == "i8" else torch.matmul, left, each) for each in layouts
        ]
    else:
        expected = expected.permute(2, 0, 1)
        tensors = (inputs.permute(0, 3, 1, 2), weights.permute(3, 2, 0, 1))
        window = (layer.strides, (layer.pad_top, layer.pad_left), layer.dilations)
        calls = [
            partial(
                torch.conv2d, *(tensor.contiguous(memory_format=layout) for tensor in tensors), None, *window
            )
            for layout in (torch.contiguous_format, torch.channels_last)
        ]
    # Loosely for floats, since a library may use Winograd, or round the parts of a sum.
    absolute, relative = {"i8": (0, 0), "f32": (0.1, 0), "f16": (0.5, 2**-9), "bf16": (2, 2**-6)}[layer.dtype]
    for call in calls:
        if not torch.allclose(call().double(), expected.double(), relative, absolute):
            raise AssertionError(f"PyTorch's output for {layer.name} in {layer.dtype} is wrong")
    return Timing(min(map(_graph_seconds, calls)), _empty_launch())


def _on_gpu(array: Array) -> Any:
    import torch

    if array.dtype == "uint16":
        return torch.from_numpy(array.view("int16")).cuda().view(torch.bfloat16)
    return torch.from_numpy(array).cuda()


@cache
def _empty_launch() -> float:
    import torch

    return _graph_seconds(lambda: torch.cuda._sleep(0))  # a kernel that spins for no cycles


def _graph_seconds(call: Callable[[], object]) -> float:
    """Of one call among several that a CUDA graph replays, so that Python takes no part."""
    import torch

    graph = torch.cuda.CUDAGraph()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    call()
    torch.cuda.synchronize()
    uses = uses_in_a_row(wall_seconds(lambda: (call(), torch.cuda.synchronize())))
    with torch.cuda.graph(graph):
        for _ in range(uses):
            call()

    def replay() -> float:
        torch.cuda._sleep(_SPIN_CYCLES)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / uses

    return median_when_warm(replay, GPU_ROUND_SECONDS)
