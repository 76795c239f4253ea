"""What a layer computes, as named arrays. It does not import NumPy, so `import tilewatch` stays quick."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array: TypeAlias = NDArray[Any]
else:
    Array = Any

Operands: TypeAlias = Mapping[str, Array]  # a problem's inputs and weights
Outputs: TypeAlias = Mapping[str, Array]


class Bound(NamedTuple):
    """An output's tolerance, as the op gave it."""

    output: str
    rtol: float | None
    atol: float | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Problem:
    """What an op returns: the arrays that a kernel gets, and those that it must write.

    `weights` are constant, and come from memory at every timed use. An output that has the name of an input
    is updated in place. `rtol` and `atol` are as in NumPy: one number, or one for each output's name.
    Without `operations`, throughput is in bytes a second.

    With `[python]`, `call` runs the kernel once and returns its output, or a tuple in the order of `outputs`.
    The arrays may then be tensors, and `inputs` names those that the call may overwrite.
    """

    inputs: Mapping[str, Any] = field(default_factory=dict)
    weights: Mapping[str, Any] = field(default_factory=dict)
    outputs: Mapping[str, Any]
    rtol: float | Mapping[str, float] | None = None
    atol: float | Mapping[str, float] | None = None
    operations: int | None = None
    call: Callable[[], Any] | None = None
