"""Finds a commit by whatever people call it."""

import re

from tilewatch.store.asv.nearby_git import NearbyGit
from tilewatch.store.store import Store

_SHORTEST_HASH = 4  # as in git
_REVISION = re.compile(r"[\w./@~^+-]+")


def commits_named(store: Store, git: NearbyGit, text: str) -> list[str]:
    """By tag, by the start of the hash, as git reads it, or by words of the subject, in that order.

    What git names may not be on record.
    """
    commits, lower = store.commits.values(), text.casefold()
    tips = [device.history.tip for device in sorted(store.devices, key=lambda device: -device.runs[-1].at)]

    def by_git(revision: str) -> list[str]:
        known = [*tips, *(commit.hash for commit in commits if not commit.parents), *[*store.commits][-1:]]
        return [commit] if _REVISION.fullmatch(revision) and (commit := git.resolve(revision, known)) else []

    tagged = [commit.hash for commit in commits if text in commit.tags]
    return (
        # The tag may have moved since the records were read.
        (tagged and (by_git(f"refs/tags/{text}") or tagged))
        or [
            commit.hash for commit in commits if len(text) >= _SHORTEST_HASH and commit.hash.startswith(lower)
        ]
        or by_git(text)
        # Copied records have no repository.
        or (tips[:1] if text == "HEAD" else [])
        or [c.hash for c in commits if all(word in c.subject.casefold() for word in lower.split())]
    )
