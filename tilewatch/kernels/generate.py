"""Layer + config -> a block of #defines, the OpenCL C files that read them, and the launches."""

from collections.abc import Iterable
from functools import cache
from math import gcd, prod
from pathlib import Path
from typing import get_args

from tilewatch.kernels.adapting import as_built
from tilewatch.kernels.config import Config, LaneLayout, WeightLayout
from tilewatch.kernels.tensor import TensorTiling, tensor_defines
from tilewatch.kernels.tiling import (
    LOAD_BYTES,
    Defines,
    Tiling,
    ceil_div,
    is_pointwise,
    round_up,
    window_defines,
)
from tilewatch.kernels.weights import Texels, tensor_arrangement, thread_arrangement
from tilewatch.model.hardware import DeviceInfo, Int8Dot
from tilewatch.workloads.dense.layer import ELEMENT_BYTES, DenseLayer, Dtype
from tilewatch.workloads.plan import Argument, Image, InOrder, Launch, Plan

# Past these sizes loops stay rolled, which bounds the compile time of any config.
_UNROLLED_STORES = 128
UNROLLED_PRODUCTS = {"cpu": 256, "gpu": 1024}
_UNROLLED_COPIES = 32
_UNROLLED_SLIDING_PRODUCTS = 512
_WIDEST_FOOTPRINT = 64
_SUM_THREADS = 128
_TENSOR_FILES = ("tensor_tiles", "tensor_ptx", "tensor_copies", "tensor_products", "tensor_main")


def plan_kernel(layer: DenseLayer, config: Config, device: DeviceInfo) -> Plan:
    """For a config that passed `check_config` and `check_device`."""
    layer, config = as_built(layer, config)
    tiling: Tiling | TensorTiling
    if config.intrinsic:
        tiling = TensorTiling(layer, config)
        source, weights = _assemble(tensor_defines(tiling), _TENSOR_FILES), tensor_arrangement(tiling)
        sum_threads = _SUM_THREADS
    else:
        tiling = Tiling(layer, config)
        source, weights = _thread_source(tiling, device), thread_arrangement(tiling)
        sum_threads = min(_SUM_THREADS, device.max_workgroup_threads)
    buffers = {"input": InOrder("input"), "weights": weights}
    operands: list[Argument] = [*buffers]
    if isinstance(tiling, Tiling) and config.weights_as_image:
        buffers["weights_image"] = Texels()
        operands.append(
            Image("weights_image", *tiling.image_size, 4, "f16" if layer.dtype == "f16" else "f32")
        )

    outputs, split = prod(layer.output_loops.values()), config.split_reduction
    grid = (tiling.groups * tiling.threads,), (tiling.threads,)
    launches = [Launch("run_layer", *grid, (*operands, "parts" if split > 1 else "output"))]
    if split > 1:
        grid = (round_up(outputs, sum_threads),), (sum_threads,)
        launches.append(Launch("add_parts", *grid, ("parts", "output")))
    return Plan(
        source,
        tuple(launches),
        _build_options(config, device),
        buffers=buffers,
        scratch_bytes={"parts": outputs * split * 4} if split > 1 else {},
        few_built_ins=True,
    )


def _thread_source(tiling: Tiling, device: DeviceInfo) -> str:
    layer, config = tiling.layer, tiling.config
    defines = _type_defines(layer, config, device) | _shape_defines(tiling) | _piece_defines(tiling)
    defines |= _thread_defines(tiling)
    files = ["types", "x86_dot", "lanes", "pieces", "tile"]
    if layer.reduction_loop:
        defines |= _product_defines(tiling, device)
        files += ["product", "staged" if config.staging_depth else "direct", "main"]
    else:
        defines |= _channelwise_defines(tiling, device)
        files += ["channelwise", "main"]
    if config.split_reduction > 1:
        files.append("split")
    return _assemble(defines, files)


def _assemble(defines: Defines, files: Iterable[str]) -> str:
    header = "".join(
        f"#define {name} {value if isinstance(value, str) else int(value)}\n"
        for name, value in defines.items()
    )
    return "\n".join([header, *map(read_file, files)])


@cache
def read_file(name: str) -> str:
    return (Path(__file__).with_name("cl") / f"{name}.cl").read_text("utf-8")


def _build_options(config: Config, device: DeviceInfo) -> tuple[str, ...]:
    quiet = "-w"  # conditions on constants, which compilers warn of, are the rule here
    if config.intrinsic == "wgmma":
        return (quiet, "-DPTX_TARGET=sm_90a")
    if config.sliding_filter and "nvidia" in device.platform.lower():
        return (quiet, "-DPTX_MIN_GROUPS=1")
    # Without -cl-std a driver compiles OpenCL C 1.2, which lacks the Khronos dot product.
    return (quiet, "-cl-std=CL3.0") if config.int8_dot and device.int8_dot == "khronos" else (quiet,)


def _one_of(prefix: str, chosen: str, choices: object) -> Defines:
    return {f"{prefix}{choice.upper()}": choice == chosen for choice in get_args(choices)}


def _channels_per_word(config: Config) -> int:
    """Under `int8_dot` the kernel counts the reduction in words of four channels."""
    return 4 if config.int8_dot else 1


def _type_defines(layer: DenseLayer, config: Config, device: DeviceInfo) -> Defines:
    native_half = config.native_half and device.native_half
    compiler = device.vendor if device.is_remote else device.platform
    return {
        **_one_of("", layer.dtype, Dtype),
        "EMULATED_HALF": layer.dtype == "f16" and not native_half,
        "PTX_HALF": native_half and "nvidia" in compiler.lower(),
        "UNSIGNED_A": layer.unsigned_a,
        "UNSIGNED_B": layer.unsigned_b,
        "INT8_DOT": config.int8_dot,
        "X86_DOT": config.x86_dot,
        "HAS_VNNI": device.vnni,
        **(_one_of("DOT_", device.int8_dot, Int8Dot) if config.int8_dot else {}),
        "VECTOR": config.vector(layer),
        "WEIGHTS_AS_IMAGE": config.weights_as_image,
    }


def _shape_defines(tiling: Tiling) -> Defines:
    layer, word = tiling.piece, _channels_per_word(tiling.config)
    # Where output pixels map one to one onto input pixels, both are numbered alike.
    one_to_one = is_pointwise(layer)
    return {
        "INPUT_H": tiling.h.extent if one_to_one else layer.height,
        "INPUT_W": tiling.w.extent if one_to_one else layer.width,
        "CHANNELWISE": not layer.reduction_loop,
        "CHANNELS": tiling.channels // word,
        **window_defines(layer),
        "FLAT_PIXELS": tiling.w.name == "pixels" and not one_to_one,
        "OUTPUT_W": layer.output_loops.get("ow", 1),
        "ZEROS_AT": tiling.zeros_at // word,
    }


def _piece_defines(tiling: Tiling) -> Defines:
    layer, piece = tiling.layer, tiling.piece
    defines: Defines = {"PIXEL_CHANNELS": (layer.k or layer.channels) // _channels_per_word(tiling.config)}
    if piece is layer:
        return defines
    down, across = layer.strides if layer.transposed else (1, 1)
    # A phase skips those of its first outputs that the pads crop whole.
    crop_top = layer.pad_top - (piece.filter_height - 1 - piece.pad_top) * down
    crop_left = layer.pad_left - (piece.filter_width - 1 - piece.pad_left) * across
    return defines | {
        "IN_PIECES": True,
        "FILTER_GROUPS": layer.groups,
        "PHASES_H": down,
        "PHASES_W": across,
        "CROP_TOP": crop_top if layer.transposed else 0,
        "CROP_LEFT": crop_left if layer.transposed else 0,
        "WHOLE_H": layer.output_loops["oh"],
        "WHOLE_W": layer.output_loops["ow"],
    }


def _thread_defines(tiling: Tiling) -> Defines:
    config = tiling.config
    defines = _one_of("LAYOUT_", config.lane_layout, LaneLayout)
    sizes, stride = dict(zip("XYZ", config.workgroup, strict=True)), 1
    for axis in config.walk_order:
        defines |= {f"SIZE_{axis}": sizes[axis], f"STRIDE_{axis}": stride}
        stride *= sizes[axis]
    bound = list(
        zip(config.axis_loops(tiling.layer), ("position.x", "position.y", "position.z"), strict=True)
    )
    ids = {loop: position for loop, position in bound if loop}
    # Threads along an axis without a loop would repeat the work of the first, so they get none.
    defines["SPARE_ID"] = f"({' | '.join(position for loop, position in bound if not loop) or 0})"
    for letter, loop in zip("BHWC", tiling.loops, strict=True):
        defines |= {
            f"EXTENT_{letter}": loop.extent,
            f"GROUP_{letter}": loop.group,
            f"THREADS_{letter}": loop.threads,
            f"TILE_{letter}": loop.tile,
            f"ID_{letter}": ids.get(loop.name or "", 0),
        }
    return defines | {
        "SLICES": config.reduction_threads,
        "SPLIT": config.split_reduction,
        "ROUND": tiling.exchange_round,
        "LOCAL_BYTES": tiling.local_bytes,
    }


def _stores(tiling: Tiling) -> int:
    """Roughly, for one thread's tile. A vector that may cross an edge is also stored lane by lane."""
    whole = gcd(tiling.c.extent, tiling.c.group) % tiling.vector == 0 or _has_overlapping_stores(tiling)
    return tiling.rows * tiling.vectors * (1 if whole else min(tiling.vector, 4))


def _has_overlapping_stores(tiling: Tiling) -> bool:
    """A channelwise op's last vector ends on the last channel. One thread may store the overlap twice."""
    one_thread = tiling.c.threads == tiling.c.groups == 1
    return not tiling.layer.reduction_loop and one_thread and tiling.c.extent >= tiling.vector


def _channelwise_defines(tiling: Tiling, device: DeviceInfo) -> Defines:
    layer, most = tiling.piece, UNROLLED_PRODUCTS[device.kind]
    filter_row = tiling.rows * tiling.vectors * layer.filter_width
    footprint = (tiling.w.tile - 1) * layer.strides[1] + (layer.filter_width - 1) * layer.dilations[1] + 1
    unroll_tile = _stores(tiling) <= _UNROLLED_STORES
    # A CPU has too few registers to leave the sharing of inputs to the compiler.
    on_cpu = device.kind == "cpu"
    sliding = on_cpu or tiling.config.sliding_filter
    sliding &= tiling.w.name == "ow" and unroll_tile and not tiling.layer.transposed
    sliding &= filter_row <= most and footprint <= _WIDEST_FOOTPRINT
    most_in_all = _UNROLLED_SLIDING_PRODUCTS if sliding and on_cpu else most
    return {
        "ADD": layer.op == "add",
        "SLIDING": sliding and on_cpu,
        "SLIDING_WINDOW": sliding and not on_cpu,
        "OVERLAPPING_STORES": _has_overlapping_stores(tiling),
        "UNROLL_TILE": unroll_tile,
        "UNROLL_FILTER_W": filter_row <= most,
        "UNROLL_FILTER_H": filter_row * layer.filter_height <= most_in_all,
    }


def _product_defines(tiling: Tiling, device: DeviceInfo) -> Defines:
    layer, config = tiling.layer, tiling.config
    word = _channels_per_word(config)
    word_bytes = ELEMENT_BYTES[layer.dtype] * word
    step, widest = tiling.step // word, LOAD_BYTES // word_bytes
    transposed = tiling.weight_layout == "transposed"
    run = 4 if config.weights_as_image else gcd(step, widest)
    # A CPU broadcasts an input straight from memory, but converts halves only a vector at a time.
    if device.kind == "cpu" and not transposed and layer.dtype not in ("f16", "bf16"):
        run = 1
    # For one reduction index. Transposed weights are gathered into vectors lane by lane.
    products = tiling.rows * tiling.vectors + transposed * tiling.c.tile
    most = UNROLLED_PRODUCTS[device.kind]
    shared = layer.op != "matmul" and tiling.matrices == 1
    defines: Defines = {
        **_one_of("WEIGHTS_", tiling.weight_layout, WeightLayout),
        "WEIGHTS_PER_BATCH": 0 if shared else tiling.weights_count // tiling.matrices // word,
        "INPUT_TRANSPOSED": layer.transpose_a,
        "TILE_K": step,
        "K_VECTOR": run,
        "UNROLL_TILE": _stores(tiling) <= _UNROLLED_STORES and products * run <= most,
        "UNROLL_STEP": products * step <= most,
    }
    if short_word := layer.input_channels % word:
        defines |= {"SHORT_WORD": short_word, "PIXEL_BYTES": layer.k or layer.channels}
    if tiling.has_excess:
        defines["EXCESS_AT"] = tiling.zeros_end // word
    if config.staging_depth:
        depth = tiling.staged_depth // word
        copy_width = gcd(depth, layer.input_channels // word, widest)
        copies = depth * (tiling.h.span * tiling.w.span / copy_width + tiling.c.span / tiling.vector)
        defines |= {
            "BUFFERS": tiling.buffers,
            "STORE_STAGE": config.store_stage,
            "COPY_WIDTH": copy_width,
            "PIXELS_AT": tiling.staged_weight_bytes // word_bytes,
            "PIXEL_PITCH": tiling.pixel_pitch // word,
            "UNROLL_COPIES": ceil_div(int(copies), tiling.threads) <= _UNROLLED_COPIES,
        }
    return defines
