"""Why the part that a changed field has in a slowdown could not be measured."""

from collections.abc import Collection, Iterable, Sequence

from tilewatch.model.measurements import Refusal
from tilewatch.programs import CallProgram, Program, TeamProgram, changed_fields
from tilewatch.programs.choices import Choice
from tilewatch.tracking.variations import legal_programs

_DID_NOT_RUN = "the variant that would show it was not timed, as it failed or the budget ended"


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
