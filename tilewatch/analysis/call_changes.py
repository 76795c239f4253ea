"""How two Python calls differ in their launches and candidates."""

import re
from collections.abc import Iterator, Sequence

from tilewatch.programs import CallProgram

# The start of each phrase, and what it lists.
Phrases = dict[str, list[str]]

_LONGEST = 80
_TRITON_LAUNCH = re.compile(r"\w+(?P<grid>\[.*?\])\((?P<arguments>.*)\)(?:, (?P<times>\d+) times)?")


def candidate_changes(before: CallProgram, after: CallProgram) -> Phrases:
    """As in `added (BM=16), removed (BM=128)`. What is a param of both calls is left out."""
    fixed = before.params.keys() & after.params.keys()
    old, new = before.candidates(fixed), after.candidates(fixed)
    several = len(old | new) > 1
    was, now = (
        [f"{kernel if several else ''}({each})" for kernel, listed in side.items() for each in listed]
        for side in (old, new)
    )
    return _added_and_removed(was, now) or {"in another order": []}


def launch_changes(before: CallProgram, after: CallProgram) -> Phrases:
    """As in `norm_kernel grid [132, 1, 1] → [264, 1, 1]`."""
    old, new = before.launches, after.launches
    if old == new:
        return {"other code, with the same grids and arguments" if new else "the op's own code differs": []}
    if (was := [*map(_name, old)]) != (now := [*map(_name, new)]):
        return _added_and_removed(was, now) or {"the same kernels, in another order or number": []}
    (earlier, later), *others = (lines for lines in zip(old, new, strict=True) if lines[0] != lines[1])
    first = {_name(later): [*_differences(earlier, later)] or ["with its arguments in another order"]}
    return first | ({"and also": [*dict.fromkeys(_name(line) for _, line in others)]} if others else {})


def _name(launch: str) -> str:
    return re.split(r"[\[(< ]", launch, maxsplit=1)[0] or launch[:_LONGEST]


def _differences(earlier: str, later: str) -> Iterator[str]:
    old, new = _parts(earlier), _parts(later)
    for name in old | new:
        was, now = (side.get(name, "absent") for side in (old, new))
        if was != now:
            yield f"{name} {was[:_LONGEST]} → {now[:_LONGEST]}".lstrip()


def _parts(launch: str) -> dict[str, str]:
    """A library's kernel has one, with no name."""
    if not (found := _TRITON_LAUNCH.fullmatch(launch)):
        return {"": launch.removeprefix(_name(launch)).strip()}
    arguments = (each.partition("=") for each in re.split(r", (?=\w+=)", found["arguments"]) if each)
    named = {name: value for name, _, value in arguments}
    return {"grid": found["grid"], "launches": found["times"] or "1"} | named


def _added_and_removed(old: Sequence[str], new: Sequence[str]) -> Phrases:
    sides = {"added": [each for each in new if each not in old], "removed": [x for x in old if x not in new]}
    return {verb: [*dict.fromkeys(listed)] for verb, listed in sides.items() if listed}
