"""Tries Python calls on an NVIDIA GPU, which CI lacks: `python -m scripts.calls_on_gpu`.

It needs PyTorch, Triton and CuPy. The project in gpu_calls/ gets a harmless commit, a slow one and a wrong
one. It prints how long a `compare` of two layers takes, and exits 1 unless every verdict is the right one.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

_HARMLESS = {
    "index": "offset",
    "import functools": "# A comment moves every line.\nimport functools as _, functools",
}
_SLOW = {"1024, 4, (64, 128)": "64, 2, (16,)"}
# The first leaves the end unwritten. The second swaps two tensors, which no launch shows.
_WRONG = {"(x, y, x.numel(), ": "(x, y, x.numel() - 1, ", "](a, b, c, n": "](b, a, c, n"}
_KNOWN_BY_FILES = {"graph", "cupy"}
_NEVER_SLOWED = {"pytorch", "on_cpu"}
_NEVER_WRONG = {*_NEVER_SLOWED, "descriptor", "cupy"}


class Trial:
    def __init__(self, folder: Path) -> None:
        self._root = Path(shutil.copytree(Path(__file__).with_name("gpu_calls"), folder / "repository"))
        self._caches = {"TILEWATCH_CACHE": str(folder / "cache"), "TRITON_CACHE_DIR": str(folder / "triton")}
        self._git("init")
        for edits in ({}, _HARMLESS, _SLOW, _WRONG):
            text = (file := self._root / "src/kernels.py").read_text()
            for old, new in edits.items():
                text = text.replace(old, new)
            file.write_text(text)
            self._git("add", "--all")
            self._git("commit", "--message=Edit the kernels")

    def _git(self, *arguments: str) -> None:
        command = ["git", "-c", "user.name=trial", "-c", "user.email=trial@localhost", *arguments]
        subprocess.run(command, cwd=self._root, check=True, capture_output=True)

    def tilewatch(self, *arguments: str) -> dict[str, Any]:
        command = [sys.executable, "-P", "-m", "tilewatch", *arguments, "--json"]
        done = subprocess.run(command, cwd=self._root, env=os.environ | self._caches, stdout=subprocess.PIPE)
        result: dict[str, Any] = json.loads(done.stdout)
        if "error" in result:
            sys.exit(result["error"])
        return result

    def layers_with(self, verdict: str, commit: str) -> set[str]:
        findings = self.tilewatch("compare", f"{commit}^!")["findings"]
        for each in findings:
            print(
                f"  {each['layer']}: {each['verdict']}, {each['before_seconds']} to {each['after_seconds']} s"
            )
        return {each["layer"] for each in findings if each["verdict"] == verdict}


def main() -> int:
    started = time.monotonic()
    subprocess.run([sys.executable, "-c", "import torch, triton; torch.ones(1).cuda()"], check=True)
    imports = time.monotonic() - started
    with tempfile.TemporaryDirectory() as folder:
        trial, started = Trial(Path(folder)), time.monotonic()
        trial.tilewatch("compare", "HEAD~1^!", "--layer=triton", "--layer=autotuned")
        seconds = time.monotonic() - started
        print(f"Two layers took {seconds:.1f} s: {seconds / imports:.1f} times what PyTorch takes to start.")
        every = {layer["name"] for layer in trial.tilewatch("layers")["layers"]}
        changed = {change["layer"] for change in trial.tilewatch("diff", "HEAD~2^!")["changes"]}
        timed = trial.tilewatch("time", "on_cpu")
        print(f"  on_cpu: {timed['choices'][0]['seconds']} s", *timed["notes"])
        outcomes = {
            "changed by the harmless commit": (changed, _KNOWN_BY_FILES),
            "regressed": (trial.layers_with("regressed", "HEAD~1"), every - _NEVER_SLOWED),
            "broken": (trial.layers_with("broken", "HEAD"), every - _NEVER_WRONG),
        }
    for name, (found, right) in outcomes.items():
        print(f"{name}: {', '.join(sorted(found))}", "" if found == right else f"; WRONG: {found ^ right}")
    return any(found != right for found, right in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
