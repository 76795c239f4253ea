"""The evidence store: a folder of immutable, uniquely named files, which merges by copying."""

import gc
import json
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter, ValidationError

from tilewatch.model.errors import TilewatchError, describe_invalid
from tilewatch.model.files import write_atomically
from tilewatch.model.hardware import DeviceInfo
from tilewatch.store.schema import FORMAT, Records


class NewerStore(TilewatchError):
    def __init__(self, path: Path, found: object) -> None:
        super().__init__(
            f"{path} was written by a newer tilewatch (format {found}; this one reads up to {FORMAT}). "
            "Upgrade tilewatch. Nothing was changed."
        )


@cache
def _codec() -> TypeAdapter[Records]:
    return TypeAdapter(Records)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Records are millions of objects without cycles; scanning them as they load costs more than loading."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def evidence_files(folder: Path) -> list[Path]:
    """Oldest first. Copying one store into another may nest it, so subfolders count."""
    return sorted(folder.rglob("[!.]*.json"), key=lambda path: path.name)


def read_store(folder: Path) -> tuple[Records, list[str]]:
    """Everything on record, and a warning for each file that could not be read."""
    whole = Records()
    return whole, _read_unseen(folder, whole, set())


def _read_unseen(folder: Path, whole: Records, seen: set[Path]) -> list[str]:
    warnings = []
    with collector_paused():
        # A run that ends meanwhile replaces its small files with one, which the second listing has.
        for _ in range(2):
            for path in evidence_files(folder):
                if path not in seen and (warning := _read_into(whole, path)):
                    warnings.append(warning)
                seen.add(path)
    return warnings


def refuse_newer(folder: Path) -> None:
    """Looks only at the start of each file, where its format stands."""
    for path in evidence_files(folder):
        with suppress(OSError), path.open("rb") as file:
            stated = re.match(rb'\s*{\s*"format"\s*:\s*(\d+)', file.read(32))
            if stated and int(stated[1]) > FORMAT:
                raise NewerStore(path, int(stated[1]))


def _read_into(whole: Records, path: Path) -> str | None:
    try:
        content = path.read_bytes()
        records = _codec().validate_json(content)
    except FileNotFoundError:
        return None
    except OSError as error:
        return f"Skipped {path}: {error.strerror}."
    except ValidationError as error:
        with suppress(ValueError, TypeError, LookupError):
            if (found := json.loads(content)["format"]) > FORMAT:
                raise NewerStore(path, found) from None
        cause = "cut short" if error.errors()[0]["type"] == "json_invalid" else describe_invalid(error)
        return (
            f"Skipped {path}, which is damaged ({cause}). "
            "Restore it, or delete it and let the next run measure what it can again."
        )
    if records.format > FORMAT:
        raise NewerStore(path, records.format)
    whole.absorb(records)
    return None


def write_records(folder: Path, records: Records, *, durable: bool = False) -> Path:
    path = folder / f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:12]}.json"
    content = _codec().dump_json(replace(records, format=FORMAT), exclude_defaults=True, by_alias=True)
    write_atomically(path, content, durable=durable)
    return path


class StoreWriter:
    """Writes each piece of work as it finishes, and joins a command's pieces into one file at its end."""

    def __init__(self, folder: Path, *, to_disk: bool = True) -> None:
        self._folder, self._to_disk = folder, to_disk
        self.on_record, self._seen = Records(), set[Path]()
        self.warnings = _read_unseen(folder, self.on_record, self._seen)
        self._written = Records()
        self._pieces: list[Path] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Joining only makes reading quicker: on a full disk the pieces stay as they are.
        with suppress(OSError):
            if len(self._pieces) > 1:
                write_records(self._folder, self._written, durable=True)
                for piece in self._pieces:
                    piece.unlink()

    def catch_up(self) -> None:
        """Reads what other commands have written since."""
        self._seen.update(self._pieces)
        self.warnings += _read_unseen(self._folder, self.on_record, self._seen)

    def write(self, records: Records) -> None:
        if records != Records():
            if self._to_disk:
                self._pieces.append(write_records(self._folder, records))
            self._written.absorb(records)
            self.on_record.absorb(records)


def devices_on_record(folder: Path) -> list[DeviceInfo]:
    """Oldest first. A damaged file is passed over; reading the store reports it."""
    stored = []
    for path in evidence_files(folder):
        with suppress(OSError, ValueError, LookupError, TypeError), path.open("rb") as file:
            # Testbeds come first in the few files that add one.
            if b'"rigs"' in (start := file.read(64)):
                testbeds = json.loads(start + file.read())["rigs"].values()
                stored += TypeAdapter(list[DeviceInfo]).validate_python([each["device"] for each in testbeds])
    return stored
