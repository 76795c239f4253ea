"""A worker's `Clone` and `Supplies`: it fetches each thing from the command when it first needs it."""

import pickle
from collections.abc import Mapping, Sequence
from functools import cached_property
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import mkdtemp
from threading import Lock
from typing import Any

from tilewatch.cluster.parcels import pickled, unpack
from tilewatch.device.python.ops_source import OpsSource
from tilewatch.history.clone import Files
from tilewatch.history.versions import Version
from tilewatch.model.hardware import DeviceInfo
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.op_layer import OpLayer


class Line:
    """Calls the methods of `Home`."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._turn = connection, Lock()

    def __call__(self, name: str, *arguments: object) -> Any:
        with self._turn:
            self._connection.send_bytes(pickled((name, arguments)))
            reply = pickle.loads(self._connection.recv_bytes())
        if isinstance(reply, Exception):
            raise reply
        return reply


class FromHome:
    """What it fetches is kept in `scratch`."""

    def __init__(self, home: Line, root: Path, tracked: Sequence[str], scratch: Path) -> None:
        self._home, self.root, self._tracked, self._scratch = home, root, tracked, scratch
        self._versions: dict[str, Version] = {}  # by content
        self._problems: dict[str, Path] = {}  # by the digest of their values

    @cached_property
    def working_names(self) -> list[str]:
        return list(self._home("of_clone", "working_names"))

    @cached_property
    def adapter(self) -> Files:
        return dict(self._home("of_clone", "adapter"))

    def versions_of(self, commit: str) -> list[Version]:
        return list(self._home("of_clone", "versions_of", commit))

    def version_of(self, commit: str, content: str | None = None) -> Version:
        version = self._versions.get(content or "") or self._home("of_clone", "version_of", commit, content)
        return self._versions.setdefault(content, version) if content else version

    def export(self, commit: str, paths: Sequence[str], folder: Path, whole: Sequence[str] = ()) -> None:
        unpack(self._home("export", commit, tuple(paths), tuple(whole)), folder)

    def words_in(self, paths: Sequence[str], words: Sequence[str]) -> set[str]:
        return set(self._home("of_clone", "words_in", paths, words))

    def last_edits(self, tip: str, paths: Sequence[str], most: int) -> list[str]:
        return list(self._home("of_clone", "last_edits", tip, paths, most))

    def saved(self, layer: Layer) -> Path:
        """Its arrays are sent, not made again: another machine's NumPy may round otherwise."""
        if not isinstance(layer, OpLayer) or not layer.made or layer.is_call:
            return self._scratch
        if layer.made.values not in self._problems:
            self._problems[layer.made.values] = self._fetched("problem", layer)
        return self._problems[layer.made.values]

    def arrays_of(self, row: Mapping[str, Any]) -> tuple[Layer, Path]:
        layer = self._home("layer_of", row)
        return layer, self.saved(layer)

    def ops_source(self, root: Path, file: str) -> OpsSource:
        return OpsSource(self._fetched("ops_files", root, file), file, self._tracked)

    def devices_on_record(self) -> Sequence[DeviceInfo]:
        return list(self._home("devices_on_record"))

    def _fetched(self, name: str, *arguments: object) -> Path:
        unpack(self._home(name, *arguments), folder := Path(mkdtemp(dir=self._scratch)))
        return folder
