"""Which lines of a patch are shown for a finding, and which are kept of a long one."""

import difflib
import json
import random
from types import SimpleNamespace

import pytest

from tilewatch.analysis.diffs.excerpts import excerpts_for
from tilewatch.analysis.diffs.hunks import as_diff, hunks_in
from tilewatch.analysis.diffs.stored import worth_storing
from tilewatch.analysis.finding import Finding
from tilewatch.cli.report.diffs import diff_blocks
from tilewatch.model.hardware import Target
from tilewatch.programs import RunnerProgram
from tilewatch.programs.choices import Choice, Scope
from tilewatch.programs.tree import differing_names, listing_of
from tilewatch.store.schema import Records
from tilewatch.workloads.suites import load_suite

LAYER = next(layer for layer in load_suite("smoke") if layer.dtype == "f32")
OLD, NEW, OTHER = (16, 8, 64, 2, 1), (8, 8, 32, 4, 1), (4, 4, 16, 1, 0)


def choice(values=(), why="", **params):
    params = dict(zip(("MDIM", "NDIM", "MWG", "VW", "SA"), values, strict=False)) | params
    return Choice.of(RunnerProgram({"params": params}, {}, "code", json.dumps(params)), None, why=why)


def patch(**files):
    diffs = (
        difflib.unified_diff(old, new, f"a/{name}.h", f"b/{name}.h", lineterm="")
        for name, (old, new) in files.items()
    )
    return "".join(f"{line}\n" for diff in diffs for line in diff)


def row(name, values):
    return f'  {{ "{name}", {{ {", ".join(map(str, values))} }} }},'


def table(**rows):
    """Each row is a pair of its values before and after. Unchanged rows part them."""
    filler = [row(f"Card {number}", OTHER) for number in range(8)]
    return [
        [
            line
            for name, sides in rows.items()
            for line in [*filler, sides[at] and row(name, sides[at])]
            if line
        ]
        for at in (0, 1)
    ]


def excerpts(text, before, after, **facts):
    scope = Scope(Target("gpu"), "smoke", (LAYER,), True)
    finding = Finding("end", scope, "device", "regressed", LAYER, "base", before, after, **facts)
    return excerpts_for(finding, {"end": text})


def shown(*arguments, **facts):
    found = excerpts(*arguments, **facts).shown
    return [(hunk.file, line) for excerpt in found for hunk in excerpt.hunks for line in hunk.lines]


GUILTY = [("gemm_32.h", f"-{row('Ours', OLD)}"), ("gemm_32.h", f"+{row('Ours', NEW)}")]
# Every row of a table that comes first has changed.
RETUNED = [[row(f"Board {n}", (n, side, 64, 2, 1)) for n in range(100, 700)] for side in (1, 2)]


def test_only_the_row_that_goes_from_the_old_values_to_the_new_is_shown():
    ours = table(Half=(OLD, OTHER), Late=(None, NEW), Ours=(OLD, NEW), Mixed=(OLD[::-1], NEW[::-1]))
    text = patch(gemm_16=table(Ours=(OLD, NEW)), gemm_32=ours, gemm_3232=table(Ours=(OLD, NEW)))
    assert shown(text, choice(OLD), choice(NEW)) == GUILTY
    assert excerpts(text, choice(OLD), choice(NEW)).rest == "git diff base end"


def test_a_row_that_takes_over_from_a_default_is_found_and_a_rewritten_one_is_not():
    text = patch(gemm_32=table(Theirs=(OTHER, NEW), Ours=(None, NEW)), gemm_64=table(Ours=(OLD, OTHER)))
    assert shown(text, choice(OLD), choice(NEW)) == GUILTY[1:]


def test_lookalikes_are_told_apart_by_the_reason_or_called_that_or_left_out():
    def crowd(*names):
        rows = dict.fromkeys(["Ours", *names], (OLD, NEW))
        return patch(gemm_32=table(**rows), other=(["a"], ["b"]))

    assert shown(crowd("Twin"), choice(OLD), choice(NEW, "the row of Ours")) == GUILTY
    [excerpt] = excerpts(crowd("Twin"), choice(OLD), choice(NEW)).shown
    assert "not all of which may count" in excerpt.title and len(excerpt.hunks) == 2
    assert excerpts(crowd("A", "B", "C"), choice(OLD), choice(NEW)) == ([], "git diff base end")


def test_a_long_patch_keeps_little_but_the_guilty_row():
    text = patch(gemm_16=RETUNED, gemm_32=table(Ours=(OLD, NEW)))
    stored = worth_storing(text, [(choice(OLD), choice(NEW))])
    assert len(stored) < 500 and len(text) > 40_000
    assert shown(stored, choice(OLD), choice(NEW)) == GUILTY
    # What is left of it is short, and still not the commit's only edit.
    assert shown(stored, choice(rows=1), choice(rows=3)) == []


def test_merged_records_have_the_rows_that_each_host_kept():
    text = patch(gemm_32=RETUNED)
    changes = [[choice((n, side, 64, 2, 1)) for side in (1, 2)] for n in (300, 600)]
    records = Records()
    for change in (*changes, *changes):
        records.absorb(Records(patches={"end": worth_storing(text, [change])}))
    for change, number in zip(changes, (300, 600), strict=True):
        lines = shown(records.patches["end"], *change)
        assert [f"Board {number}" in line for _, line in lines] == [True, True]


def test_the_start_of_a_patch_that_an_earlier_release_cut_short_is_not_trusted():
    text = patch(gemm_16=table(Ours=(OLD, NEW))) + "\n[cut short]\n"
    assert excerpts(text, choice(OLD), choice(NEW)) == ([], "git diff base end")


@pytest.mark.parametrize(
    ("old", "new", "after"),
    [
        ("MOST_ROWS = 256", "MOST_ROWS = 1", choice(rows=1, groups=512)),
        ("int rows = most;", "int rows = most / cores;", choice(rows=16, groups=2)),
        ("return 256", "return 1", choice(rows=1, groups=2)),
        (
            "pass",
            'return plain(f"{name} is too narrow to tile")',
            choice(rows=3, why="a is too narrow to tile"),
        ),
    ],
)
def test_code_is_shown_for_its_values_or_its_reason(old, new, after):
    text = patch(rule=([old], [new]), other=(["columns = 256, 8"], ["columns = 1, 4"]))
    assert shown(text, choice(rows=256, groups=2), after) == [("rule.h", f"-{old}"), ("rule.h", f"+{new}")]


def test_without_evidence_an_edit_is_shown_only_if_the_cause_must_be_in_it():
    edit, change = (["return n / 2;"], ["return n >> 3;"]), (choice(rows=64), choice(rows=16))
    assert len(shown(patch(rule=edit, notes=(["// One."], ["// Two."])), *change)) == 2
    assert excerpts(patch(rule=edit), *change).rest == ""
    assert shown(patch(rule=edit, other=edit), *change) == []
    assert shown(patch(rule=edit), *change, unread=("between",), commits=("between", "end")) == []


def test_a_failed_command_has_the_edit_to_the_file_that_its_error_names():
    text = patch(rule=(["tile(4);"], ["tile(4;"]), other=(["a"], ["b"]))
    scope = Scope(Target("gpu"), "smoke", (LAYER,), True)
    finding = Finding("end", scope, "device", "broken", base="base", reason="src/rule.h:1: expected ')'")
    [excerpt] = excerpts_for(finding, {"end": text}).shown
    assert [hunk.lines for hunk in excerpt.hunks] == [("-tile(4);", "+tile(4;")]


def test_layers_share_a_diff_and_a_cut_one_says_what_is_missing():
    scope = Scope(Target("gpu"), "smoke", (LAYER,), True)
    findings = [
        Finding(
            "end", scope, "device", "regressed", LAYER.changed(name=name), "base", choice(m=4), choice(m=1)
        )
        for name in "ab"
    ]
    report = SimpleNamespace(patches={"end": patch(rule=(["old"], ["new"] * 15))})
    title, code, note = diff_blocks(report, findings, 10)
    assert title.lines == ["The only edit, for a, b:"]
    assert (len(code.text.splitlines()), note.lines) == (10, ["--all shows 8 more lines."])
    _, code, note = diff_blocks(report, findings, None)
    assert (len(code.text.splitlines()), note.lines) == (18, [])
    old = [f"line {n}" for n in range(60)]
    new = [f"guilty {n}" if n % 25 == 5 else line for n, line in enumerate(old)]
    _, code, _ = diff_blocks(SimpleNamespace(patches={"end": patch(rule=(old, new))}), findings, 10)
    assert code.text.count("+guilty") == 3


@pytest.mark.parametrize("seed", range(5))
def test_the_hunks_that_are_shown_turn_the_old_text_into_the_new(seed):
    draw = random.Random(seed)
    old, new = ([f"line {n}" for n in range(80) if draw.random() < 0.85] for _ in range(2))
    hunks = hunks_in(patch(rule=(old, new)))
    assert hunks_in(as_diff(hunks, stored=True)) == hunks
    rebuilt = [*old]
    for hunk in reversed(hunks_in(f"--- rule.h\n{as_diff(hunks)}")):
        removed, added = ([line[1:] for line in hunk.lines if line[0] == sign] for sign in "-+")
        assert rebuilt[hunk.old - 1 :][: len(removed)] == removed
        rebuilt[hunk.old - 1 : hunk.old - 1 + len(removed)] = added
    assert rebuilt == new


def test_folders_stand_for_the_files_of_a_large_runner():
    files = {f"runtime/part{n % 10}/{n}.c": "same" for n in range(1000)}
    before, after = (listing_of([*each.items()]) for each in (files, files | {"runtime/part3/3.c": "edited"}))
    assert differing_names(before, after) == ["runtime/part3"]
