"""Divides requests among as few runs of the command as the limit on its output allows."""

from collections.abc import Callable, Iterator, Sequence

from tilewatch.history.command import MAX_OUTPUT_BYTES, CommandFailure, TooMuchOutput

_MAX_TOTAL_BYTES = 2 << 30


def in_batches(run: Callable[[Sequence[str]], list[str]], requests: Sequence[str]) -> Iterator[str]:
    """Each request's reply. A start may take seconds, so the first run is given all requests.

    No reply is taken from a run that met the limit: it may not have finished the files that they name.
    """
    done, size, total = 0, len(requests), 0
    while batch := requests[done : done + size]:
        try:
            replies = run(batch)
        except TooMuchOutput as failure:
            # With a reply to each request and still more to print, smaller batches will not help.
            if len(batch) == 1 or failure.lines > len(batch):
                raise
            size = max(1, min(failure.lines * 3 // 4, (len(batch) + 1) // 2))
            continue
        done, printed = done + len(batch), sum(map(len, replies))
        if (total := total + printed) > _MAX_TOTAL_BYTES:
            raise CommandFailure(
                f"the replies to the first {done:,} of {len(requests):,} requests pass "
                f"{_MAX_TOTAL_BYTES >> 30} GiB. Put the code that they share in a file, and include that."
            )
        if printed < MAX_OUTPUT_BYTES // 4:
            size *= 2
        yield from replies
        replies.clear()  # before the next batch is read
