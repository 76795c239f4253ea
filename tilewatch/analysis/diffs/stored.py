"""What is kept of a commit's patch, and how that is read back."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from tilewatch.analysis.diffs.clues import Clues
from tilewatch.analysis.diffs.hunks import FILE_HEADER, Hunk, as_diff, hunks_in, united
from tilewatch.model.secrecy import without_addresses
from tilewatch.model.settings import SETTINGS_FILE
from tilewatch.programs.choices import Choice

_MOST_CHARACTERS = 20_000
# More places are kept than are ever shown, so that a crowd of lookalikes is still seen to be one.
MOST_PLACES = 12
_TRIMMED = "\n[trimmed]\n"
# Earlier releases kept the start of a long patch. What fits best there may be a lookalike of what was lost.
_CUT_SHORT = "\n[cut short]\n"


class Patch(NamedTuple):
    hunks: list[Hunk]  # those that change code
    clues: Clues
    is_whole: bool


@lru_cache(maxsize=16)
def read_patch(text: str) -> Patch:
    text = without_secrets(text)  # earlier releases stored them
    hunks = [hunk for hunk in united(hunks_in(text.rpartition(_CUT_SHORT)[2])) if hunk.is_code]
    return Patch(hunks, Clues(hunks), not text.endswith((_TRIMMED, _CUT_SHORT)))


def worth_storing(text: str, changes: Iterable[tuple[Choice, Choice]]) -> str:
    """A short patch whole, and of a long one the lines that may be shown for these changes of a choice."""
    text = without_secrets(text)
    if len(text) <= _MOST_CHARACTERS:
        return text
    clues = Clues([hunk for hunk in hunks_in(text) if hunk.is_code])
    kept: list[Hunk] = []
    runner: dict[Hunk, None] = {}
    for before, after in changes:
        groups = [*clues.values(before, after), *clues.mentions(before, after)]
        kept += (hunk for each in groups for hunk in each[: MOST_PLACES + 1])
        runner |= dict.fromkeys(clues.runner(before, after))
    sizes = accumulate(len(as_diff([hunk])) for hunk in runner)
    kept += (hunk for hunk, size in zip(runner, sizes, strict=True) if size <= _MOST_CHARACTERS)
    return as_diff(united(kept), stored=True) + _TRIMMED


def without_secrets(patch: str) -> str:
    """The settings file may hold the webhook's address, even in the lines around a change."""
    starts = [0, *(header.start() for header in FILE_HEADER.finditer(patch)), len(patch)]
    files = (patch[start:end] for start, end in pairwise(starts))
    return "".join(
        without_addresses(file) if SETTINGS_FILE in file.partition("\n@@ ")[0] else file for file in files
    )


def together(known: str, newer: str) -> str:
    """Two runs may have kept different lines of one patch, each for its own layers."""
    if not (known.endswith(_TRIMMED) and newer.endswith(_TRIMMED)):
        return newer
    return known if newer in known else known + newer


def not_among(stored: Mapping[str, str], patches: Mapping[str, str]) -> dict[str, str]:
    """Those that would add to the records."""
    return {
        commit: text for commit, text in patches.items() if commit not in stored or text not in stored[commit]
    }
