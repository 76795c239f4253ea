"""The configs with an intrinsic that the tuner may try."""

from math import prod

from tilewatch.kernels.config import SUBGROUP_THREADS, Config, Intrinsic
from tilewatch.kernels.ladders import LadderSpace, Point, reaching
from tilewatch.kernels.tensor.tiling import TensorTiling, product_loops
from tilewatch.kernels.tiling import ELEMENT_BYTES
from tilewatch.model.hardware import DeviceInfo
from tilewatch.workloads.layer import Layer

_LAYOUTS = ("plain", "packed")


class TensorSpace(LadderSpace):
    """A workgroup has `down` x `across` subgroups of `rows` x `columns` outputs. `step` counts bytes."""

    trades = (
        ("down", "rows"),
        ("across", "columns"),
        ("rows", "columns"),
        ("down", "across"),
        ("step", "stages"),
        ("slices", "step"),
        ("slices", "split"),
        ("slices", "down"),
        ("slices", "across"),
    )

    def __init__(self, layer: Layer, device: DeviceInfo) -> None:
        super().__init__(layer, device)
        batch, *pixels, columns = layer.output_loops.values()
        rows, length = prod(pixels), layer.reduction_length * ELEMENT_BYTES[layer.dtype]
        self.ladders = {
            "columns": reaching(columns, (16, 32, 48, 64, 96, 128, 192, 256)),
            "rows": reaching(rows, (16, 32, 64)),
            "down": reaching(rows / 16, (1, 2, 4, 8, 16)),
            "across": reaching(columns / 16, (1, 2, 4)),
            "slices": reaching(length / 32, (1, 2, 4, 8, 16)),
            "step": reaching(length, (32, 64, 128, 256)),
            "stages": (2, 3, 4, 6),
            "split": reaching(length / 1024, (1, 2, 4, 8, 16)),
            "band": reaching(rows / 128, (1, 8)) if columns > 256 else (1,),
            "wgmma": (0, 1) if layer.dtype != "f32" and device.tensor_cores == "wgmma" else (0,),
            # The second operand of a batch matmul is no constant, so it cannot be rearranged beforehand.
            "layout": (0,) if layer.op == "matmul" and batch > 1 else (1,),
        }

    def _starts(self) -> list[Point]:
        knobs = ("down", "across", "rows", "columns", "slices", "step", "stages", "wgmma")
        shapes = (
            (1, 1, 16, 16, 4, 64, 4, 0),
            (2, 2, 16, 32, 2, 64, 3, 0),
            (2, 2, 64, 64, 1, 64, 3, 0),
            (4, 1, 16, 64, 1, 128, 4, 1),
            (8, 1, 16, 128, 1, 128, 4, 1),
        )
        return [dict(zip(knobs, shape, strict=True), band=8) for shape in shapes]

    def _knobs_of(self, config: Config) -> Point:
        tiling = TensorTiling(self._layer, config)
        return {
            "columns": tiling.subgroup_columns,
            "rows": tiling.subgroup_rows,
            "down": tiling.down,
            "across": tiling.across,
            "slices": config.reduction_threads,
            "step": tiling.step * tiling.element_bytes,
            "stages": config.staging_depth,
            "split": config.split_reduction,
            "band": config.workgroup_band,
            "wgmma": int(config.intrinsic == "wgmma"),
        }

    def _is_plausible(self, point: Point) -> bool:
        return point["down"] * point["across"] * point["slices"] <= 16

    def _config(self, point: Point) -> Config:
        layer = self._layer
        rows, columns, reduction = product_loops(layer)
        intrinsic: Intrinsic = "fma" if layer.dtype == "f32" else "wgmma" if point["wgmma"] else "mma"
        return Config(
            intrinsic=intrinsic,
            workgroup=(point["across"] * SUBGROUP_THREADS, point["down"], 1),
            subgroup_tile={rows: point["rows"], columns: point["columns"]},
            thread_tile={reduction: point["step"] // ELEMENT_BYTES[layer.dtype]},
            staging_depth=point["stages"],
            weight_layout=_LAYOUTS[point["layout"]],
            split_reduction=point["split"],
            reduction_threads=point["slices"],
            workgroup_band=point["band"],
        ).normalized(layer)
