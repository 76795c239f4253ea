"""From the rows of any list to its layers: supplied fields, names, repeats, and rows that are left out."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

from pydantic import ValidationError

from tilewatch.model.errors import TilewatchError, describe_invalid, suggestion
from tilewatch.workloads.fields import FIELDS, field_named, layer_of, plain, read_values
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.model_layers import ROW, ModelLayers, NoLayer, Skipped
from tilewatch.workloads.stand_ins import stand_ins_in, with_signed_stand_in

MAX_LAYERS = 50_000


@dataclass(frozen=True)
class ListOptions:
    """Fields and values are in any usual spelling. What they mean depends on the file's ops."""

    supplied: Mapping[str, object] = field(default_factory=dict)  # by field, for rows that lack it
    headers: Mapping[str, str] = field(default_factory=dict)  # by the field that each column holds
    ignored: Sequence[str] = ()

    def __post_init__(self) -> None:
        # A refusal's own words. The search for the nearest known word would take them for slips.
        if "FIELD" in self.headers or self.supplied.get("op") == "OP" or self.supplied.get("dtype") == "TYPE":
            raise TilewatchError("FIELD, OP and TYPE are placeholders; replace them to suit the file")

    @cached_property
    def values(self) -> Mapping[str, Any]:
        """What is `supplied`, for a list of built-in ops."""
        try:
            return read_values(_by_field(self.supplied, "--set"))
        except ValueError as error:
            raise TilewatchError(f"--set: {error}") from None

    @cached_property
    def columns(self) -> Mapping[str, str]:
        """The `headers`, for a list of built-in ops."""
        return _by_field(self.headers, "--column")

    def names(self, label: str) -> bool:
        return plain(label) in map(plain, (*self.headers.values(), *self.ignored))

    def label_for(self, label: str, labels: Collection[str]) -> str:
        """The field that --column reads from that one of the `labels`, or nothing if it is ignored."""

        def is_meant(header: str) -> bool:
            return label == header if header in labels else plain(label) == plain(header)

        renamed = (name for name, header in self.headers.items() if is_meant(header))
        return next(renamed, "" if any(map(is_meant, self.ignored)) else label)

    def check_headers(self, labels: Collection[str]) -> None:
        known = set(map(plain, labels))
        for header in (*self.headers.values(), *self.ignored):
            if plain(header) not in known:
                raise ValueError(f"the file has no column {header[:60]!r}; {suggestion(header, labels)}")


def _by_field(given: Mapping[str, Any], option: str) -> dict[str, Any]:
    for label in given:
        if not field_named(label):
            raise TilewatchError(
                f"{option} names the unknown field {label[:60]!r}; {suggestion(label, FIELDS)}"
            )
    return {field_named(label) or label: value for label, value in given.items()}


@dataclass
class Row:
    """The fields of one layer as its file gives them, while a reader works on them."""

    values: dict[str, Any]
    supplied: Mapping[str, Any]  # by --set
    notes: list[str] = field(default_factory=list)
    differs: list[str] = field(default_factory=list)  # phrases for the layer's own
    # Rows of one layer that agree in this tell of the same uses, as when each is a kernel that ran it.
    measurement: Hashable = None
    layer_of: Callable[[Mapping[str, Any]], Layer] = layer_of

    def assume(self, note: str, **values: object) -> None:
        """Fills fields that neither the file nor --set gives, and tells the user."""
        if lacking := [name for name in values if name not in self.values and name not in self.supplied]:
            self.values |= {name: values[name] for name in lacking}
            self.notes.append(note)

    def get(self, name: str, default: Any = None) -> Any:
        return self.values.get(name, self.supplied.get(name, default))

    def layer(self) -> Layer:
        layer = self.layer_of({**self.supplied, **self.values})
        try:
            stand_ins_in(layer.stand_in, layer)
        except ValueError as error:
            raise ValueError(f"stand_in is {layer.stand_in[:60]!r}: {error}") from None
        return layer.differing(*self.differs) if self.differs else layer

    def need(self, name: str) -> int:
        if not isinstance(value := self.get(name), int) or value < 1:
            raise ValueError(f"the row needs {name}, a whole number of at least 1")
        return value


# Where a row stands in its file, and how to read it once the file is known to be within the limit.
Entry = tuple[str, Callable[[], Row]]


def collect(
    entries: Iterable[Entry], *, published: bool, skips: tuple[type[ValueError], ...] = ()
) -> ModelLayers:
    """A published list is not the user's to mend: its names may repeat, and some rows may have no kernel.

    A row that raises one of `skips` is left out too. Rows that are already counted give their `count`.
    """
    listed = list(islice(entries, MAX_LAYERS + 1))
    if not listed:
        raise ValueError("the file has no layers; add at least one")
    if len(listed) > MAX_LAYERS:
        raise ValueError(f"the file passes the limit of {MAX_LAYERS:,} layers; split it")
    rows, skipped = [], []
    for place, read in listed:
        try:
            row = read()
            layer = row.layer()
            rows.append((place, row, with_signed_stand_in(layer) if published else layer))
        except ValueError as error:
            if not isinstance(error, NoLayer if published else skips):
                raise ValueError(f"{place}: {error}") from None
            skipped.append(Skipped(place, ROW, str(error), getattr(error, "macs", None)))
    if not rows:
        raise ValueError(f"no row can be timed; {skipped[0].node}: {skipped[0].reason}")
    _check_supplied([row for _, row, _ in rows])
    if not published:
        _check_names((place, layer.name) for place, row, layer in rows if row.get("name"))
    notes = dict.fromkeys(note for _, row, _ in rows for note in row.notes)
    return ModelLayers(_merged((row, layer) for _, row, layer in rows), tuple(skipped), tuple(notes))


def _check_supplied(rows: list[Row]) -> None:
    for name in dict.fromkeys(name for row in rows for name in row.supplied):
        pairs = [(row.values.get(name), row.supplied[name]) for row in rows if name in row.supplied]
        if all(own is not None for own, _ in pairs) and any(own != supplied for own, supplied in pairs):
            raise ValueError(
                f"--set supplies what a file lacks, and every row has its own {name}; "
                "to replace it, also drop its column with --ignore HEADER"
            )


def _check_names(names: Iterable[tuple[str, str]]) -> None:
    places: dict[str, str] = {}
    for place, name in names:
        if places.setdefault(name, place) != place:
            raise ValueError(f"{place}: duplicate name {name!r}, as in {places[name]}; rename one")


def _merged(rows: Iterable[tuple[Row, Layer]]) -> tuple[Layer, ...]:
    """Repeats of a layer add to its count and its `differs`. Other layers of the same name get a number."""
    layers: dict[tuple[object, ...], Layer] = {}
    measured = set()
    for row, layer in rows:
        stand_ins = (layer.stand_in, layer.former_stand_in)
        identity = (layer.name, layer.network, layer.key, layer.activation_b, layer.threshold, stand_ins)
        if (first := layers.setdefault(identity, layer)) is not layer:
            count = first.count + (0 if (identity, row.measurement) in measured else layer.count)
            layers[identity] = _changed(first, count=count).differing(layer.differs)
        if row.measurement is not None:
            measured.add((identity, row.measurement))
    return _with_unique_names(layers.values())


def _changed(layer: Layer, **fields: object) -> Layer:
    try:
        return layer.changed(**fields)
    except ValidationError as error:
        raise ValueError(describe_invalid(error)) from None


def _with_unique_names(layers: Iterable[Layer]) -> tuple[Layer, ...]:
    layers = list(layers)
    taken, seen = {layer.name for layer in layers}, Counter[str]()
    for position, layer in enumerate(layers):
        seen[name := layer.name] += 1
        if seen[name] > 1:
            while (numbered := f"{name[:480]}#{seen[name]}") in taken:
                seen[name] += 1
            taken.add(numbered)
            layers[position] = _changed(layer, name=numbered)
    return tuple(layers)


def padding_after(inputs: int, outputs: int, window: int, stride: int, before: int) -> int:
    """The padding after an axis that gives it `outputs` positions: as much as `before`, if that does."""
    if (inputs + 2 * before - window) // stride + 1 == outputs:
        return before
    after = (outputs - 1) * stride + window - inputs - before
    if after <= -stride:
        raise NoLayer("no kernel for a convolution that reads only part of its input")
    return max(after, 0)
