"""Imports the right copy of an own kernel: the environment's, or else the one in the bundle.

It also separates the imports of own kernels, whose folders may contain modules with the same name.
"""

import importlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from farm.model.protocol.messages import Start
from farm.model.run.bundle import digest_of, sources_in
from farm.model.run.packages import normalized_name

__all__ = ["KernelCode"]

_inactive_modules: dict[tuple[Path, ...], dict[str, ModuleType]] = {}
_active: list[Path] = []


class KernelCode:
    """Where the modules of one own kernel come from."""

    def __init__(self, name: str, start: Start) -> None:
        self._name, self._start, self._bundle = name, start, Path(str(start.bundle_folder))
        self.source = sources_in(self._bundle)[name]
        self._top = self.source.module.partition(".")[0]
        self._preferred = [Path(os.path.abspath(each)) for each in start.import_paths]  # noqa: PTH100 (as on sys.path)
        self._folders: list[Path] = []
        """The kernel's own folders, which are on the path only while it is in use."""

    def import_module(self) -> ModuleType:
        """Import the kernel's module. Raises ImportError if that would be the wrong copy."""
        if self.source.folder and not self._is_installed_in_environment():
            self._folders = [*self._folder_in_commit(), self._bundle / self.source.folder]
        self.activate()
        self._check_against_commit()
        module = importlib.import_module(self.source.module)
        if self._folders and not self.is_users_file(module.__file__ or ""):
            raise ImportError(
                f"another module is already named {self.source.module}; rename the file"
            )
        return module

    def activate(self) -> None:
        """Make imports find this kernel's modules, and hide those of every other own kernel."""
        if _active == self._folders:
            return
        _deactivate()
        _active[:] = self._folders
        # The environment's folders, and those that their .pth files name, stay ahead.
        ahead = [at for at, each in enumerate(sys.path, 1) if _is_under(each, self._preferred)]
        position = max(ahead, default=0)
        sys.path[position:position] = map(str, self._folders)
        sys.modules.update(_inactive_modules.pop(tuple(self._folders), {}))

    def is_users_file(self, file: str) -> bool:
        return _is_under(file, [self._bundle, *self._folders, *self._preferred])

    def digest(self, module: ModuleType) -> str:
        """Return a hash of the files of the copy that was imported."""
        if _is_under(module.__file__ or "", [self._bundle]):
            return self.source.digest
        package = sys.modules[self._top]
        roots = map(Path, getattr(package, "__path__", None) or [str(package.__file__)])
        files = {
            str(path.relative_to(root.parent)): path
            for root in roots
            for path in (root.rglob("*") if root.is_dir() else [root])
            if path.is_file() and "__pycache__" not in path.parts
        }
        return digest_of(files)

    def _is_installed_in_environment(self) -> bool:
        """Return whether the environment has its own copy of a kernel's installed package.

        A copy that merely happens to be installed on the node does not count. It may be stale.
        """
        environment = self._start.environment
        if self.source.folder != "packages":
            return False
        if environment.has_own_python:
            own_path = [each for each in sys.path if not _is_under(each, [self._bundle])]
            return PathFinder.find_spec(self._top, own_path) is not None
        return any(package.name == normalized_name(self._top) for package in environment.packages)

    def _folder_in_commit(self) -> list[Path]:
        """Return the import folder of a kernel's file in the environment's commit, if it has it."""
        file = self._name.rpartition(":")[0]
        if not (self._start.checkout and file.endswith(".py")):
            return []
        # The path is relative to the job, whose place in the repository is not known. So one of the
        # two paths must end with the other.
        written = [part for part in reversed(Path(file).parts) if part != ".."]
        found = [
            path
            for path in self._in_commit(written[0])
            if all(map(str.__eq__, written, path.relative_to(self._start.checkout).parts[::-1]))
        ]
        if len(found) > 1:
            raise ImportError(f"the commit has several files {file}; give more of the path")
        return [path.parents[self.source.module.count(".")] for path in found]

    def _check_against_commit(self) -> None:
        """Raise ImportError if a module of the commit would be replaced with another copy."""
        if not self._start.checkout:
            return
        own = [Path(self._start.checkout), *self._preferred]
        for name in (self._top, *self.source.imports):
            spec = PathFinder.find_spec(name)
            origin = spec.origin if spec else None
            is_foreign = origin and not _is_under(origin, own)
            if is_foreign and (name == self._top or _is_under(str(origin), [self._bundle])):
                copies = (*self._in_commit(f"{name}.py"), *self._in_commit(f"{name}/*.py"))
                if copies:
                    raise ImportError(
                        f"the commit has {copies[0].relative_to(own[0])}, but does not install it, "
                        f"so {origin} would be tested instead; check the commit's packaging"
                    )

    def _in_commit(self, pattern: str) -> list[Path]:
        """Return the commit's files that match, without the copies that a Python build leaves."""
        checkout = Path(str(self._start.checkout))
        found = sorted(checkout.rglob(pattern))
        return [path for path in found if not path.is_relative_to(checkout / "build")]


def _deactivate() -> None:
    """Take the active kernel's folders off the path, and put its modules aside."""
    for folder in _active:
        sys.path.remove(str(folder))
    loaded = dict(sys.modules)
    # Match by top-level name, because a package without __init__.py has no file to match.
    top_level = {name.partition(".")[0] for name in loaded if _is_active(loaded[name])}
    own = [name for name in loaded if name.partition(".")[0] in top_level]
    _inactive_modules[tuple(_active)] = {name: sys.modules.pop(name) for name in own}


def _is_active(module: object) -> bool:
    """Return whether the module's file is in one of the active folders."""
    # Any ordinary access to an attribute would make a lazy module load.
    is_module = issubclass(type(module), ModuleType)
    return is_module and _is_under(
        str(object.__getattribute__(module, "__dict__").get("__file__")), _active
    )


def _is_under(path: str, folders: Sequence[Path]) -> bool:
    return f"{path}/".startswith(tuple(f"{folder}/" for folder in folders))
