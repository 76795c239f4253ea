"""`tilewatch.toml`, and the values that it shares with the command line."""

import json
import math
import os
import posixpath
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn, Self, get_args
from urllib.parse import urlsplit

import tomlkit
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    StrictBool,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)
from tomlkit.exceptions import TOMLKitError

from tilewatch.model.errors import TilewatchError, describe_invalid
from tilewatch.model.hardware import Target
from tilewatch.model.measurements import Cache
from tilewatch.model.secrecy import WEBHOOK_VARIABLE, without_addresses

SETTINGS_FILE = "tilewatch.toml"
# Stands for `cpu` or `gpu`, whichever fits the measuring device.
AUTO_TARGET = "auto"
# In place of a scheduler's address: one worker for each card of this machine, and no Dask at all.
LOCAL_CLUSTER, NO_CLUSTER = "local", "none"

MACHINE_VARIABLE = "TILEWATCH_MACHINE"
_ENVIRONMENT = {
    "machine": MACHINE_VARIABLE,
    "webhook": WEBHOOK_VARIABLE,
    "webhook_service": f"{WEBHOOK_VARIABLE}_SERVICE",
}
_TARGET_LIMITS = (
    "compute_units",
    "max_workgroup_threads",
    "shared_memory_bytes",
    "subgroup_size",
    "vector_width",
)
_DECIMAL = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_DURATION = re.compile("".join(rf"(?:({_DECIMAL})\s*(?:{unit})\s*)?" for unit in ("h", "m|min", "s|sec")))
_SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "\N{GREEK SMALL LETTER MU}s": 1e-6, "ms": 1e-3, "s": 1.0}
_MAX_TIMEOUT = 24 * 3600
_MAX_PARAM_VALUES = 100


@dataclass(frozen=True)
class TargetEntry:
    """A timed target. Without a suite of its own it takes the settings' suite."""

    target: Target
    suite: str | None = None


def parse_threshold(text: str) -> float:
    """The smallest change that counts, from a fraction such as `0.05` or `0,05`, or a percentage: `5%`."""
    number = text.strip().removesuffix("%").replace(",", ".")
    try:
        value = float(number)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise TilewatchError(f"{text[:40]!r} is not a threshold; write a size above 0, such as 0.05 or '5%'")
    if "%" in text:
        return value / 100
    if value >= 1:
        raise TilewatchError(f"a threshold of {value:g} is ambiguous; write {value / 100:g} or '{value:g}%'")
    return value


def parse_duration(text: str) -> float:
    """Seconds, from `90`, `90s`, `10m` or `1h30m`."""
    spelt = text.strip().lower()
    if re.fullmatch(_DECIMAL, spelt):
        spelt += "s"
    parts = _DURATION.fullmatch(spelt)
    if not spelt or not parts:
        raise TilewatchError(f"{text[:40]!r} is not a duration; write it like 90s, 10m or 1h30m")
    hours, minutes, seconds = map(float, parts.groups("0"))
    return 3600 * hours + 60 * minutes + seconds


def threshold_from(value: object) -> float:
    """As `parse_threshold`, but raises `ValueError`."""
    try:
        return parse_threshold(str(value))
    except TilewatchError as error:
        raise ValueError(str(error)) from None


def _least_loss(value: object) -> float:
    text = str(value).strip()
    found = re.fullmatch(rf"({_DECIMAL}(?:e-?[0-9]{{1,2}})?)\s*(\w*)", text.casefold().replace(",", "."))
    if not found or found[2] not in ("", *_SECONDS_IN):
        raise ValueError(f'{text[:40]!r} is not a time; write it like "2us" or "0.5ms"')
    if re.match(r"[1-9][0-9]{0,2},[0-9]{3}\b", re.sub(r"[^0-9,]", " ", text)):
        raise ValueError(
            f"the comma in {text[:40]!r} could set off decimals or thousands; write a point or none"
        )
    if not found[2] and float(found[1]):
        raise ValueError(f'{text[:40]} has no unit; write it in quotes with ns, us, ms or s, such as "2us"')
    return float(found[1]) * _SECONDS_IN.get(found[2], 0.0)


def _timeout(value: object) -> float:
    try:
        seconds = parse_duration(str(value))
    except TilewatchError as error:
        raise ValueError(str(error)) from None
    if not 0 < seconds <= _MAX_TIMEOUT:
        raise ValueError(f"{value!r} is out of range; give a time above 0 and up to 24h")
    return seconds


def _cache(value: object) -> str:
    if (word := str(value).strip().lower()) not in get_args(Cache):
        raise ValueError(f'{value!r} is not a cache state; write "cold", as in a network, or "warm"')
    return word


def _filled_list(value: object) -> object:
    if isinstance(value, str):
        example = ", ".join(f'"{word}"' for word in value.split())
        raise ValueError(f"needs a list, such as [{example}]")
    if not isinstance(value, list | tuple) or not value:
        raise ValueError("needs a list with at least one entry, in square brackets")
    if any(isinstance(entry, str) and "\0" in entry for entry in value):
        raise ValueError("an entry holds a NUL character; remove it")
    return value


def _param_values(values: object) -> object:
    if not isinstance(values, list | tuple) or not 0 < len(values) <= _MAX_PARAM_VALUES:
        raise ValueError(f"needs a list of 1 to {_MAX_PARAM_VALUES} values to try, such as [16, 32, 64]")
    try:
        json.dumps(values, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError("the values must be finite numbers, strings, booleans or lists of those") from None
    return values


def _tracked_paths(paths: tuple[str, ...]) -> tuple[str, ...]:
    normalized = [posixpath.normpath(path) for path in paths]
    for path in normalized:
        if posixpath.isabs(path) or path.split("/")[0] in ("..", "~"):
            raise ValueError(f"{path!r} is not inside the repository; give a path relative to its root")
        if "\\" in path:
            raise ValueError(f"{path!r} has a backslash; separate folders with /")
    return tuple(dict.fromkeys(normalized))


def _requirements_file(path: object) -> str:
    if not isinstance(path, str) or not path.strip():
        raise ValueError('needs the name of one file that lists the packages, such as "requirements.txt"')
    return _tracked_paths((path.strip(),))[0]


def _webhook(value: object) -> str:
    """The address is a secret, and the messages of pydantic and urlsplit would quote it."""
    with suppress(ValueError):
        if isinstance(value, str) and re.fullmatch("[!-~]+", address := value.strip()):
            parts = urlsplit(address)
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
                return address
    raise ValueError("needs one http:// or https:// address, as a string in ASCII and without spaces")


def _target_entry(value: object) -> TargetEntry:
    if isinstance(value, TargetEntry):
        return value
    overrides: dict[str, Any] = {**value} if isinstance(value, dict) else {"name": value}
    name, suite = overrides.pop("name", None), overrides.pop("suite", None)
    for key, override in overrides.items():
        _check_override(key, override)
    if not isinstance(name, str) or not name.strip():
        raise ValueError('a target needs a name; write "mali" or { name = "mali", suite = "smoke" }')
    if suite is not None and not (isinstance(suite, str) and suite.strip()):
        raise ValueError(f"the suite of {name!r} must be a suite's name or a file's path, in quotes")
    return TargetEntry(Target(name.strip(), overrides), suite)


def _check_override(key: str, value: object) -> None:
    if key in Settings.model_fields or "webhook" in key.lower():
        raise ValueError(f"{key} is not a property of one target; move it to the top of the file")
    if key in _TARGET_LIMITS:
        if type(value) is not int or value < 1:
            raise ValueError(f"{key} must be a whole number of at least 1, not {value!r}")
    # A team's heuristics may read any property, so only a near miss is taken for a slip.
    elif nearest := get_close_matches(key.lower(), ("name", "suite", *_TARGET_LIMITS), n=1, cutoff=0.88):
        raise ValueError(f"unknown key {key!r}; did you mean {nearest[0]!r}?")
    elif not isinstance(value, bool | int | str) and not (isinstance(value, float) and math.isfinite(value)):
        raise ValueError(f"{key} must be a finite number, a string, true or false")


def _distinct_targets(entries: tuple[TargetEntry, ...]) -> tuple[TargetEntry, ...]:
    [(key, times)] = Counter(entry.target.key for entry in entries).most_common(1)
    if times > 1:
        raise ValueError(f"{key!r} is listed {times} times; keep one")
    return entries


_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Command = Annotated[tuple[str, ...], BeforeValidator(_filled_list)]
_Paths = Annotated[tuple[_Text, ...], BeforeValidator(_filled_list), AfterValidator(_tracked_paths)]
_Timeout = Annotated[float, PlainValidator(_timeout)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class HeuristicsSettings(_Table):
    """What is exported at each commit, and how it is built and asked. Times are in seconds."""

    paths: _Paths = ("heuristics",)
    command: _Command = ("{python}", "-m", "heuristics")
    build: _Command | None = None
    timeout: _Timeout = 30.0
    build_timeout: _Timeout = 600.0
    adapter: _Paths = ()  # taken from the working tree, and laid over every commit's export
    search: StrictBool = False

    @property
    def tracked(self) -> tuple[str, ...]:
        """All that is exported for it."""
        return self.paths


class PythonSettings(HeuristicsSettings):
    """A team's Python calls. tilewatch brings the command and the runner. `timeout` is for one layer."""

    paths: _Paths = (".",)
    timeout: _Timeout = 600.0
    requirements: Annotated[str, BeforeValidator(_requirements_file)] | None = None
    interpreter: _Text | None = None  # None is tilewatch's own

    @field_validator("command", mode="before")
    @classmethod
    def _takes_no_command(cls, _: object) -> NoReturn:
        raise ValueError("tilewatch runs the ops file itself; remove this line, or name an `interpreter`")

    @property
    def tracked(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.paths, *filter(None, [self.requirements])]))


class RunnerSettings(_Table):
    """A team's own command that loads and times programs, in place of OpenCL."""

    command: _Command
    paths: _Paths = ()  # the runtime under test
    timeout: _Timeout | None = None  # for one request. By default it grows with the layer
    remote: _Command | None = None  # runs a line of shell on another machine, as ["ssh", "board"] does
    remote_folder: _Text = "/tmp"


class Settings(_Table):
    suite: _Text = "standard"
    ops: _Text | None = None  # a file of op functions, taken from the working tree
    targets: Annotated[
        tuple[Annotated[TargetEntry, PlainValidator(_target_entry)], ...],
        BeforeValidator(_filled_list),
        AfterValidator(_distinct_targets),
    ] = (TargetEntry(Target(AUTO_TARGET)),)
    threshold: Annotated[float, PlainValidator(threshold_from)] = 0.05
    least_loss: Annotated[float, PlainValidator(_least_loss)] = 0.0  # seconds in each use
    cache: Annotated[Cache, BeforeValidator(_cache)] = "cold"
    machine: _Text | None = None  # None is the host name
    device: _Text | None = None
    cluster: _Text | None = None  # for run, compare, bisect and tune
    webhook: Annotated[str, BeforeValidator(_webhook)] | None = Field(default=None, repr=False)
    # None goes by the address.
    webhook_service: Literal["slack", "mattermost", "discord", "google-chat", "teams"] | None = None
    heuristics: HeuristicsSettings = Field(default_factory=HeuristicsSettings)
    runner: RunnerSettings | None = None
    python: PythonSettings | None = None
    # By param of a team's programs, the values that `tune` may try.
    tune: dict[str, Annotated[tuple[Any, ...], BeforeValidator(_param_values)]] = {}

    @field_validator("tune")
    @classmethod
    def _holds_no_secret(cls, params: dict[str, object]) -> object:
        if "webhook" in params:
            raise ValueError("webhook is not a param; move it above the line [tune]")
        return params

    @model_validator(mode="after")
    def _has_one_way_in(self) -> Self:
        if self.python and (other := min(self.model_fields_set & {"heuristics", "runner"}, default=None)):
            raise ValueError(f"[python] takes the place of [{other}]; keep one of the two tables")
        if self.python and not self.ops:
            raise ValueError('[python] needs a file of op functions; write ops = "ops.py" above that table')
        return self

    @property
    def chooser(self) -> HeuristicsSettings:
        """The table that says what is exported at each commit, and how it is asked."""
        return self.python or self.heuristics

    def for_workshop(self, chooser: HeuristicsSettings) -> Self:
        """With that `chooser`, and without the secret, since other machines may get them."""
        return self.model_copy(update={"python" if self.python else "heuristics": chooser, "webhook": None})

    @property
    def uses_opencl(self) -> bool:
        return not (self.runner or self.python)


_TABLES: dict[str, type[_Table]] = {
    "heuristics": HeuristicsSettings,
    "runner": RunnerSettings,
    "python": PythonSettings,
}


def parse_toml(text: str) -> dict[str, Any]:
    """Raises `ValueError`, which not all of tomlkit's errors are."""
    try:
        # Otherwise a string of several lines would differ between checkouts.
        return tomlkit.parse(text.replace("\r\n", "\n")).unwrap()
    except (TOMLKitError, RecursionError) as error:
        raise ValueError(error) from None


def root_around(folder: Path) -> Path:
    """That of the enclosing repository, or else the folder itself. It needs no git."""
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)


def load_settings(root: Path) -> Settings:
    """The settings of the repository at `root`, where the file and every key are optional."""
    path = root / SETTINGS_FILE
    try:
        table = parse_toml(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        table = {}
    except UnicodeDecodeError:
        raise TilewatchError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (OSError, ValueError) as error:
        raise TilewatchError(f"cannot read {path} as TOML: {without_addresses(str(error))}") from None
    environment = {key: value for key, name in _ENVIRONMENT.items() if (value := os.environ.get(name))}
    try:
        settings = Settings.model_validate(table | environment)
    except ValidationError as error:
        key = "".join(map(str, error.errors()[0]["loc"][:1]))
        source = _ENVIRONMENT[key] if key in environment else path
        raise TilewatchError(f"{source}: {without_addresses(_describe(error, table))}") from None
    if settings.ops and not table.keys() & _TABLES and _has_only_calls(root, settings.ops):
        raise TilewatchError(
            f"{path}: {settings.ops} gives calls, which need the table [python]; add that line"
        )
    return settings


def _has_only_calls(root: Path, ops: str) -> bool:
    """By the text, since without [python] the file's imports would fail first, and hide the cause."""
    with suppress(OSError, ValueError):
        gives_calls = re.search(rb"\bcall\s*=|^def \w+\(\s*layer\b", (root / ops).read_bytes(), re.MULTILINE)
        return bool(gives_calls) and not any(root.glob("heuristics*"))
    return False


def _describe(error: ValidationError, written: dict[str, Any]) -> str:
    problem = error.errors()[0]
    *tables, key = problem["loc"] or [""]
    table = str(tables[0]) if tables else ""
    if key == "python" and isinstance(problem["input"], str | float):
        return 'name a Python by its path, as in interpreter = ".venv/bin/python", below a line [python]'
    if problem["type"] in ("model_type", "dict_type"):
        return f"{key} must be a table; start it with the line [{key}]"
    if problem["type"] == "extra_forbidden" or table == "tune":
        if table and key in Settings.model_fields:
            return f"{key} follows the line [{table}], which puts it in that table; move it above that line"
        homes = [name for name, each in _TABLES.items() if key in each.model_fields]
        if table != "tune" and homes:
            home = next((name for name in homes if name in written), homes[0])
            return f"{key} belongs to the {home} table; move it below a line [{home}]"
    return describe_invalid(error, _TABLES.get(table, Settings).model_fields)
