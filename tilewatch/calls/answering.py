"""Answers tilewatch's requests in one commit's export: those of the runner protocol, and a few more."""

import gc
import json
import os
import platform
import resource
import sys
from importlib import metadata
from importlib.machinery import PathFinder
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from tilewatch.calls import cpu, cuda
from tilewatch.calls.brief import FEATURES, Brief
from tilewatch.calls.call import Call
from tilewatch.calls.launches import Launches
from tilewatch.calls.ops_file import OpsFile
from tilewatch.calls.recording import record
from tilewatch.workloads.problem import Bound

Json = dict[str, Any]

# Hands a request over to the process that replaces a fork.
_PENDING = "TILEWATCH_PENDING_REQUEST"
_PRELOADED = ("numpy", "torch", "triton")


class _Answers:
    """A method for each request."""

    def __init__(self, ops: OpsFile) -> None:
        self._ops = ops
        self.loaded: dict[int, Call] = {}

    def describe(self, _: Json) -> Json:
        return {"features": FEATURES}

    def device(self, _: Json) -> Json:
        """After the ops file, which may choose a card."""
        self._ops.load()
        return (cuda.describe() if self._ops.brief.names_a_gpu else None) or cpu.describe()

    def signatures(self, _: Json) -> Json:
        return {"signatures": self._ops.signatures(), "variables": self._ops.reads.set_by_ops}

    def roles(self, _: Json) -> Json:
        return {"roles": {name: self._ops.role_of(name) for name in self._ops.load()}}

    def versions(self, _: Json) -> Json:
        names = {"PyTorch": "torch", "Triton": "triton"}
        found = {shown: next(iter(metadata.distributions(name=name)), None) for shown, name in names.items()}
        known = {"Python": platform.python_version(), "NumPy": np.__version__}
        return known | {shown: each.version if each else None for shown, each in found.items()}

    def make(self, request: Json) -> Json:
        return self._ops.describe_problem(request["layer"]) | self._tidy()

    def record(self, request: Json) -> Json:
        return record(self._ops, request)

    def prepare(self, request: Json) -> Json:
        """Does now, beside other processes, what would make the first `load` slow. It tunes nothing."""
        self._ops.load()
        for layer in request["layers"]:
            if self._ops.role_of(layer["op"]) == "defines":
                self._ops.call({"layer": layer}, Launches(tunes=False)).warm_up()
        if self._ops.brief.names_a_gpu:
            cuda.warm_up()
        return self._tidy()

    def load(self, request: Json) -> Json:
        launches = Launches(tunes=True, layer=json.dumps(request["layer"]))
        call = self._ops.call(request, launches)
        call.warm_up()
        launches.overrides = request["program"]["overrides"]
        # It tunes anew for other params, as a commit with those would. The op's own launches do not count.
        launches.layer += json.dumps(launches.overrides) if launches.overrides else ""
        launches.picked.clear()
        reply = self._checked(call, request) | {"picked": launches.picked, "wall_clock": not call.uses_gpu}
        self.loaded[request["id"]] = call
        return reply | self._tidy()

    def time(self, request: Json) -> Json:
        return {"seconds": self.loaded[request["id"]].seconds(request["uses"], request["cache"] == "cold")}

    def check(self, request: Json) -> Json:
        return self._checked(self.loaded[request["id"]], request)

    def drop(self, request: Json) -> Json:
        del self.loaded[request["id"]]
        return self._tidy()

    def _checked(self, call: Call, request: Json) -> Json:
        """An op's own problem is checked here. The outputs of one of tilewatch's go back to it."""
        if "bounds" in request:
            return {"wrong": call.mismatch([Bound(*each) for each in request["bounds"]])}
        call.save_outputs(request)
        return {}

    def _tidy(self) -> Json:
        """Many processes share a GPU's memory."""
        if cuda.is_in_use():
            gc.collect()
            if not self.loaded:
                gc.freeze()  # what is left was imported, and would take a tenth of a second each time
            cuda.torch().cuda.empty_cache()
        return {}


def answer_requests(brief: Path, *, forked: bool = False) -> NoReturn:
    environment, line = dict(os.environ), os.environ.pop(_PENDING, "")
    # The team's code may print, or read its input.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def start_afresh() -> None:
        """A fork's libraries were imported before the team's code could set a variable that they read."""
        if forked and not answers.loaded:
            os.dup2(requests.fileno(), 0)
            os.dup2(replies.fileno(), 1)
            command = [sys.executable, str(Path(__file__).with_name("start.py")), str(brief)]
            os.execve(sys.executable, command, environment | {_PENDING: line})

    ops = OpsFile(Brief(**json.loads(brief.read_bytes())), start_afresh)
    answers = _Answers(ops)
    if any((spec := PathFinder.find_spec(name)) and ops.is_exported(spec.origin) for name in _PRELOADED):
        start_afresh()
    for line in chain(filter(None, [line]), requests):  # noqa: B020 (`start_afresh` reads it)
        [(name, request)] = json.loads(line).items()
        try:
            reply = getattr(answers, name)(request)
        except (Exception, SystemExit) as error:
            reply = {"fault": ops.fault_of(error)}
        cpu.wait_until_quiet()
        reply["maxrss"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(json.dumps(reply), file=replies, flush=True)
    os._exit(0)
