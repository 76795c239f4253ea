"""Chooses which fields to put back, round by round, to find the fewest that win back most of a loss."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, combinations, islice, zip_longest
from operator import or_

from tilewatch.analysis.shares import ENOUGH, LARGEST_GROUP, MOST_OF_A_LOSS, WORTH_A_FIELD, guilty, ranked
from tilewatch.model.measurements import Blame, Refusal
from tilewatch.programs import Program, TeamProgram, changed_fields
from tilewatch.programs.choices import Choice, Chooser
from tilewatch.programs.program import Values
from tilewatch.tracking.refusals import why_not_put_back, without_stale_grids
from tilewatch.tracking.variations import legal_programs

_TRIALS_PER_FIELD = 4
_MOST_UNIONS = 3
# For each size of group. Only its command knows what is legal for a team's program, and asking is costly.
_MOST_ASKS, _MOST_CHECKS = 24, 2000

Fields = frozenset[str]
Rounds = Iterator[list[Program]]


def first_changes(before: Program, after: Program) -> list[Values]:
    """All fields put back, and then each. Nothing if only one has changed, since that is then the cause."""
    fields = changed_fields(before, after)
    old = after.values_in(before, fields) if len(fields) > 1 else {}
    return [old, *({name: value} for name, value in old.items())] if old else []


class CauseSearch:
    """Whoever takes a round from `rounds` times its programs against `after`, and fills in the results."""

    def __init__(self, before: Program, after: Program, chooser: Chooser) -> None:
        self.before, self.after = before, after
        # The results, by the key of a program: the part of the loss that it wins back, or why it failed.
        self.shares = {after.key: 0.0, before.key: 1.0}
        self.faults: dict[str, str] = {}
        self._changed = changed_fields(before, after)
        first = first_changes(before, after)
        self._old = first[0] if first else {}
        self._all = frozenset(self._old)
        answers = after.varied(first, chooser) if first else ()
        self._chooser = without_stale_grids(before, after, answers, chooser)
        self._choices: dict[Fields, Choice] = {}
        self._tried: list[Fields] = []
        self._trials_left = _TRIALS_PER_FIELD * len(self._old)

    def rounds(self) -> Rounds:
        """The first tries each field. The others come only while the cause is in doubt."""
        singles = [frozenset([field]) for field in self._old]
        if not singles or not self._legal([self._all, *singles]):
            return
        groups = self._smallest_legal_groups()
        yield self._trial(groups, also_timed=[self._all])
        # A constraint may show only when the program runs.
        failed = [group for group in groups if self._share(group) is None]
        yield self._trial(group | single for group in failed for single in singles)
        groups = [group for group in self._tried if self._share(group) is not None]
        if not self._is_enough():
            yield self._trial(self._unions(groups))
        units = [*dict.fromkeys([*singles, *groups])]
        if not self._is_enough():
            # Fields that help only together show once the others are out of the way.
            whole = self._legal([self._all, frozenset().union(*groups)])[:1]
            yield self._trial([], also_timed=whole)
            for fields in whole:
                yield from self._shrink(fields, units)
        shrunk: set[Fields] = set()
        while (worst := guilty(self.blames())) and (fields := frozenset(worst.fields)) not in shrunk:
            shrunk.add(fields)
            yield from self._shrink(fields, units)

    def untimed(self, programs: Iterable[Program]) -> list[Program]:
        return [each for each in programs if each.key not in self.shares and each.key not in self.faults]

    def blames(self) -> tuple[Blame, ...]:
        if len(self._changed) == 1:
            return (Blame((*self._changed,), 1.0),)
        found = [
            Blame(tuple(field for field in self._old if field in fields), share)
            for fields in self._tried
            if (share := self._share(fields)) is not None
        ]
        # What is still lost with every field put back is the doing of the code, or of the launch.
        if (share := self._share(self._all)) is not None and (remainder := self._choices[self._all].program):
            rest = changed_fields(self.before, remainder) or [f for f in self._changed if f not in self._old]
            found += [Blame((*rest,), round(1 - share, 3))] if rest else []
        return ranked(found)

    def refusals(self) -> tuple[Refusal, ...]:
        """For each field that has no share of its own."""
        alone = {blame.fields[0] for blame in self.blames() if len(blame.fields) == 1}
        return tuple(Refusal(field, self._obstacle(field)) for field in self._changed if field not in alone)

    def _obstacle(self, field: str) -> str:
        if not (choice := self._choices.get(frozenset([field]))):
            return why_not_put_back(self.before, self.after, field)
        return choice.problem or choice.unsupported or self.faults.get(choice.identity, "")

    def _smallest_legal_groups(self) -> list[Fields]:
        """For each field: itself, or with the fewest others where it is illegal alone."""
        most = _MOST_ASKS if isinstance(self.after, TeamProgram) else _MOST_CHECKS
        groups = self._legal(frozenset([field]) for field in self._old)
        stuck = [field for field in self._old if frozenset([field]) not in groups]
        for size in range(2, LARGEST_GROUP + 1):
            order = dict.fromkeys([*stuck, *self._old])  # one trial of two such fields serves both
            each_field = (_sets_with(field, [*order], size) for field in stuck)
            in_turn = filter(None, chain.from_iterable(zip_longest(*each_field)))
            for group in self._legal(islice(in_turn, most)):
                if group.intersection(stuck):
                    groups.append(group)
                    stuck = [field for field in stuck if field not in group]
        # Some fields mean nothing alone, such as `thread_tile.oh` where `pixels` took its place.
        live = [group for group in groups if self._choices[group].identity != self.after.key]
        return [*live, *(group for group in groups if not any(group <= other for other in live))]

    def _unions(self, groups: Sequence[Fields]) -> list[Fields]:
        """The best group with the next best, and so on."""
        best_first = sorted(groups, key=lambda group: -(self._share(group) or 0))
        helpful = (group for group in best_first if (self._share(group) or 0) >= WORTH_A_FIELD)
        return [*dict.fromkeys(accumulate(helpful, or_))][1 : 1 + _MOST_UNIONS]

    def _shrink(self, fields: Fields, units: Sequence[Fields]) -> Rounds:
        """Leaves out each unit, and then all of those that were not missed."""
        if (share := self._share(fields)) is None or share < MOST_OF_A_LOSS:
            return
        units = [unit for unit in units if unit < fields]
        yield self._trial(fields - unit for unit in units)
        rests = {unit: left for unit in units if (left := self._share(fields - unit)) is not None}
        spare = (unit for unit, left in rests.items() if left >= min(ENOUGH, share - WORTH_A_FIELD))
        # If nothing smaller could be tried, there is no ground for blaming each of the fields.
        yield self._trial([fields.difference(*spare)] if rests else [])

    def _is_enough(self) -> bool:
        return any(blame.share >= ENOUGH for blame in self.blames())

    def _share(self, fields: Fields) -> float | None:
        choice = self._choices.get(fields)
        return self.shares.get(choice.runnable or "") if choice else None

    def _legal(self, sets: Iterable[Fields]) -> list[Fields]:
        """Asks for those that are new in one batch."""
        wanted = [*dict.fromkeys(filter(None, sets))]
        if new := [fields for fields in wanted if fields not in self._choices]:
            changes = [{name: old for name, old in self._old.items() if name in fields} for fields in new]
            self._choices.update(zip(new, self.after.varied(changes, self._chooser), strict=True))
        return [fields for fields in wanted if self._choices[fields].runnable]

    def _trial(self, sets: Iterable[Fields], also_timed: Sequence[Fields] = ()) -> list[Program]:
        """The programs that have yet to be timed, for these sets to have their shares."""
        new = self._legal(fields for fields in sets if fields not in self._tried) if self._trials_left else []
        new = new[: self._trials_left]
        self._tried += new
        self._trials_left -= len(new)
        return self.untimed(legal_programs([self._choices[fields] for fields in [*new, *also_timed]]))


def _sets_with(field: str, fields: Sequence[str], size: int) -> Iterator[Fields]:
    others = (other for other in fields if other != field)
    return (frozenset([field, *extra]) for extra in combinations(others, size - 1))
