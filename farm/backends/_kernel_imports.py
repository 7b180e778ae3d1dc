"""Importing from the folders of users' kernels, two of which may have modules of one name."""

import sys
from pathlib import Path
from types import ModuleType

__all__ = ["enter"]

_put_aside: dict[Path, dict[str, ModuleType]] = {}
_entered: list[Path] = []


def enter(folder: Path) -> None:
    """From here on, an import finds this folder's modules, and those of no other kernel's."""
    if _entered == [folder]:
        return
    for previous in _entered:
        sys.path.remove(str(previous))
        loaded = dict(sys.modules)
        # By the top-level name, as a folder with no __init__.py is a module that has no file.
        tops = {name.partition(".")[0] for name in loaded if _is_in(previous, loaded[name])}
        own = [name for name in loaded if name.partition(".")[0] in tops]
        _put_aside[previous] = {name: sys.modules.pop(name) for name in own}
    _entered[:] = [folder]
    sys.path.insert(0, str(folder))
    sys.modules.update(_put_aside.pop(folder, {}))


def _is_in(folder: Path, module: object) -> bool:
    """Without `getattr`, which would wake a lazy module."""
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    return str(file).startswith(f"{folder}/")
