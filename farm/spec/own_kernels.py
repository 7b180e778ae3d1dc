"""Users' own kernels: how a job names them, and which files go with them to the nodes."""

import ast
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from glob import glob
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

from farm.model.errors import UserError
from farm.model.run.bundle import Source, pack
from farm.model.text import is_one_line, quoted
from farm.spec import values

__all__ = ["backend_name", "gather"]

_ENTRY_POINTS = "gemm_farm.backends"
_FILE = re.compile(r"(.+\.py):([\w.]+)")
_MODULE = re.compile(r"([\w.]+):([\w.]+)")

# Each worker is sent a copy.
_LARGEST_BUNDLE = 64 << 20


def backend_name(value: object, known: Collection[str]) -> str:
    """One that is known, `file.py:function`, `module:function`, or an entry point's name."""
    text = value.strip() if isinstance(value, str) and is_one_line(value) else ""
    if found := _FILE.fullmatch(text):
        return f"{os.path.normpath(found[1])}:{found[2]}"
    if text.endswith(".py"):
        raise ValueError(f"{quoted(value)} names no function; write {quoted(f'{text}:gemm')}")
    if _MODULE.fullmatch(text) or text in known:
        return text
    return values.choice("backend", dict.fromkeys([*known, *_installed()], ()))(value)


def gather(job: Path, names: Iterable[str], patterns: Sequence[str]) -> bytes:
    """The shipment for these backends, with the files that the job's `ship` patterns match."""
    folder = job.absolute().parent
    own: set[Path] = set()
    files: dict[str, Path] = {}
    scripts, sources = {}, {}
    try:
        for name in names:
            if found := _FILE.fullmatch(name):
                script = _normal(folder / found[1])
                home = _home_of(script)
                module = ".".join(script.relative_to(home).with_suffix("").parts)
                scripts[name] = home, module, found[2]
                own |= _with_imports(home, script.relative_to(home).parts[0])
            else:
                sources[name], package = _package(name)
                files |= package
        for pattern in patterns:
            # Unlike pathlib's, this glob takes absolute patterns.
            matches = glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
            if not (matched := set(_files_in(matches, folder))):
                raise UserError(f"ship: {quoted(pattern)} matches no file")
            own |= matched
        homes = [home for home, _, _ in scripts.values()]
        root = Path(os.path.commonpath([*(path.parent for path in own), *homes] or [folder]))
        files |= {f"files/{path.relative_to(root)}": path for path in own}
        for name, (home, module, function) in scripts.items():
            sources[name] = Source(f"files/{home.relative_to(root)}", module, function)
        if sum(path.stat().st_size for path in files.values()) > _LARGEST_BUNDLE:
            raise UserError(f"the kernels' files may hold {_LARGEST_BUNDLE >> 20} MiB in all")
        return pack({name: path.read_bytes() for name, path in files.items()}, sources)
    except OSError as error:
        raise UserError(f"{job}: {error.filename}: {error.strerror}") from None
    except SyntaxError as error:
        raise UserError(f"{job}: {error.filename}, line {error.lineno}: {error.msg}") from None
    except UserError as error:
        raise UserError(f"{job}: {error}") from None


@cache
def _installed() -> dict[str, str]:
    return {each.name: f"{each.module}:{each.attr}" for each in entry_points(group=_ENTRY_POINTS)}


def _package(name: str) -> tuple[Source, dict[str, Path]]:
    """The whole of the top-level package, as it is installed here, with its bundled libraries."""
    module, function = _installed().get(name, name).split(":")
    top = module.partition(".")[0]
    spec = find_spec(top) if top else None
    places = spec and (
        spec.submodule_search_locations or (spec.has_location and [str(spec.origin)])
    )
    if not places:
        raise UserError(f"backend {quoted(name)}: no module {quoted(top)} is installed")
    files = {
        f"packages/{path.relative_to(place.parent)}": path
        for place in (Path(str(each)) for each in places)
        for path in _files_in([place.name, f"{top}.libs"], place.parent)
    }
    return Source("packages", module, function), files


def _home_of(script: Path) -> Path:
    """The folder to import it from: its own or, if it has relative imports, its package's."""
    nodes = ast.walk(ast.parse(script.read_bytes(), str(script)))
    if not any(isinstance(node, ast.ImportFrom) and node.level for node in nodes):
        return script.parent
    return next(each for each in script.parents[1:] if not (each / "__init__.py").exists())


def _with_imports(home: Path, first: str) -> set[Path]:
    """A file or package, and the modules and packages beside it that it leads to importing."""
    found = set(_files_in([first], home))
    unread = [path for path in found if path.suffix == ".py"]
    while unread:
        path = unread.pop()
        for node in ast.walk(ast.parse(path.read_bytes(), str(path))):
            modules = [each.name for each in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and not node.level:
                modules.append(str(node.module))
            for top in (module.partition(".")[0] for module in modules):
                new = set(_files_in([top, f"{top}.py"], home)) - found
                found |= new
                unread += (each for each in new if each.suffix == ".py")
    return found


def _files_in(names: Iterable[str], folder: Path) -> Iterator[Path]:
    """Those that are named, and those within the folders that are."""
    for place in (_normal(folder / name) for name in names):
        for path in place.rglob("*") if place.is_dir() else [place]:
            if path.is_file() and "__pycache__" not in path.parts:
                yield path


def _normal(path: Path) -> Path:
    return Path(os.path.normpath(path))
