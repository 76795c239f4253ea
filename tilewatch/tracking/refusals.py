"""Why the part that a changed field has in a slowdown could not be measured."""

from collections.abc import Sequence
from dataclasses import replace

from tilewatch.programs import CallProgram, Program
from tilewatch.programs.choices import Choice, Chooser
from tilewatch.programs.program import Values
from tilewatch.tracking.variations import legal_programs

_STALE_GRID = "the grid seems to be computed from it before the launch, and so would not follow it"


def without_stale_grids(
    before: Program, after: Program, answers: Sequence[Choice], chooser: Chooser
) -> Chooser:
    """Refuses to put back a call's tile size whose grid stays as it is, as `answers` show.

    A larger tile on the smaller one's grid may give the right output, but not the time of either commit.
    """
    if not (isinstance(before, CallProgram) and isinstance(after, CallProgram)):
        return chooser
    old, new = before.grid_sizes, after.grid_sizes
    variants = [each.grid_sizes for each in legal_programs(answers) if isinstance(each, CallProgram)]
    stuck = [
        (old[place], size)
        for place, size in new.items()
        if old.get(place, size) != size and all(each.get(place) == size for each in variants)
    ]
    tiles = [
        name
        for name, tile in after.params.items()
        if not name.rpartition(".")[2].startswith("num_")
        if any(_cover_alike(was, before.params.get(name), now, tile) for was, now in stuck)
    ]

    def is_fair(params: Values) -> bool:
        return all(params.get(name) == after.params[name] for name in tiles)

    def ask(wanted: Sequence[Values]) -> list[Choice]:
        answered = iter(chooser.ask([*filter(is_fair, wanted)]))
        return [next(answered) if is_fair(params) else Choice(unsupported=_STALE_GRID) for params in wanted]

    return replace(chooser, ask=ask)


def _cover_alike(old_count: int, old_tile: object, new_count: int, new_tile: object) -> bool:
    """Whether some length takes just that many tiles of each size."""
    if type(old_tile) is not int or type(new_tile) is not int:
        return False
    return (old_count - 1) * old_tile < new_count * new_tile and (
        new_count - 1
    ) * new_tile < old_count * old_tile


def why_not_put_back(before: Program, after: Program, field: str) -> str:
    """For a changed field that `Program.values_in` has no value for."""
    if any(isinstance(each, CallProgram) and field in each.libraries for each in (before, after)):
        return "a library's version cannot be put back"
    if field in after.flat():
        return "it has no earlier value to put back"
    return "the program no longer has it" if field in before.flat() else "only params can be put back"
