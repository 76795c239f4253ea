"""What makes two programs the same, and what a malformed one is told."""

import pytest

from tests.kernels.preprocessor import GPU
from tests.programs.team import MATMUL, launch, parsed
from tilewatch.model.errors import IllegalProgram
from tilewatch.programs import changed_fields
from tilewatch.workloads.suites import load_suite

SOURCE = '#include "size.h"\n#define TWICE(x) (2 * (x))\n__kernel void run() { int a = SIZE + +1; }\n'
FILES = {"cl/run.cl": SOURCE, "cl/size.h": "#define SIZE 4\n"}


@pytest.fixture
def program(tmp_path):
    def program(files=None, params=None, scratch="partial", size=64, layouts=None, **keys):
        keys = {"file": "cl/run.cl", "options": ["-DA=1"], "args": ["output", scratch, {"i32": 1}]} | keys
        return parsed(
            tmp_path,
            launch(**keys),
            files=FILES | (files or {}),
            params=params or {"BM": 4},
            scratch={scratch: size},
            layouts=layouts or {},
        )

    return program


@pytest.mark.parametrize(
    "edit",
    [
        {"files": {"cl/run.cl": f'// #include "gone.h"\n/* Faster.\n */ {SOURCE}'}},
        {"files": {"cl/run.cl": SOURCE.replace("{ int a = ", "{\n\tint a=")}},
        {"files": {"cl/run.cl": SOURCE.replace("\n", "\r\n").encode("utf-8-sig")}},
        {"files": {"cl/size.h": "#  define SIZE  4  // by J\xf6rg\n".encode("latin-1")}},
        {"files": {"cl/moved.cl": SOURCE}, "file": "./cl/moved.cl"},
        {"files": {"size.h": "#define SIZE 5\n"}},
        {"file": None, "source": SOURCE.replace("size.h", "cl/size.h")},
        {"params": {"block_m": 4}},
        {"params": {"BM": 8}},
        {"scratch": "sums"},
        {"layouts": {"weights": "KN"}},
    ],
)
def test_what_does_not_change_what_runs_is_no_change(program, edit):
    before, after = program(), program(**edit)
    assert (before.key, changed_fields(before, after)) == (after.key, [])


@pytest.mark.parametrize(
    ("edit", "fields"),
    [
        ({"files": {"cl/size.h": "#define SIZE 8\n"}}, ["source"]),
        ({"files": {"cl/run.cl": SOURCE.replace("+ +1", "++1")}}, ["source"]),
        ({"files": {"cl/run.cl": SOURCE.replace("TWICE(x)", "TWICE (x)")}}, ["source"]),
        ({"files": {"cl/run.cl": SOURCE.replace("))\n", ")) ")}}, ["source"]),
        ({"options": ["-DA=2"]}, ["launch"]),
        ({"global": [2]}, ["launch"]),
        ({"local": [1]}, ["launch"]),
        ({"args": ["output", "partial", {"u32": 1}]}, ["launch"]),
        ({"size": 128}, ["launch"]),
        ({"layouts": {"weights": "nk"}}, ["launch"]),
        ({"options": ["-DA=2"], "params": {"BM": 8}}, ["BM"]),
        ({"options": ["-DA=2"], "params": {"block_m": 4}}, ["launch"]),
        ({"options": ["-DA=2"], "params": {"block_m": 4, "block_n": 4}}, ["block_n"]),
        ({"options": ["-DA=2"], "params": {"BN": 8}}, ["BN", "BM"]),
        ({"files": {"cl/size.h": "#define SIZE 8\n"}, "params": {"BM": 8}}, ["BM", "source"]),
    ],
)
def test_what_does_is_named(program, edit, fields):
    before, after = program(), program(**edit)
    assert before.key != after.key
    assert changed_fields(before, after) == fields


def test_a_header_is_found_at_the_root_and_its_edit_is_shown(tmp_path):
    before, after = (
        parsed(tmp_path, launch(file="cl/run.cl"), files={"cl/run.cl": SOURCE, "size.h": f"#define SIZE {n}"})
        for n in (4, 8)
    )
    assert after.diff_from(before).splitlines() == [
        "--- size.h",
        "+++ size.h",
        "@@ -1 +1 @@",
        "-#define SIZE 4",
        "+#define SIZE 8",
    ]


def test_line_marks_name_the_files_of_an_inline_source_and_are_no_change(tmp_path):
    def inline(size, first="", second=""):
        text = f"{first}#define SIZE {size}\n{second}__kernel void run() {{}}\n"
        return parsed(tmp_path, launch(file=None, source=text))

    marks = '#line 7 "cl/size.h"\n', '#line 1 "cl/run.cl"\n'
    assert inline(4).key == inline(4, *marks).key
    diff = inline(8, *marks).diff_from(inline(4, *marks)).splitlines()
    assert diff[:3] + diff[-2:] == [
        *("--- cl/size.h", "+++ cl/size.h", "@@ -4,4 +4,4 @@"),
        *("-#define SIZE 4", "+#define SIZE 8"),
    ]


def test_a_file_that_moved_shows_only_its_edit(program):
    moved = program(file="cl/moved.cl", files={"cl/moved.cl": SOURCE.replace("2 *", "3 *")})
    changed = [line for line in moved.diff_from(program()).splitlines() if line[0] in "+-"]
    assert changed[:2] == ["--- cl/run.cl", "+++ cl/moved.cl"] and len(changed) == 4


@pytest.mark.parametrize(
    ("in_launch", "in_program", "words"),
    [
        ({"globl": [1]}, {}, "did you mean 'global'"),
        ({"global": [6], "local": [4]}, {}, "counts threads, not workgroups"),
        ({"global": [0]}, {}, "global"),
        ({"global": [1, 1, 1, 1]}, {}, "global"),
        ({"kernel": "run(); //"}, {}, "kernel"),
        ({"file": "a.cl"}, {}, "either `file`"),
        ({"source": None, "file": "gone.cl"}, {}, "list it in `paths`"),
        ({"args": ["outpt"]}, {}, "did you mean 'output'"),
        ({"args": [128]}, {}, '{"i32": 128}'),
        ({"args": [{"i32": 2**31}]}, {}, "i32 takes a whole number"),
        ({"args": [{"u32": 1.5}]}, {}, "u32 takes a whole number"),
        ({"options": ["-DA -I /usr"]}, {}, "need no option"),
        ({"options": "-DA"}, {}, "options"),
        ({"source": "x" * (5 << 20)}, {}, "4 MiB"),
        ({}, {"layouts": {"input": "nchw"}}, "mk or km"),
        ({}, {"layouts": {"weight": "nk"}}, "did you mean 'weights'"),
        ({}, {"scratch": {"output": 4}}, "choose another name"),
        ({}, {"scratch": {"partial": 5 << 30}}, "4 GiB"),
        ({}, {"prepare": [launch("x", args=["input"])]}, "prepare.0.args"),
        ({}, {"params": {"tile": {"m": 1}}}, "'tile' must be a number"),
        ({}, {"params": {"source": 1}}, "another name"),
        ({}, {"launches": []}, "launches"),
        ({}, {"launches": [launch("x")] * 65}, "64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_program_is_told_the_key_and_the_fix(tmp_path, in_launch, in_program, words):
    with pytest.raises(IllegalProgram) as refusal:
        parsed(tmp_path, launch("x") | in_launch, **in_program)
    assert words in str(refusal.value)


@pytest.mark.parametrize("path", ["../outside.cl", "{outside}", "link.cl"])
@pytest.mark.parametrize("included", [False, True])
def test_nothing_is_read_from_outside_the_tree(tmp_path, path, included):
    (outside := tmp_path / "outside.cl").write_text("int outside;")
    (tree := tmp_path / "tree").mkdir()
    (tree / "link.cl").symlink_to(outside)
    path = path.format(outside=outside)
    with pytest.raises(IllegalProgram, match="not inside the exported tree"):
        parsed(tree, launch(f'#include "{path}"') if included else launch(file=path))


@pytest.mark.parametrize("shape", ["matmul f32 2x m5 n6 k7 act", "add f32 2x2x2"])
def test_an_activation_is_prepared_at_every_use_under_the_same_key(tmp_path, shape):
    (layer,) = load_suite(shape)
    keys = {"prepare": [launch("pack", kernel="pack", args=["weights", "packed"])], "scratch": {"packed": 4}}
    program = parsed(tmp_path, launch("run"), layer=layer, **keys)
    assert program.key == parsed(tmp_path, launch("run"), **keys).key
    for each, untimed, timed in ((MATMUL, ["pack"], ["run"]), (layer, [], ["pack", "run"])):
        for stages in (program.plan(each, GPU), program.outline(each)):
            assert [step.kernel for step in stages.prepare] == untimed
            assert [step.kernel for step in stages.launches] == timed
        assert bool(program.notes(each)) == (not untimed)
