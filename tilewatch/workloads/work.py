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


class Work(NamedTuple):
    operations: int  # 0 if they are not known
    bytes: int  # each operand read once, and each output written once
    operations_unit: str

    @classmethod
    def of(cls, layer: Layer) -> "Work":
        return cls(layer.operations, layer.arrays.bytes, layer.throughput_unit)

    @classmethod
    def of_pass(cls, layers: Iterable[Layer]) -> "Work":
        """Each layer counts as often as it is used. Its operations are known only if all layers' are."""
        parts = [(layer.count, cls.of(layer)) for layer in layers]
        units = {work.operations_unit for _, work in parts}
        known = all(work.operations for _, work in parts)
        return cls(
            sum(uses * work.operations for uses, work in parts) if known else 0,
            sum(uses * work.bytes for uses, work in parts),
            units.pop() if len(units) == 1 else "GOP/s",
        )

    @property
    def limited_by_memory(self) -> bool:
        return self.operations < _OPERATIONS_PER_BYTE * self.bytes

    def scale(self, *, in_bytes: bool) -> Scale:
        """In bytes regardless, if the operations are not known."""
        if in_bytes or not self.operations:
            return Scale(self.bytes, BYTES_UNIT)
        return Scale(self.operations, self.operations_unit)

    @property
    def leading(self) -> Scale:
        return self.scale(in_bytes=self.limited_by_memory)

    @property
    def scales(self) -> tuple[Scale, ...]:
        """The leading one, and the other if there are two."""
        return (*dict.fromkeys([self.leading, self.scale(in_bytes=not self.limited_by_memory)]),)

    def bytes_per_second(self, seconds: float | None) -> float | None:
        return self.bytes / seconds if seconds else None
