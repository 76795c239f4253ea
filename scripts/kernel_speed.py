"""Our kernels against other libraries on the same device, in one run.

Run as `python -m scripts.kernel_speed`. A CPU needs onnx and onnxruntime; a GPU needs libclblast and PyTorch.
"""

import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import geometric_mean, median
from typing import NamedTuple

import numpy as np

from scripts import kernel_speed_peers as peers
from scripts import onnx_runtime_peer
from scripts.cuda_peer import cuda_libraries
from scripts.dense_suites import dense_suite
from scripts.kernel_speed_peers import Timing
from scripts.tuned import first_choice, option_parser, summary, tune
from tilewatch.device.lock import device_lock
from tilewatch.device.opencl.backend import LayerBuffers
from tilewatch.device.opencl.discovery import select_device
from tilewatch.device.opencl.driver import Driver
from tilewatch.device.opencl.launching import BoundKernel, run
from tilewatch.device.opencl.memory import Memory
from tilewatch.device.opencl.runner import plan_job
from tilewatch.device.precompile import precompile
from tilewatch.device.process import kernel_cache
from tilewatch.device.worker import Worker
from tilewatch.model.measurements import Cache
from tilewatch.programs import ConfigProgram
from tilewatch.workloads.dense.layer import DenseLayer, Dtype
from tilewatch.workloads.plan import Launch, Plan
from tilewatch.workloads.problem import Operands

STANDARD = {layer.name: layer for layer in dense_suite("standard") if layer.dtype == "f32"}
LARGE = {layer.name: layer for layer in dense_suite("large")}
MATMULS = [layer for layer in STANDARD.values() if layer.op == "matmul"]
DEPTHWISE = [layer for layer in STANDARD.values() if layer.op == "depthwise"]
CONVS = [
    STANDARD[name]
    for name in (
        "resnet50.stem",
        "resnet50.conv3x3_56_64to64",
        "resnet50.conv1x1_56_64to256",
        "resnet50.conv3x3s2_28_256to256",
        "resnet50.conv1x1_14_1024to256",
        "resnet50.conv3x3_7_512to512",
        "mobilenetv2.conv1x1_56_24to144",
        "mobilenetv2.conv1x1_14_384to96",
        "fsrcnn.conv3x3_360_12to12",
        "espcn.conv3x3_360_32to4",
    )
]
COMPUTE_BOUND = [
    LARGE[name]
    for name in (
        "llama3_prefill.qkv",
        "llama3_prefill.attention_out",
        "llama3_prefill.gate_up",
        "llama3_prefill.down",
        "espcn.conv3x3_360_64to64",
        "ffdnet.conv3x3_540_96to96",
        "ircnn.conv3x3d2_512_64to64",
        "style.conv3x3_128_128to128",
    )
]
PREFILL = [layer for layer in LARGE.values() if layer.m > 1]
DECODE = [layer for layer in LARGE.values() if layer.network == "llama3_decode"]
LARGE_CONVS = [layer for layer in LARGE.values() if layer.op == "conv2d"]
PEAK_SOURCE = """
kernel void peak(global FLOATS *data) {
    FLOATS sums[12], factor = data[0];
    _Pragma("unroll") for (int i = 0; i < 12; ++i) sums[i] = data[i];
    _Pragma("unroll 16") for (int step = 0; step < 8192; ++step)
        _Pragma("unroll") for (int i = 0; i < 12; ++i) sums[i] = sums[i] * factor + factor;
    _Pragma("unroll") for (int i = 1; i < 12; ++i) sums[0] += sums[i];
    data[12 + get_global_id(0)] = sums[0];
}
"""


class Race(NamedTuple):
    title: str
    layers: Sequence[DenseLayer]
    peer: Callable[[DenseLayer, Operands, Driver], Timing]
    target: float = 0
    tuned: bool = True  # or else the rule's first choice runs
    cache: Cache = "warm"  # on both sides


def as_type(dtype: Dtype, layers: Sequence[DenseLayer]) -> list[DenseLayer]:
    return [DenseLayer(**layer.to_json() | {"dtype": dtype, "name": layer.name}) for layer in layers]


def int8_for_pytorch(layers: Sequence[DenseLayer]) -> list[DenseLayer]:
    """It multiplies int8 only in single matrices of more than 16 rows."""
    return as_type("i8", [layer for layer in layers if layer.batch == 1 and layer.m > 16])


def own_f32(layer: DenseLayer, _: Operands, driver: Driver) -> Timing:
    (twin,) = as_type("f32", [layer])
    return own_timer(driver, twin, first_choice(twin, driver.device), "warm")()


def cuda_race(title: str, layers: Sequence[DenseLayer], target: float = 0) -> Race:
    library = "cuBLAS" if layers[0].op == "matmul" else "cuDNN"
    return Race(f"{title} against {library}", layers, cuda_libraries, target, tuned=False, cache="cold")


RACES = {
    "cpu": [
        Race("matmul against NumPy's BLAS", MATMULS, peers.numpy_blas, 0.9),
        Race("conv against ONNX Runtime", CONVS, onnx_runtime_peer.float_conv, 0.6),
        Race("depthwise against ONNX Runtime", DEPTHWISE, onnx_runtime_peer.float_conv, 0.6),
        Race("int8 matmul against ONNX Runtime", as_type("i8", MATMULS), onnx_runtime_peer.int8_matmul, 0.7),
        Race("int8 conv against ONNX Runtime", as_type("i8", CONVS), onnx_runtime_peer.int8_conv, 0.7),
    ],
    "gpu": [
        cuda_race("large int8 matmul", int8_for_pytorch(PREFILL), 0.75),
        cuda_race("large f16 matmul", PREFILL, 0.45),
        cuda_race("large bf16 matmul", as_type("bf16", PREFILL), 0.45),
        cuda_race("large f32 matmul", as_type("f32", PREFILL), 0.9),
        cuda_race("large one-row f16 matmul", DECODE, 1),
        cuda_race("large f32 conv", LARGE_CONVS, 1.41),
        cuda_race("large f16 conv", as_type("f16", LARGE_CONVS)),
        cuda_race("small int8 matmul", int8_for_pytorch(MATMULS)),
        cuda_race("small f16 matmul", as_type("f16", MATMULS)),
        cuda_race("small f32 matmul", MATMULS, 0.6),
        cuda_race("small f16 conv", as_type("f16", CONVS)),
        cuda_race("small f32 conv", CONVS, 0.6),
        Race("int8 against our own f32", as_type("i8", COMPUTE_BOUND), own_f32, 2, tuned=False),
        Race("matmul against CLBlast", MATMULS, peers.clblast, 1.3),
    ],
}
# A CPU is shared with the rest of the machine, so its sides take more turns.
ROUNDS = {"cpu": 5, "gpu": 1}


def peak_gflops(driver: Driver) -> float:
    """Of f32 multiply-adds that stay in registers."""
    device = driver.device
    lanes, group = device.vector_width, 1 if device.kind == "cpu" else 256
    threads = 256 * device.compute_units * min(group, 16)
    source = f"#define FLOATS float{lanes if lanes > 1 else ''}{PEAK_SOURCE}"
    plan = Plan(source, (Launch("peak", (threads,), (group,), ("data",)),))
    data = Memory.of(driver, np.full((12 + threads) * lanes, 0.5, np.float32))
    seconds = min(run(driver, [BoundKernel(driver, plan, {"data": data})] * 50))
    return 2 * 12 * 8192 * lanes * threads / seconds / 1e9


def own_timer(driver: Driver, layer: DenseLayer, config: ConfigProgram, cache: Cache) -> Callable[[], Timing]:
    """Checks the kernel's output first."""
    job = plan_job(layer, config, driver.device)
    operands, reference = peers.prepared(layer)
    buffers = LayerBuffers(driver, layer, operands, peers.timer_of(driver))
    if mismatch := reference.mismatch(buffers.load(job).outputs, half_sums=config.half_sums):
        raise AssertionError(f"our output for {layer.name} in {layer.dtype} is wrong: {mismatch}")
    uses = [config.key] * peers.uses_in_a_row(*buffers.time([config.key], "warm"))
    cache = cache if layer.has_weights else "warm"
    overhead = peers.empty_opencl_launch(driver) * len(job.plan.launches)
    seconds = peers.GPU_ROUND_SECONDS if driver.device.kind == "gpu" else peers.ROUND_SECONDS
    return lambda: Timing(
        peers.median_when_warm(lambda: median(buffers.time(uses, cache)), seconds), overhead
    )


def run_race(driver: Driver, race: Race, configs: dict[DenseLayer, ConfigProgram]) -> bool:
    print(f"\n{race.title}, with {race.cache} weights\n")
    print(f"| DenseLayer | µs | Peer, µs | Speed ratio | GFLOP/s |\n{'|---' * 5}|")
    peers.prepared.cache_clear()
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        problems = [*threads.map(peers.prepared, race.layers)]
    ratios, net_ratios, speeds = [], [], []
    for layer, (operands, _) in zip(race.layers, problems, strict=True):
        own = own_timer(driver, layer, configs[layer], race.cache)
        rounds = [(own(), race.peer(layer, operands, driver)) for _ in range(ROUNDS[driver.device.kind])]
        ours, theirs = (sorted(side)[len(side) // 2] for side in zip(*rounds, strict=True))
        ratios.append((theirs.seconds / ours.seconds, layer.name))
        net_ratios.append(theirs.net / ours.net)
        speeds.append(layer.operations / ours.seconds / 1e9)
        print(
            f"| {layer.name} | {ours.seconds * 1e6:.1f} | {theirs.seconds * 1e6:.1f} | {ratios[-1][0]:.2f} "
            f"| {speeds[-1]:.0f} |",
            flush=True,
        )
    print(f"\nMean {geometric_mean(speeds):.0f} GFLOP/s")
    if ours.overhead:
        empty = f"{peers.empty_opencl_launch(driver) * 1e6:.1f} and {theirs.overhead * 1e6:.1f} µs"
        print(f"Mean {geometric_mean(net_ratios):.2f} once each timer's empty launch ({empty}) is taken off")
    return meets(ratios, race.target)


def meets(ratios: list[tuple[float, str]], target: float) -> bool:
    mean, worst, name = summary(ratios)
    print(f"Mean {mean:.2f} (target {target or 'none'}); worst {worst:.2f}, {name}", flush=True)
    return mean >= target


def main() -> int:
    parser = option_parser(__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the titles of the races to run")
    options = parser.parse_args()
    device = select_device(options.device)
    races = [race for race in RACES[device.kind] if re.search(options.only, race.title)]
    chosen = {layer: first_choice(layer, device) for race in races for layer in race.layers}
    to_tune = [*dict.fromkeys(layer for race in races if race.tuned for layer in race.layers)]
    with device_lock(device):
        precompile(device, [*chosen.items()])
        with Worker(device, cache="warm") as worker:
            best = tune(worker, to_tune, options.budget, options.winners) if to_tune else {}
        os.environ.update(POCL_CACHE_DIR=str(kernel_cache()), CUDA_CACHE_PATH=str(kernel_cache() / "nvidia"))
        driver = Driver(device)
        print(f"{device.name}, {device.driver}; measured f32 peak {peak_gflops(driver):.0f} GFLOP/s")
        met = [run_race(driver, race, best if race.tuned else chosen) for race in races]
    return int(not all(met))


if __name__ == "__main__":
    raise SystemExit(main())
