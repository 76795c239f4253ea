"""Content digests, atomic writes and the places where tilewatch keeps its own files."""

import hashlib
import json
import os
import uuid
from pathlib import Path

from platformdirs import user_cache_path

_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


def canonical_json(value: object) -> str:
    return _CANONICAL.encode(value)


def digest(*parts: object) -> str:
    """A short name for JSON-like values that is the same on every machine."""
    return hashlib.sha256(canonical_json(parts).encode()).hexdigest()[:16]


def file_digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def write_atomically(path: Path, content: bytes, *, durable: bool = False) -> None:
    """Readers see the old file or the whole new one, even after a kill; if `durable`, after a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = str(path.parent)  # a failed write names nothing, and a failed open the partial file
        raise
    finally:
        partial.unlink(missing_ok=True)


def cache_folder() -> Path:
    """Holds only what can be made again."""
    return Path(os.environ.get("TILEWATCH_CACHE") or user_cache_path("tilewatch")).absolute()


def bundled(name: str) -> Path:
    """`benchmarks` or `dashboard`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    in_wheel = package / "_bundled" / name
    return in_wheel if in_wheel.is_dir() else package.parent / name
