"""A file to read layers from, plain or gzipped: its start, its whole text, or a stream of any length."""

import gzip
import io
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import IO, cast

MAX_FILE_BYTES = 32 * 2**20  # of a format that is read whole
_HEAD_BYTES = 2**20
_LONGEST_LINE = 2**16


@dataclass(frozen=True)
class Source:
    path: Path

    @property
    def suffix(self) -> str:
        """In lower case, and without `.gz`."""
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    @cached_property
    def start(self) -> bytes:
        """All of a file that is within the limit, and one byte more than the limit of any other."""
        with self.open() as stream:
            return stream.read(MAX_FILE_BYTES + 1)

    @cached_property
    def head(self) -> str:
        """The first MiB, to recognise a format by."""
        return self.start[:_HEAD_BYTES].decode(self._encoding, "replace")

    def text(self) -> str:
        if len(self.start) > MAX_FILE_BYTES:
            raise ValueError(f"the file passes the limit of {MAX_FILE_BYTES >> 20} MiB; split it")
        return self.start.decode("utf-8-sig")

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self.path.open("rb") as file:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if file.peek(2)[:2] == b"\x1f\x8b" else file

    def lines(self) -> Iterator[tuple[int, str]]:
        """With their numbers. Bytes that are no text are replaced, and a very long line comes in pieces."""
        with self.open_text() as stream:
            number = 1
            for line in iter(partial(stream.readline, _LONGEST_LINE), ""):
                yield number, line.rstrip("\n")
                number += line.endswith("\n")

    def holds(self, pattern: str) -> bool:
        """Whether some line has a match. It is several times faster if the pattern starts with plain text."""
        with self.open_text() as stream:
            pieces = iter(lambda: stream.read(_HEAD_BYTES) + stream.readline(_LONGEST_LINE), "")
            return any(map(re.compile(pattern, re.MULTILINE).search, pieces))

    @contextmanager
    def open_text(self) -> Iterator[IO[str]]:
        with self.open() as stream, io.TextIOWrapper(stream, self._encoding, "replace") as text:
            yield text

    @property
    def _encoding(self) -> str:
        """PowerShell saves a command's output as UTF-16."""
        return "utf-16" if self.start.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig"
