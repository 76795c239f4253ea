"""Keeps a report from showing the same edit twice."""

import re
from collections import Counter


def unseen_hunks(diff: str, seen: str) -> str:
    """A unified diff without the hunks whose changed lines are all among those of the diffs in `seen`."""
    known, files = _changed_lines(seen), []
    for file in re.split(r"(?m)^(?=--- .*\n\+\+\+ .*\n@@ )", diff):
        header, *hunks = re.split(r"(?m)^(?=@@ )", file)
        if unseen := [hunk for hunk in hunks if not _changed_lines(hunk) <= known]:
            files.append("".join([header, *unseen]))
    return "".join(files).rstrip("\n")


def _changed_lines(diff: str) -> Counter[tuple[str, str]]:
    """Without indentation, which a function loses when it is taken out of its file."""
    return Counter((line[0], line[1:].strip()) for line in diff.splitlines() if line.startswith(("+", "-")))
