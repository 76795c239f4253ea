"""What a config with an intrinsic needs of its other fields, of the layer and of the device."""

from tilewatch.kernels.config import SUBGROUP_THREADS, Config, Intrinsic
from tilewatch.kernels.tensor.tiling import TensorTiling, product_loops
from tilewatch.model.errors import IllegalProgram
from tilewatch.model.hardware import DeviceInfo
from tilewatch.workloads.layer import Dtype, Layer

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


def check_intrinsic(layer: Layer, config: Config) -> None:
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
    if config.intrinsic == "wgmma" and device.tensor_cores != "wgmma":
        raise IllegalProgram("intrinsic: wgmma needs an NVIDIA Hopper GPU, with driver 580 or later")
    if config.intrinsic and device.tensor_cores == "none":
        raise IllegalProgram(f"intrinsic: {config.intrinsic} needs an NVIDIA GPU from Ampere on")


def _check_layer(layer: Layer, intrinsic: Intrinsic) -> None:
    if not layer.reduction_loop:
        raise IllegalProgram(f"intrinsic: applies to matmul and conv2d, not to {layer.op}")
    if layer.dtype not in DTYPES[intrinsic]:
        raise IllegalProgram(
            f"intrinsic: {intrinsic} applies to {', '.join(DTYPES[intrinsic])}, not to {layer.dtype}"
        )
    for feature in ("groups", "transposed", "transpose_a"):
        if feature in layer.features:
            raise IllegalProgram(f"intrinsic: does not apply to a layer that sets {feature}")


def _check_shapes(layer: Layer, config: Config) -> None:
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
