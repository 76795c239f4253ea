import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.tools import need
from tilewatch.kernels.config import Config
from tilewatch.kernels.legality import check_config
from tilewatch.model.hardware import Target
from tilewatch.model.settings import load_settings
from tilewatch.workloads.suites import load_suite

EXAMPLE = Path(__file__).parents[2] / "examples/c-heuristics"


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    need("cc")
    tree = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("example") / "tree")
    settings = load_settings(tree).heuristics
    subprocess.run([*settings.build, "-Wall", "-Wextra", "-Werror"], cwd=tree, check=True)

    def ask(layers):
        requests = "".join(json.dumps({"layer": layer, "target": {"name": "cpu"}}) + "\n" for layer in layers)
        replies = subprocess.check_output(settings.command, cwd=tree, input=requests, text=True)
        return [json.loads(line) for line in replies.splitlines()]

    return ask


def test_every_standard_layer_gets_a_legal_config(ask):
    layers = load_suite("standard")
    for layer, reply in zip(layers, ask(layer.to_json() for layer in layers), strict=True):
        check_config(layer, Config.parse(reply["config"], layer), Target("generic").limits(None))
        assert reply["rule"] == "c.block"


@pytest.mark.parametrize("name", ["m", '"m": 1, "op": "add\\', "é" * 500])
def test_a_name_is_not_mistaken_for_a_field(ask, name):
    [reply] = ask([{"name": name, "op": "matmul", "m": 3, "n": 32, "k": 5}])
    assert reply["config"] == {"workgroup": [4, 1, 1], "thread_tile": {"m": 2, "n": 8}}


def test_an_unknown_op_is_unsupported(ask):
    assert ask([{"op": "pool"}]) == [{"unsupported": "no rule for this op"}]
