"""Configs with an `intrinsic`, which feed NVIDIA's tensor cores: their sizes, needs and #defines."""

from math import gcd, prod
from typing import get_args

from tilewatch.kernels.config import SUBGROUP_THREADS, Config, Intrinsic
from tilewatch.kernels.tiling import Defines, ceil_div, is_pointwise, round_up, window_defines
from tilewatch.model.errors import IllegalProgram
from tilewatch.model.hardware import DeviceInfo
from tilewatch.workloads.dense.layer import ELEMENT_BYTES, OUTPUT_BYTES, DenseLayer, Dtype

CHUNK_BYTES = 16
_WIDEST_PANEL_BYTES = 128
# A swizzle repeats after eight rows of a panel, and each tile starts a repeat.
_SWIZZLE_BYTES = 8 * _WIDEST_PANEL_BYTES
_SUM_BYTES = 4


def product_loops(layer: DenseLayer) -> tuple[str, str, str]:
    """The names of the rows, the columns and the reduction."""
    return ("m", "n", "k") if layer.op == "matmul" else ("pixels", "oc", "ic")


class TensorTiling:
    """The layer as `batch` products of `rows` x `length` inputs by `length` x `columns` weights."""

    def __init__(self, layer: DenseLayer, config: Config) -> None:
        self.layer, self.config = layer, config
        self.element_bytes = ELEMENT_BYTES[layer.dtype]
        self.batch, *pixels, self.columns = layer.output_loops.values()
        self.rows, self.length = prod(pixels), layer.reduction_length
        rows, columns, reduction = product_loops(layer)
        self.subgroup_rows, self.subgroup_columns = config.subgroup_tile[rows], config.subgroup_tile[columns]
        self.across, self.down = config.workgroup[0] // SUBGROUP_THREADS, config.workgroup[1]
        self.group_rows = self.down * self.subgroup_rows
        self.group_columns = self.across * self.subgroup_columns
        self.threads = prod(config.workgroup) * config.reduction_threads
        self.step = config.tile(reduction)
        self.depth = self.step * config.reduction_threads  # reduction indices in one stage
        self.steps = ceil_div(self.length, self.depth * config.split_reduction)
        self.stages = min(config.staging_depth, self.steps)
        self.row_tiles = ceil_div(self.rows, self.group_rows)
        self.column_tiles = ceil_div(self.columns, self.group_columns)
        self.groups = self.batch * self.row_tiles * self.column_tiles * config.split_reduction
        self.weight_matrices = self.batch if layer.op == "matmul" else 1

    @property
    def weights_by_row(self) -> bool:
        """Whether a stage holds weights as reduction x columns, and not the other way round."""
        if self.config.weight_layout == "packed":
            return self.config.intrinsic == "fma"
        return self.config.weight_layout == "plain" and not self.layer.transpose_b

    @property
    def weight_tile(self) -> tuple[int, int]:
        """The rows of a stage's weights, and the bytes of each."""
        rows, width = (self.depth, self.group_columns)[:: 1 if self.weights_by_row else -1]
        return rows, width * self.element_bytes

    @property
    def input_panel(self) -> int:
        """Bytes in a row of the panels into which a staged tile is cut."""
        return gcd(self.depth * self.element_bytes, _WIDEST_PANEL_BYTES)

    @property
    def weight_panel(self) -> int:
        if not self.weights_by_row:
            return self.input_panel
        if self.config.intrinsic == "fma":
            return self.weight_tile[1]
        # A wgmma starts at the edge of a panel.
        width = self.subgroup_columns if self.config.intrinsic == "wgmma" else self.group_columns
        return gcd(width * self.element_bytes, _WIDEST_PANEL_BYTES)

    @property
    def weights_at(self) -> int:
        return round_up(self.group_rows * self.depth * self.element_bytes, _SWIZZLE_BYTES)

    @property
    def stage_bytes(self) -> int:
        return self.weights_at + round_up(prod(self.weight_tile), _SWIZZLE_BYTES)

    @property
    def result_bytes(self) -> int:
        """Of one output of the first launch."""
        return OUTPUT_BYTES[self.layer.dtype] if self.config.split_reduction == 1 else _SUM_BYTES

    @property
    def exchange_pitch(self) -> int:
        """Elements from one row of outputs in local memory to the next. The gap spreads them over banks."""
        return self.group_columns + 8

    @property
    def alignment(self) -> int:
        """Copies are faster to whole lines of banks, and wgmma swizzles by the bits of the address itself."""
        return _SWIZZLE_BYTES if self.config.intrinsic == "wgmma" else _WIDEST_PANEL_BYTES

    @property
    def local_bytes(self) -> int:
        """The stages, and then the outputs, use the same memory. Aligning it costs one alignment more."""
        slices = self.config.reduction_threads
        each = self.result_bytes if slices == 1 else slices * _SUM_BYTES
        outputs = self.group_rows * self.exchange_pitch * each
        return max(self.stages * self.stage_bytes, outputs) + self.alignment

    @property
    def weights_buffer_count(self) -> int:
        if self.config.weight_layout != "packed":
            return self.weight_matrices * self.length * self.columns
        padded_length = self.steps * self.config.split_reduction * self.depth
        return self.weight_matrices * padded_length * self.column_tiles * self.group_columns


DTYPES: dict[Intrinsic, tuple[Dtype, ...]] = {
    "mma": ("f16", "bf16", "i8"),
    "wgmma": ("f16", "bf16", "i8"),
    "fma": ("f32",),
}
_OWN_FIELDS = ("subgroup_tile", "workgroup_band")
_SHARED_FIELDS = (
    "workgroup",
    "thread_tile",
    "staging_depth",
    "weight_layout",
    "split_reduction",
    "reduction_threads",
)
_BLOCK = 16
_RUN_BYTES = 32
_MOST_STEP_BYTES = 512
_MOST_SUMS = 192
_WIDEST_WGMMA = 256
_REGISTERS_PER_WORKGROUP = 65536
# A thread that runs wgmma cannot spill its sums, and needs about this many registers besides.
_OTHER_REGISTERS = 32


def check_intrinsic(layer: DenseLayer, config: Config) -> None:
    """Raises `IllegalProgram` unless the normalized config has no intrinsic, or one that it can obey."""
    given = config.model_dump(exclude_defaults=True)
    if not config.intrinsic:
        if field := next((field for field in _OWN_FIELDS if field in given), None):
            raise IllegalProgram(f"{field}: needs an intrinsic")
        return
    _check_layer(layer, config.intrinsic)
    for field in given:
        if field not in ("intrinsic", *_OWN_FIELDS, *_SHARED_FIELDS):
            raise IllegalProgram(f"{field}: does not apply with an intrinsic; leave it out")
    _check_shapes(layer, config)
    _check_sizes(TensorTiling(layer, config))


def check_intrinsic_runs(config: Config, device: DeviceInfo) -> None:
    if config.intrinsic == "wgmma" and device.is_remote and device.tensor_cores != "none":
        raise IllegalProgram(
            "intrinsic: wgmma needs edited PTX, which PoCL's remote driver does not load; "
            "use mma, or run tilewatch on the GPU's machine"
        )
    if config.intrinsic == "wgmma" and device.tensor_cores != "wgmma":
        raise IllegalProgram("intrinsic: wgmma needs an NVIDIA Hopper GPU, with driver 580 or later")
    if config.intrinsic and device.tensor_cores == "none":
        raise IllegalProgram(f"intrinsic: {config.intrinsic} needs an NVIDIA GPU from Ampere on")


def _check_layer(layer: DenseLayer, intrinsic: Intrinsic) -> None:
    if not layer.reduction_loop:
        raise IllegalProgram(f"intrinsic: applies to matmul and conv2d, not to {layer.op}")
    if layer.dtype not in DTYPES[intrinsic]:
        raise IllegalProgram(
            f"intrinsic: {intrinsic} applies to {', '.join(DTYPES[intrinsic])}, not to {layer.dtype}"
        )
    for feature in ("groups", "transposed", "transpose_a"):
        if feature in layer.features:
            raise IllegalProgram(f"intrinsic: does not apply to a layer that sets {feature}")


def _check_shapes(layer: DenseLayer, config: Config) -> None:
    rows, columns, reduction = product_loops(layer)
    tile = config.subgroup_tile
    if tile.keys() != {rows, columns} or tile[rows] % _BLOCK or tile[columns] % _BLOCK:
        raise IllegalProgram(f"subgroup_tile: needs {rows} and {columns} alone, as multiples of {_BLOCK}")
    for loop, size in config.thread_tile.items():
        if loop != reduction and size > 1:
            raise IllegalProgram(
                f"thread_tile.{loop}: with an intrinsic, subgroup_tile.{loop} takes its place"
            )
    if config.workgroup[0] % SUBGROUP_THREADS or config.workgroup[2] > 1:
        raise IllegalProgram(
            f"workgroup: an intrinsic needs a multiple of {SUBGROUP_THREADS} on x, and 1 on z"
        )
    if config.intrinsic == "wgmma" and config.workgroup[1] % 4:
        raise IllegalProgram("workgroup: wgmma joins four subgroups, so y must be a multiple of 4")
    if config.staging_depth < 2:
        raise IllegalProgram("staging_depth: an intrinsic needs at least 2")


def _check_sizes(tiling: TensorTiling) -> None:
    intrinsic, (_, columns, reduction) = tiling.config.intrinsic, product_loops(tiling.layer)
    least, most = _RUN_BYTES // tiling.element_bytes, _MOST_STEP_BYTES // tiling.element_bytes
    if tiling.step % least or tiling.step > most:
        raise IllegalProgram(
            f"thread_tile.{reduction}: {intrinsic} needs a multiple of {least}, up to {most}"
        )
    sums = tiling.subgroup_rows * tiling.subgroup_columns // SUBGROUP_THREADS
    if sums > _MOST_SUMS:
        raise IllegalProgram(f"subgroup_tile: {sums} outputs a thread pass the limit of {_MOST_SUMS}")
    if (registers := (sums + _OTHER_REGISTERS) * tiling.threads) > _REGISTERS_PER_WORKGROUP:
        raise IllegalProgram(
            f"workgroup x subgroup_tile: {registers} registers pass the limit of {_REGISTERS_PER_WORKGROUP}"
        )
    if intrinsic == "wgmma" and tiling.subgroup_columns > _WIDEST_WGMMA:
        raise IllegalProgram(f"subgroup_tile.{columns}: wgmma takes at most {_WIDEST_WGMMA}")
    if intrinsic == "wgmma" and tiling.element_bytes == 1 and tiling.weights_by_row:
        raise IllegalProgram('weight_layout: wgmma cannot transpose i8, so it needs "transposed" or "packed"')
    if intrinsic == "fma" and not tiling.weights_by_row:
        raise IllegalProgram('weight_layout: fma cannot read transposed weights; use "packed"')


_BITS = {1: "uchar", 2: "ushort", 4: "uint", 8: "uint2", 16: "uint4"}


def tensor_defines(tiling: TensorTiling) -> Defines:
    defines = _type_defines(tiling) | _shape_defines(tiling) | _tile_defines(tiling) | _copy_defines(tiling)
    if tiling.config.intrinsic == "wgmma":
        defines |= _wgmma_operands(tiling.subgroup_columns // 2)
    return defines


def _type_defines(tiling: TensorTiling) -> Defines:
    layer, dtype, config = tiling.layer, tiling.layer.dtype, tiling.config
    total = "int" if dtype == "i8" else "float"
    # Slices are added up one output at a time.
    together = tiling.columns if config.reduction_threads == 1 else 1
    return {
        **{f"INTRINSIC_{name.upper()}": name == config.intrinsic for name in get_args(Intrinsic)},
        "ELEMENT_BYTES": tiling.element_bytes,
        "PTX_TYPE": dtype,
        "BYTE_A": "u8" if layer.unsigned_a else "s8",
        "BYTE_B": "u8" if layer.unsigned_b else "s8",
        "NARROW_OUTPUT": OUTPUT_BYTES[dtype] == 2,
        "element": _BITS[tiling.element_bytes],
        "sum": total,
        "sum_pair": f"{total}2",
        "store_bits": _BITS[gcd(together * tiling.result_bytes, CHUNK_BYTES)],
    }


def _shape_defines(tiling: TensorTiling) -> Defines:
    layer = tiling.layer
    # Where output pixels map one to one onto input pixels, both are one row.
    flat = is_pointwise(layer)
    return {
        "BATCH": tiling.batch,
        "EXTENT_M": tiling.rows,
        "EXTENT_N": tiling.columns,
        "CHANNELS": layer.input_channels,
        "INPUT_H": 1 if flat else layer.height,
        "INPUT_W": tiling.rows if flat else layer.width,
        "OUTPUT_W": tiling.rows if flat else layer.output_loops["ow"],
        **window_defines(layer),
        "WEIGHTS_PER_BATCH": tiling.length * tiling.columns if tiling.weight_matrices > 1 else 0,
    }


def _tile_defines(tiling: TensorTiling) -> Defines:
    return {
        "SUBGROUPS_M": tiling.down,
        "SUBGROUPS_N": tiling.across,
        "SUBGROUP_M": tiling.subgroup_rows,
        "SUBGROUP_N": tiling.subgroup_columns,
        "STEP": tiling.step,
        "STEPS": tiling.steps,
        "SLICES": tiling.config.reduction_threads,
        "SPLIT": tiling.config.split_reduction,
        "BAND": min(tiling.config.workgroup_band, tiling.row_tiles),
        "EXCHANGE_PITCH": tiling.exchange_pitch,
        "LOCAL_BYTES": tiling.local_bytes - tiling.alignment,
        "ALIGNMENT": tiling.alignment,
    }


def _copy_defines(tiling: TensorTiling) -> Defines:
    layer, config, size = tiling.layer, tiling.config, tiling.element_bytes
    # Past three stages, wgmma keeps one for the products that are still running.
    busy = 2 if config.intrinsic == "wgmma" and tiling.stages > 3 else 1
    return {
        "STAGES": tiling.stages,
        "AHEAD": tiling.steps if tiling.steps == tiling.stages else tiling.stages - busy,
        "STAGE_BYTES": tiling.stage_bytes,
        "WEIGHTS_AT": tiling.weights_at,
        "WEIGHTS_PACKED": config.weight_layout == "packed",
        "WEIGHTS_BY_ROW": tiling.weights_by_row,
        "INPUT_PANEL": tiling.input_panel,
        "WEIGHT_PANEL": tiling.weight_panel,
        "INPUT_LANES": gcd(tiling.depth * size // CHUNK_BYTES, tiling.threads),
        "WEIGHT_LANES": gcd(tiling.weight_tile[1] // CHUNK_BYTES, tiling.threads),
        "INPUT_PIECE": gcd(layer.input_channels * size, CHUNK_BYTES),
        "WEIGHT_PIECE": gcd((tiling.columns if tiling.weights_by_row else tiling.length) * size, CHUNK_BYTES),
        "INPUT_THROUGH_L1": layer.filter_width > 1 and tiling.group_columns <= 32,
    }


def _wgmma_operands(sums: int) -> Defines:
    """Inline assembly has no arrays, so each register is named."""
    registers = ", ".join(f"%{index}" for index in range(sums))
    return {
        "WGMMA_REGISTERS": f'"{{{registers}}}, %{sums}, %{sums + 1}"',
        "WGMMA_SUMS": ", ".join(f"SUM(sums[{index}])" for index in range(sums)),
    }
