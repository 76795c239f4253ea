"""NumPy's arrays and PyTorch's tensors, handled alike."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from tilewatch.calls import cuda
from tilewatch.workloads.arrays import ArraySpec
from tilewatch.workloads.op_functions import BadProblem
from tilewatch.workloads.problem import Array, Bound, Problem
from tilewatch.workloads.reference import (
    DEFAULT_SHARES,
    Reference,
    as_bits,
    default_share,
    root_mean_square,
    tolerance_of,
)

Tensor = Any  # either of them

_JUNK_INTEGER = 123
# A GPU compares this many elements at a time, which bounds the memory of temporaries.
_BLOCK = 1 << 24


def plain(value: object) -> Tensor:
    """In the same memory. Writing to it does not upset autograd."""
    if _is_torch(value):
        return value.data  # type: ignore[attr-defined]
    if hasattr(value, "__cuda_array_interface__"):
        return cuda.torch().from_dlpack(value)
    return np.asarray(value)


def by_name(role: str, given: object) -> dict[str, Tensor]:
    if not isinstance(given, Mapping):
        raise BadProblem(f'gives its {role} as {type(given).__name__}; give a dict, such as {{"x": x}}')
    return {name: plain(value) for name, value in given.items()}


def _is_torch(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_on_gpu(tensor: Tensor) -> bool:
    return _is_torch(tensor) and tensor.is_cuda


def type_of(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def spec_of(name: str, tensor: Tensor) -> ArraySpec:
    return ArraySpec(name, type_of(tensor), tuple(tensor.shape), tensor.itemsize)


def as_numpy(tensor: Tensor) -> Array:
    """A float that NumPy lacks becomes f32."""
    if not _is_torch(tensor):
        return np.asarray(tensor)
    return np.asarray((tensor if hasattr(np, type_of(tensor)) else tensor.float()).cpu().numpy())


def stand_in(tensor: Tensor) -> Array:
    """Zeros of its shape, in the type that `as_numpy` gives. They take no memory."""
    return np.broadcast_to(np.zeros((), as_numpy(tensor.reshape(-1)[:1]).dtype), tuple(tensor.shape))


def for_file(tensor: Tensor) -> Array:
    """A type that NumPy lacks is stored as its bits."""
    if not _is_torch(tensor) or hasattr(np, type_of(tensor)):
        return as_bits(as_numpy(tensor))
    signed = getattr(sys.modules["torch"], f"int{8 * tensor.itemsize}")
    return as_numpy(tensor.contiguous().view(signed)).view(f"u{tensor.itemsize}")


def copy_of(tensor: Tensor) -> Tensor:
    return tensor.clone() if _is_torch(tensor) else tensor.copy()


def are_equal(first: Tensor, second: Tensor) -> bool:
    return bool((first == second).all())


def poison(tensor: Tensor) -> None:
    if (0 not in tensor.stride()) if _is_torch(tensor) else tensor.flags.writeable:
        tensor[...] = np.nan if "float" in type_of(tensor) else _JUNK_INTEGER


def read(tensor: Tensor) -> None:
    """Brings it into its device's caches."""
    if _is_torch(tensor):
        torch = sys.modules["torch"]
        torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage()).max()
    else:
        tensor.ravel("K").view(np.uint8)[::64].max()


def mismatch(got: Tensor, expected: Tensor, bound: Bound) -> str | None:
    """What is wrong with an output, or None. Its type may be another float if the tolerance is given."""
    name, types = bound.output, (type_of(got), type_of(expected))
    may_differ = all("float" in each for each in types) and (bound.rtol, bound.atol) != (None, None)
    if tuple(got.shape) != tuple(expected.shape) or (types[0] != types[1] and not may_differ):
        return (
            f"the call gives {name} as {types[0]} of shape {tuple(got.shape)}, but {types[1]} of shape "
            f"{tuple(expected.shape)} is expected; if that is right, cast or reshape the expected output"
        )
    eps = sys.modules["torch"].finfo(got.dtype).eps if _is_torch(got) and "float" in types[0] else 0.0
    share = DEFAULT_SHARES.get(types[0], eps) if _is_torch(got) else default_share(got.dtype)
    if is_on_gpu(got) and is_on_gpu(expected) and _passes_on_gpu(got, expected, bound, share):
        return None
    right, given = as_numpy(expected), as_numpy(got)
    wide = np.float64 if right.dtype != given.dtype else right.dtype
    right, given = right.astype(wide, copy=False), given.astype(wide, copy=False)
    rtol, atol, _ = tolerance_of(bound, share, root_mean_square(right))
    reference = Reference(Problem(outputs={name: right}), [Bound(name, rtol, atol)])
    fault = reference.mismatch({name: given}, half_sums=False)
    return fault and fault.replace(f"({given.dtype},", f"({types[0]},")


def _passes_on_gpu(got: Tensor, expected: Tensor, bound: Bound, share: float) -> bool:
    """It spares a copy to the host. Whatever it does not pass is judged there."""
    if "float" not in type_of(got) or 8 in (got.itemsize, expected.itemsize):
        return type_of(got) == type_of(expected) and are_equal(got, expected)
    blocks = [*zip(got.reshape(-1).split(_BLOCK), expected.reshape(-1).split(_BLOCK), strict=True)]
    squares = sum(right.float().nan_to_num(0, 0, 0).square().sum() for _, right in blocks)
    rtol, atol, _ = tolerance_of(bound, share, (float(squares) / expected.numel()) ** 0.5)
    close = (given.float().isclose(right.float(), rtol, atol).all() for given, right in blocks)
    return bool(np.isfinite(atol) and all(close) and got.ne(0).any())
