"""Layer + config with an intrinsic -> a block of #defines, the files that read them, and the launches."""

from math import gcd, prod
from typing import get_args

from tilewatch.kernels.config import Config, Intrinsic
from tilewatch.kernels.plan import KernelPlan, Launch
from tilewatch.kernels.source import Defines, assemble, window_defines
from tilewatch.kernels.tensor.tiling import CHUNK_BYTES, TensorTiling
from tilewatch.kernels.tiling import OUTPUT_BYTES, input_channels, is_pointwise, round_up
from tilewatch.workloads.layer import Layer

_FILES = ("tensor_tiles", "tensor_ptx", "tensor_copies", "tensor_products", "tensor_main")
_BITS = {1: "uchar", 2: "ushort", 4: "uint", 8: "uint2", 16: "uint4"}
_SUM_THREADS = 128


def plan_tensor_kernel(layer: Layer, config: Config) -> KernelPlan:
    tiling = TensorTiling(layer, config)
    defines = _type_defines(tiling) | _shape_defines(tiling) | _tile_defines(tiling) | _copy_defines(tiling)
    if config.intrinsic == "wgmma":
        defines |= _wgmma_operands(tiling.subgroup_columns // 2)

    split = config.split_reduction
    grid = (tiling.groups * tiling.threads,), (tiling.threads,)
    launches = [Launch("run_layer", *grid, ("input", "weights", "parts" if split > 1 else "output"))]
    outputs = prod(layer.output_loops.values())
    if split > 1:
        grid = (round_up(outputs, _SUM_THREADS),), (_SUM_THREADS,)
        launches.append(Launch("add_parts", *grid, ("parts", "output")))

    arrangement = f"tensor {config.weight_layout} {tiling.weights_by_row}"
    if config.weight_layout == "packed":
        arrangement += f" {tiling.group_columns} {tiling.weight_panel} {tiling.weights_buffer_count}"
    return KernelPlan(
        source=assemble(defines, _FILES),
        launches=tuple(launches),
        weights_arrangement=arrangement,
        build_options=("-w", *["-DPTX_TARGET=sm_90a"] * (config.intrinsic == "wgmma")),
        scratch_bytes={"parts": outputs * split * tiling.result_bytes} if split > 1 else {},
    )


def _type_defines(tiling: TensorTiling) -> Defines:
    dtype, config = tiling.layer.dtype, tiling.config
    total = "int" if dtype == "i8" else "float"
    # Slices are added up one output at a time.
    together = tiling.columns if config.reduction_threads == 1 else 1
    return {
        **{f"INTRINSIC_{name.upper()}": name == config.intrinsic for name in get_args(Intrinsic)},
        "ELEMENT_BYTES": tiling.element_bytes,
        "PTX_TYPE": dtype,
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
        "CHANNELS": input_channels(layer),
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
        "INPUT_PIECE": gcd(input_channels(layer) * size, CHUNK_BYTES),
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
