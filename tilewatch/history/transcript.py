"""Reply lines, packed, and their files in the cache."""

import hashlib
import io
import json
import lzma
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tilewatch.model.files import write_atomically


@dataclass(frozen=True)
class Transcript:
    """Replies that each carry much the same source take little more room than one of them.

    The quickest preset of xz looks 256 KiB back for repeats. gzip's 32 KiB would miss the previous reply.
    """

    packed: bytes

    @classmethod
    def of(cls, lines: Iterable[str]) -> Self:
        packer = lzma.LZMACompressor(preset=0)
        return cls(b"".join([*(packer.compress(f"{line}\n".encode()) for line in lines), packer.flush()]))

    def __iter__(self) -> Iterator[str]:
        with lzma.LZMAFile(io.BytesIO(self.packed)) as lines:
            yield from (line[:-1].decode() for line in lines)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.packed).hexdigest()

    def save(self, path: Path, heading: dict[str, Any]) -> None:
        """As two xz streams, which `xzcat` prints as one text."""
        write_atomically(path, self.of([json.dumps(heading)]).packed + self.packed)

    @classmethod
    def load(cls, path: Path) -> tuple[Self, dict[str, Any]]:
        """With its heading. This, or reading its lines, raises one of `UNREADABLE`."""
        unpacker = lzma.LZMADecompressor()
        heading = json.loads(unpacker.decompress(path.read_bytes()))
        return cls(unpacker.unused_data), heading


UNREADABLE = OSError, ValueError, EOFError, lzma.LZMAError
