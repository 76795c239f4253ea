"""`doctor --install-pocl`, against a channel on this machine whose PoCL is a stand-in."""

import functools
import hashlib
import http.server
import io
import json
import os
import signal
import socket
import subprocess
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace

import pytest
from filelock import FileLock, Timeout

from tilewatch.device.opencl.pocl_install import install_pocl, installed_pocl, linker_folder, pocl_folder
from tilewatch.model.errors import TilewatchError
from tilewatch.model.progress import Progress

PLACEHOLDER = "/opt/built/here"


def package(folder, name, files):
    entry = {"name": name, "version": "9.9", "build": "0", "build_number": 0, "subdir": "noarch"}
    paths = [
        {"_path": path, "path_type": "hardlink", "file_mode": "text", "prefix_placeholder": PLACEHOLDER}
        for path in files
    ]
    info = {"info/index.json": entry, "info/paths.json": {"paths_version": 1, "paths": paths}}
    archive = folder / f"{name}-9.9-0.tar.bz2"
    with tarfile.open(archive, "w:bz2") as tar:
        for path, text in (files | {path: json.dumps(value) for path, value in info.items()}).items():
            member = tarfile.TarInfo(path)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    content = archive.read_bytes()
    return archive.name, entry | {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}


@pytest.fixture
def channel(tmp_path, monkeypatch):
    folder = tmp_path / "channel/noarch"
    folder.mkdir(parents=True)
    packages = [
        package(folder, "pocl-cpu", {"lib/libpocl.so.2": f"{PLACEHOLDER}/share"}),
        package(folder, "pocl-remote", {"lib/remote": ""}),
        *(package(folder, f"ld_impl_linux-{cpu}", {"bin/conda-ld": "linker"}) for cpu in ("64", "aarch64")),
    ]
    (folder / "repodata.json").write_text(json.dumps({"packages": dict(packages)}))
    state = SimpleNamespace(requests=[], downloading=threading.Event(), flowing=threading.Event())
    state.flowing.set()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if "pocl-remote" in self.path:
                state.downloading.set()
                state.flowing.wait()
            super().do_GET()

        def log_message(self, *_):
            state.requests.append(self.path)

    handler = functools.partial(Handler, directory=folder.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("TILEWATCH_CONDA_CHANNEL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "my data"))
        yield state
        state.flowing.set()
        server.shutdown()


class Notes(Progress, list):
    note = list.append


def test_it_says_what_goes_where_and_a_second_call_changes_nothing(channel, tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda program: f"/bin/{program}")
    install_pocl(notes := Notes())
    folder = tmp_path / "my data/tilewatch/pocl"
    assert "pocl-cpu 9.9 (2 packages" in notes[1] and notes[1].endswith(f"into {folder}")
    assert installed_pocl().read_text() == f"{folder}/share"
    assert {path.name for path in folder.parent.iterdir()} <= {"pocl", "pocl.lock"}

    before = len(channel.requests), installed_pocl().stat().st_ctime_ns
    install_pocl(notes)
    assert "already" in notes[-1] and (len(channel.requests), installed_pocl().stat().st_ctime_ns) == before


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_call_installs_nothing(channel, tmp_path, ending):
    channel.flowing.clear()
    command = [sys.executable, "-m", "tilewatch", "doctor", "--install-pocl"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        assert channel.downloading.wait(120)
        process.send_signal(ending)
    assert not pocl_folder().exists()
    assert ending == signal.SIGKILL or not pocl_folder().with_suffix(".partial").exists()
    channel.flowing.set()
    install_pocl(Progress())
    assert installed_pocl() and not pocl_folder().with_suffix(".partial").exists()


def test_the_next_call_waits_for_the_downloader_of_a_killed_one(channel, tmp_path):
    channel.flowing.clear()
    command = [sys.executable, "-m", "tilewatch", "doctor", "--install-pocl"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        assert channel.downloading.wait(120)
        try:
            with pytest.raises(Timeout):
                FileLock(pocl_folder().with_suffix(".partial") / "lock").acquire(blocking=False)
        finally:
            process.kill()
    channel.flowing.set()
    # As the downloader does for as long as it lives.
    with ThreadPoolExecutor() as threads, FileLock(pocl_folder().with_suffix(".partial") / "lock"):
        installing = threads.submit(install_pocl, notes := Notes())
        assert not wait([installing], 0.5).done and not notes
    assert installed_pocl()


def test_a_machine_without_a_linker_gets_one(channel, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    install_pocl(Progress())
    assert (linker_folder() / "ld").read_text() == "linker"


def test_without_a_network_it_names_the_cause_and_the_system_package(channel, monkeypatch):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("TILEWATCH_CONDA_CHANNEL", f"http://127.0.0.1:{unheard.getsockname()[1]}")
        with pytest.raises(TilewatchError, match=r"Connection refused.*pocl-opencl-icd"):
            install_pocl(Progress())
    assert not pocl_folder().exists()


@pytest.mark.parametrize(("selector", "installs"), [("cpu", False), ("gpu", True)])
def test_if_needed_downloads_only_without_a_working_device(channel, lab, fake, selector, installs):
    lab("doctor", "--install-pocl", "--if-needed", "--device", selector)
    assert (bool(channel.requests), bool(installed_pocl())) == (installs, installs)


def test_the_installed_driver_is_offered_to_the_loader_beside_the_users_own(channel, monkeypatch):
    install_pocl(Progress())
    monkeypatch.setenv("OCL_ICD_FILENAMES", "libmine.so")
    monkeypatch.setattr("pyopencl.get_platforms", list)
    from tilewatch.device.opencl.platforms import Platforms

    Platforms(), Platforms()
    assert os.environ["OCL_ICD_FILENAMES"] == f"libmine.so:{installed_pocl()}"
