"""Tuned kernels against other libraries on the same device, in one run.

Run as `python -m scripts.kernel_speed`. A CPU needs onnx and onnxruntime; a GPU needs libclblast and PyTorch.
"""

import os
from collections.abc import Callable, Sequence
from statistics import geometric_mean, median
from typing import NamedTuple

import numpy as np

from scripts import kernel_speed_peers as peers
from scripts.kernel_speed_peers import Timing
from scripts.tuned import first_choice, option_parser, summary, tune
from tilewatch.config import Config
from tilewatch.device.discovery import select_device
from tilewatch.device.driver import Driver
from tilewatch.device.lock import device_lock
from tilewatch.device.process import kernel_cache
from tilewatch.device.sampling import BoundKernel, run
from tilewatch.device.worker import Worker
from tilewatch.device.workload import Workload
from tilewatch.kernels.generate import plan_kernel
from tilewatch.kernels.operands import Operands, random_operands
from tilewatch.kernels.plan import KernelPlan, Launch
from tilewatch.layer import Layer
from tilewatch.suites import load_suite

STANDARD = {layer.name: layer for layer in load_suite("standard") if layer.dtype == "f32"}
LARGE = {layer.name: layer for layer in load_suite("large")}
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
INT8_TARGET = 2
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
    layers: Sequence[Layer]
    peer: Callable[[Layer, Operands, Driver], Timing]
    target: float


RACES = {
    "cpu": [
        Race("matmul against NumPy's BLAS", MATMULS, peers.numpy_blas, 0.9),
        Race("conv against ONNX Runtime", CONVS, peers.onnx_runtime, 0.6),
        Race("depthwise against ONNX Runtime", DEPTHWISE, peers.onnx_runtime, 0.6),
    ],
    "gpu": [
        Race("matmul against CLBlast", MATMULS, peers.clblast, 1.3),
        Race("matmul against cuBLAS", MATMULS, peers.cuda_libraries, 0.6),
        Race("conv against cuDNN", CONVS, peers.cuda_libraries, 0.6),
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
    plan = KernelPlan(source, (Launch("peak", (threads,), (group,), ("data",)),), "")
    data = driver.upload(np.full((12 + threads) * lanes, 0.5, np.float32))
    seconds = min(run(driver, [BoundKernel(driver, plan, {"data": data})] * 50))
    return 2 * 12 * 8192 * lanes * threads / seconds / 1e9


def own_timer(driver: Driver, layer: Layer, config: Config) -> Callable[[], Timing]:
    """Checks the kernel's output first."""
    kernel = Workload(driver, layer, 0).load(config, plan_kernel(layer, config, driver.device))
    overhead = peers.empty_opencl_launch(driver) * len(kernel.plan.launches)
    uses = [kernel] * max(1, min(20, int(0.005 / kernel.seconds)))
    return lambda: Timing(peers.median_when_warm(lambda: median(run(driver, uses))), overhead)


def run_race(driver: Driver, race: Race, best: dict[Layer, Config], peak: float) -> bool:
    print(f"\n{race.title}\n\n| Layer | µs | Peer, µs | Speed ratio | GFLOP/s | Of peak |\n{'|---' * 6}|")
    ratios, gross_ratios, shares = [], [], []
    for layer in race.layers:
        own, operands = own_timer(driver, layer, best[layer]), random_operands(layer)
        rounds = [(own(), race.peer(layer, operands, driver)) for _ in range(ROUNDS[driver.device.kind])]
        ours, theirs = (sorted(side)[len(side) // 2] for side in zip(*rounds, strict=True))
        ratios.append((theirs.net / ours.net, layer.name))
        gross_ratios.append(theirs.seconds / ours.seconds)
        shares.append(layer.throughput(ours.net) / peak)
        print(
            f"| {layer.name} | {ours.net * 1e6:.1f} | {theirs.net * 1e6:.1f} | {ratios[-1][0]:.2f} "
            f"| {layer.throughput(ours.net):.0f} | {shares[-1]:.0%} |",
            flush=True,
        )
    print(f"\n{geometric_mean(shares):.0%} of peak")
    if ours.overhead:
        print(f"Mean {geometric_mean(gross_ratios):.2f} before each timer's empty launch is taken off")
    return meets(ratios, race.target)


def race_int8(driver: Driver, peak: float) -> bool:
    print("\nint8 against f32, both as the rule chooses\n")
    print(f"| Layer | f32 GFLOP/s | Of peak | int8 GOP/s | Speed ratio |\n{'|---' * 5}|")
    ratios = []
    for layer in COMPUTE_BOUND:
        typed = (Layer(**layer.to_json() | {"dtype": dtype}) for dtype in ("f32", "i8"))
        f32, i8 = (
            each.throughput(own_timer(driver, each, first_choice(each, driver.device))().net)
            for each in typed
        )
        ratios.append((i8 / f32, layer.name))
        print(f"| {layer.name} | {f32:.0f} | {f32 / peak:.0%} | {i8:.0f} | {i8 / f32:.2f} |", flush=True)
    return meets(ratios, INT8_TARGET)


def meets(ratios: list[tuple[float, str]], target: float) -> bool:
    mean, worst, name = summary(ratios)
    print(f"Mean {mean:.2f} (target {target}); worst {worst:.2f}, {name}", flush=True)
    return mean >= target


def main() -> int:
    options = option_parser(__doc__).parse_args()
    device = select_device(options.device)
    races = RACES[device.kind]
    layers = [*dict.fromkeys(layer for race in races for layer in race.layers)]
    with device_lock(device):
        with Worker(device) as worker:
            best = tune(worker, layers, options.budget, options.winners)
        os.environ["POCL_CACHE_DIR"] = str(kernel_cache())
        driver = Driver(device)
        peak = peak_gflops(driver)
        print(f"{device.name}, {device.driver}; measured f32 peak {peak:.0f} GFLOP/s")
        met = [run_race(driver, race, best, peak) for race in races]
        if device.kind == "gpu":
            met.append(race_int8(driver, peak))
    return int(not all(met))


if __name__ == "__main__":
    raise SystemExit(main())
