"""Refuses, before anything is compiled, a config that no kernel can obey or that passes a limit."""

from math import prod

from tilewatch.kernels.adapting import as_built, as_computed
from tilewatch.kernels.config import Config
from tilewatch.kernels.tensor import TensorTiling, check_intrinsic, check_intrinsic_runs
from tilewatch.kernels.tiling import Tiling
from tilewatch.model.errors import IllegalProgram
from tilewatch.model.hardware import DeviceInfo, Limits
from tilewatch.workloads.dense.layer import ELEMENT_BYTES, OUTPUT_BYTES, DenseLayer

# Accumulators are private memory, which a CPU driver keeps on one stack for the whole workgroup.
_MAX_THREAD_OUTPUTS = 2**14
_MAX_GROUP_OUTPUTS = 2**19
_MAX_SPLIT = 1024
# Kernels index with 32 bits, and step a little past the end of a loop before they notice.
_MAX_STRIDE = 2**24
_MAX_INDEX = 2**31 - _MAX_STRIDE
_REDUCTION_FIELDS = (
    "staging_depth",
    "weight_layout",
    "weights_as_image",
    "int8_dot",
    "x86_dot",
    "split_reduction",
    "reduction_threads",
)
_DEFAULTS = {field: Config.model_fields[field].default for field in _REDUCTION_FIELDS}


def check_config(layer: DenseLayer, config: Config, limits: Limits) -> None:
    """Raises `IllegalProgram` unless the normalized `config` is legal for a target with these limits."""
    layer = as_computed(layer)
    check_intrinsic(layer, config)
    _check_fields(layer, config)
    tiling = _tiling_of(layer, config)
    _check_limits(tiling, limits, "target")
    if isinstance(tiling, Tiling):
        _check_tiles(tiling)


def check_device(layer: DenseLayer, config: Config, device: DeviceInfo) -> None:
    """Raises `IllegalProgram` if a legal config, or the layer itself, is beyond `device`."""
    check_intrinsic_runs(config, device)
    tiling = _tiling_of(*as_built(layer, config))
    _check_limits(tiling, device.limits, "device")
    _check_buffers(tiling, device)
    if isinstance(tiling, Tiling) and config.weights_as_image:
        width, height = tiling.image_size
        if width > device.max_image_width or height > device.max_image_height:
            raise IllegalProgram(
                f"weights_as_image: {width}x{height} texels pass the device's largest image, "
                f"{device.max_image_width}x{device.max_image_height}"
            )


def _tiling_of(layer: DenseLayer, config: Config) -> Tiling | TensorTiling:
    return TensorTiling(layer, config) if config.intrinsic else Tiling(layer, config)


def _check_fields(layer: DenseLayer, config: Config) -> None:
    if layer.reduction_loop:
        _check_reduction(layer, config, layer.reduction_loop)
    else:
        for field, default in _DEFAULTS.items():
            if getattr(config, field) != default:
                raise IllegalProgram(f"{field}: applies to matmul and conv2d, not to {layer.op}")
    if config.native_half and layer.dtype != "f16":
        raise IllegalProgram(f"native_half: applies to f16, not to {layer.dtype}")
    if config.sliding_filter and (
        layer.op != "depthwise" or layer.transposed or "pixels" in config.thread_tile
    ):
        raise IllegalProgram(
            "sliding_filter: applies to a depthwise that is neither transposed nor tiled by pixels"
        )
    if config.store_stage == 0 and not config.staging_depth:
        raise IllegalProgram("store_stage: 0 needs a staging_depth of at least 1")
    if config.lane_layout == "QuadTile" and (config.workgroup[0] % 2 or config.workgroup[1] % 2):
        raise IllegalProgram("lane_layout: QuadTile needs even numbers of threads along x and y")
    innermost = next(reversed(layer.output_loops))
    if config.vector_width and (16 % config.vector_width or config.tile(innermost) % config.vector_width):
        raise IllegalProgram(
            f"vector_width: {config.vector_width} must be 1, 2, 4, 8 or 16, "
            f"and divide thread_tile.{innermost}, {config.tile(innermost)}"
        )


def _check_reduction(layer: DenseLayer, config: Config, loop: str) -> None:
    if config.int8_dot and layer.dtype != "i8":
        raise IllegalProgram(f"int8_dot: applies to i8, not to {layer.dtype}")
    if config.x86_dot and (layer.dtype != "i8" or config.staging_depth or config.vector(layer) < 4):
        raise IllegalProgram("x86_dot: needs i8, a vector_width of at least 4, and no staging_depth")
    if config.weights_as_image and (
        layer.dtype not in ("f32", "f16") or config.weight_layout != "transposed"
    ):
        raise IllegalProgram('weights_as_image: needs f32 or f16, and the weight_layout "transposed"')
    fills_up = config.x86_dot and config.weight_layout == "packed" and not layer.transpose_a
    for field in ("int8_dot", "weights_as_image"):
        if getattr(config, field) and ((layer.input_channels % 4 and not fills_up) or config.tile(loop) % 4):
            raise IllegalProgram(
                f"{field}: 4 must divide both the extent of {loop}, {layer.input_channels}, "
                f"and thread_tile.{loop}, {config.tile(loop)}"
            )
    if config.staging_depth and config.weight_layout == "transposed" and not config.intrinsic:
        raise IllegalProgram('staging_depth: needs the weight_layout "plain" or "packed"')
    if config.staging_depth and config.threads_on(layer, "b") > 1:
        raise IllegalProgram("staging_depth: a workgroup stages one batch at a time, so b can have 1 thread")
    if config.split_reduction > _MAX_SPLIT:
        raise IllegalProgram(f"split_reduction: {config.split_reduction} passes the limit of {_MAX_SPLIT}")
    if (stride := config.tile(loop) * config.reduction_threads * config.split_reduction) > _MAX_STRIDE:
        raise IllegalProgram(
            f"thread_tile.{loop} x reduction_threads x split_reduction: "
            f"{stride} passes the limit of {_MAX_STRIDE}"
        )


def _check_limits(tiling: Tiling | TensorTiling, limits: Limits, owner: str) -> None:
    most_threads, most_bytes = limits.max_workgroup_threads, limits.shared_memory_bytes
    if most_threads is not None and tiling.threads > most_threads:
        fields = "workgroup x reduction_threads" if tiling.config.reduction_threads > 1 else "workgroup"
        raise IllegalProgram(
            f"{fields}: {tiling.threads} threads pass the {owner}'s max_workgroup_threads, {most_threads}"
        )
    limit = "shared_memory_bytes"
    if tiling.config.intrinsic and limits.tensor_shared_bytes:
        limit, most_bytes = "tensor_shared_bytes", limits.tensor_shared_bytes
    if most_bytes is not None and tiling.local_bytes > most_bytes:
        field = "staging_depth" if tiling.config.staging_depth else "reduction_threads"
        raise IllegalProgram(
            f"{field}: {tiling.local_bytes} bytes of local memory pass the {owner}'s {limit}, {most_bytes}"
        )


def _check_tiles(tiling: Tiling) -> None:
    outputs = tiling.rows * tiling.c.tile
    if outputs > _MAX_THREAD_OUTPUTS:
        raise IllegalProgram(
            f"thread_tile: {outputs} outputs a thread pass the limit of {_MAX_THREAD_OUTPUTS}"
        )
    if outputs * tiling.threads > _MAX_GROUP_OUTPUTS:
        raise IllegalProgram(
            f"workgroup x thread_tile: {outputs * tiling.threads} outputs at a time "
            f"pass the limit of {_MAX_GROUP_OUTPUTS}"
        )
    if tiling.local_bytes and (tiling.b.tile > 1 or any(loop.group > loop.span for loop in tiling.loops)):
        raise IllegalProgram(
            "workgroup_tile: with staging_depth or reduction_threads, the threads must cover it in one "
            "pass, and thread_tile.b must be 1"
        )
    columns = tiling.c
    if tiling.config.weight_layout == "packed" and columns.groups > 1 and columns.group % columns.span:
        raise IllegalProgram(
            f'workgroup_tile.{columns.name}: with the weight_layout "packed" it must be a multiple of '
            f"the panel width, {columns.span}"
        )


def _check_buffers(tiling: Tiling | TensorTiling, device: DeviceInfo) -> None:
    layer, piece, split = tiling.layer, tiling.layer.piece, tiling.config.split_reduction
    outputs = prod(layer.output_loops.values())
    buffers = {
        "the input": (prod(layer.input_shape), ELEMENT_BYTES[layer.dtype]),
        "the weights": (tiling.weights_buffer_count, ELEMENT_BYTES[layer.dtype]),
        "the output": (outputs, OUTPUT_BYTES[layer.dtype]),
        "split_reduction": (outputs * split if split > 1 else 0, 4),
    }
    indices = {name: count for name, (count, _) in buffers.items()} | {
        "the padded height": piece.height + piece.pad_top + piece.pad_bottom,
        "the padded width": piece.width + piece.pad_left + piece.pad_right,
        "the output before cropping": prod(piece.output_loops.values()),
        "the grid": tiling.groups * tiling.threads,
    }
    for name, count in indices.items():
        if count > _MAX_INDEX:
            raise IllegalProgram(f"{name}: {count} elements pass the limit of 32-bit indexing, {_MAX_INDEX}")
    for name, (count, size) in buffers.items():
        if count * size > device.max_allocation_bytes:
            raise IllegalProgram(
                f"{name}: {count * size} bytes pass the device's largest allocation, "
                f"{device.max_allocation_bytes}"
            )
    total = sum(count * size for count, size in buffers.values())
    if total > device.memory_bytes:
        raise IllegalProgram(f"the layer's {total} bytes pass the device's memory, {device.memory_bytes}")
