"""Problems in a folder, where all processes of one command find them."""

import hashlib
from pathlib import Path

import numpy as np

from tilewatch.model.files import digest
from tilewatch.workloads.arrays import Arrays, ArraySpec
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.dense.operands import random_operands
from tilewatch.workloads.dense.reference import DenseReference
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.op_layer import OpLayer
from tilewatch.workloads.problem import Array, Operands, Problem
from tilewatch.workloads.reference import Reference, as_bits, as_bytes, numpy_type


def arrays_of(problem: Problem) -> Arrays:
    return Arrays(
        *(
            tuple(ArraySpec(name, str(each.dtype), each.shape, each.itemsize) for name, each in role.items())
            for role in _roles(problem)
        )
    )


def checksums(problem: Problem) -> dict[str, str]:
    """By each array's role and name, such as "input x"."""
    return {
        f"{role.removesuffix('s')} {name}": digest(
            str(each.dtype), each.shape, hashlib.sha256(as_bytes(each).data).hexdigest()
        )
        for role, arrays in zip(Arrays._fields, _roles(problem), strict=True)
        for name, each in arrays.items()
    }


def save(problem: Problem, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for role, arrays in zip(Arrays._fields, _roles(problem), strict=True):
        for name, array in arrays.items():
            if not (path := folder / _file(role, name)).exists():  # another process may be reading it
                np.save(path, np.asarray(as_bits(array), order="C"))


def reference_of(layer: Layer, folder: Path | None) -> Reference:
    """`folder` is where the layer's problem is saved. A built-in op's is made by the first to need it."""
    if isinstance(layer, DenseLayer):
        return DenseReference.real(layer, folder)
    if layer.is_call:  # the team's process checks it, and raises `WrongOutput` through its backend
        return Reference(Problem(outputs={}))
    assert isinstance(layer, OpLayer) and layer.made and folder, f"{layer.name} has no problem yet"
    inputs, weights, outputs = (
        {each.name: _load(folder / _file(role, each.name), each) for each in arrays}
        for role, arrays in layer.arrays._asdict().items()
    )
    return Reference(Problem(inputs=inputs, weights=weights, outputs=outputs), layer.made.bounds)


def operands_of(layer: Layer, folder: Path | None) -> Operands:
    """Without computing what is expected of them."""
    return random_operands(layer) if isinstance(layer, DenseLayer) else reference_of(layer, folder).operands


def _roles(problem: Problem) -> tuple[Operands, ...]:
    return problem.inputs, problem.weights, problem.outputs


def _file(role: str, name: str) -> str:
    """Some file systems take A and a for one name."""
    return f"{role}-{name.encode().hex()}.npy"


def _load(path: Path, spec: ArraySpec) -> Array:
    saved = np.asarray(np.load(path, mmap_mode="r"))
    return saved.view(numpy_type(spec.type)) if saved.dtype.kind == "u" else saved
