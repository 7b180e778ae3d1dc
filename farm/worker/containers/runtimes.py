"""One class per container runtime. Each identifies an image, and builds a command line."""

import csv
import io
import os
import re
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from farm.model.errors import UserError
from farm.model.platforms import CPU, CUDA, HIP, Platform
from farm.model.run.settings import Environment
from farm.model.text import on_one_line
from farm.worker.containers.digest import digest_of_image
from farm.worker.install.cache import cache_folder, cached

__all__ = ["IMAGE_PYTHON", "Command", "Mount", "Runtime", "runtime_for"]

# The interpreter in an image, unless the environment names another.
IMAGE_PYTHON = "python3"

_AMD_DEVICES = ("--device=/dev/kfd", "--device=/dev/dri")

# With these, Apptainer would set variables in the container that the fingerprint does not record.
_APPTAINER_ENV = r"(APPTAINER|SINGULARITY)(ENV_|_ENV)"


class Mount(NamedTuple):
    """A file or folder of the node that a container sees at the same path."""

    path: Path
    writable: bool = False

    @property
    def option(self) -> str:
        """The value of `--mount`, which every runtime parses as a line of CSV."""
        fields = ["type=bind", f"source={self.path}", f"destination={self.path}"]
        csv.writer(line := io.StringIO()).writerow([*fields, *["ro"] * (not self.writable)])
        return line.getvalue().removesuffix("\r\n")


class Command(NamedTuple):
    """A command line for the node, and the environment variables to run it with."""

    arguments: list[str]
    variables: dict[str, str]


class Runtime(ABC):
    """A container runtime, for one image."""

    program: str

    def __init__(self, image: str) -> None:
        self._image = image

    @abstractmethod
    def prepare(self) -> str:
        """Make the image ready to run on this node, and return its digest. Raises UserError."""

    @abstractmethod
    def command(
        self,
        digest: str,
        arguments: Sequence[str],
        mounts: Sequence[Mount],
        platform: Platform = CPU,
        variables: Mapping[str, str] = {},
    ) -> Command:
        """Return the command that runs `arguments` in a container with a PID namespace of its own.

        The container sees only these mounts and these variables of the node.
        """

    def interpreter(self, digest: str, python: str) -> str:
        """Return the path of the program `python` in the image. Raises UserError."""
        query = self.command(digest, [python, "-I", "-c", "import sys; print(sys.executable)"], [])
        if (found := _run(*query.arguments, variables=query.variables)).returncode:
            raise UserError(f"{python} cannot be run in {self._image}: {on_one_line(found.stderr)}")
        return found.stdout.strip()


class Apptainer(Runtime):
    """Runs a folder or a SIF file.

    A SIF file is unpacked once per node. Apptainer would otherwise mount it with a FUSE process,
    which outlives a container that is killed.
    """

    program = "apptainer"

    def prepare(self) -> str:
        def unpack(draft: Path, _lock: int) -> None:
            # For root, `build` makes no user namespace, even with --userns.
            namespace = ["unshare", "--map-root-user"] * (os.geteuid() == 0)
            options = "--fix-perms", "--sandbox", str(draft), self._image
            done = _run(*namespace, self.program, "--silent", "build", *options)
            if done.returncode:
                raise UserError(f"{self._image} cannot be unpacked: {on_one_line(done.stderr)}")

        digest = digest_of_image(Path(self._image))
        cached(self._root(digest), unpack)
        return digest

    def _root(self, digest: str) -> Path:
        image = Path(self._image)
        return image if image.is_dir() else cache_folder("images") / digest.replace(":", "-")

    def command(
        self,
        digest: str,
        arguments: Sequence[str],
        mounts: Sequence[Mount],
        platform: Platform = CPU,
        variables: Mapping[str, str] = {},
    ) -> Command:
        # The user's home folder could have Python packages that replace those of the image.
        options = ["--cleanenv", "--no-eval", "--pid", "--no-mount", "home,cwd", "--pwd", "/"]
        # For any user but root, Apptainer chooses a user namespace by itself where it needs one.
        options += ["--userns"] * (os.geteuid() == 0) + self._gpu_options(platform)
        options += [f"--mount={each.option}" for each in mounts]
        passed = {f"APPTAINERENV_{name}": value for name, value in variables.items()}
        command = [self.program, "--silent", "exec", *options, str(self._root(digest)), *arguments]
        kept = {
            name: each for name, each in os.environ.items() if not re.match(_APPTAINER_ENV, name)
        }
        return Command(command, kept | passed)

    def _gpu_options(self, platform: Platform) -> list[str]:
        # An image has its own ROCm, which `--rocm` would replace with the node's. It sees /dev.
        return ["--nv"] * (platform is CUDA)


class Docker(Runtime):
    """Runs an image by its name. It is pulled if the node does not have it."""

    program = "docker"

    def _gpu_options(self, platform: Platform) -> list[str]:
        if platform is HIP:
            # The user in the container needs the groups that may open these files on the node.
            groups = (f"--group-add={each}" for each in os.getgroups())
            return [*_AMD_DEVICES, *groups]
        return ["--gpus=all"] * (platform is CUDA)

    def prepare(self) -> str:
        inspect = self.program, "image", "inspect", "--format={{.Id}}", self._image
        if (found := _run(*inspect)).returncode:
            pulled = _run(self.program, "pull", self._image)
            found = pulled if pulled.returncode else _run(*inspect)
        if found.returncode:
            raise UserError(f"{self.program} cannot get {self._image}: {on_one_line(found.stderr)}")
        return f"sha256:{found.stdout.strip().removeprefix('sha256:')}"

    def command(
        self,
        digest: str,
        arguments: Sequence[str],
        mounts: Sequence[Mount],
        platform: Platform = CPU,
        variables: Mapping[str, str] = {},
    ) -> Command:
        options = ["--rm", "--network=host", "--security-opt=label=disable", *self._user_options()]
        options += self._gpu_options(platform) + [f"--env={name}" for name in variables]
        options += [f"--mount={each.option}" for each in mounts]
        # Use the digest, because the name may move to another image during a run.
        image = [f"--entrypoint={arguments[0]}", digest.removeprefix("sha256:"), *arguments[1:]]
        return Command([self.program, "run", *options, *image], {**os.environ, **variables})

    def _user_options(self) -> list[str]:
        """Return the options with which the container's files belong to the worker's user."""
        return [f"--user={os.getuid()}:{os.getgid()}"]


class Podman(Docker):
    """Has Docker's command line, but finds GPUs through the Container Device Interface."""

    program = "podman"

    def _gpu_options(self, platform: Platform) -> list[str]:
        if platform is HIP:
            return [*_AMD_DEVICES, "--group-add=keep-groups"]
        return ["--device=nvidia.com/gpu=all"] * (platform is CUDA)

    def _user_options(self) -> list[str]:
        # Podman maps the container's root to the user who runs it.
        return ["--user=0:0"]


def runtime_for(environment: Environment) -> Runtime:
    """Return the runtime for the environment's image. Raises UserError if the node has none."""
    assert environment.image
    fitting = [Apptainer] if environment.image_is_path else [Docker, Podman]
    wanted = [each for each in fitting if environment.runtime in (None, each.program)]
    if found := next((each for each in wanted if shutil.which(each.program)), None):
        return found(environment.image)
    programs = " or ".join(each.program for each in wanted)
    advice = "" if environment.image_is_path else "; for a folder, write a path such as ./rootfs"
    raise UserError(f"the image {environment.image} needs {programs} on the PATH{advice}")


def _run(
    *command: str, variables: Mapping[str, str] | None = None
) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
