"""Layer + config -> a block of #defines, the OpenCL C files that read them, and the launches."""

from functools import cache
from math import gcd, prod
from pathlib import Path
from typing import get_args

from tilewatch.config import Config, LaneLayout, WeightLayout
from tilewatch.files import digest
from tilewatch.hardware import DeviceInfo, Int8Dot
from tilewatch.kernels.plan import KernelPlan, Launch
from tilewatch.kernels.tiling import ELEMENT_BYTES, LOAD_BYTES, Tiling, ceil_div, input_channels, round_up
from tilewatch.layer import Dtype, Layer

_Defines = dict[str, int | str]

_FOLDER = Path(__file__).parent
# Past these sizes loops stay rolled, which bounds the compile time of any config.
_UNROLLED_STORES = 128
_UNROLLED_PRODUCTS = {"cpu": 256, "gpu": 1024}
_UNROLLED_COPIES = 32
_UNROLLED_SLIDING_PRODUCTS = 512
_WIDEST_FOOTPRINT = 64
_SUM_THREADS = 128


def plan_kernel(layer: Layer, config: Config, device: DeviceInfo) -> KernelPlan:
    """For a config that passed `check_config` and `check_device`."""
    tiling = Tiling(layer, config)
    defines = _type_defines(layer, config, device) | _shape_defines(tiling) | _thread_defines(tiling)
    files = ["types", "lanes", "tile"]
    if layer.reduction_loop:
        defines |= _product_defines(tiling, device)
        files += ["product", "staged" if config.staging_depth else "direct", "main"]
    else:
        defines |= _channelwise_defines(tiling, device)
        files += ["channelwise", "main"]

    operands = ("input", "weights", *(["weights_image"] if config.weights_as_image else []))
    grid = (tiling.groups * tiling.threads,), (tiling.threads,)
    launches = [Launch("run_layer", *grid, (*operands, "parts" if config.split_reduction > 1 else "output"))]
    scratch_bytes = {}
    if config.split_reduction > 1:
        outputs = prod(layer.output_loops.values())
        threads = min(_SUM_THREADS, device.max_workgroup_threads)
        files.append("split")
        launches.append(Launch("add_parts", (round_up(outputs, threads),), (threads,), ("parts", "output")))
        scratch_bytes["parts"] = outputs * config.split_reduction * 4

    header = "".join(
        f"#define {name} {value if isinstance(value, str) else int(value)}\n"
        for name, value in defines.items()
    )
    panel = f" {tiling.c.span} {config.int8_dot}" if config.weight_layout == "packed" else ""
    return KernelPlan(
        source="\n".join([header, *map(_source, files)]),
        launches=tuple(launches),
        weights_arrangement=config.weight_layout + panel,
        build_options=("-w",),  # conditions on constants, which compilers warn of, are the rule here
        scratch_bytes=scratch_bytes,
    )


@cache
def kernels_digest() -> str:
    """Changes whenever the same layer and config could give another kernel or other data."""
    generators = [_FOLDER / f"{name}.py" for name in ("generate", "tiling", "operands")]
    return digest([path.read_text("utf-8") for path in [*generators, *sorted(_FOLDER.glob("cl/*.cl"))]])


@cache
def _source(name: str) -> str:
    return (_FOLDER / "cl" / f"{name}.cl").read_text("utf-8")


def _one_of(prefix: str, chosen: str, choices: object) -> _Defines:
    return {f"{prefix}{choice.upper()}": choice == chosen for choice in get_args(choices)}


def _channels_per_word(config: Config) -> int:
    """Under `int8_dot` the kernel counts the reduction in words of four channels."""
    return 4 if config.int8_dot else 1


def _type_defines(layer: Layer, config: Config, device: DeviceInfo) -> _Defines:
    native_half = config.native_half and device.native_half
    return {
        **_one_of("", layer.dtype, Dtype),
        "EMULATED_HALF": layer.dtype == "f16" and not native_half,
        "PTX_HALF": native_half and "nvidia" in device.platform.lower(),
        "INT8_DOT": config.int8_dot,
        **(_one_of("DOT_", device.int8_dot, Int8Dot) if config.int8_dot else {}),
        "VECTOR": config.vector(layer),
        "WEIGHTS_AS_IMAGE": config.weights_as_image,
    }


def _shape_defines(tiling: Tiling) -> _Defines:
    layer, word = tiling.layer, _channels_per_word(tiling.config)
    # Where output pixels map one to one onto input pixels, both are numbered alike.
    one_to_one = layer.filter_height * layer.filter_width <= 1 and layer.stride == 1 and not layer.padded
    return {
        "INPUT_H": tiling.h.extent if one_to_one else layer.height,
        "INPUT_W": tiling.w.extent if one_to_one else layer.width,
        "CHANNELWISE": not layer.reduction_loop,
        "CHANNELS": input_channels(layer) // word,
        "FILTER_H": layer.filter_height or 1,
        "FILTER_W": layer.filter_width or 1,
        "STRIDE": layer.stride,
        "DILATION": layer.dilation,
        "PADDED": layer.padded,
        "PAD_TOP": layer.pad_top,
        "PAD_LEFT": layer.pad_left,
        "FLAT_PIXELS": tiling.w.name == "pixels" and not one_to_one,
        "OUTPUT_W": layer.output_loops.get("ow", 1),
        "ZEROS_AT": tiling.zeros_at // word,
    }


def _thread_defines(tiling: Tiling) -> _Defines:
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


def _channelwise_defines(tiling: Tiling, device: DeviceInfo) -> _Defines:
    layer, most = tiling.layer, _UNROLLED_PRODUCTS[device.kind]
    filter_row = tiling.rows * tiling.vectors * layer.filter_width
    footprint = (tiling.w.tile - 1) * layer.stride + (layer.filter_width - 1) * layer.dilation + 1
    unroll_tile = _stores(tiling) <= _UNROLLED_STORES
    # A CPU has too few registers to leave the sharing of inputs to the compiler.
    sliding = device.kind == "cpu" and tiling.w.name == "ow" and unroll_tile
    sliding &= filter_row <= most and footprint <= _WIDEST_FOOTPRINT
    most_in_all = _UNROLLED_SLIDING_PRODUCTS if sliding else most
    return {
        "ADD": layer.op == "add",
        "SLIDING": sliding,
        "OVERLAPPING_STORES": _has_overlapping_stores(tiling),
        "UNROLL_TILE": unroll_tile,
        "UNROLL_FILTER_W": filter_row <= most,
        "UNROLL_FILTER_H": filter_row * layer.filter_height <= most_in_all,
    }


def _product_defines(tiling: Tiling, device: DeviceInfo) -> _Defines:
    layer, config = tiling.layer, tiling.config
    word = _channels_per_word(config)
    word_bytes = ELEMENT_BYTES[layer.dtype] * word
    step, widest = tiling.step // word, LOAD_BYTES // word_bytes
    transposed = config.weight_layout == "transposed"
    run = 4 if config.weights_as_image else gcd(step, widest)
    # A CPU broadcasts an input straight from memory, but converts halves only a vector at a time.
    if device.kind == "cpu" and not transposed and layer.dtype != "f16":
        run = 1
    # For one reduction index. Transposed weights are gathered into vectors lane by lane.
    products = tiling.rows * tiling.vectors + transposed * tiling.c.tile
    most = _UNROLLED_PRODUCTS[device.kind]
    defines: _Defines = {
        **_one_of("WEIGHTS_", config.weight_layout, WeightLayout),
        "WEIGHTS_PER_BATCH": tiling.weights_count // layer.batch // word if layer.op == "matmul" else 0,
        "TILE_K": step,
        "K_VECTOR": run,
        "UNROLL_TILE": _stores(tiling) <= _UNROLLED_STORES and products * run <= most,
        "UNROLL_STEP": products * step <= most,
    }
    if config.staging_depth:
        depth = tiling.staged_depth // word
        copy_width = gcd(depth, input_channels(layer) // word, widest)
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
