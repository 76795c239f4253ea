"""Where each commit stands in the history of a tip."""

from collections.abc import Iterator, Mapping

from tilewatch.model.commit import Commit


def first_parents(commits: Mapping[str, Commit], start: str) -> Iterator[str]:
    """`start` and its first parents, as far as they are known."""
    commit = commits.get(start)
    while commit:
        yield commit.hash
        commit = commits.get(commit.parents[0]) if commit.parents else None


def ancestors(commits: Mapping[str, Commit], start: str) -> set[str]:
    """`start` and every recorded commit that it contains."""
    found, stack = set(), [start]
    while stack:
        if (commit := stack.pop()) in commits and commit not in found:
            found.add(commit)
            stack += commits[commit].parents
    return found


class Lineage:
    def __init__(self, commits: Mapping[str, Commit], tip: str) -> None:
        self.mainline = list(first_parents(commits, tip))[::-1]
        # For every reachable commit, the index of the mainline commit that first contains it.
        self.landing: dict[str, int] = {}
        # Rises from parents to children.
        self.order: dict[str, int] = {}
        for index, head in enumerate(self.mainline):
            stack = [head]
            while stack:
                commit = stack[-1]
                self.landing[commit] = index
                unseen = (p for p in commits[commit].parents if p in commits and p not in self.landing)
                if parent := next(unseen, None):
                    stack.append(parent)
                else:
                    self.order[stack.pop()] = len(self.order)

    def merged_by(self, commit: str) -> str | None:
        """The merge that brought a branch's commit to the mainline."""
        landed = self.mainline[self.landing[commit]] if commit in self.landing else commit
        return None if landed == commit else landed
