"""Replies that pass the limit on a command's output are asked for in batches."""

import json
from itertools import accumulate

import pytest

from tests.programs.team import CHOOSE, MATMUL, KernelLab, launch
from tilewatch.history import batches
from tilewatch.history.command import MAX_OUTPUT_BYTES, CommandFailure, TooMuchOutput
from tilewatch.history.protocol import Replier, ReplyParser
from tilewatch.programs.tree import Runtime, TreeFiles

INLINE = CHOOSE.replace('"file": "heuristics/gemm.cl"', '"source": "kernel void gemm() {}//" + "x" * 20_000')


def test_a_probe_of_inline_sources_finds_the_same_in_batches(tmp_path, monkeypatch):
    lab = KernelLab(tmp_path / "repo")
    lab.adopt_kernel("Use our own kernel")
    lab.write("heuristics/__main__.py", INLINE.replace('layer["n"] // ', 'layer["n"] * '))
    lab.set_params("Reply with the source", spare=1)
    lab.write("heuristics/__main__.py", INLINE.replace('layer["n"] // ', 'max(layer["n"], 64) * '))
    lab.commit("Pad narrow layers")

    def probed(cache):
        monkeypatch.setenv("TILEWATCH_CACHE", str(tmp_path / cache))
        return lab("diff", "HEAD^!", "--target=mali", "--probe", "--probe-pool=160", "--json").json["probe"]

    (whole,) = probed("whole")["targets"]
    assert 0 < whole["changed"] < whole["generated"]
    printed = whole["generated"] * 20_000
    monkeypatch.setattr("tilewatch.history.command.MAX_OUTPUT_BYTES", printed * 3 // 4 // 512 * 512)
    assert probed("batches")["targets"] == [whole]
    assert sum(file.stat().st_size for file in tmp_path.glob("batches/replies/*/*")) < printed / 20


def test_equal_sources_are_kept_once(tmp_path):
    parser, replier = ReplyParser(check=False), Replier(TreeFiles(tmp_path), "", "", Runtime())
    replies = [
        {"program": {"launches": [launch("kernel void run() {}", local=[n], **{"global": [n]})]}}
        for n in (1, 2)
    ]
    first, second = (parser.parse(json.dumps(each), MATMUL, None, replier).program for each in replies)
    assert first != second
    assert first.sources["(source 1)"] is second.sources["(source 1)"]


class Command:
    """A request is the size of its reply."""

    def __init__(self):
        self.starts = 0

    def __call__(self, sizes):
        self.starts += 1
        if (fitting := sum(total < MAX_OUTPUT_BYTES for total in accumulate(sizes))) < len(sizes):
            raise TooMuchOutput(fitting)
        return [*map(range, sizes)]  # as long as the text, in no memory


@pytest.mark.parametrize(
    ("sizes", "most_starts"),
    [
        ([300] * 50_000, 1),
        ([20_000] * 3999, 3),
        ([*range(100_000, 104_000)], 10),
        ([30 << 20] * 4 + [300] * 4000, 18),
        ([300] * 4000 + [30 << 20] * 4, 25),
    ],
    ids=["configs", "20 KB", "100 KB", "large first", "large last"],
)
def test_every_reply_comes_in_order_from_few_starts(sizes, most_starts):
    assert [*map(len, batches.in_batches(command := Command(), sizes))] == sizes
    assert command.starts <= most_starts


@pytest.mark.parametrize(
    ("sizes", "words"), [([300, 70 << 20, 300], "more than 64 MiB"), ([4 << 20] * 4000, "pass 2 GiB")]
)
def test_batches_do_not_lift_every_limit(sizes, words):
    with pytest.raises(CommandFailure, match=words):
        list(batches.in_batches(Command(), sizes))
