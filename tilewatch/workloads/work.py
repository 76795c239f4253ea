"""What a layer or a network does, in operations and in bytes, and which of the two tells its speed."""

from collections.abc import Iterable
from typing import NamedTuple

from tilewatch.workloads.layer import Layer

BYTES_UNIT = "GB/s"
# With fewer operations than this for each byte, memory is taken to be the limit, on any device.
_OPERATIONS_PER_BYTE = 10


class Scale(NamedTuple):
    """One way to tell a speed."""

    amount: int
    unit: str

    def speed(self, seconds: float) -> float:
        return self.amount / seconds / 1e9


# What a chart draws where nothing is known of the work, so that faster is still up.
_USES = Scale(10**9, "uses/s")


class Work(NamedTuple):
    operations: int  # 0 if they are not known
    bytes: int  # each operand read once, and each output written once; 0 if they are not known
    operations_unit: str

    @classmethod
    def of(cls, layer: Layer) -> "Work":
        return cls(layer.operations, layer.moved_bytes, layer.throughput_unit)

    @classmethod
    def of_pass(cls, layers: Iterable[Layer]) -> "Work":
        """Each layer counts as often as it is used. An amount is known only if all layers' are."""
        parts = [(layer.count, cls.of(layer)) for layer in layers]
        units = {work.operations_unit for _, work in parts}
        operations = [uses * work.operations for uses, work in parts]
        moved = [uses * work.bytes for uses, work in parts]
        return cls(
            sum(operations) if all(operations) else 0,
            sum(moved) if all(moved) else 0,
            units.pop() if len(units) == 1 else "GOP/s",
        )

    @property
    def limited_by_memory(self) -> bool:
        return self.operations < _OPERATIONS_PER_BYTE * self.bytes

    def scale(self, *, in_bytes: bool) -> Scale:
        """The other one, if that amount is not known."""
        if self.bytes and (in_bytes or not self.operations):
            return Scale(self.bytes, BYTES_UNIT)
        return Scale(self.operations, self.operations_unit) if self.operations else _USES

    @property
    def leading(self) -> Scale:
        return self.scale(in_bytes=self.limited_by_memory)

    @property
    def scales(self) -> tuple[Scale, ...]:
        """The leading one, and the other if there are two. With none, only the time is worth telling."""
        both = dict.fromkeys([self.leading, self.scale(in_bytes=not self.limited_by_memory)])
        return tuple(scale for scale in both if scale is not _USES)

    def bytes_per_second(self, seconds: float | None) -> float | None:
        return self.bytes / seconds if seconds and self.bytes else None
