"""`tilewatch layers`: list a suite, or turn a model into a layer file."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tilewatch.cli.document import Block, Lines, Table, print_blocks
from tilewatch.errors import TilewatchError
from tilewatch.layer import Layer
from tilewatch.settings import load_settings
from tilewatch.suites import read_suite, write_layer_file
from tilewatch.suites.model_layers import Skipped
from tilewatch.text import terminal_text

# Rich lays out about a thousand rows a second.
_MAX_ROWS = 1000


def layers(
    suite: Annotated[
        str | None,
        typer.Argument(
            metavar="[SUITE|FILE]",
            help="smoke, standard, large, or a .csv, .json or .onnx file. Default: the configured suite.",
        ),
    ] = None,
    dim: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=N", help="The size of an ONNX model's symbolic dimension. Repeatable."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Also write the layers to a .csv or .json file."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """List the layers of a suite, a layer file or an ONNX model."""
    root = Path() if suite else _settings_folder()
    suite = suite or load_settings(root).suite
    found = read_suite(suite, root, dict(map(_dimension, dim or ())))
    if output:
        if output.resolve() == (root / suite).resolve():
            raise TilewatchError(f"--output would replace {suite} and lose its notes; name another file")
        write_layer_file(output, found.layers)
        typer.echo(f"Wrote {terminal_text(str(output))}. To time it, pass it to --suite.", err=True)
    if as_json:
        records = [layer.to_json() for layer in found.layers]
        typer.echo(json.dumps({"layers": records, "skipped": [asdict(node) for node in found.skipped]}))
        return
    print_blocks([*_layer_table(found.layers), *_network_table(found.layers), *_skipped_table(found.skipped)])


def _settings_folder() -> Path:
    """The root of the enclosing repository, or else the working directory."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)


def _dimension(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    try:
        if name.strip():
            return name.strip(), int(size)
    except ValueError:
        pass
    raise TilewatchError(f"--dim {text[:80]!r} is not NAME=N; write it like --dim batch_size=1")


def _layer_table(listed: Sequence[Layer]) -> list[Block]:
    rows = [
        (layer.name, layer.op, layer.dtype, _shape(layer), f"{layer.count:,}", f"{layer.macs / 1e6:,.2f}")
        for layer in listed
    ]
    return _table(("Layer", "Op", "Type", "Shape"), ("Count", "MMAC"), rows)


def _shape(layer: Layer) -> str:
    batch = f"{layer.batch} of " if layer.batch > 1 else ""
    if layer.op == "matmul":
        return f"{batch}m{layer.m} n{layer.n} k{layer.k}"
    image = f"{batch}{layer.height}x{layer.width}x{layer.channels}"
    if layer.op == "add":
        return image
    filters = f"x{layer.filters}" if layer.filters else ""
    steps = "".join(
        f" {mark}{step}" for mark, step in (("s", layer.stride), ("d", layer.dilation)) if step > 1
    )
    return f"{image} f{layer.filter_height}x{layer.filter_width}{filters}{steps}"


def _network_table(listed: Sequence[Layer]) -> list[Block]:
    networks = defaultdict(list)
    for layer in listed:
        networks[layer.network].append(layer)
    rows = [
        (
            network or "(none)",
            f"{len(members):,}",
            f"{sum(layer.count for layer in members):,}",
            f"{sum(layer.count * layer.macs for layer in members):,}",
        )
        for network, members in networks.items()
    ]
    return _table(("Network",), ("Layers", "Uses", "Multiply-accumulates"), rows)


def _skipped_table(skipped: Sequence[Skipped]) -> list[Block]:
    ops: dict[str, Counter[str]] = defaultdict(Counter)
    for node in skipped:
        ops[node.reason][node.op] += 1
    rows = [
        (reason, ", ".join(f"{op} ({nodes})" for op, nodes in counts.most_common()))
        for reason, counts in ops.items()
    ]
    return _table(("Skipped because", "Ops (nodes)"), (), rows)


def _table(words: Sequence[str], numbers: Sequence[str], rows: Sequence[Sequence[str]]) -> list[Block]:
    rest = [f"and {len(rows) - _MAX_ROWS:,} more; --json lists all"] if len(rows) > _MAX_ROWS else []
    return [Table((*words, *numbers), rows[:_MAX_ROWS], numbers), Lines(rest)]
