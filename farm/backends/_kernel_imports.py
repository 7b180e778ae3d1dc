"""Separates the imports of own kernels, whose folders may contain modules with the same name."""

import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

__all__ = ["activate"]

_inactive_modules: dict[Path, dict[str, ModuleType]] = {}
_active: list[Path] = []


def activate(folder: Path, preferred: Sequence[str] = ()) -> None:
    """Make imports find the modules in this folder, and hide those of every other own kernel.

    The `preferred` folders of the path stay ahead of it.
    """
    if _active == [folder]:
        return
    for previous in _active:
        sys.path.remove(str(previous))
        loaded = dict(sys.modules)
        # Match by top-level name, because a package without __init__.py has no file to match.
        top_level = {name.partition(".")[0] for name in loaded if _is_in(previous, loaded[name])}
        own = [name for name in loaded if name.partition(".")[0] in top_level]
        _inactive_modules[previous] = {name: sys.modules.pop(name) for name in own}
    _active[:] = [folder]
    ahead = [position for position, each in enumerate(sys.path, 1) if each in preferred]
    sys.path.insert(max(ahead, default=0), str(folder))
    sys.modules.update(_inactive_modules.pop(folder, {}))


def _is_in(folder: Path, module: object) -> bool:
    """Return whether the module's file is in the folder.

    This avoids `getattr`, which would make a lazy module load.
    """
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    return str(file).startswith(f"{folder}/")
