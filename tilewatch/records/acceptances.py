"""The reviewable file of findings that were marked as intended."""

import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path

import tomli_w
from pydantic import BaseModel, ConfigDict, ValidationError

from tilewatch.errors import TilewatchError, describe_invalid
from tilewatch.files import write_atomically
from tilewatch.finding import ChangeKey
from tilewatch.records.bundle import Flag

_HEADER = "# Findings marked as intended. Change this file with `tilewatch accept`, and commit it.\n\n"


class Acceptance(BaseModel):
    """`commit` and `layer` are for the reader: a finding is matched by shape, target and configs."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    why: str
    commit: str
    layer: str = ""
    device: str = ""  # empty for every device
    shape: str
    target: str
    before: str
    after: str

    @property
    def key(self) -> ChangeKey:
        return ChangeKey(self.shape, self.target, self.before, self.after)

    def covers(self, flag: Flag) -> bool:
        return self.key == flag.key and self.device in ("", flag.device)


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    accepted: list[Acceptance] = []


def read_acceptances(path: Path) -> list[Acceptance]:
    try:
        return _File.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig"))).accepted
    except FileNotFoundError:
        return []
    except ValidationError as error:
        cause = describe_invalid(error, [*_File.model_fields, *Acceptance.model_fields])
    except (OSError, ValueError) as error:
        cause = str(error)
    raise TilewatchError(f"cannot read {path}: {cause}. Mend it, or restore it from git.")


def accepted_on(device: str, acceptances: Iterable[Acceptance]) -> dict[ChangeKey, str]:
    return {entry.key: entry.why for entry in acceptances if entry.device in ("", device)}


def accept(path: Path, flags: Iterable[Flag], why: str, *, every_device: bool = True) -> list[Acceptance]:
    """Returns the entries written."""
    if not why.strip():
        raise TilewatchError("an acceptance needs a reason; give one with --why.")
    added = {}
    for flag in flags:
        shape, target, before, after = flag.key
        device = "" if every_device else flag.device
        added[flag.key, device] = Acceptance(
            why=why.encode(errors="replace").decode(),
            commit=flag.commit,
            layer=flag.layers[0] if flag.layers else "",
            device=device,
            shape=shape,
            target=target,
            before=before,
            after=after,
        )
    kept = [entry for entry in read_acceptances(path) if (entry.key, entry.device) not in added]
    _write(path, [*kept, *added.values()])
    return list(added.values())


def reopen(path: Path, selected: Callable[[Acceptance], bool]) -> list[Acceptance]:
    """Returns the entries removed."""
    entries = read_acceptances(path)
    if removed := [entry for entry in entries if selected(entry)]:
        _write(path, [entry for entry in entries if entry not in removed])
    return removed


def _write(path: Path, entries: Iterable[Acceptance]) -> None:
    tables = (f"[[accepted]]\n{tomli_w.dumps(entry.model_dump(exclude_defaults=True))}" for entry in entries)
    write_atomically(path, (_HEADER + "\n".join(tables)).encode(), durable=True)
