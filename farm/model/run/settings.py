"""The settings and environments that apply to all the cases of a run."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from farm.model.case import Case
from farm.model.platforms import CPU, GPU_PLATFORMS
from farm.model.run.packages import CPU_WHEEL, WHEELS, Package
from farm.model.run.variables import assignments, identity_of
from farm.model.text import listed, quoted

__all__ = [
    "HIDDEN",
    "K_PHASES",
    "NAMED_SETUPS",
    "Environment",
    "Settings",
]

# Named numbers of replicates. "fast" is the minimum that gives an estimate of the noise, and
# "precise" is enough for a comparison between runs.
NAMED_SETUPS = {"fast": 2, "precise": 6}

# The number of values of `k_phase`.
K_PHASES = 1 << 30

# Replaces a value of `env` in everything that is stored, unless the job marks it as public.
HIDDEN = "<hidden>"


@dataclass(frozen=True)
class Environment:
    """One configuration of the software under test, from an `[environments.NAME]` table."""

    name: str = "default"
    libraries: tuple[str, ...] = ()
    """Absolute paths of shared libraries. They are loaded in this order, after the packages and
    before anything else."""
    env: Mapping[str, str] = field(default_factory=dict)
    """The environment variables to set in the measuring process."""
    packages: tuple[Package, ...] = ()
    wheels: str | None = None
    """A directory to install the packages from, instead of a package index."""
    python: str | None = None
    """The interpreter of the measuring process, if it is not the worker's."""
    git: str | None = None
    """A repository to build, as a URL or an absolute path. `libraries` are then relative to it."""
    rev: str = "HEAD"
    build: str | None = None
    """A shell command that builds the commit."""
    image: str | None = None
    """A container image: an absolute path, or a name. `libraries` and `python` are then in it."""
    runtime: str | None = None
    """The container runtime. By default, it is the first suitable one that a node has."""
    public: tuple[str, ...] = ()
    """The names of the variables in `env` whose values may be stored and shown."""
    sanitizer: str | None = None
    """The tool of compute-sanitizer that the measuring process runs under."""

    @property
    def image_is_path(self) -> bool:
        return (self.image or "").startswith("/")

    @property
    def has_own_python(self) -> bool:
        """Whether the interpreter is not the worker's, and so has other packages."""
        return bool(self.python or self.image)

    @property
    def may_have_own_kernels(self) -> bool:
        """Whether the environment could have its own copy of a kernel's Python package."""
        return bool(self.git or self.has_own_python or "PYTHONPATH" in self.env) or any(
            not package.is_library for package in self.packages
        )

    @property
    def variables(self) -> str | None:
        """The names in `env` and a hash of their values, or None if there are none."""
        return identity_of(self.env)

    @property
    def public_env(self) -> dict[str, str]:
        """The part of `env` that may be stored and shown."""
        return {name: value for name, value in self.env.items() if name in self.public}

    @property
    def public_variables(self) -> str | None:
        """The public variables with their values, such as `A=0 B=1`, or None if there are none."""
        return assignments(self.public_env) or None

    @property
    def secrets(self) -> list[str]:
        """The values of `env` that must not be stored or shown."""
        return [value for name, value in self.env.items() if name not in self.public]

    def device_mismatch(self, backends: Collection[str]) -> str | None:
        """Return a message if the packages are for the wrong kind of device for these backends.

        This check needs no download.
        """
        wheels = [package for package in self.packages if package.is_library]
        if self.libraries or not wheels:
            return None
        for_cpu = [package.provides == WHEELS[CPU_WHEEL] for package in wheels]
        given = f"environment {quoted(self.name)}: {listed(wheels)} is"
        if CPU.backend in backends and not any(for_cpu):
            return f"{given} for a GPU, but the cases would run on a CPU; use {CPU_WHEEL} instead"
        if any(each.backend in backends for each in GPU_PLATFORMS) and all(for_cpu):
            return (
                f"{given} for a CPU, but the cases would run on a GPU; "
                "pass --cpu-workers 1 to test the CPU"
            )
        return None

    # A released name.
    misfit = device_mismatch


@dataclass(frozen=True)
class Settings:
    """The settings that control how each case is verified and timed."""

    seed: int = 0
    cache: str = "cold"
    """`cold` flushes the cache and gives each timed call its own operands. `hot` does neither."""
    timeout_s: float = 60.0
    """The time that one case may spend in one environment's library."""
    setups: int = 3
    """The number of replicates per case."""
    verify: bool = True
    time: bool = True
    compile_timeout_s: float = 600.0
    """The time that one step of a case may spend compiling. It is not part of `timeout_s`."""
    k_phase: int = 0
    """Selects the terms of a long k that each element gets in the exact pass."""
    kept_k_phases: Mapping[str, int] = field(default_factory=dict)
    """By case id: the phase with which the case failed in an earlier run. It is checked again."""
    window_s: float = 1.0
    """How long a replicate under sustained load is timed for."""

    def k_phases_of(self, case: Case) -> list[int]:
        """Return the phases with which the exact pass checks a case, in order."""
        kept = self.kept_k_phases.get(case.id) if self.kept_k_phases else None
        return [self.k_phase] if kept in (None, self.k_phase) else [kept or 0, self.k_phase]
