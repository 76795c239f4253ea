"""The digest of a kernel's device code, as Triton compiles it for an NVIDIA card. That needs no GPU."""

import json
import os
import subprocess
from pathlib import Path

import pytest

import tilewatch

pytestmark = pytest.mark.installs_projects

KERNEL = """\
import triton
import triton.language as tl

BLOCK, WARPS = 256, 4


@triton.jit
def twice(value):
    return value * 2


@triton.jit
def scale(x, y, n, SIZE: tl.constexpr):
    at = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    loaded = tl.load(x + at, at < n)
    tl.store(y + at, twice(loaded) + tl.sum(loaded), at < n)


kernel = scale
"""
SAME = {
    "another_file": ("", ""),
    "comment": ("    loaded =", "    # Masked.\n    loaded ="),
    "moved_lines": ("import triton\n", "\n\n\nimport triton\n"),
    "renamed_variable": ("loaded", "values"),
    "renamed_kernel": ("scale", "stretch_it"),
    "renamed_helper": ("twice", "doubled"),
}
OTHER = {
    "constant": ("value * 2", "value * 3"),
    "block": ("256, 4", "512, 4"),
    "warps": ("256, 4", "256, 8"),
    "mask": ("at < n)\n\n", "at <= n)\n\n"),
}
COMPILE = """\
import importlib, json, sys
import triton
from triton.backends.compiler import GPUTarget
from tilewatch.calls.launches import code_digest

def digest(module):
    types = {"x": "*fp32", "y": "*fp32", "n": "i32", "SIZE": "constexpr"}
    source = triton.compiler.ASTSource(module.kernel, types, {"SIZE": module.BLOCK})
    return code_digest(triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": module.WARPS}))

print(json.dumps({name: digest(importlib.import_module(name)) for name in sys.argv[1:]}))
"""


@pytest.fixture(scope="module")
def digests(tmp_path_factory, torch_python):
    folder, edits = tmp_path_factory.mktemp("kernels"), {"original": ("", "")} | SAME | OTHER
    for name, (old, new) in edits.items():
        assert old in KERNEL
        (folder / f"{name}.py").write_text(KERNEL.replace(old, new))
    (folder / "tilewatch").symlink_to(Path(tilewatch.__file__).parent)
    # Triton's cache would hand out the first kernel's code for one that differs only in its file.
    environment = os.environ | {"TRITON_CACHE_DIR": str(folder / "cache"), "TRITON_ALWAYS_COMPILE": "1"}
    return json.loads(
        subprocess.check_output([torch_python, "-c", COMPILE, *edits], cwd=folder, env=environment)
    )


@pytest.mark.parametrize("edit", SAME)
def test_names_comments_and_places_do_not_count(digests, edit):
    assert digests[edit] == digests["original"]


@pytest.mark.parametrize("edit", OTHER)
def test_what_runs_counts(digests, edit):
    assert [*digests.values()].count(digests[edit]) == 1
