"""Op functions: the fields that they take, and whether what they return can be checked and timed."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from math import inf
from numbers import Real
from types import ModuleType, NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from tilewatch.workloads.problem import Array, Bound, Operands, Problem
from tilewatch.workloads.reference import as_bits, is_float
from tilewatch.workloads.signature import COMMON_FIELDS, Parameter, Signature

MAX_PROBLEM_BYTES = 8 << 30
MAX_ARRAYS = 64

Op = Callable[..., object]
_FIELD_TYPES: dict[object, Any] = {int: "int", float: "float", bool: "bool", str: "str"}


class BadProblem(Exception):
    """Its message follows the op's name."""


def ops_in(module: ModuleType) -> dict[str, Op]:
    """The module's own functions, and imported ones that are annotated to return a `Problem`."""

    def is_op(function: Op) -> bool:
        returned = function.__annotations__.get("return", "")
        returns_problem = str(getattr(returned, "__name__", returned)).endswith("Problem")
        return function.__module__ == module.__name__ or returns_problem

    return {
        name: function
        for name, function in vars(module).items()
        if not name.startswith("_") and inspect.isfunction(inspect.unwrap(function)) and is_op(function)
    }


def signature_of(name: str, op: Op, place: str) -> Signature:
    try:
        return Signature(
            name, place, tuple(map(_parameter, inspect.signature(op, eval_str=True).parameters.values()))
        )
    except (NameError, AttributeError, SyntaxError, ValueError) as error:
        return Signature(name, place, (), str(error))


def _parameter(given: inspect.Parameter) -> Parameter:
    name, required = given.name, given.default is given.empty
    if name in COMMON_FIELDS:
        raise ValueError(f"every row has a {name} of its own; give that parameter another name")
    if given.kind not in (given.POSITIONAL_OR_KEYWORD, given.KEYWORD_ONLY):
        raise ValueError(f"a row cannot give {name} by its name; make it a plain parameter")
    kind = type(given.default) if given.annotation is given.empty else given.annotation
    if get_origin(kind) in (Union, UnionType) and len(others := {*get_args(kind)} - {NoneType}) == 1:
        kind = others.pop()
    choices = get_args(kind) if get_origin(kind) is Literal else ()
    if len(kinds := {*map(type, choices)}) == 1:
        kind = kinds.pop()
    if kind not in _FIELD_TYPES:
        raise ValueError(f"annotate {name} as int, float, bool, str, or a Literal of one of those")
    if required:
        return Parameter(name, _FIELD_TYPES[kind], True, None, choices)
    if (
        type(given.default) not in (*_FIELD_TYPES, NoneType)
        or given.default in (inf, -inf)
        or given.default != given.default
    ):
        raise ValueError(f"the default of {name} must be a finite number, a string, a boolean or None")
    default = float(given.default) if kind is float and given.default is not None else given.default
    return Parameter(name, _FIELD_TYPES[kind], False, default, choices)


def validated(returned: object) -> Problem:
    """With plain NumPy arrays. Raises `BadProblem`."""
    if not isinstance(returned, Problem):
        raise BadProblem(f"returned {type(returned).__name__}; return a tilewatch.Problem")
    if returned.call:
        raise BadProblem("gives a call, which needs the table [python] in tilewatch.toml; add that")
    inputs, weights, outputs = (
        _arrays(role, getattr(returned, role)) for role in ("inputs", "weights", "outputs")
    )
    every = [*inputs.values(), *weights.values(), *outputs.values()]
    size = sum(array.nbytes for array in every)
    if size > MAX_PROBLEM_BYTES or len(every) > MAX_ARRAYS:
        raise BadProblem(
            f"gives {len(every)} arrays of {size / 2**30:.3g} GiB in all, and the limits are "
            f"{MAX_ARRAYS} and {MAX_PROBLEM_BYTES >> 30} GiB; make the layer smaller"
        )
    if not outputs:
        raise BadProblem("expects no outputs, so nothing could be checked; give at least one")
    if shared := weights.keys() & {*inputs, *outputs}:
        raise BadProblem(
            f"has {min(shared)} among its weights, which are constant, and elsewhere too; rename one"
        )
    for name, expected in outputs.items():
        _check_output(name, expected, inputs.get(name))
    if all(name in inputs and np.array_equal(inputs[name], outputs[name]) for name in outputs):
        raise BadProblem(
            "expects its inputs back as they were; if it updates them in place, give copies as inputs"
        )
    operations = returned.operations
    if operations is not None and not (isinstance(operations, Real) and 1 <= float(operations) < 2**63):
        raise BadProblem(f"gives {operations!r:.40} as operations; give a positive number, or leave it out")
    return replace(returned, inputs=inputs, weights=weights, outputs=outputs)


def _arrays(role: str, given: object) -> Operands:
    if not isinstance(given, Mapping):
        raise BadProblem(f'gives its {role} as {type(given).__name__}; give a dict, such as {{"x": x}}')
    arrays = {}
    for name, value in given.items():
        if not isinstance(name, str) or not re.fullmatch(r"\w{1,60}", name, re.ASCII):
            raise BadProblem(f"calls an array {name!r:.70}; use up to 60 letters, digits and underscores")
        array = arrays[name] = np.asarray(value)
        if array.dtype.kind in "OSUMm" or array.dtype.hasobject or not array.dtype.isnative:
            raise BadProblem(f"gives {name} the type {array.dtype}; give an array of numbers")
        if not array.size:
            raise BadProblem(f"gives {name} no elements; leave it out")
    return arrays


def _check_output(name: str, expected: Array, updated: Array | None) -> None:
    if as_bits(expected).dtype.kind not in "biuf":
        raise BadProblem(
            f"expects {name} as {expected.dtype}; give a view of it as plain numbers, or several outputs"
        )
    if updated is not None and (updated.shape, updated.dtype) != (expected.shape, expected.dtype):
        was, becomes = (f"{array.dtype} of shape {array.shape}" for array in (updated, expected))
        raise BadProblem(f"updates {name} in place, from {was} to {becomes}; make them equal, or rename one")
    if is_float(expected.dtype) and (nan := np.isnan(expected)).any():
        index = ", ".join(str(at) for at in np.unravel_index(nan.argmax(), nan.shape))
        raise BadProblem(
            f"expects NaN at {name}[{index}], which marks what a kernel left unwritten; choose other values"
        )
    if not expected.any():
        raise BadProblem(f"expects {name} to be all zeros, which proves nothing; choose other values")


def bounds_of(problem: Problem) -> tuple[Bound, ...]:
    """Raises `BadProblem`."""

    def share(field: str, output: str) -> float | None:
        given = getattr(problem, field)
        if isinstance(given, Mapping):
            if unknown := [name for name in given if name not in problem.outputs]:
                raise BadProblem(f"gives {field} for {unknown[0]!r:.70}, which is none of its outputs")
            given = given.get(output)
        if given is not None and not (isinstance(given, Real) and 0 <= float(given) < inf):
            raise BadProblem(f"gives {given!r:.40} as {field}; give a finite number, 0 or more")
        return None if given is None else float(given)

    return tuple(Bound(name, share("rtol", name), share("atol", name)) for name in problem.outputs)
