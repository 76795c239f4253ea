"""What the autotuner of a call picked, over the processes that timed it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tilewatch.analysis.wording import counted
from tilewatch.model.measurements import PairedRun, Picks

_LISTED = 3


class Picked(NamedTuple):
    kernel: str
    candidate: str
    processes: int  # that picked it
    out_of: int

    @property
    def often(self) -> str:
        return f"{self.processes} of {self.out_of} processes" if self.out_of > 1 else "1 process"


def tallied(by_process: Sequence[Picks]) -> list[Picked]:
    """The most frequent first."""
    counts = Counter(pick for picks in by_process for pick in picks)
    return [Picked(*pick, number, len(by_process)) for pick, number in counts.most_common()]


def picks_in(paired_runs: Iterable[PairedRun], program: str) -> list[Picks]:
    """For each process that ran the program of that key."""
    return [
        picks
        for taken in paired_runs
        for key, picks in zip((taken.before, taken.after), taken.picks, strict=True)
        if key == program
    ]


def pick_lines(picked: Sequence[Picked]) -> list[str]:
    """One for each kernel, as in `mm_kernel (BM=64) in 2 of 3 processes, (BM=32) in 1`."""
    lines = []
    for kernel in sorted({each.kernel for each in picked}):
        first, *others = (each for each in picked if each.kernel == kernel)
        told = [
            f"({first.candidate}) in {first.often}",
            *(f"({x.candidate}) in {x.processes}" for x in others),
        ]
        rest = [f"and {counted(len(told) - _LISTED, 'other candidate')}"] if told[_LISTED:] else []
        lines.append(f"{kernel} {', '.join([*told[:_LISTED], *rest])}")
    return lines
