"""Reads the measured shares of a loss: which fields are to blame, and what each of the others adds."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tilewatch.model.measurements import Blame

MOST_OF_A_LOSS = 0.5
# Shares are noisy, so one above this counts as no better than it.
_AS_GOOD_AS_ALL = 0.8
# What a field must add to a share, to be blamed along with others.
WORTH_A_FIELD = 0.1
# No set with more fields can outrank one that wins back this much.
ENOUGH = _AS_GOOD_AS_ALL - WORTH_A_FIELD
# Sets up to this size are tried for a field that cannot go back alone. A larger one says little of it.
LARGEST_GROUP = 4


class Part(NamedTuple):
    """What some fields win back: by themselves, or else along with `others`."""

    fields: tuple[str, ...]
    share: float
    others: tuple[str, ...] = ()
    added: bool = False  # the share is what they add to that of the `others`


def ranked(blames: Iterable[Blame]) -> tuple[Blame, ...]:
    """The first is the smallest set that wins back most of the loss, if any does."""

    def rank(blame: Blame) -> tuple[bool, float, float]:
        merit = min(blame.share, _AS_GOOD_AS_ALL) - WORTH_A_FIELD * len(blame.fields)
        return blame.share >= MOST_OF_A_LOSS, merit, blame.share

    return tuple(sorted(blames, key=rank, reverse=True))


def guilty(blames: Iterable[Blame]) -> Blame | None:
    return next((blame for blame in ranked(blames) if blame.share >= MOST_OF_A_LOSS), None)


def parts(blames: Sequence[Blame]) -> list[Part]:
    """Each field once: the guilty set, and then the others as the smallest sets tell of them.

    With `a` at 60% and `a, b` at 62%, the part of `b` is the 2% that it adds.
    """
    shares = {frozenset(blame.fields): blame.share for blame in blames}
    worst = guilty(blames)
    told = {*worst.fields} if worst else set()
    rest = []
    for blame in sorted(blames, key=lambda blame: len(blame.fields)):
        new = tuple(field for field in blame.fields if field not in told)
        others = tuple(field for field in blame.fields if field in told)
        theirs = shares.get(frozenset(others))
        if new and (len(blame.fields) if theirs is None else len(new)) <= LARGEST_GROUP:
            rest.append(Part(new, blame.share - (theirs or 0), others, added=theirs is not None))
            told.update(new)
    rest.sort(key=lambda part: -part.share)
    return [Part(worst.fields, worst.share), *rest] if worst else rest
