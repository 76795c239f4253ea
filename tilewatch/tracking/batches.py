"""Splits work so that the runners of each part can all be running at once."""

from collections.abc import Callable, Iterator, Sequence, Set
from typing import TypeVar

Work = TypeVar("Work")


def batches(
    work: Sequence[Work], trees_of: Callable[[Work], Set[str]], most_trees: int, most_items: int | None = None
) -> Iterator[list[Work]]:
    """Each begins with the first that is left, and takes on the earliest that adds the fewest trees."""
    left: dict[frozenset[str], list[Work]] = {}
    for each in work:
        left.setdefault(frozenset(trees_of(each)), []).append(each)
    while left:
        batch: list[Work] = []
        trees = next(iter(left))
        while left and (room := (most_items or len(work)) - len(batch)):
            nearest = min(left, key=lambda needed: len(needed - trees))
            if batch and len(trees | nearest) > max(most_trees, len(trees)):
                break
            trees |= nearest
            batch += left[nearest][:room]
            del left[nearest][:room]
            if not left[nearest]:
                del left[nearest]
        yield batch
