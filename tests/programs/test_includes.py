"""Includes mean what they do to a C preprocessor, whether a driver reads the files or is sent one text."""

import random
import shutil
import subprocess

import numpy as np
import pyopencl as cl
import pytest

from tests.programs.team import MATMUL, launch, parsed
from tilewatch.device.child import Failure, Refused
from tilewatch.device.opencl import driver as driver_module
from tilewatch.device.opencl.driver import build_program
from tilewatch.device.opencl.includes import BuildError, built_in_folder, built_on_request
from tilewatch.device.opencl.launching import built
from tilewatch.model.errors import IllegalProgram
from tilewatch.programs.launches import OpenCLProgram
from tilewatch.programs.tree import TreeFiles

KERNEL = "kernel void run(global int *out) { *out = VALUE; }\n"
TUNED = '#if __has_include("tuned.h")\n#include "tuned.h"\n#else\n#define VALUE 1\n#endif\n'
QUOTING = "#define QUOTE(x) #x\n#define NAME(x) QUOTE(x)\n#define JOIN(a, b) a##b\n"
TILES = {"cl/tile_32.h": "#define VALUE 32", "cl/tile_64.h": "#define VALUE 64"}


def guarded(count, size=0):
    """Each header includes all before it."""
    return {
        f"cl/{n}.h": f"#ifndef H{n}\n#define H{n}\n"
        + "".join(f'#include "{earlier}.h"\n' for earlier in range(n))
        + f"enum {{ h{n} = {n} }};\n/* {'-' * size} */\n#endif\n"
        for n in range(count)
    }


# The start of cl/run.cl, the other files, the options and the value.
CASES = {
    "has_include": (TUNED, {"cl/tuned.h": "#define VALUE 2"}, [], 2),
    "has_no_include": (TUNED, {}, [], 1),
    "only_asked_about": (
        "#ifndef __has_include\n#define __has_include(x) 0\n#endif\n"
        "enum { VALUE =\n#if __has_include(<on>)\n+2\n#endif\n+1 };\n",
        {"on": ""},
        [],
        3,
    ),
    "itself": (
        '#ifndef AGAIN\n#define AGAIN\n#include "run.cl"\n#else\n#define VALUE 3\n#define run other\n#endif\n'
        "#ifdef DONE\n#undef run\n#endif\n#define DONE\n",
        {},
        [],
        3,
    ),
    "macro": ('#define HEADER "tile_64.h"\n#include HEADER\n', TILES, [], 64),
    "macro_from_an_option": (
        f"{QUOTING}#define TILE(n) NAME(JOIN(tile_, n).h)\n#include TILE(N)\n",
        TILES,
        ["-DN=32"],
        32,
    ),
    "by_the_device_s_macros": (
        '#ifdef __OPENCL_VERSION__\n#include "tile_32.h"\n'
        '#else\n#include <stdio.h>\n#include "gone.h"\n#endif\n',
        TILES,
        [],
        32,
    ),
    "beside_before_root": (
        '#define two 2\n#include "a/one.h"\n#include <two.h>\n#define VALUE (ONE + TWO)\n',
        {
            "cl/a/one.h": '# /* the */ include \\\n  "../two.h"\n#undef TWO\n#include "three.h"',
            "cl/two.h": "#define TWO 100",
            "two.h": "#define TWO 20",
            "three.h": "#define ONE 1",
            "cl/three.h": "#define ONE 100",
        },
        [],
        21,
    ),
    "once": (
        '#if 0\n#include "a b.h"\n#endif\n#include "a b.h"\n#include "../cl/a b.h"\n',
        {"cl/a b.h": "#pragma once\nenum { VALUE = 5 };"},
        ["-Werror"],
        5,
    ),
}

LONG = {"cl/long.h": "\n" * 300, "cl/bad.h": "\nundeclared;"}
# The start of cl/run.cl, and words of its error.
FAULTS = [
    ('#ifdef NEVER\n#include "long.h"\n#endif\nunknown;\n', "cl/run.cl:4:"),
    ('#include \\\n"long.h"\nunknown;\n', "cl/run.cl:3:"),
    ('#line 40 "mine.cl"\n#include "long.h"\nunknown;\n', "mine.cl:41:"),
    ('#include "bad.h"\n', "cl/bad.h:2:"),
    ('#include "gone.h"\n', "'gone.h' file not found"),
    ("#include UNDEFINED\n", 'expected "FILENAME"'),
]


def program_of(folder, start, files, options=()):
    reply = launch(file="cl/run.cl", options=[*options], args=["output"])
    return parsed(folder, reply, files={"cl/run.cl": start + KERNEL, **files})


def value_on(driver, program):
    plan = program.plan(MATMUL, driver.device)
    (compiled,) = built(driver, plan, plan.launches).values()
    out = driver.upload(np.zeros(1, np.int32))
    compiled.run(driver.queue, (1,), None, out)
    return driver.download(out).view(np.int32)[0]


@pytest.fixture(params=[built_in_folder, built_on_request], ids=["in a folder", "on request"])
def either_way(request, driver, monkeypatch):
    monkeypatch.setattr(driver_module, "built_in_folder", request.param)
    driver._build.cache_clear()
    return driver


@pytest.mark.parametrize(("start", "files", "options", "value"), CASES.values(), ids=CASES)
def test_the_compiler_decides_what_is_included(either_way, tmp_path, start, files, options, value):
    program = program_of(tmp_path, start, files, options)
    shutil.rmtree(tmp_path / "cl")
    assert value_on(either_way, program) == value


@pytest.mark.parametrize(("start", "words"), FAULTS)
def test_an_error_has_its_own_file_and_line(either_way, tmp_path, start, words):
    with pytest.raises(Failure) as fault:
        value_on(either_way, program_of(tmp_path, start, LONG))
    assert words in str(fault.value) and "./" not in str(fault.value)


@pytest.mark.parametrize("start", ["\n\nunknown;\n", '#include "long.h"\n\nunknown;\n'])
def test_an_error_is_placed_where_a_compiler_ignores_line_marks(driver, tmp_path, monkeypatch, start):
    def as_on_nvidia(context, source, options):
        try:
            return build_program(context, source, options)
        except cl.Error as error:
            if "file not found" in str(error):
                raise
        log = f"<kernel>:{source.splitlines().index('unknown;') + 1}:1: error: unknown"
        raise cl.RuntimeError(cl._cl._ErrorRecord(msg=log, code=-11, routine="clBuildProgram"))

    monkeypatch.setattr(driver_module, "build_program", as_on_nvidia)
    monkeypatch.setattr(driver_module, "built_in_folder", built_on_request)
    with pytest.raises(Failure, match=r"cl/run\.cl:3:1: error"):
        value_on(driver, program_of(tmp_path, start, LONG))


def test_a_header_in_the_current_folder_is_not_the_commit_s(either_way, tmp_path, monkeypatch):
    (tmp_path / "tuned.h").write_text("#define VALUE 9")
    monkeypatch.chdir(tmp_path)
    assert value_on(either_way, program_of(tmp_path / "export", TUNED, {})) == 1


def test_a_temporary_folder_that_cannot_be_written_is_no_fault_of_the_program(tmp_path, monkeypatch):
    build = build_in(program_of(tmp_path, TUNED, {}))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "cl/run.cl"))
    with pytest.raises(Refused, match="temporary folder"):
        built_in_folder(build, None)


def test_guarded_headers_count_once(driver, tmp_path):
    start = "".join(f'#include "{n}.h"\n' for n in range(10)) + "#define VALUE h9\n"
    assert value_on(driver, program_of(tmp_path, start, guarded(10, 51_000))) == 9


@pytest.mark.parametrize(
    "files", [{f"cl/{n}.h": " " * 2**20 for n in range(4)}, {f"cl/{n}.h": "" for n in range(1000)}]
)
def test_too_much_is_refused(tmp_path, files):
    with pytest.raises(IllegalProgram, match="4 MiB in 1,000 files"):
        program_of(tmp_path, "".join(f"#include <{name}>\n" for name in files), files)


def test_a_macro_cannot_name_a_file_outside_the_tree(tmp_path):
    with pytest.raises(IllegalProgram, match="not inside the exported tree"):
        program_of(tmp_path, f'#define HEADER "{tmp_path}/a.h"\n#include HEADER\n', {})


@pytest.mark.parametrize(
    "start", ['#define H "tile_32.h"\n#if __has_include(H)\n', '#include "has.h"\n#if HAS\n']
)
def test_what_cannot_be_sent_as_one_text_is_beyond_that_device(driver, tmp_path, start):
    files = {**TILES, "has.h": '#define HAS __has_include("tile_32.h")'}
    program = program_of(tmp_path, f"{start}#define VALUE 7\n#endif\n", files)
    assert value_on(driver, program) == 7
    with pytest.raises(Refused, match="through pocld"):
        built_on_request(build_in(program), driver._compile)


@pytest.mark.parametrize(
    ("case", "edit", "is_change"),
    [
        ("has_no_include", {"cl/tuned.h": "#define VALUE 1"}, True),
        ("has_include", {"cl/tuned.h": "#define VALUE 2 // two"}, False),
        ("macro", {"cl/tile_64.h": "#define VALUE 65"}, True),
        ("macro", {"cl/tile_32.h": "#define VALUE 33", "choose.py": ""}, False),
        ("macro_from_an_option", {"cl/tile_32.h": "#define VALUE 33"}, True),
        ("macro_from_an_option", {"cl/tile_32.h": "/* 32 */ #define VALUE 32", "cl/tile_64.h": ""}, False),
        ("beside_before_root", {"cl/a/three.h": "#define ONE 2"}, True),
        ("beside_before_root", {"cl/three.h": ""}, False),
    ],
)
def test_only_code_within_reach_is_a_change(tmp_path, case, edit, is_change):
    start, files, options, _ = CASES[case]
    before, after = (program_of(tmp_path, start, each, options) for each in (files, files | edit))
    assert (before.key != after.key) == is_change


def test_a_moved_header_is_no_change_but_two_that_swap_are(tmp_path):
    def key(first, second, files):
        return program_of(tmp_path, f'#include "{first}"\n#include "{second}"\n', files).key

    before = key("a.h", "b.h", {"a.h": "1", "b.h": "2"})
    assert before == key("a.h", "new/c.h", {"new/c.h": "2"}) != key("b.h", "a.h", {})


def test_the_files_that_were_seen_answer_once_the_export_is_gone(tmp_path):
    program = program_of(tmp_path, *CASES["macro_from_an_option"][:3])
    files, reply = TreeFiles(tmp_path.resolve()), program.definition
    OpenCLProgram.parse(reply, MATMUL, files)
    assert OpenCLProgram.parse(reply, MATMUL, TreeFiles(None, files.seen)).id == program.id


def build_in(program):
    return program.outline(MATMUL).launches[0].build


def random_tree(rng):
    """Each directive includes at most once, which ends any cycle."""
    paths = ["cl/run.cl", "cl/a.h", "cl/b.h", "a.h", "c.h", "cl/sub/b.h"]
    names = ['"a.h"', '"b.h"', '"c.h"', "<a.h>", '"sub/b.h"', '"cl/run.cl"', "<cl/b.h>", '"gone.h"']

    def statement():
        name, flag = rng.choice(names), rng.choice("XYZ")
        include = rng.choice([f"#include {name}", f"#undef H\n#define H {name}\n#include H"])
        once_per_site = f"SITE_{rng.getrandbits(30)}"
        return rng.choice(
            [
                f"#define {flag}",
                f"#ifdef {flag}\nset __LINE__\n#endif",
                *[
                    f"#if !defined({once_per_site}) && !defined({flag}) && __has_include({name})\n"
                    f"#define {once_per_site}\n{include}\n#else\nskipped __LINE__\n#endif"
                ]
                * 4,
            ]
        )

    return {
        path: rng.choice(["", "#pragma once\n"]) * (path != paths[0])
        + "".join(f"{statement()}\nfile{paths.index(path)} __LINE__\n" for _ in range(3))
        for path in paths
    }


def preprocessed(source, options):
    done = subprocess.run(
        ["clang", "-E", "-P", "-w", "-x", "c", *options, "-"], input=source, capture_output=True, text=True
    )
    if done.returncode:
        raise BuildError(done.stderr)
    return done.stdout.split()


@pytest.mark.skipif(not shutil.which("clang"), reason="clang is not installed")
@pytest.mark.parametrize("seed", range(8))
def test_both_ways_agree_with_clang_on_the_whole_tree(tmp_path, monkeypatch, seed):
    build = build_in(parsed(tmp_path, launch(file="cl/run.cl"), files=random_tree(random.Random(seed))))
    sent = built_on_request(build, preprocessed)
    in_folder = built_in_folder(build, preprocessed)
    monkeypatch.chdir(tmp_path)
    assert sent == in_folder == preprocessed('#include "cl/run.cl"', ["-I."])
