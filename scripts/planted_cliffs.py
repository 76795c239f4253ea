"""Plants cliffs that the `standard` suite misses in the `cpu` rule, and counts those that `--probe` finds.

Run as `python -m scripts.planted_cliffs`. Exits 1 under nine in ten, or if it flags a harmless edit.
"""

import argparse
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import tilewatch
from scripts.planted_history import start_repository

PROBED = 6
TARGET = 0.9
# What a rule may fall back to.
SCALAR = "Config((1, 1, 1), dict.fromkeys(config.thread_tile, 1), workgroup_tile=config.workgroup_tile)"
NO_VECTORS = "config._replace(vector_width=1, int8_dot=False, x86_dot=False)"
ONE_ROW = "config._replace(thread_tile={**config.thread_tile, rows: 1, columns: config.vector_width})"
TRANSPOSED = "config._replace(weight_layout='transposed', int8_dot=False)"
CLIFFS = {
    "a few rows": ("2 <= m <= 7", ONE_ROW),
    "a long, odd reduction": ("k > 1000 and k % 2", NO_VECTORS),
    "columns one past a power of two": ("n > 64 and (n - 1) & (n - 2) == 0", SCALAR),
    "very many rows": ("m >= 16384", SCALAR),
    "a short f16 reduction with many columns": ("dtype == 'f16' and 0 < k < 16 and n >= 1024", NO_VECTORS),
    "rows one short of a tile, with odd columns": ("m % 64 == 63 and n % 2", TRANSPOSED),
    "a batch of convolutions": ("op == 'conv2d' and batch > 1", ONE_ROW),
    "stride with dilation": ("op == 'conv2d' and min(*layer.strides, *layer.dilations) > 1", TRANSPOSED),
    "int8 channels that 4 does not divide": (
        "dtype == 'i8' and filters and channels > 4 and channels % 4",
        SCALAR,
    ),
    "a long 1-D convolution": ("op == 'conv2d' and height == 1 and width >= 512", NO_VECTORS),
    "a large depthwise filter": ("op == 'depthwise' and filter_width >= 7", SCALAR),
    "an add of odd channels": ("op == 'add' and channels > 64 and channels % 2", SCALAR),
}
PLANTED = """

_choose = choose


def choose(layer, target):
    choice = _choose(layer, target)
    config, (rows, columns) = choice.config, ("m", "n") if layer.op == "matmul" else ("pixels", "oc")
    fields = {{name: getattr(layer, name) or 0 for name in layer._fields}}
    return choice._replace(config={effect}) if eval({condition!r}, fields | {{"layer": layer}}) else choice
"""


def make_repository(root: Path) -> None:
    shutil.copytree(
        Path(__file__).parents[1] / "heuristics", root / "heuristics", ignore=shutil.ignore_patterns("*.pyc")
    )
    (root / "tilewatch.toml").write_text('suite = "standard"\ntargets = ["cpu"]\n')
    start_repository(root)


def is_found(root: Path, name: str, condition: str, effect: str) -> bool:
    rule = root / "heuristics/cpu.py"
    original = rule.read_text()
    rule.write_text(original + PLANTED.format(condition=condition, effect=effect))
    result = tilewatch.compare(root, "HEAD", probe=PROBED, device="cpu").to_json()
    rule.write_text(original)
    findings, [survey] = result["findings"], result["probe"]["targets"]
    if not all(finding["probe"] for finding in findings):
        raise SystemExit(f"The suite does not miss {name}.")
    ratios = [finding["time_ratio"] for finding in findings if finding["verdict"] == "regressed"]
    changed, worst = f"{survey['changed']} of {survey['generated']}", f"{max(ratios):.1f}" if ratios else ""
    print(f"| {name} | {changed} | {len(ratios)} of {len(findings)} | {worst} |", flush=True)
    return bool(ratios)


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(
        f"| Cliff | Generated layers that changed | Regressed, of those timed | Worst ratio |\n{'|---' * 4}|"
    )
    with TemporaryDirectory() as folder:
        make_repository(root := Path(folder))
        false_alarm = is_found(root, "none: an edit that changes no choice", "True", "config")
        found = sum(is_found(root, name, *cliff) for name, cliff in CLIFFS.items())
    print(f"\nFound {found} of {len(CLIFFS)}.")
    return int(false_alarm or found < TARGET * len(CLIFFS))


if __name__ == "__main__":
    raise SystemExit(main())
