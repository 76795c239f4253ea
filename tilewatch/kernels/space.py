"""The configs that the tuner may try: a few knobs per kind of kernel, each with a ladder of values."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, product
from math import gcd, log, prod

from tilewatch.kernels.adapting import as_computed
from tilewatch.kernels.config import SUBGROUP_THREADS, Config, Intrinsic
from tilewatch.kernels.generate import UNROLLED_PRODUCTS
from tilewatch.kernels.legality import check_config, check_device
from tilewatch.kernels.tensor import TensorTiling, product_loops
from tilewatch.kernels.tiling import LOAD_BYTES, Tiling, ceil_div
from tilewatch.model.errors import IllegalProgram
from tilewatch.model.hardware import DeviceInfo
from tilewatch.workloads.dense.layer import ELEMENT_BYTES, DenseLayer

Point = dict[str, int]
Ladders = dict[str, tuple[int, ...]]

_LAYOUTS = ("plain", "packed", "transposed")
_POWERS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_PASSES = (1, 4, 16, 64, 256)


def starting_configs(layer: DenseLayer, device: DeviceInfo) -> list[Config]:
    """A handful of unlike configs, the most promising first."""
    return [config for space in _spaces(layer, device) for config in space.starts()]


def neighbours(layer: DenseLayer, config: Config, device: DeviceInfo) -> list[Config]:
    """Configs of the space one move from `config`, which need not be in it. Weightier knobs come first."""
    space = (_TensorSpace if config.intrinsic else _ThreadSpace)(as_computed(layer), device)
    return [other for other in space.around(config) if other != config]


def all_configs(layer: DenseLayer, device: DeviceInfo) -> Iterator[Config]:
    return chain.from_iterable(space.everything() for space in _spaces(layer, device))


def _spaces(layer: DenseLayer, device: DeviceInfo) -> list["_LadderSpace"]:
    layer = as_computed(layer)
    threads = _ThreadSpace(layer, device)
    if device.tensor_cores == "none" or not layer.reduction_loop:
        return [threads]
    return [_TensorSpace(layer, device), threads]


class _LadderSpace(ABC):
    ladders: Ladders  # weightier knobs first
    # Knobs that trade against each other: one goes up as the other goes down.
    trades: tuple[tuple[str, str], ...]

    def __init__(self, layer: DenseLayer, device: DeviceInfo) -> None:
        self._layer, self._device = layer, device

    @abstractmethod
    def _starts(self) -> list[Point]:
        """Knobs that are left out are 1, which is also "on" and "packed"."""

    @abstractmethod
    def _knobs_of(self, config: Config) -> Point: ...

    @abstractmethod
    def _config(self, point: Point) -> Config: ...

    @abstractmethod
    def _is_plausible(self, point: Point) -> bool: ...

    def starts(self) -> Iterator[Config]:
        return self._configs(map(self._nearest, self._starts()))

    def around(self, config: Config) -> Iterator[Config]:
        here = self._nearest(self._knobs_of(config))
        moves = [{knob: step} for knob in self.ladders for step in (1, -1)]
        moves += [{up: step, down: -step} for up, down in self.trades for step in (1, -1)]
        return self._configs([here, *(self._moved(here, move) for move in moves)])

    def everything(self) -> Iterator[Config]:
        return self._configs(
            dict(zip(self.ladders, values, strict=True)) for values in product(*self.ladders.values())
        )

    def _nearest(self, point: Point) -> Point:
        return {
            knob: min(ladder, key=lambda value: abs(log((value + 1) / (point.get(knob, 1) + 1))))
            for knob, ladder in self.ladders.items()
        }

    def _moved(self, point: Point, move: dict[str, int]) -> Point:
        """`point` itself if the move leaves the space."""
        moved = dict(point)
        for knob, step in move.items():
            ladder = self.ladders.get(knob)
            if not ladder or not 0 <= (rung := ladder.index(point[knob]) + step) < len(ladder):
                return point
            moved[knob] = ladder[rung]
        return moved

    def _configs(self, points: Iterable[Point]) -> Iterator[Config]:
        """Those that are legal and worth a compilation, once each."""
        seen = set()
        for point in filter(self._is_plausible, points):
            with suppress(IllegalProgram):
                config = self._config(point)
                if config not in seen:
                    seen.add(config)
                    check_config(self._layer, config, self._device.limits)
                    check_device(self._layer, config, self._device)
                    yield config


def _may_rearrange(layer: DenseLayer) -> bool:
    """Its weights, beforehand. The second operand of a batch matmul is rarely a constant, marked or not."""
    return layer.op == "conv2d" or (layer.op == "matmul" and layer.batch == 1 and layer.has_weights)


def _reaching(extent: float, ladder: tuple[int, ...]) -> tuple[int, ...]:
    """Up to the first value that covers `extent`."""
    return ladder[: sum(value < extent for value in ladder) + 1]


class _ThreadSpace(_LadderSpace):
    """Configs without an intrinsic. h, w and c are the loops of `Tiling`.

    A workgroup makes `passes` over its threads' span.
    """

    trades = (
        ("tile_w", "tile_c"),
        ("threads_w", "threads_c"),
        ("tile_w", "threads_w"),
        ("tile_c", "threads_c"),
        ("slices", "threads_w"),
        ("slices", "threads_c"),
        ("slices", "step"),
        ("slices", "split"),
        ("passes_w", "passes_c"),
        ("tile_h", "tile_w"),
    )

    def __init__(self, layer: DenseLayer, device: DeviceInfo) -> None:
        super().__init__(layer, device)
        # Only depthwise gains from a block of rows: they share inputs.
        rows = {"matmul": "m", "depthwise": "ow"}.get(layer.op, "pixels")
        self._names = {"w": rows, "c": next(reversed(layer.output_loops))}
        if layer.op == "depthwise":
            self._names["h"] = "oh"
        loops = layer.piece.output_loops
        extents = loops | {"pixels": loops.get("oh", 1) * loops.get("ow", 1)}
        self._extents = {"h": 1} | {loop: extents[name] for loop, name in self._names.items()}
        self.ladders = (
            self._cpu_ladders() if device.kind == "cpu" else self._gpu_ladders()
        ) | self._switches()

    def _cpu_ladders(self) -> Ladders:
        lanes, (h, w, c) = self._device.vector_width, (self._extents[loop] for loop in "hwc")
        columns = _reaching(c, (*(n for n in _POWERS if n < lanes), *(lanes * n for n in (1, 2, 3, 4, 8))))
        ladders = {
            "tile_c": tuple(n for n in columns if n >= min(lanes, c / 3)),
            "tile_w": _reaching(w, (1, 2, 3, 4, 5, 6, 7, 8, 12)),
            "passes_c": _reaching(c / lanes, _PASSES),
            "passes_w": _reaching(w / 4, _PASSES),
        }
        if self._layer.reduction_loop:
            return ladders | {"step": _reaching(self._steps, (1, 4))}
        return ladders | {"tile_h": _reaching(h, (1, 2)), "passes_h": _reaching(h, _PASSES[:3])}

    def _gpu_ladders(self) -> Ladders:
        h, w, c = (self._extents[loop] for loop in "hwc")
        ladders = {
            "tile_w": _reaching(w, _POWERS[:5]),
            "tile_c": _reaching(c, _POWERS[:5]),
            "threads_w": _reaching(w, _POWERS),
            "threads_c": _reaching(c, _POWERS[:8]),
        }
        if not self._layer.reduction_loop:
            return ladders | {"tile_h": _reaching(h, _POWERS[:3]), "threads_h": _reaching(h, _POWERS[:4])}
        length = self._layer.piece.reduction_length
        return ladders | {
            "slices": _reaching(length / 4, _POWERS),
            "staging": (0, 1, 2),
            "quads": (0, 1),
            "step": _reaching(length, _POWERS[:6]),
            "split": _reaching(length / 256, _POWERS[:5]),
        }

    @property
    def _steps(self) -> int:
        return ceil_div(self._layer.input_channels, 4 if self._can_dot else 1)

    @property
    def _can_dot(self) -> bool:
        layer = self._layer
        # On a CPU, packed weights are filled up to fours. Without them, such a point is not legal.
        in_fours = layer.input_channels % 4 == 0 or self._device.kind == "cpu"
        return layer.dtype == "i8" and bool(layer.reduction_loop) and in_fours

    def _switches(self) -> Ladders:
        layer, switches = self._layer, dict[str, tuple[int, ...]]()
        if _may_rearrange(layer):
            switches["layout"] = (0, 1) if self._device.kind == "cpu" else (0, 1, 2)
        if layer.dtype == "f16" and self._device.native_half:
            switches["half"] = (0, 1)
        if self._can_dot:
            switches["dot"] = (0, 1)
        if layer.op == "depthwise" and self._device.kind == "gpu" and not layer.transposed:
            switches["sliding"] = (0, 1)
        return switches

    def _is_plausible(self, point: Point) -> bool:
        outputs = prod(point.get(f"tile_{loop}", 1) for loop in "hwc")
        if self._device.kind == "cpu":
            # 16 registers up to AVX2, 32 with AVX-512.
            lanes = self._device.vector_width
            return outputs // min(lanes, point["tile_c"]) <= max(16, 2 * lanes)
        threads = prod(point.get(knob, 1) for knob in ("threads_h", "threads_w", "threads_c", "slices"))
        if point.get("sliding") == 0:
            # Without sliding, a depthwise tile that is too large to unroll is ten times slower.
            taps = self._layer.filter_height * self._layer.filter_width
            if (
                point["tile_h"] * point["tile_w"] * ceil_div(point["tile_c"], 4) * taps
                > UNROLLED_PRODUCTS["gpu"]
            ):
                return False
        return outputs <= 128 and outputs * threads <= 32768

    def _config(self, point: Point) -> Config:
        layer, dot = self._layer, bool(point.get("dot"))
        tile = {name: point[f"tile_{loop}"] for loop, name in self._names.items()}
        if layer.reduction_loop:
            tile[layer.reduction_loop] = point["step"] * (4 if dot else 1)
        widest = self._device.vector_width
        if self._device.kind == "gpu":
            widest = 4 if layer.dtype == "i8" else LOAD_BYTES // ELEMENT_BYTES[layer.dtype]
        x86_dot = (
            self._device.kind == "cpu"
            and layer.dtype == "i8"
            and bool(layer.reduction_loop)
            and point["tile_c"] >= 4
            and widest >= (8 if dot else 16)  # on AVX2, products of single channels are faster without it
        )
        return Config(
            workgroup=(point.get("threads_c", 1), point.get("threads_w", 1), point.get("threads_h", 1)),
            thread_tile=tile,
            workgroup_tile={
                name: tile[name] * min(point[f"passes_{loop}"], ceil_div(self._extents[loop], tile[name]))
                for loop, name in self._names.items()
                if f"passes_{loop}" in point
            },
            lane_layout="QuadTile"
            if point.get("quads") and point["threads_c"] > 1 < point["threads_w"]
            else "X",
            vector_width=gcd(point["tile_c"], widest),
            staging_depth=point.get("staging", 0),
            weight_layout=_LAYOUTS[point.get("layout", 0)],
            native_half=bool(point.get("half")),
            int8_dot=dot,
            x86_dot=x86_dot,
            split_reduction=point.get("split", 1),
            reduction_threads=point.get("slices", 1),
            sliding_filter=bool(point.get("sliding")),
        ).normalized(layer)

    def _knobs_of(self, config: Config) -> Point:
        tiling = Tiling(self._layer, config)
        point = {
            "step": tiling.step // (4 if config.int8_dot else 1),
            "slices": config.reduction_threads,
            "split": config.split_reduction,
            "staging": config.staging_depth,
            "layout": _LAYOUTS.index(config.weight_layout),
            "quads": int(config.lane_layout == "QuadTile"),
            "half": int(config.native_half),
            "dot": int(config.int8_dot),
            "sliding": int(config.sliding_filter),
        }
        for letter, loop in zip("hwc", tiling.loops[1:], strict=True):
            passes = ceil_div(loop.group, loop.span)
            point[f"tile_{letter}"], point[f"threads_{letter}"] = loop.tile, loop.threads
            point[f"passes_{letter}"] = _reaching(passes, _PASSES)[-1]
        return point

    def _starts(self) -> list[Point]:
        layer, device = self._layer, self._device
        if device.kind == "cpu":
            lanes = device.vector_width
            if not layer.reduction_loop:
                return [
                    {"tile_w": w, "tile_c": lanes * c, "passes_c": 256, "passes_w": 16}
                    for w, c in ((4, 2), (7, 1))
                ]
            return [
                {"tile_w": 6, "tile_c": 2 * lanes, "step": 4, "passes_w": 16},
                {"tile_w": 4, "tile_c": 3 * lanes, "step": 4, "passes_w": 4, "passes_c": 16},
                {"tile_w": 1, "tile_c": 8 * lanes, "step": 4},
            ]
        if not layer.reduction_loop:
            return [
                {"tile_h": n, "tile_w": n, "tile_c": 4, "threads_c": 16, "threads_w": 4} for n in (2, 1, 4)
            ]
        knobs = ("tile_w", "tile_c", "threads_w", "threads_c", "slices", "step", "staging")
        shapes = (
            (4, 4, 4, 8, 8, 8, 1),
            (8, 4, 8, 16, 1, 16, 1),
            (8, 8, 16, 16, 1, 8, 2),
            (4, 8, 1, 4, 32, 4, 0),
            (1, 2, 1, 4, 64, 8, 0),
            (4, 4, 8, 4, 1, 4, 0),
        )
        return [dict(zip(knobs, shape, strict=True)) for shape in shapes]


class _TensorSpace(_LadderSpace):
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

    def __init__(self, layer: DenseLayer, device: DeviceInfo) -> None:
        super().__init__(layer, device)
        _, *pixels, columns = layer.output_loops.values()
        rows, length = prod(pixels), layer.reduction_length * ELEMENT_BYTES[layer.dtype]
        self.ladders = {
            "columns": _reaching(columns, (16, 32, 48, 64, 96, 128, 192, 256)),
            "rows": _reaching(rows, (16, 32, 64)),
            "down": _reaching(rows / 16, (1, 2, 4, 8, 16)),
            "across": _reaching(columns / 16, (1, 2, 4)),
            "slices": _reaching(length / 32, (1, 2, 4, 8, 16)),
            "step": _reaching(length, (32, 64, 128, 256)),
            "stages": (2, 3, 4, 6),
            "split": _reaching(length / 1024, (1, 2, 4, 8, 16)),
            "band": _reaching(rows / 128, (1, 8)) if columns > 256 else (1,),
            "wgmma": (0, 1) if layer.dtype != "f32" and device.tensor_cores == "wgmma" else (0,),
            "layout": (1,) if _may_rearrange(layer) else (0,),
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
