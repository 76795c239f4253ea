"""The names, types and shapes of a problem's arrays. It does not import NumPy."""

from math import prod
from typing import NamedTuple

# By NumPy's name, as suites and programs spell them.
SHORT_TYPES = {
    "bfloat16": "bf16",
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
}


class ArraySpec(NamedTuple):
    name: str
    type: str  # as NumPy spells it
    shape: tuple[int, ...]
    element_bytes: int

    @property
    def bytes(self) -> int:
        return prod(self.shape) * self.element_bytes


class Arrays(NamedTuple):
    inputs: tuple[ArraySpec, ...] = ()
    weights: tuple[ArraySpec, ...] = ()
    outputs: tuple[ArraySpec, ...] = ()

    @property
    def operands(self) -> tuple[ArraySpec, ...]:
        return *self.inputs, *self.weights

    @property
    def by_name(self) -> dict[str, ArraySpec]:
        return {each.name: each for role in self for each in role}

    @property
    def in_place(self) -> list[str]:
        return [each.name for each in self.outputs if each in self.inputs]

    @property
    def roles(self) -> dict[str, str]:
        """By each array's name, in words."""
        roles = {each.name: role.removesuffix("s") for role, some in self._asdict().items() for each in some}
        return roles | dict.fromkeys(self.in_place, "in place")

    @property
    def bytes(self) -> int:
        """Each operand read once, and each output written once."""
        return sum(each.bytes for role in self for each in role)
