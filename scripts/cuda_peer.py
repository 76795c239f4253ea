"""cuBLAS and cuDNN through PyTorch, with TF32 off and cold weights, as a peer for `kernel_speed.py`."""

from collections.abc import Callable, Sequence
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
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.problem import Array, Operands

# The GPU spins this long while a graph is queued, as it does before our own kernels.
_SPIN_CYCLES = 1_000_000
_JUNK_BYTES = 1280 << 20
# Of the error's norm. It is loose, since a library may use Winograd, or round the parts of a sum.
_TOLERANCES = {"i8": 0, "f32": 1e-3, "f16": 5e-3, "bf16": 2e-2}


def cuda_libraries(layer: DenseLayer, operands: Operands, _: Driver) -> Timing:
    """PyTorch gets the better of two layouts wherever we may pack weights, and cuDNN its best algorithm."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    expected = _on_gpu(prepared(layer).reference.expected).squeeze(0)
    inputs, weights = _on_gpu(operands["input"]), _on_gpu(operands["weights"])
    if layer.op == "matmul":
        left, right = inputs.squeeze(0), weights.squeeze(0)
        layouts = [right, right.t().contiguous().t()] if layer.has_weights else [right]
        multiply = torch._int_mm if layer.dtype == "i8" else torch.matmul
        calls = [(partial(multiply, left), each) for each in layouts]
    else:
        expected = expected.permute(2, 0, 1)
        window = {
            "stride": layer.strides,
            "padding": (layer.pad_top, layer.pad_left),
            "dilation": layer.dilations,
        }
        calls = [
            (
                partial(torch.conv2d, inputs.permute(0, 3, 1, 2).contiguous(memory_format=layout), **window),
                weights.permute(3, 2, 0, 1).contiguous(memory_format=layout),
            )
            for layout in (torch.contiguous_format, torch.channels_last)
        ]
    for call, second in calls:
        error = (call(second).double() - expected.double()).norm() / expected.double().norm()
        if not error <= _TOLERANCES[layer.dtype]:
            raise AssertionError(f"PyTorch's output for {layer.name} in {layer.dtype} is wrong")
    return Timing(min(_seconds(*each, cold=layer.has_weights) for each in calls), _empty_launch())


def _on_gpu(array: Array) -> Any:
    import torch

    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view("int16")).cuda().view(torch.bfloat16)
    return torch.from_numpy(array).cuda()


@cache
def _empty_launch() -> float:
    import torch

    nothing = partial(torch.cuda._sleep, 0)  # a kernel that spins for no cycles
    return _graph_seconds([nothing] * 20, nothing)


@cache
def _junk() -> Any:
    import torch

    return torch.zeros(_JUNK_BYTES // 4, device="cuda")


def _seconds(call: Callable[[Any], object], weights: Any, *, cold: bool) -> float:
    """In laps, as our own timer does it: a sweep, an untimed use, and then a copy of the weights each."""
    import torch

    torch.cuda.synchronize()
    uses = uses_in_a_row(wall_seconds(lambda: (call(weights), torch.cuda.synchronize())))
    calls = [partial(call, weights.clone() if cold else weights) for _ in range(uses)]
    return _graph_seconds(calls, lambda: (cold and _junk().sum(), call(weights)))


def _graph_seconds(calls: Sequence[Callable[[], object]], before: Callable[[], object]) -> float:
    """Of one call among several that a CUDA graph replays, so that Python takes no part."""
    import torch

    graph = torch.cuda.CUDAGraph()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.graph(graph):
        for call in calls:
            call()

    def replay() -> float:
        torch.cuda._sleep(_SPIN_CYCLES)
        before()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / len(calls)

    return median_when_warm(replay, GPU_ROUND_SECONDS)
