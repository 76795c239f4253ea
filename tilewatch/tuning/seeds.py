"""The built-in rules' choices, from which every search starts."""

import shutil
from collections.abc import Sequence

from tilewatch.choices import Scope
from tilewatch.files import bundled
from tilewatch.hardware import DeviceInfo
from tilewatch.history.command import HeuristicsCommand
from tilewatch.history.imports import ImportGuard
from tilewatch.history.protocol import ReplyParser, requests_for
from tilewatch.history.trees import scratch_folder
from tilewatch.layer import Layer
from tilewatch.settings import HeuristicsSettings
from tilewatch.target import STOCK_TARGETS, Target


def built_in_choices(layers: Sequence[Layer], device: DeviceInfo) -> dict[str, list[str]]:
    """Config keys by layer key, the rule for this kind of device first. Some may be beyond the device."""
    names = sorted(STOCK_TARGETS, key=lambda name: name != device.kind)
    scopes = [Scope(Target(name), "", tuple(layers), timed=False) for name in names]
    with scratch_folder() as scratch:
        tree = scratch / "tree"
        shutil.copytree(bundled("heuristics"), tree / "heuristics")
        requests = [request for scope in scopes for request in requests_for(scope, device)]
        replies = HeuristicsCommand(HeuristicsSettings(), ImportGuard(tree, ["heuristics"])).ask(
            tree, requests
        )
    parser = ReplyParser()
    choices: dict[str, list[str]] = {layer.key: [] for layer in layers}
    for layer, reply in zip((layer for scope in scopes for layer in scope.asked), replies, strict=True):
        if config := parser.parse(reply, layer, device.limits).runnable:
            choices[layer.key].append(config)
    return choices
