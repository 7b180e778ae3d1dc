"""Loads an environment into this process: first its libraries, then the devices and backends."""

import platform
import re
import site
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from ctypes import CDLL
from importlib.util import find_spec

from farm import __version__, backends
from farm.devices.drivers import driver_of
from farm.measure.arena import MemoryArena
from farm.measure.bench import Bench
from farm.measure.process.build_id import describe_library
from farm.measure.process.distributions import installed_versions, loaded_distributions
from farm.measure.process.preload import check_library_origin, preload
from farm.model.errors import LibraryError, UserError
from farm.model.platforms import CPU, CUDA, DeviceKind, Platform, vendor_of
from farm.model.protocol.messages import Start
from farm.model.protocol.shared_progress import SharedProgress
from farm.model.run.fingerprint import METHOD_VERSION, Fingerprint
from farm.model.run.host import host_name

__all__ = ["fingerprints", "load_environment", "load_libraries", "open_benches"]


def load_environment(start: Start, progress: SharedProgress) -> dict[str, Bench]:
    """Load the environment, and return a bench for each backend, by name."""
    return open_benches(start, load_libraries(start), progress)


def load_libraries(start: Start) -> list[CDLL]:
    """Do the part of loading that leaves the device alone. Return the environment's libraries."""
    if find_spec("ml_dtypes") is None:
        raise UserError("its Python has no ml-dtypes package")
    _extend_path(start.import_paths)
    # This must happen before CuPy is imported. CUDA's packages use a library that is already loaded
    # in preference to an installed one.
    libraries = preload(start.installed, start.environment.libraries)
    if foreign := next(filter(start.platform.excludes, start.backends), None):
        raise UserError(f"{foreign} cannot run on {start.platform.title}")
    for each in set(_platforms(start).values()):
        with _explaining_errors(each):
            driver_of(each).import_packages(with_torch="torch" in start.backends)
    return libraries


def open_benches(
    start: Start, libraries: Sequence[CDLL], progress: SharedProgress
) -> dict[str, Bench]:
    """Open the devices and the backends, after `load_libraries`."""
    catalog, runs_on, devices = backends.catalog(), _platforms(start), {}
    for each in set(runs_on.values()):
        with _explaining_errors(each):
            devices[each] = driver_of(each).open(start.slot)
    arenas = {
        device: MemoryArena(device, int(device.usable_memory * start.memory_share))
        for device in devices.values()
    }
    benches = {}
    # A process can have only one cuBLAS. PyTorch loads first, so that it uses the one it requires.
    for name in sorted(start.backends, key=lambda name: name != "torch"):
        device = devices[runs_on[name]]
        try:
            backend = (
                backends.load(name, device.stream, libraries)
                if name in catalog
                else backends.load_own(name, start, device.kind, device.stream)
            )
        except (ImportError, RuntimeError) as error:
            if device.kind == "cpu":
                raise
            advice = _install_advice(device.platform)
            raise UserError(f"{name} cannot be loaded ({error}): {advice}") from None
        except (LibraryError, MemoryError) as error:
            raise UserError(f"{name} failed to start: {error}") from None
        check_library_origin(backend.library, start.installed)
        arena, sanitized = arenas[device], bool(start.environment.sanitizer)
        benches[name] = Bench(device, backend, arena, start.settings, progress, sanitized)
    return benches


def fingerprints(start: Start, benches: Mapping[str, Bench]) -> dict[str, Fingerprint]:
    """Return the fingerprint of each backend, as it is loaded in this process."""
    environment = start.environment
    # A kernel may import a requested package only when it first runs.
    requested = {each.name for each in environment.packages if not each.is_library}
    versions = {name: each for name, each in installed_versions().items() if name in requested}
    versions |= loaded_distributions() | {each.name: each.version for each in start.installed}
    for package in (each for each in environment.packages if each.name in requested):
        if not _is_version(found := versions.get(package.name, "none"), package.version):
            raise UserError(f"{package} was asked for, but version {found} is loaded in its place")
    return {
        backend: Fingerprint(
            environment=environment.name,
            backend=backend,
            host=host_name(),
            device=bench.device.describe(),
            library=describe_library(bench.backend.library),
            farm_version=__version__,
            method_version=METHOD_VERSION,
            python_version=platform.python_version(),
            packages=", ".join(map(str, environment.packages)) or None,
            variables=environment.variables,
            distributions=", ".join(map("==".join, sorted(versions.items()))) or None,
            commit=start.commit,
            image=start.image,
            public_variables=environment.public_variables,
        )
        for backend, bench in benches.items()
    }


def _extend_path(folders: Sequence[str]) -> None:
    """Put the directories that the folders' .pth files name directly behind their folder."""
    for folder in (each for each in folders if each in sys.path):
        known = len(sys.path)
        site.addsitedir(folder)
        added, position = sys.path[known:], sys.path.index(folder) + 1
        del sys.path[known:]
        sys.path[position:position] = added


def _is_version(found: str, wanted: str) -> bool:
    """Compare versions as `==` does: 2.11 matches 2.11.0+cu130. `packaging` may not be there."""
    found = found if "+" in wanted else found.partition("+")[0]
    first, second = (re.sub(r"(\.0)+(?![.\d])", "", each.lower()) for each in (found, wanted))
    return first == second


def _platform_of(name: str, catalog: Mapping[str, DeviceKind | None], own: Platform) -> Platform:
    """Return the platform that a backend runs on, in a worker whose platform is `own`."""
    if catalog.get(name) == "gpu" and own is CPU:
        return vendor_of(name) or CUDA
    return CPU if catalog.get(name) == "cpu" else own


def _platforms(start: Start) -> dict[str, Platform]:
    """Return the platform of each backend."""
    catalog = backends.catalog()
    return {name: _platform_of(name, catalog, start.platform) for name in start.backends}


@contextmanager
def _explaining_errors(device_platform: Platform) -> Iterator[None]:
    """Convert any error in reaching a GPU to a UserError that says what to install."""
    try:
        yield
    except Exception as error:  # A vendor's libraries share no error type.
        if device_platform is CPU:
            raise
        cause, advice = _first_line(error), _install_advice(device_platform)
        if isinstance(error, ImportError):
            raise UserError(f"there is a GPU, but no usable CuPy ({cause}): {advice}") from None
        raise UserError(
            f"the GPU cannot be used ({cause}). If {device_platform.runtime}'s libraries are "
            f"missing or too new for the driver, {advice}"
        ) from None


def _install_advice(gpu: Platform) -> str:
    return (
        f"install the extra for this GPU, with {gpu.extra} in the gemm-farm checkout, and run "
        "`farm doctor`; or pass --cpu-workers 1 to test the CPU instead"
    )


def _first_line(error: Exception) -> str:
    """Return the first line of the error that has a letter or digit, or else its type's name."""
    lines = (line for line in str(error).splitlines() if any(map(str.isalnum, line)))
    return next(lines, type(error).__name__)
