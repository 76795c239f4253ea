"""The `gpu` rule's plans for matmul and convolution on an intrinsic."""

from collections.abc import Iterator
from itertools import islice
from math import gcd
from typing import NamedTuple

from heuristics.arithmetic import ceil_div, power_of_two_at_least, power_of_two_within
from heuristics.config import Choice, Config
from heuristics.gpu_estimate import ALONE, LINE_BYTES, LOAD_BYTES, REGISTERS_PER_UNIT, Planner, Work
from heuristics.layer import Layer
from heuristics.product import Product
from heuristics.target import Target

_LANES = 32
_BAND = 8
# Staged tiles start at multiples of this.
_ALIGNMENT = 1024
# A shorter reduction does not repay a second launch.
_LONG_SUM_BYTES = 8192
_STEP_BYTES, _STAGES, _SPLITS = (32, 64, 128, 256), (2, 3, 4, 6), (1, 2, 4, 8, 16)
# (down, across, rows, columns). Between them they came close to the best on the layers that were timed.
# fmt: off
_SHAPES = {
    "wgmma": [
        *((down, 1, 16, columns) for down in (4, 8) for columns in (16, 32, 48, 64, 96, 128, 192, 256)),
        (4, 2, 16, 16), (4, 2, 16, 64), (4, 1, 32, 32), (8, 1, 32, 16),
    ],
    "mma": [
        (1, 1, 16, 16), (1, 2, 16, 16), (1, 1, 16, 32), (1, 2, 32, 16), (2, 2, 16, 16), (1, 2, 16, 48),
        (4, 1, 32, 16), (2, 2, 32, 32), (2, 2, 32, 48), (2, 1, 32, 64), (2, 2, 64, 32), (2, 4, 64, 32),
    ],
    "fma": [
        (1, 1, 16, 16), (1, 2, 16, 16), (1, 1, 16, 48), (1, 1, 32, 16), (1, 2, 32, 16), (1, 4, 32, 16),
        (2, 2, 16, 32), (1, 1, 32, 48), (1, 2, 32, 32), (1, 4, 32, 32), (1, 1, 64, 16), (1, 4, 64, 16),
        (1, 1, 64, 32), (1, 2, 64, 32), (2, 2, 64, 32), (1, 4, 64, 32), (2, 4, 64, 32), (2, 2, 64, 48),
        (1, 4, 64, 48), (2, 4, 64, 48), (2, 2, 32, 64), (4, 2, 32, 64),
    ],
}
# fmt: on


class TensorPlan(NamedTuple):
    """`down` x `across` subgroups hold `rows` x `columns` outputs each. `slices` copies share their sums."""

    intrinsic: str
    down: int
    across: int
    rows: int
    columns: int
    slices: int
    step_bytes: int
    stages: int
    split: int


class TensorPlanner(Planner[TensorPlan]):
    def __init__(self, layer: Layer, target: Target) -> None:
        super().__init__(layer, target)
        self.product = product = Product.of(layer)
        self.element_bytes = size = layer.input_bits // 8
        self.length_bytes, self.channel_bytes = product.length * size, product.channels * size
        self.local_limit = target.tensor_shared_bytes or target.shared_memory_bytes
        # What one instruction can copy depends on how a tensor's rows are aligned.
        self.input_piece = gcd(self.channel_bytes, LOAD_BYTES)
        weight_row = self.length_bytes if layer.transpose_b else product.columns * size
        self.weight_piece = LOAD_BYTES if product.has_constant_weights else gcd(weight_row, LOAD_BYTES)
        self.store_piece = gcd(product.columns * layer.output_bits // 8, LOAD_BYTES)

    def plans(self) -> Iterator[TensorPlan]:
        for intrinsic in self._intrinsics():
            for down, across, rows, columns in _SHAPES[intrinsic]:
                # Half of a workgroup's tile would do.
                if across * columns < 2 * max(16, self.product.columns) and down * rows < 2 * max(
                    64, self.product.rows
                ):
                    yield from self._pipelines(
                        TensorPlan(intrinsic, down, across, rows, columns, 1, 32, 2, 1)
                    )

    def _intrinsics(self) -> tuple[str, ...]:
        layer = self.layer
        if self.target.tensor_cores == "none" or layer.groups > 1 or layer.transposed or layer.transpose_a:
            return ()
        if layer.dtype == "f32":
            # It reads a transposed operand only once that is packed.
            return () if layer.transpose_b and not self.product.has_constant_weights else ("fma",)
        # wgmma cannot transpose bytes.
        suits = self.element_bytes > 1 or self.product.has_constant_weights or layer.transpose_b
        return ("mma", "wgmma") if suits and self.target.tensor_cores == "wgmma" else ("mma",)

    def _pipelines(self, shape: TensorPlan) -> Iterator[TensorPlan]:
        """A first guess. Subgroups and workgroups that the outputs cannot occupy share the reduction."""
        underused = self._is_underused(shape)
        wanted = (8 if underused and shape.intrinsic != "wgmma" else 4) // (shape.down * shape.across)
        slices = power_of_two_within(min(wanted, self.length_bytes // 128), 1, 8)
        longest = 64 if shape.intrinsic == "fma" else 128
        step = min(longest, max(32, power_of_two_at_least(ceil_div(self.length_bytes, slices))))
        for split in (1, 8) if self._may_split(shape) else (1,):
            plans = (
                shape._replace(slices=slices, step_bytes=step, stages=stages, split=split)
                for slices, step, stages in ((slices, step, 4), (slices, max(32, step // 2), 4), (1, 32, 3))
            )
            yield from islice(filter(self._fits, plans), 1)

    def variations(self, plan: TensorPlan) -> Iterator[TensorPlan]:
        slices, steps = _beside(plan.slices, (1, 2, 4, 8, 16)), _beside(plan.step_bytes, _STEP_BYTES)
        others = [plan._replace(stages=stages) for stages in _STAGES]
        others += [plan._replace(slices=count, step_bytes=step) for count in slices for step in steps]
        if self._may_split(plan):
            others += [plan._replace(split=split) for split in _beside(plan.split, _SPLITS)]
        return filter(self._fits, others)

    def _is_underused(self, plan: TensorPlan) -> bool:
        blocks = self.product.blocks(plan.down * plan.rows, plan.across * plan.columns)
        return blocks <= 2 * self.target.compute_units

    def _may_split(self, plan: TensorPlan) -> bool:
        return self.length_bytes >= _LONG_SUM_BYTES and self._is_underused(plan)

    def _steps(self, plan: TensorPlan) -> int:
        return ceil_div(self.length_bytes, plan.step_bytes * plan.slices * plan.split)

    def _local_bytes(self, plan: TensorPlan) -> int:
        rows, columns, depth = (
            plan.down * plan.rows,
            plan.across * plan.columns,
            plan.step_bytes * plan.slices,
        )
        stage = (ceil_div(rows * depth, _ALIGNMENT) + ceil_div(columns * depth, _ALIGNMENT)) * _ALIGNMENT
        sum_bytes = self.layer.output_bits // 8 if plan.slices * plan.split == 1 else 4 * plan.slices
        staged = min(plan.stages, self._steps(plan)) * stage
        return max(staged, rows * (columns + 8) * sum_bytes) + _ALIGNMENT

    def _fits(self, plan: TensorPlan) -> bool:
        threads = plan.down * plan.across * plan.slices * _LANES
        return (
            threads <= min(512, self.target.max_workgroup_threads)
            and threads * (plan.rows * plan.columns // _LANES + 32) <= REGISTERS_PER_UNIT
            and self._local_bytes(plan) <= self.local_limit
        )

    def kernel(self, plan: TensorPlan) -> str:
        return plan.intrinsic

    def work(self, plan: TensorPlan) -> Work:
        intrinsic, down, across, rows, columns, slices, step, stages, split = plan
        product, steps, depth = self.product, self._steps(plan), step * slices
        height, width, subgroups = down * rows, across * columns, down * across * slices
        threads, sums = subgroups * _LANES, rows * columns / _LANES
        by_memory = (self.local_limit + _ALIGNMENT) // (self._local_bytes(plan) + _ALIGNMENT)
        registers = 40 + sums + (rows + columns) * {"fma": 0.5, "mma": 0.3, "wgmma": 0}[intrinsic]
        count = product.blocks(height, width) * split
        groups, waves, together = self.share(count, threads, registers, by_memory)
        ahead = steps if stages >= steps else stages - 1 - (intrinsic == "wgmma" and stages > 3)

        # One thread's share of a step, and of the end.
        inputs = ceil_div(height * depth, threads * LOAD_BYTES) * LOAD_BYTES / self.input_piece
        weights = ceil_div(width * depth, threads * LOAD_BYTES) * LOAD_BYTES / self.weight_piece
        gathers = inputs * (self.input_piece < 4) + weights * (self.weight_piece < 4)
        addresses = inputs * (product.length > product.channels) * (1 + (self.channel_bytes % depth > 0))
        products = sums * step
        reads = (rows / 16 * (16 + columns) if intrinsic == "wgmma" else rows + columns) * step
        real_height, real_width = min(height, product.rows), min(width, product.columns)
        stores = real_height * real_width / threads
        stores *= 1 if slices > 1 else self.layer.output_bits / 8 / self.store_piece

        chain, rounds, all_steps = waves * steps, groups * steps, groups * steps * subgroups
        trips, stage_bytes = waves * (steps / ahead - 1), (height + width) * depth
        # A compute unit has four schedulers, and one of them may get a subgroup more.
        scheduled = ceil_div(groups * subgroups, 4) * steps
        return {
            ALONE: {
                "launch": 1,
                "second launch": split > 1,
                "parts": (split > 1) * split * self.outputs / self.target.compute_units,
                "code": products,
                "copy code": (inputs + weights) * (1 + (steps > ahead)),
                "workgroups": count,
                "subgroups": subgroups,
                "first copies": ahead * stage_bytes,
            },
            "latency": {
                "waves": waves,
                "barriers": chain,
                "round trips": trips,
                "awaited bytes": trips * stage_bytes,
                "addresses": chain * addresses,
                "gathers": chain * gathers,
                "products": chain * products,
                "awaited products": chain * products * subgroups * (ahead == stages - 1),
                "stores": waves * stores,
            },
            "issue": {
                "subgroups": groups * subgroups,
                "barriers": all_steps,
                "inputs": all_steps * inputs,
                "weights": all_steps * weights,
                "addresses": all_steps * addresses,
                "products": scheduled * products,
                # While a workgroup waits at a barrier, only another can fill the gap.
                "gaps": scheduled * products / together,
                "input reads": all_steps * rows * step,
                "weight reads": all_steps * (reads - rows * step),
                "sums": groups * subgroups * sums,
                "stores": groups * subgroups * stores,
                "crowded registers": scheduled
                * products
                * (registers > min(200, REGISTERS_PER_UNIT / threads)),
            },
            "cache": {
                "inputs": rounds * real_height * depth,
                "lines": rounds * real_height * ceil_div(depth, min(LINE_BYTES, self.channel_bytes)),
                "weights": rounds * width * depth,
                "outputs": groups * real_height * real_width,
            },
            "memory": self.memory,
        }

    def choice(self, plan: TensorPlan) -> Choice:
        product, height, width = self.product, plan.down * plan.rows, plan.across * plan.columns
        config = Config(
            (plan.across * _LANES, plan.down, 1),
            {product.loops[2]: plan.step_bytes // self.element_bytes},
            staging_depth=plan.stages,
            weight_layout="packed" if product.has_constant_weights else "plain",
            split_reduction=plan.split,
            reduction_threads=plan.slices,
            intrinsic=plan.intrinsic,
            subgroup_tile=product.tile(plan.rows, plan.columns),
            # Workgroups that run together then share their weights in the L2 cache.
            workgroup_band=_BAND if product.rows > 128 and product.columns > 256 else 1,
        )
        sharing = plan.slices * plan.split
        why = f"{height}x{width} outputs a workgroup with {plan.intrinsic}, in {plan.stages} stages"
        return Choice(config, "gpu.tensor", why + f", {sharing} subgroups to each sum" * (sharing > 1))


def _beside(value: int, ladder: tuple[int, ...]) -> tuple[int, ...]:
    """With its neighbours."""
    rung = ladder.index(value)
    return ladder[max(0, rung - 1) : rung + 2]
