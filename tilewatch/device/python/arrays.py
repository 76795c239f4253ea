"""The arrays of a built-in or shipped op, saved for a function that implements it and is to be recorded."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from tilewatch.model.files import digest
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.problem_files import operands_of, reference_of
from tilewatch.workloads.reference import as_bits, is_of_ml_dtypes


def saved_arrays(layer: Layer, problem: Path, *, with_expected: bool) -> dict[str, Any]:
    """As keys of a request. They stay with the problem, for all commits."""
    folder = problem / f"call-{digest(layer.shared_key, layer.variant)}"
    operands = {each.name: folder / f"in-{each.name}.npy" for each in layer.arrays.operands}
    outputs = {each.name: folder / f"out-{each.name}.npy" for each in layer.arrays.outputs}
    if not folder.exists():
        folder.mkdir()
        for name, array in operands_of(layer, problem).items():
            np.save(operands[name], as_bits(array))
    keys: dict[str, Any] = {
        "arrays": {name: str(path) for name, path in operands.items()},
        "outputs": dict.fromkeys(outputs, ""),
        "constant": [each.name for each in layer.arrays.weights],
        "types": {each.name: each.type for each in layer.arrays.operands if is_of_ml_dtypes(each.type)},
    }
    if not with_expected:
        return keys
    if not (tolerances := folder / "tolerances.json").exists():
        reference = reference_of(layer, problem)
        for name, array in reference.problem.outputs.items():
            np.save(outputs[name], array.astype(np.float32) if is_of_ml_dtypes(array.dtype.name) else array)
        tolerances.write_text(json.dumps([[x, *reference.tolerance(x, half_sums=True)[:2]] for x in outputs]))
    expected = {name: str(path) for name, path in outputs.items()}
    return keys | {"expected": expected, "tolerances": json.loads(tolerances.read_bytes())}
