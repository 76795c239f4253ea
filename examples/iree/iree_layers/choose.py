"""Replies with the modules that IREE compiles for a layer, and with the tile sizes that it chose."""

import hashlib
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from tilewatch.model.files import write_atomically

from . import toolchain
from .mlir import function_for

# A GPU's kernel is much shorter than the call that starts it, so one call runs it this often.
GPU_REPEATS = 200


def compiled(source: str, flags: list[str]) -> tuple[str, bytes]:
    """A name for the output, and the output. A release repeats it byte for byte, so it is kept."""
    name = hashlib.sha256(json.dumps([source, flags]).encode()).hexdigest()[:16]
    kept = toolchain.HOME / "compiled" / name
    if toolchain.IS_RELEASE and kept.exists():
        return name, kept.read_bytes()
    compiler = toolchain.packages("compiler") / "iree/compiler/_mlir_libs/iree-compile"
    output = subprocess.run(
        [compiler, "-", *flags], input=source.encode(), capture_output=True, check=True
    ).stdout
    if toolchain.IS_RELEASE:
        write_atomically(kept, output)
    return name, output


def module(source: str, flags: list[str]) -> str:
    name, content = compiled(source, flags)
    Path(f"{name}.vmfb").write_bytes(content)
    return f"{name}.vmfb"


def chosen_params(source: str, flags: list[str]) -> dict[str, Any]:
    """Those of the dispatch that holds the layer's own operation."""
    stop = ["--compile-to=executable-configurations", "--mlir-print-local-scope"]
    executables = compiled(source, [*flags, *stop])[1].decode().split("hal.executable private")
    own = next(
        (each for each in executables if re.search(r'"reduction"|linalg\.\w*(conv|matmul|mmt4d)', each)), ""
    )
    params: dict[str, Any] = {}
    for size in re.findall(r"workgroup_size = (\[[\d, ]*\])", own)[-1:]:
        params["workgroup_size"] = json.loads(size)
    for config in re.findall(r"lowering_config<([^>]*)>", own)[-1:]:
        levels = re.findall(r"\[[\d, ]*\]", config)
        params["tile_sizes"] = [json.loads(level) for level in levels]
    for pipeline in re.findall(r"pipeline = (?:#[\w.]+<)?(\w+)", own)[-1:]:
        params["pipeline"] = pipeline
    return params


def reply(layer: dict[str, Any], target: str) -> dict[str, Any]:
    if layer["op"] not in ("matmul", "conv2d") or layer["dtype"] not in ("f32", "i8"):
        return {"unsupported": "the example covers matmul and conv2d, in f32 and int8"}
    if target == "cpu":
        flags, repeats = ["--iree-hal-target-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=host"], 1
    else:
        flags, repeats = ["--iree-hal-target-device=vulkan", f"--iree-vulkan-target={target}"], GPU_REPEATS
    source = function_for(layer)
    repeating = [f"--iree-hal-benchmark-dispatch-repeat-count={repeats}"] * (repeats > 1)
    try:
        # A dispatch may add to its output, so only a module that runs it once can be checked.
        files = [module(source, flags), module(source, [*flags, *repeating])]
        return {
            "program": {"params": chosen_params(source, flags), "files": files, "spec": {"repeats": repeats}}
        }
    except subprocess.CalledProcessError as error:
        return {"unsupported": f"iree-compile failed: {error.stderr.decode(errors='replace')[:300]}"}


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        if "params" in request:
            print(json.dumps({"unsupported": "IREE chooses its own params"}))
        else:
            print(json.dumps(reply(request["layer"], request["target"]["name"])))
