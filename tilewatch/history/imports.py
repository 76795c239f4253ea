"""Makes a Python command import each commit's own code, never the working tree's or an installed copy."""

import os
import sys
from collections.abc import Iterable, Set
from pathlib import Path

from tilewatch.model.secrecy import child_environment

_MISSING = "this commit has no module {!r} in its `paths`, and a copy elsewhere may not answer for it"


class ImportGuard:
    """`paths` are the tracked paths of the working tree at `root`, and `files` all the files of that tree.

    The folders that come `first` in an export are searched right after its root.
    """

    def __init__(
        self, root: Path, paths: Iterable[str], files: Iterable[str] = (), first: Iterable[str] = ()
    ) -> None:
        self._root = root.resolve()
        tracked, modules = [*map(Path, paths)], [Path(file) for file in files if file.endswith(".py")]
        self._given = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
        # An editable install, like PYTHONPATH, puts a folder of the working tree on the search path.
        searched = {*map(self._inside, [*self._given, *filter(os.path.isabs, sys.path)])}
        packages = {module.parent for module in modules if module.name == "__init__.py"}
        # Left out of `paths`, these would be the same at every commit.
        importable = {package for package in packages if package.parent in {*searched, Path(), Path("src")}}
        importable |= {module for module in modules if module.parent in searched}

        searched |= {*tracked, *(path.parent for path in tracked if path.suffix == ".py")}
        exported = [module for module in modules if any(map(module.is_relative_to, tracked))]
        tops = {_top_package(module.parent, packages) or module for module in exported}
        tops = {top for top in tops if not top.suffix or top.parent in searched}
        hiding_python = {top.parent for top in tops if top.stem in sys.stdlib_module_names}
        tops = {top for top in tops if top.parent not in hiding_python}
        # Folders of the export, in the order of the search.
        self._homes = [
            Path(),
            *map(Path, first),
            *filter(None, map(self._inside, self._given)),
            *sorted(top.parent for top in tops),
        ]
        # tilewatch installs a package of this name, so it is guarded even where the working tree has none.
        usual = any(path == Path() or "heuristics" in path.parts for path in tracked)
        self._names = {top.stem for top in tops | importable} | ({"heuristics"} if usual else set())
        self._names -= {*sys.stdlib_module_names, "__main__", "tilewatch"}

    def _inside(self, entry: str) -> Path | None:
        """A relative entry means the command's own folder, which is the export."""
        path = (self._root / entry).resolve()
        return path.relative_to(self._root) if path.is_relative_to(self._root) else None

    def environment(self, tree: Path, libraries: Iterable[Path] = ()) -> dict[str, str]:
        """For a command in the exported `tree`. After the export, stubs beside it hide other copies."""
        stubs = tree.with_name("stubs")
        if not stubs.exists():
            stubs.mkdir()
            for name in self._names:
                # A folder without its __init__.py would lose to any other copy, and to a stub that raises.
                folders = [str(folder) for home in self._homes if (folder := tree / home / name).is_dir()]
                missing = f"raise ModuleNotFoundError({_MISSING.format(name)!r})"
                (stubs / name).mkdir()
                (stubs / name / "__init__.py").write_text(
                    f"__path__ = {folders!a}" if folders else missing, "utf-8"
                )
        search_path = dict.fromkeys([*(tree / home for home in self._homes), stubs, *libraries, *self._given])
        return child_environment("PYTHONSAFEPATH") | {"PYTHONPATH": os.pathsep.join(map(str, search_path))}


def _top_package(folder: Path, packages: Set[Path]) -> Path | None:
    top = None
    while folder.name and folder in packages:
        top, folder = folder, folder.parent
    return top
