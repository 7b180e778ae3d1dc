"""Installs all the software of one environment on this node."""

import hashlib
import os
import re
import shutil
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from farm.model.protocol.messages import Start
from farm.model.run.bundle import unpack
from farm.model.run.settings import Environment
from farm.worker.containers.runtimes import IMAGE_PYTHON, Command, Mount, runtime_for
from farm.worker.install.build import build_commit, built_wheels
from farm.worker.install.cache import cache_folder, cached
from farm.worker.install.git import resolve
from farm.worker.install.packages import install, install_on_top

__all__ = ["install_environment"]

# These variables tell uv how to reach a package index.
_UV_VARIABLES = r"UV_.*INDEX|UV_INSECURE_HOST|SSL_CERT_FILE|(?i:\w+_proxy$)"


def install_environment(start: Start, bundle: bytes | None) -> Start:
    """Install and build what is not cached, and return `start` with the locations of it all.

    Raises UserError if that fails.
    """
    environment, commit, tree, import_paths = start.environment, None, None, []
    python, image = sys.executable, None
    if environment.image:
        python, image = environment.python or IMAGE_PYTHON, runtime_for(environment).prepare()
    elif environment.python:
        python = shutil.which(environment.python) or environment.python
    requirements = [str(each) for each in environment.packages if not each.is_library]
    if environment.git:
        commit = resolve(environment.git, environment.rev)
        tree = build_commit(environment, commit, python)
        libraries = tuple(str(tree / path) for path in environment.libraries)
        environment = replace(environment, libraries=libraries)
        requirements += (wheels := built_wheels(tree))
        # A repository of plain modules is imported as it is.
        import_paths += [] if wheels or libraries else [str(tree)]
    if requirements:
        uv = None
        if image:
            # uv would read a bare name such as python3 as a request for a version.
            python = runtime_for(environment).interpreter(image, python)
            uv = _uv_in_container(environment, image)
        import_paths.append(install_on_top(requirements, environment.wheels, python, image, uv))
    import_paths += filter(None, environment.env.get("PYTHONPATH", "").split(os.pathsep))
    return replace(
        start,
        environment=environment,
        installed={e: install(e, environment.wheels) for e in environment.packages if e.is_library},
        bundle_folder=str(_install_bundle(bundle)) if bundle else None,
        import_paths=tuple(import_paths),
        commit=commit,
        checkout=str(tree) if tree else None,
        image=image,
    )


def _uv_in_container(environment: Environment, image: str) -> Command:
    """Return the command that runs this node's uv in the image, where it sees what is installed."""
    from uv import find_uv_bin

    program, target = Path(find_uv_bin()).resolve(), cache_folder("environments")
    with suppress(OSError):  # The runtime reports a folder that is missing.
        target.mkdir(parents=True, exist_ok=True)
    passed = {name: value for name, value in os.environ.items() if re.match(_UV_VARIABLES, name)}
    readable = filter(None, (str(program), environment.wheels, passed.get("SSL_CERT_FILE")))
    mounts = [*(Mount(Path(each)) for each in readable), Mount(target, writable=True)]
    # The image is read-only, so uv cannot keep a cache in it.
    arguments, passed = [str(program), "--color=never"], passed | {"UV_NO_CACHE": "1"}
    return runtime_for(environment).command(image, arguments, mounts, variables=passed)


def _install_bundle(bundle: bytes) -> Path:
    folder = cache_folder("kernels") / hashlib.blake2b(bundle, digest_size=20).hexdigest()
    return cached(folder, lambda draft, _: unpack(bundle, draft))
