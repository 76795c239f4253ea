"""Each commit's pins, installed by the real pip from wheels that are built here."""

import os
import signal
import socket
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from tilewatch.history import requirements
from tilewatch.history.command import CommandFailure
from tilewatch.history.requirements import distributions, installed
from tilewatch.model.errors import TilewatchError


def wheel(folder, name, version, source="", needs=()):
    folder.mkdir(parents=True, exist_ok=True)
    info, path = f"{name}-{version}.dist-info", folder / f"{name}-{version}-py3-none-any.whl"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = {
        f"{name}.py": source,
        f"{info}/METADATA": "\n".join([*fields, *(f"Requires-Dist: {need}" for need in needs)]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(path, "w") as archive:
        for file, text in files.items():
            archive.writestr(zipfile.ZipInfo(file), text)
    return path


def built_by(folder, first_lines):
    """A source package whose build runs these lines, and then gives a wheel of `made` 1.0."""
    built = wheel(folder, "made", "1.0")
    (folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    (folder / "backend.py").write_text(
        f"{first_lines}\nimport shutil\n"
        f"def build_wheel(into, *_, **__): shutil.copy({built.name!r}, into); return {built.name!r}"
    )
    with zipfile.ZipFile(folder / "made.zip", "w") as archive:
        for name in (built.name, "pyproject.toml", "backend.py"):
            archive.write(folder / name, f"made/{name}")
    return folder / "made.zip"


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    folder = tmp_path / "index"
    for version in ("1.0", "2.0"):
        wheel(folder, "tiles", version, f"VERSION = {version}")
    wheel(folder, "Fast_Norm", "1.0", needs=["tiles"])
    monkeypatch.setenv("TILEWATCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    return folder


@pytest.fixture
def export(tmp_path_factory):
    """Writes a new export, and gives its requirements file."""

    def write(pins, **others):
        folder = tmp_path_factory.mktemp("export")
        for name, text in {"requirements": pins, **others}.items():
            (folder / f"{name}.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return folder / "requirements.txt"

    return write


@pytest.fixture
def installs(monkeypatch):
    """In place of pip. It lists the lines of each installation."""
    calls = []

    def install(lines, interpreter, root, packages, wait):
        calls.append([line.text for line in lines])
        time.sleep(0.01)
        return 0, ""

    monkeypatch.setattr(requirements, "_pip", install)
    return calls


def install(file, interpreter=sys.executable, time_limit=300):
    return installed(file, interpreter, time_limit)


def test_an_interpreter_without_pip_gets_the_pins_and_what_they_need(export, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    python = str(tmp_path / "bare/bin/python")
    folder = install(export("-e .\n-r more.txt", more="fast-norm\n-c caps.txt", caps="tiles<2"), python)
    assert distributions(folder) == {"fast-norm": "1.0", "tiles": "1.0"}
    code = "import tiles; print(tiles.VERSION)"
    assert subprocess.check_output([python, "-c", code], env={"PYTHONPATH": str(folder)}) == b"1.0\n"
    assert not [*(tmp_path / "bare").rglob("tiles*")]


def test_a_file_without_pins_gives_an_empty_folder(export):
    assert distributions(install(export("# none yet\n"))) == {}


@pytest.mark.parametrize(
    "same",
    [
        "b==2\n\n# why\na==1  # and why\n",
        "a==1\r\nb==2\r\n".encode("utf-16"),
        "\ufeffa==1\nb==\\\n2\na==1",
        "# café\na==1\nb==2".encode("latin-1"),
        "a==1\n--requirement=more.txt",
        "a==1\nb==${PINNED}",
        *(f"a==1\nb==2\n{own}" for own in (".", "-e .", "-e .[dev]", "-e file:.#egg=own", "own @ file:.")),
    ],
)
def test_the_same_pins_are_installed_once(export, installs, monkeypatch, same):
    monkeypatch.setenv("PINNED", "2")
    assert install(export(same, more="b==2")) == install(export("a==1\nb==2"))
    assert [{*lines} for lines in installs] == [{"a==1", "b==2"}]


def test_whatever_may_install_something_else_has_its_own_folder(export, installs, tmp_path):
    files = [
        export("a==1"),
        export("a==2"),
        export("a==1 ; python_version < '3'"),
        export("a==1\n--index-url https://example.invalid/simple"),
        export("a==1\n-r more.txt", more="b==1"),
        export("a==1\n-r more.txt", more="b==2"),
        export("a==1\n-c more.txt", more="b==2"),
        export("a @ git+https://example.invalid/a@1#subdirectory=x"),
        export("a @ git+https://example.invalid/a@1#subdirectory=y"),
    ]
    other = tmp_path / "python"
    other.write_text("#!/bin/sh\necho cpython-399")
    other.chmod(0o755)
    assert len({*map(install, files), install(files[0], str(other))}) == len(files) + 1


@pytest.mark.parametrize("pins", ["wheels/own-1.0-py3-none-any.whl", "-f wheels\nown==1.0"])
def test_a_wheel_in_the_repository_counts_by_its_content(export, pins):
    folders = []
    for source in ("old", "new", "new"):
        file = export(pins)
        wheel(file.parent / "wheels", "own", "1.0", source)
        folders.append(install(file))
    assert [(folder / "own.py").read_text() for folder in folders] == ["old", "new", "new"]
    assert folders[1] == folders[2]


def test_paths_start_at_the_export_and_includes_at_the_file(export, installs):
    root = export("a==1").parent
    (root / "libs/own").mkdir(parents=True)
    (root / "pins").mkdir()
    (root / "pins/dev.txt").write_text("-r ../requirements.txt\n-e libs/own\n-e .")
    installed(root / "pins/dev.txt", sys.executable, 300, root)
    assert installs == [["a==1"]]


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ("-e ..", "names .., which is not among this commit's exported files"),
        ("./libs/own", "names ./libs/own, .* Add it to `paths`"),
        ("own @ file:///usr", "names file:///usr, "),
        ("-r base.txt", "there is no base.txt. .* add it to `paths`"),
        ("-r requirements.txt", "requirements.txt includes itself"),
        ("tiles==3", r"cannot install requirements.txt: .* tiles==3 \(from versions: 1.0, 2.0\)\. Correct"),
        ("tiles=1", "Invalid requirement: 'tiles=1'"),
        ("tiles==1\ntiles==2", "conflicting dependencies; The user requested tiles==1; .* tiles==2"),
    ],
)
def test_a_refusal_names_the_cause(export, pins, message):
    with pytest.raises(CommandFailure, match=message):
        install(export(pins))


@pytest.mark.parametrize("is_in_the_file", [False, True])
def test_an_outage_is_no_fault_of_the_commit_unless_it_names_the_index(export, monkeypatch, is_in_the_file):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{refusing.getsockname()[1]}/simple"
        monkeypatch.delenv("PIP_NO_INDEX")
        for name, value in {"PIP_INDEX_URL": address, "PIP_EXTRA_INDEX_URL": "", "PIP_RETRIES": "1"}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with pytest.raises(TilewatchError, match="Connection refused") as raised:
            install(export("tiles==3\n" + f"--index-url {address}" * is_in_the_file))
    assert isinstance(raised.value, CommandFailure) == is_in_the_file


def test_a_missing_interpreter_is_named(export):
    with pytest.raises(CommandFailure, match="cannot run /no/python as Python"):
        install(export("tiles"), "/no/python")


def test_a_failed_build_gives_its_own_error_and_is_tried_again(export, tmp_path):
    compiler = tmp_path / "nvcc"
    file = export(str(built_by(tmp_path / "made", f"open({str(compiler)!r})")))
    with pytest.raises(CommandFailure, match=r"FileNotFoundError: .*nvcc"):
        install(file)
    compiler.touch()
    assert distributions(install(file)) == {"made": "1.0"}


def test_a_package_from_git_has_its_commit(export, tmp_path):
    built_by(tmp_path / "made", "")
    git = ["git", "-C", tmp_path / "made", "-c", "user.name=A", "-c", "user.email=a@example.invalid"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *words], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    folder = install(export(f"-e git+file://{tmp_path}/made@{commit}#egg=made"))
    assert distributions(folder) == {"made": f"1.0 ({commit})"}


def test_threads_share_one_installation(export, installs):
    with ThreadPoolExecutor(6) as threads:
        folders = {*threads.map(install, [export("a==1") for _ in range(6)])}
    assert (len(folders), len(installs)) == (1, 1)


def test_a_timeout_and_a_kill_leave_nothing_that_counts_as_installed(export, tmp_path):
    started = tmp_path / "started"
    hang_once = f"import pathlib, time\nstarted = pathlib.Path({str(started)!r})\n"
    hang_once += "if not started.exists(): started.touch(); time.sleep(600)"
    file = export(f"tiles==1.0\n{built_by(tmp_path / 'made', hang_once)}")
    with pytest.raises(CommandFailure, match=r"timed out after 0\.01 s\. .* build_timeout"):
        install(file, time_limit=0.01)
    code = "import pathlib, sys, tilewatch.history.requirements as r; "
    code += "r.installed(pathlib.Path(sys.argv[1]), sys.executable, 600)"
    with subprocess.Popen([sys.executable, "-c", code, file]) as other:
        while not started.exists() and other.poll() is None:
            time.sleep(0.02)
        other.kill()
    assert [*tmp_path.glob("cache/requirements/*.partial")]
    assert distributions(install(file)) == {"made": "1.0", "tiles": "1.0"}
    assert not [*tmp_path.glob("cache/requirements/*.partial")]


@pytest.fixture
def pinning(lab):
    """A team whose one op imports `tiles`."""
    settings = 'suite = "layers.csv"\nops = "ops.py"\n[python]\nrequirements = "pins/run.txt"'
    lab.write("tilewatch.toml", settings)
    lab.write("layers.csv", "name,op\nones,ones")
    lab.write(
        "ops.py",
        "import numpy as np, tiles, tilewatch\n"
        "def ones(): return tilewatch.Problem(outputs={'y': np.ones(4)}, call=lambda: np.ones(4))",
    )
    wheel(lab.root / "wheels", "own", "1.0")
    lab.write("pins/run.txt", "tiles==1.0\n-e .\nwheels/own-1.0-py3-none-any.whl\n")
    lab.commit()
    return lab


def test_a_new_pin_is_a_change_and_a_comment_is_none(pinning):
    pinning.replace("Say why", "pins/run.txt", "tiles==1.0", "tiles==1.0  # 2.0 is slower")
    assert pinning.spawn("diff", "HEAD^!", "--json").json["changes"] == []
    pinning.replace("Upgrade", "pins/run.txt", "tiles==1.0", "tiles==2.0")
    assert "tiles 1.0 → 2.0" in pinning.spawn("diff", "HEAD^!").out


def test_a_misspelt_file_does_not_pass_the_gate(pinning):
    pinning.replace("Slip", "tilewatch.toml", "run.txt", "ran.txt")
    result = pinning.spawn("compare", "HEAD^!")
    assert (result.status, "there is no file pins/ran.txt" in result.err) == (2, True)


def test_ctrl_c_ends_an_installation(pinning, tmp_path):
    started = tmp_path / "started"
    hanging = built_by(tmp_path / "made", f"import time; open({str(started)!r}, 'w'); time.sleep(600)")
    pinning.replace("Hang", "pins/run.txt", "tiles==1.0", f"tiles==1.0\n{hanging}")
    pinning.replace("Mend", "pins/run.txt", f"\n{hanging}", "")
    command = [sys.executable, "-m", "tilewatch", "diff", "HEAD~2", "HEAD^"]
    with subprocess.Popen(command, cwd=pinning.root) as diff:
        while not started.exists() and diff.poll() is None:
            time.sleep(0.02)
        diff.send_signal(signal.SIGINT)
        try:
            assert diff.wait(120) in (130, -signal.SIGINT)
        finally:
            diff.kill()
