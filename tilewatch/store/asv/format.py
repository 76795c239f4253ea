"""asv's files as data. Not through `asv.results`, which writes in place and is slow to import and run."""

import math
import uuid
from collections.abc import Iterator
from itertools import product, repeat
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json, to_json

from tilewatch.model.errors import TilewatchError, describe_invalid
from tilewatch.model.files import write_atomically

FORMAT = 2
MACHINE_FORMAT = 1
MACHINE_FILE = "machine.json"
BENCHMARKS_FILE = "benchmarks.json"


class Damaged(TilewatchError):
    """Not what asv writes: most often a file that was cut short."""


class OtherFormat(TilewatchError):
    def __init__(self, path: Path, version: int) -> None:
        fix = "convert it with `asv update`" if version < FORMAT else "upgrade tilewatch to use it"
        super().__init__(f"{path} is in asv's results format {version}, not {FORMAT}; {fix}")
        self.version = version


class Measured(NamedTuple):
    """One combination of a benchmark's parameters. The fields are named as asv's columns."""

    result: Any = None  # None if it failed, NaN if it was skipped
    stats_ci_99_a: Any = None
    stats_ci_99_b: Any = None
    stats_q_25: Any = None
    stats_q_75: Any = None
    stats_number: Any = None
    stats_repeat: Any = None
    samples: Any = None

    @property
    def skipped(self) -> bool:
        return isinstance(self.result, float) and math.isnan(self.result)


class ResultRow(BaseModel):
    """One benchmark at one commit. The columns that `Measured` names are lists over its combinations."""

    model_config = ConfigDict(extra="allow", defer_build=True)

    params: list[list[str]] | None = None
    version: str | None = None

    def cases(self) -> dict[tuple[str, ...], Measured]:
        """By the `repr` of each parameter's value."""
        columns = [getattr(self, name, None) for name in Measured._fields]
        values = (column if isinstance(column, list) else repeat(None) for column in columns)
        return dict(zip(product(*self.params or ()), map(Measured, *values), strict=False))

    def set_cases(self, cases: dict[tuple[str, ...], Measured]) -> None:
        """For a benchmark with one parameter."""
        self.params = [[value for (value,) in cases]]
        for name, column in zip(Measured._fields, zip(*cases.values(), strict=True), strict=False):
            setattr(self, name, list(column))


class ResultFile(BaseModel):
    """One commit in one environment."""

    model_config = ConfigDict(extra="allow", defer_build=True)

    commit_hash: str
    env_name: str
    date: Annotated[int, Field(gt=-(10**13), lt=10**14)]
    params: dict[str, Any]
    result_columns: list[str] = [
        "result",
        "params",
        "version",
        "started_at",
        "duration",
        *Measured._fields[1:],
    ]
    results: dict[str, list[Any]] = {}

    def row(self, benchmark: str) -> ResultRow:
        """Has no cases if the benchmark is not here. Raises `Damaged`."""
        values = dict(zip(self.result_columns, self.results.get(benchmark, ()), strict=False))
        try:
            return ResultRow.model_validate(values if benchmark in self.results else {"params": [[]]})
        except ValidationError as error:
            raise Damaged(f"{benchmark}: {describe_invalid(error)}") from None

    def set_row(self, benchmark: str, row: ResultRow) -> None:
        self.results[benchmark] = [getattr(row, column, None) for column in self.result_columns]

    def save(self, path: Path) -> None:
        save_json(path, dict(self), FORMAT)


def load_json(path: Path, version: int = FORMAT) -> dict[str, Any]:
    """Without its version. Raises `Damaged`, `OtherFormat` or `OSError`."""
    try:
        content = from_json(path.read_bytes())
    except ValueError as error:
        raise Damaged(str(error)) from None
    if not isinstance(content, dict) or not isinstance(content.get("version"), int):
        raise Damaged("it has no format version")
    if (found := content.pop("version")) != version:
        raise OtherFormat(path, found)
    return content


def save_json(path: Path, content: dict[str, Any], version: int) -> None:
    write_atomically(path, to_json(content | {"version": version}))


def load_result(path: Path) -> ResultFile:
    """Raises as `load_json` does."""
    try:
        return ResultFile.model_validate(load_json(path))
    except ValidationError as error:
        raise Damaged(describe_invalid(error)) from None


def result_paths(folder: Path) -> Iterator[Path]:
    return (path for path in folder.glob("*/*.json") if path.name != MACHINE_FILE)


def set_aside(path: Path, damage: object) -> str:
    """Keeps the file under a name that asv passes over. Returns the warning."""
    kept = path.rename(path.with_name(f"{path.name}.damaged-{uuid.uuid4().hex[:8]}"))
    return f"{path} could not be read ({damage}); it was set aside as {kept.name} and will be redone"
