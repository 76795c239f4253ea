"""Checks the multiply-accumulates that tilewatch reads from a trace against PyTorch's own count.

python -m scripts.trace_totals    # with PyTorch installed
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import nn
from torch.utils import flop_counter

from tilewatch.workloads.model_layers import macs_of
from tilewatch.workloads.suites import read_suite

# PyTorch's counter lacks the CPU's attention, and takes shapes in place of tensors.
CPU_ATTENTION = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: lambda q, k, v, *_, **__: (
        4 * q.numel() * k[2]
    ),
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward: lambda dy, q, k, v, *_, **__: (
        flop_counter.sdpa_backward_flop_count(dy, q, k, v)
    ),
}


def cnn(groups: int) -> Any:
    return nn.Sequential(
        nn.Conv2d(3, 16, 7, stride=2, padding=3),
        nn.Conv2d(16, 16, 3, padding=1, groups=groups**2),
        nn.Conv2d(16, 32, 4, padding="same", groups=groups),
        nn.ConvTranspose2d(32, 8, 3, stride=2, padding=1, output_padding=1),
        nn.Conv2d(8, 8, 3, dilation=2),
        nn.Flatten(2),
        nn.Conv1d(8, 4, 5, stride=3),
        nn.Linear(260, 10),
    )


def decode() -> None:
    """A prompt and then three tokens, with two heads of keys for four of queries."""
    project, cache = nn.Linear(128, 256), torch.empty(2, 4, 0, 32)
    for tokens in (24, 1, 1, 1):
        q, new = project(torch.randn(2, tokens, 128)).unflatten(-1, (8, 32)).transpose(1, 2).chunk(2, 1)
        cache = torch.cat([cache, new], 2)
        nn.functional.scaled_dot_product_attention(
            q, *cache.chunk(2, 1), is_causal=tokens > 1, enable_gqa=True
        )


def cases() -> dict[str, Callable[[], object]]:
    image, x = torch.randn(2, 3, 32, 32), torch.randn(2, 24, 128)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 384, dropout=0, batch_first=True), 3)
    return {
        "CNN": partial(cnn(groups=4), image),
        "transformer": partial(encoder, x),
        "eager attention": partial(nn.MultiheadAttention(128, 4, batch_first=True), x, x, x),
        "decoder": decode,
        "autocast": torch.autocast("cpu")(lambda: (encoder(x), cnn(groups=4)(image))),
        "training a transformer": lambda: encoder(x).sum().backward(),
        # PyTorch's counter ignores the groups in the gradient of the weights.
        "training a CNN": lambda: cnn(groups=1)(image).sum().backward(),
    }


def agrees(name: str, run: Callable[[], object], traced: Callable[[], object]) -> bool:
    with flop_counter.FlopCounterMode(display=False, custom_mapping=CPU_ATTENTION) as counter:
        run()
    traced()
    with torch.profiler.profile(record_shapes=True) as profile:
        traced()
    with TemporaryDirectory() as scratch:
        profile.export_chrome_trace(f"{scratch}/trace.json")
        found = read_suite("trace.json", Path(scratch), {})
    kept = sum(layer.count * (macs_of(layer) or 0) for layer in found.layers)
    left_out = sum(each.macs or 0 for each in found.skipped)
    expected: int = counter.get_total_flops() // 2
    print(f"{name}: {kept:,} in layers and {left_out:,} left out, of {expected:,}")
    return kept + left_out == expected


if __name__ == "__main__":
    runs = cases()
    results = [agrees(name, run, run) for name, run in runs.items()]
    results.append(agrees("torch.compile", runs["CNN"], torch.compile(runs["CNN"])))
    sys.exit(not all(results))
