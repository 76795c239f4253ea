"""`tilewatch layers`: list a suite, or turn a model, a trace or a log into a layer file."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from tilewatch import api
from tilewatch.analysis.wording import counted
from tilewatch.cli import options
from tilewatch.cli.document import Block, Lines, Table, print_blocks
from tilewatch.model.errors import TilewatchError
from tilewatch.model.settings import load_settings, root_around
from tilewatch.model.text import in_brief, terminal_text
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.model_layers import ROW, ModelLayers, Skipped, macs_of
from tilewatch.workloads.stand_ins import need_of, stand_ins_of
from tilewatch.workloads.suites import BUILT_IN_SUITES, is_shape, write_layer_file

# Rich lays out about a thousand rows a second.
_MAX_ROWS = 1000


def layers(
    suite: Annotated[
        str | None,
        typer.Argument(
            metavar="[SUITE|FILE]",
            help="smoke, standard, large, llm, or a list, model, trace or log. Default: the configured one.",
        ),
    ] = None,
    dim: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=N", help="The size of an ONNX model's symbolic dimension. Repeatable."),
    ] = None,
    inputs: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="An .npz or .json file of inputs for a model's forward pass."),
    ] = None,
    values: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="FIELD=VALUE", help="Supply a field that the list lacks. Repeatable."),
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=HEADER", help="Read a field from this column. Repeatable."),
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="HEADER", help="Drop this column. Repeatable.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Also write the layers to a .csv or .json file."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """List the layers of a suite, a layer file, an ONNX model, a profiler trace or a log."""
    suite = suite or _configured_suite()
    found = api.layers(
        suite,
        dims=dict(map(_dimension, dim or ())),
        inputs=inputs,
        values=_pairs(values, "--set", "FIELD=VALUE", "dtype=i8"),
        columns=_pairs(column, "--column", "FIELD=HEADER", "m=rows"),
        ignore=ignore or (),
    )
    if output:
        if output.resolve() == Path(suite).resolve():
            raise TilewatchError(f"--output would replace {suite} and lose its notes; name another file")
        write_layer_file(output, found.layers)
        typer.echo(f"Wrote {terminal_text(str(output))}. To time it, pass it to --suite.", err=True)
    if as_json:
        typer.echo(json.dumps(found.to_json()))
        return
    tables = [*_layer_table(found.layers), *_network_table(found.layers), *_differences_table(found.layers)]
    notes = [*_left_out(found), *_stand_in_note(found.layers), *found.notes]
    print_blocks([*tables, *_skipped_table(found.skipped), Lines(notes)])


def _pairs(texts: Sequence[str] | None, option: str, form: str, example: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts or ():
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value:
            raise TilewatchError(f"{option} {text[:80]!r} is not {form}; write it like {option} {example}")
        if pairs.setdefault(name, value) != value:
            raise TilewatchError(f"{option} gives {name[:80]} twice; keep one")
    return pairs


def _configured_suite() -> str:
    """From the settings at the root of the enclosing repository, or else in the working directory."""
    root = root_around(Path.cwd())
    suite = load_settings(root).suite
    return (
        suite if suite in BUILT_IN_SUITES or suite.startswith("~") or is_shape(suite) else str(root / suite)
    )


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
        (
            layer.name,
            layer.op,
            _types(layer),
            _shape(layer),
            f"{layer.count:,}",
            "" if (macs := macs_of(layer)) is None else f"{macs / 1e6:,.2f}",
        )
        for layer in listed
    ]
    return _table(("Layer", "Op", "Type", "Shape"), ("Count", "MMAC"), rows)


def _types(layer: Layer) -> str:
    """Those of both operands, where an import has told them apart."""
    bits = layer.stand_in and layer.to_json().get("bits")
    return f"{layer.dtype} by {bits}-bit" if bits else layer.shown_dtype


def _shape(layer: Layer) -> str:
    if not isinstance(layer, DenseLayer):
        return layer.shape.removeprefix(layer.op).replace(f" dtype={layer.dtype}", "").strip()
    batch = f"{layer.batch} of " if layer.batch > 1 else ""
    if layer.op == "matmul":
        flipped = " and ".join(
            side for side, flag in (("A", layer.transpose_a), ("B", layer.transpose_b)) if flag
        )
        return f"{batch}m{layer.m} n{layer.n} k{layer.k}" + (f", {flipped} transposed" if flipped else "")
    image = f"{batch}{layer.height}x{layer.width}x{layer.channels}"
    if layer.op == "add":
        return image
    filters = f"x{layer.filters}" if layer.filters else ""
    steps = "".join(
        f" {mark}{down}" if down == across else f" {mark}{down}x{across}"
        for mark, (down, across) in (("s", layer.strides), ("d", layer.dilations))
        if down * across > 1
    )
    rest = (f" g{layer.groups}" if layer.groups > 1 else "") + (", transposed" if layer.transposed else "")
    return f"{image} f{layer.filter_height}x{layer.filter_width}{filters}{steps}{rest}"


def _network_table(listed: Sequence[Layer]) -> list[Block]:
    networks = defaultdict(list)
    for layer in listed:
        networks[layer.network].append(layer)
    rows = [
        (
            network or "(none)",
            f"{len(members):,}",
            f"{sum(layer.count for layer in members):,}",
            _total_macs(members),
        )
        for network, members in networks.items()
    ]
    return _table(("Network",), ("Layers", "Uses", "Multiply-accumulates"), rows)


def _total_macs(members: Sequence[Layer]) -> str:
    macs = [layer.count * each for layer in members if (each := macs_of(layer)) is not None]
    return f"{sum(macs):,}" if len(macs) == len(members) else ""


def _differences_table(listed: Sequence[Layer]) -> list[Block]:
    by_way = defaultdict(list)
    for layer in listed:
        for way in filter(None, layer.differs.split("; ")):
            by_way[way].append(layer.name)
    rows = [(way, in_brief(names, 2), f"{len(names):,}") for way, names in by_way.items()]
    return _table(("Unlike the model", "Where"), ("Layers",), rows)


def _stand_in_note(listed: Sequence[Layer]) -> list[str]:
    needs = Counter(need_of(layer) for layer in listed if layer.stand_in)
    if not needs:
        return []
    named = ", ".join(f"{need} ({counted(number, 'layer')})" for need, number in needs.items())
    alone = sum(not stand_ins_of(layer) for layer in listed if layer.stand_in)
    rest = f" {counted(alone, 'layer')} would have none, and go untimed." if alone else ""
    return [f"Dense stand-ins are timed wherever your heuristics lack {named}.{rest}"]


def _skipped_table(skipped: Sequence[Skipped]) -> list[Block]:
    by_reason = defaultdict(list)
    for node in skipped:
        by_reason[node.reason].append(node)
    rows = [(reason, _named(nodes), _work(nodes)) for reason, nodes in by_reason.items()]
    return _table(("Skipped because", "What (how many)"), ("MMAC",), rows)


def _named(nodes: Sequence[Skipped]) -> str:
    uses = Counter[str]()
    for node in nodes:
        uses[node.op] += node.count
    rows = [node.node for node in nodes if node.op == ROW]
    return ", ".join(
        f"rows ({count:,}), the first at {rows[0]}" if op == ROW else f"{op} ({count:,})"
        for op, count in uses.most_common()
    )


def _work(nodes: Sequence[Skipped]) -> str:
    if any(node.macs is None for node in nodes):
        return "unknown"
    return f"{sum(node.macs or 0 for node in nodes) / 1e6:,.2f}"


def _left_out(found: ModelLayers) -> list[str]:
    if found.left_out_share is None:
        ops = _named([node for node in found.skipped if node.macs is None])
        return [f"The share of the multiply-accumulates that was left out is unknown, because of {ops}."]
    share = f"{100 * found.left_out_share:.3g}%"
    return [f"Left out: {share} of the multiply-accumulates."] if found.skipped else []


def _table(words: Sequence[str], numbers: Sequence[str], rows: Sequence[Sequence[str]]) -> list[Block]:
    rest = [f"and {len(rows) - _MAX_ROWS:,} more; --json lists all"] if len(rows) > _MAX_ROWS else []
    return [Table((*words, *numbers), rows[:_MAX_ROWS], numbers).without_empty_columns(), Lines(rest)]
