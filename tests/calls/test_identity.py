"""What counts as a change of a call on the CPU. `diff` lists exactly what would be timed."""

import pytest

from tests.calls.team import FORKING_OPS, OPS, QUICK, SUMS, CallLab, cases, modules
from tests.tools import need
from tilewatch.device.python.code import code_of

RIGHT = "return x.sum(1)"
# By layer: how it uses a file, and that file.
USES = {
    "imported": ("from kern import helper", "src/kern/helper.py"),
    "by_path": (
        "import importlib.util as u; s = u.spec_from_file_location('p', 'src/plugin.py'); "
        "s.loader.exec_module(u.module_from_spec(s))",
        "src/plugin.py",
    ),
    "read": (
        "open(os.path.join(os.path.dirname(__file__), 'tiles' + '.json')).close()",
        "src/kern/tiles.json",
    ),
    "natively": ("import ctypes; ctypes.CDLL(None).open(b'src/model.bin', 0)", "src/model.bin"),
    "linked": ("open('src/li' + 'nk').close()", "src/target.txt"),
}
FAILING_IMPORT = """
    try:
        from kern import optional
    except ImportError:
        pass
    def sums(x): return x.sum(1)
"""
DOCSTRING_AS_SOURCE = '''
    def kernel():
        """x.sum(1)"""
    def sums(x): return eval(kernel.__doc__)
'''


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    """Its last commit edits every file that a layer uses, and only the comments of `plain`."""
    bodies = {name: f"{use}; {RIGHT}" for name, (use, _) in USES.items()}
    bodies |= {"failed": FAILING_IMPORT, "docstring": DOCSTRING_AS_SOURCE, "plain": RIGHT}
    files = cases(bodies, FORKING_OPS) | {file: "1" for _, file in USES.values()}
    lab = CallLab(tmp_path_factory.mktemp("zoo") / "repo", files, QUICK)
    (lab.root / "src/link").symlink_to("target.txt")
    lab.change("Prepare", {"src/kern/optional.py": "import missing"})
    edits = modules(
        {
            "docstring": DOCSTRING_AS_SOURCE.replace("(1)", "(-1)"),
            "plain": '# Sums.\ndef sums( x ):\n    """Of rows."""\n    return (x.sum(1))',
            "unloaded": RIGHT,
        }
    )
    edits |= {"src/kern/optional.py": "import absent", "src/notes.txt": "Unread"}
    lab.change("Edit", edits | {file: "2" for _, file in USES.values()})
    return lab


@pytest.fixture(scope="module")
def changes(zoo):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # a second import then opens no source
        return zoo.changes("HEAD^!")


@pytest.mark.parametrize(
    ("layer", "file"),
    [
        *((layer, file) for layer, (_, file) in USES.items()),
        ("failed", "src/kern/optional.py"),
        ("docstring", "src/kern/docstring.py"),
    ],
)
def test_a_layer_changes_with_the_file_that_it_uses_and_with_no_other(changes, layer, file):
    diff = changes[layer]["source_diff"].splitlines()
    assert [line for line in diff if line.startswith("+++") and line != "+++ src/link"] == [f"+++ {file}"]


def test_comments_docstrings_layout_and_unused_files_change_nothing(changes):
    assert "plain" not in changes


@pytest.mark.parametrize("source", [b"1 + " * 600 + b"%d", b"syntax of the future %d", b"\xff%d"])
def test_source_that_cannot_be_normalised_counts_as_it_is(source):
    assert code_of(source % 1).digest != code_of(source % 2).digest


def test_a_layer_is_the_same_alone_as_among_others(zoo, changes):
    assert zoo.changes("HEAD^!", "--layer=natively") == {"natively": changes["natively"]}


def test_another_process_may_read_any_file_but_prose(new_lab):
    spawn = "import multiprocessing as m; p = m.get_context('spawn').Process(target=int); p.start(); p.join()"
    pool = "import concurrent.futures as f; f.ThreadPoolExecutor().submit(os.system, 'true').result()"
    bodies = {
        "shell": f"os.system('true'); {RIGHT}",
        "spawn": f"{spawn}; {RIGHT}",
        "pool": f"{pool}; {RIGHT}",
    }
    lab = new_lab(cases(bodies | {"plain": RIGHT}, FORKING_OPS))
    lab.change("Edit", {"src/any.txt": "1", "src/README.md": "Prose"})
    changes = lab.changes("HEAD^!")
    assert {*changes} == {*bodies}
    assert "any.txt" in changes["shell"]["source_diff"] and "README" not in changes["shell"]["source_diff"]


def test_a_file_that_a_row_names_and_the_headers_of_a_named_source_count(new_lab):
    ops = FORKING_OPS.replace("width: int", "width: int, model: str")
    layers = "name,op,rows,width,model\n" + "".join(
        f"{x},row_sums,8,16,src/{x}\n" for x in ("a.bin", "b.cl", "c.bin")
    )
    lab = new_lab(
        {"ops.py": ops, "layers.csv": layers} | {f"src/{x}": "1" for x in ("a.bin", "b.cl", "c.bin")}
    )
    lab.change("Edit", {"src/a.bin": "2", "src/tiles.h": "2"})
    changes = lab.changes("HEAD^!")
    assert {*changes} == {"a.bin", "b.cl"} and "tiles.h" in changes["b.cl"]["source_diff"]


def test_an_extension_counts_by_its_sources_although_no_two_builds_are_equal(new_lab):
    need("cc")
    files = {
        "src/one.h": "#define ONE 1\n",
        "src/one.c": '#include "one.h"\nint built_by = PROCESS;\nint one(void) { return ONE; }\n',
        "src/kern/sums.py": "import ctypes\ndef sums(x): return x.sum(1) * ctypes.CDLL('./built').one()",
    }
    lab = new_lab(files, build=["sh", "-c", "cc -shared -fPIC -DPROCESS=$$ src/one.c -o built"])
    lab.change("Explain", {"src/README.md": "Prose", "src/kern/__init__.py": "# A comment"})
    assert lab.changes("HEAD^!") == {}
    lab.change("Double", {"src/one.h": "#define ONE 2\n"})
    result = lab("compare", "HEAD^!", "--json")
    assert (result.status, result.rows("verdict")) == (1, [("broken",)])
    assert "+#define ONE 2" in result.findings[0]["source_diff"]


EDITED = SUMS.replace("(1)", "(-1)")


@pytest.mark.parametrize(
    ("module", "paths"),
    [
        ("kern/sums.py", None),
        ("src/kern/sums.py", None),
        ("python/kern/sums.py", ["python/kern"]),
        ("src/acme/kern/sums.py", ["src"]),
    ],
)
def test_the_package_is_found_in_each_usual_layout(new_lab, module, paths):
    files = {"src/kern/__init__.py": None, "src/kern/sums.py": None, "ops.py": OPS}
    files |= {module: SUMS, module.replace("sums", "__init__"): ""}
    if "acme" in module:  # a namespace package
        files["ops.py"] = OPS.replace("from kern", "from acme.kern")
    lab = new_lab(files, paths=paths)
    lab.put({module: EDITED})
    assert lab.changes("HEAD")["sums"]["source_diff"].startswith(f"--- {module}")


def test_a_module_beside_an_ops_file_in_a_folder_is_each_commit_s_own_by_default(new_lab):
    lab = new_lab({"bench/ops.py": OPS.replace("kern.sums", "beside"), "bench/beside.py": SUMS}, paths=None)
    lab.replace("Move the ops", "tilewatch.toml", '"ops.py"', '"bench/ops.py"')
    lab.put({"bench/beside.py": EDITED})
    assert lab.changes("HEAD")["sums"]["source_diff"].startswith("--- bench/beside.py")
