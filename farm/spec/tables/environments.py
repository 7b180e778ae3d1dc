"""Defines the `[environments.NAME]` tables."""

import os
import re
import shutil
import tomllib
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, PlainValidator, model_validator

from farm.model.errors import UserError
from farm.model.platforms import VISIBILITY_VARIABLES
from farm.model.run.packages import WHEELS, Package, normalized_name
from farm.model.run.settings import Environment
from farm.model.text import is_one_line, quoted, unknown
from farm.spec.tables.roles import Role
from farm.spec.tables.toml_file import Line, OneOrMore, TomlTable

__all__ = [
    "EnvironmentTable",
    "check_paths",
    "is_url",
    "package_name",
    "repository",
    "stored_environment",
]


def _variable_name(name: str) -> str:
    if "=" in name:
        raise ValueError("a variable's name cannot contain an equals sign")
    if not name or not name.isprintable():
        raise ValueError(f"{quoted(name)} is not a valid name for an environment variable")
    if name in VISIBILITY_VARIABLES:
        raise ValueError(f"{name} would send every worker to one GPU; choose GPUs under [fleet]")
    return name


def _variable_value(value: object) -> str:
    if type(value) not in (str, int) or "\0" in str(value):
        raise ValueError("a variable's value must be text in quotes, or a whole number")
    return str(value)


def _path(path: str) -> str:
    if not path or "\0" in path:
        raise ValueError(f"{quoted(path)} is not a path")
    return path


def _package(written: object) -> Package:
    """Parse `name==version`. A range is rejected, because nodes could install different builds."""
    pattern = r"\s*(\w[\w.-]*)\s*(\[[\w.,\s-]+\])?\s*==\s*(\d[\w.+!]{0,99})\s*"
    if not (found := re.fullmatch(pattern, str(written), re.ASCII)):
        raise ValueError(
            f'{quoted(written)} must name one version, such as "nvidia-cublas==13.6.0.2"'
        )
    return Package(package_name(found[1]), found[3].lower(), "".join((found[2] or "").split()))


def package_name(written: str) -> str:
    """Return the normalized name of a package. Raises ValueError if it is not a valid name."""
    name = normalized_name(written)
    if not re.fullmatch(r"[a-z\d]+(-[a-z\d]+)*", name):
        raise ValueError(f"{quoted(written)} is not the name of a package")
    # A stranger could publish a package under a misspelling of one of these names.
    if name not in WHEELS and sorted(name) in map(sorted, WHEELS):
        raise ValueError(unknown("package", written, WHEELS))
    return name


def repository(written: str) -> str:
    """Check the URL or the path of a git repository. Raises ValueError if it is not usable."""
    if not written or not is_one_line(written) or written.startswith("-"):
        raise ValueError(f"{quoted(written)} is not a URL or a path")
    if re.match(r"https?://[^/]*@|\w+://[^/]*:[^/]*@", written):
        raise ValueError(
            "the URL contains credentials, which would be stored with the run; give them to git "
            "on the nodes instead"
        )
    return written


def is_url(repository: str) -> bool:
    """Return whether git takes this for a URL, which it does if a colon precedes any slash."""
    return bool(re.match(r"[^/]*:", repository))


def _image(written: str) -> str:
    if not written or not is_one_line(written) or written.startswith("-"):
        raise ValueError(f"{quoted(written)} is not the path or the name of an image")
    if "://" in written:
        raise ValueError(
            f"{quoted(written)} is a URL; write the image's name for Docker or Podman, or make a "
            "SIF file with `apptainer pull`"
        )
    return written


_Path = Annotated[str, AfterValidator(_path)]


class EnvironmentTable(TomlTable):
    """One `[environments.NAME]` table."""

    packages: OneOrMore[Annotated[Package, PlainValidator(_package)]] = []
    wheels: _Path | None = None
    libraries: OneOrMore[_Path] = []
    env: dict[
        Annotated[str, AfterValidator(_variable_name)],
        Annotated[str, PlainValidator(_variable_value)],
    ] = {}
    public: OneOrMore[Line] = []
    python: _Path | None = None
    git: Annotated[str, AfterValidator(repository)] | None = None
    rev: Line | None = None
    build: _Path | None = None
    image: Annotated[str, AfterValidator(_image)] | None = None
    runtime: Literal["apptainer", "docker", "podman"] | None = None
    role: Role = None
    sanitizer: Literal["memcheck"] | None = None

    @property
    def _image_is_path(self) -> bool:
        image = self.image or ""
        like_a_path = image.startswith(("/", ".", "~")) or image.lower().endswith((".sif", "/"))
        return like_a_path or self.runtime == "apptainer"

    @model_validator(mode="after")
    def _check_software(self) -> Self:
        if self.wheels and not (self.packages or self.git):
            raise ValueError("wheels is set without packages; list the packages to install from it")
        if len({package.provides for package in self.packages}) < len(self.packages):
            raise ValueError(
                "two packages provide the same library; put each in its own environment"
            )
        if self.rev and not self.git:
            raise ValueError("rev is set without git; name the repository")
        if self.build and not self.git:
            raise ValueError("build is set without git; name the repository")
        if self.runtime and not self.image:
            raise ValueError("runtime is set without image; name the image")
        if self.runtime in ("docker", "podman") and self._image_is_path:
            raise ValueError(f"{self.runtime} takes the name of an image, not a path")
        if self.sanitizer and self.image:
            raise ValueError("sanitizer and image cannot be combined")
        if self.git and self.image:
            raise ValueError(
                "git and image cannot be combined, because a commit is built on the node; build it "
                "into the image instead"
            )
        return self

    @model_validator(mode="after")
    def _check_public(self) -> Self:
        for name in self.public:
            if not self.env:
                raise ValueError("public is set without env; set the variables that it names")
            if name not in self.env:
                raise ValueError(f"public: {unknown('variable', name, self.env)}")
            if not is_one_line(self.env[name]):
                raise ValueError(f"public: the value of {quoted(name)} must be one line of text")
        return self

    def environment(self, name: str, job: Path) -> Environment:
        """Return the environment, with paths resolved against the directory of the file `job`."""

        def resolve(path: str) -> str:
            # Symbolic links are kept, because another node may resolve them differently.
            return str(job.absolute().parent / os.path.expanduser(path))  # noqa: PTH111 (never raises)

        # A bare name is looked up on each node's PATH.
        python_is_path = "/" in (self.python or "") and not self.image
        as_written = self.git or self.image
        return Environment(
            name,
            libraries=tuple(self.libraries if as_written else map(resolve, self.libraries)),
            env=self.env,
            packages=tuple(self.packages),
            wheels=self.wheels and resolve(self.wheels),
            python=resolve(self.python) if self.python and python_is_path else self.python,
            git=resolve(self.git) if self.git and not is_url(self.git) else self.git,
            rev=self.rev or Environment.rev,
            build=self.build,
            image=resolve(self.image) if self.image and self._image_is_path else self.image,
            runtime=self.runtime,
            public=tuple(self.public),
            sanitizer=self.sanitizer,
        )


def stored_environment(job_text: str, job: Path, name: str) -> Environment:
    """Return an environment of a stored job. Only its public variables have their real values."""
    table = tomllib.loads(job_text).get("environments", {}).get(name, {})
    return EnvironmentTable.model_validate(table).environment(name, job)


def check_paths(job: Path, environment: Environment) -> None:
    """Check that the environment's paths exist, so that a run on this machine fails early."""
    prefix = f"{job}: environment {quoted(environment.name)}"
    if environment.git and not is_url(environment.git) and not Path(environment.git).is_dir():
        raise UserError(f"{prefix}: git: there is no directory {environment.git}")
    if environment.image_is_path and not Path(str(environment.image)).exists():
        raise UserError(f"{prefix}: image: there is no file or directory {environment.image}")
    for library in () if environment.git or environment.image else environment.libraries:
        if not Path(library).is_file():
            raise UserError(f"{prefix}: libraries: there is no file {library}")
    if environment.wheels and not Path(environment.wheels).is_dir():
        raise UserError(f"{prefix}: wheels: there is no directory {environment.wheels}")
    if environment.python and not environment.image and not shutil.which(environment.python):
        raise UserError(f"{prefix}: python: there is no program {environment.python}")
