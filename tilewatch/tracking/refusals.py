"""Why the part that a changed field has in a slowdown could not be measured."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from tilewatch.model.measurements import Refusal
from tilewatch.programs import CallProgram, Program, TeamProgram, changed_fields
from tilewatch.programs.choices import Choice, Chooser
from tilewatch.tracking.variations import legal_programs

_DID_NOT_RUN = "the variant that would show it was not timed, as it failed or the budget ended"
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

    def fair(choice: Choice) -> Choice:
        params = choice.program.flat() if choice.program else after.params
        is_stale = any(params.get(name) != after.params[name] for name in tiles)
        return Choice(unsupported=_STALE_GRID) if is_stale else choice

    return replace(chooser, ask=lambda wanted: [*map(fair, chooser.ask(wanted))])


def _cover_alike(old_count: int, old_tile: object, new_count: int, new_tile: object) -> bool:
    """Whether some length takes just that many tiles of each size."""
    if type(old_tile) is not int or type(new_tile) is not int:
        return False
    return (old_count - 1) * old_tile < new_count * new_tile and (
        new_count - 1
    ) * new_tile < old_count * old_tile


def refusals(
    before: Program,
    after: Program,
    answers: Sequence[Choice],
    measured: Iterable[Collection[str]],
) -> tuple[Refusal, ...]:
    """For a team's programs. `answers` are those with all params put back, and then with each alone."""
    fields = changed_fields(before, after)
    groups = [group for group in measured if not {*fields} <= {*group}]
    if not isinstance(after, TeamProgram) or len(fields) < 2:
        return ()
    remainder = next(iter(legal_programs(answers[:1])), None)
    put_back = dict(zip(after.values_in(before, fields), answers[1:], strict=True))

    def reason(field: str) -> str | None:
        if choice := put_back.get(field):
            if choice.runnable == after.key:
                return None  # it changes nothing that runs
            return choice.problem or choice.unsupported or _DID_NOT_RUN
        if remainder:
            return _DID_NOT_RUN if field in changed_fields(before, remainder) else None
        if any(isinstance(each, CallProgram) and field in each.libraries for each in (before, after)):
            return "a library's version cannot be put back"
        is_param = field in after.flat()
        return "it has no earlier value to put back" if is_param else "only params can be put back"

    untold = (field for field in fields if not any(field in group for group in groups))
    return tuple(Refusal(field, why) for field in untold if (why := reason(field)))
