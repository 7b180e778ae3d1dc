"""Installs all the software of one environment on this node."""

import hashlib
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from farm.model.protocol.messages import Start
from farm.model.run.bundle import unpack
from farm.worker.install.build import build_commit, built_wheels
from farm.worker.install.cache import cache_folder, cached
from farm.worker.install.git import resolve
from farm.worker.install.packages import install, install_on_top

__all__ = ["install_environment"]


def install_environment(start: Start, bundle: bytes | None) -> Start:
    """Install and build what is not cached, and return `start` with the locations of it all.

    Raises UserError if that fails.
    """
    environment, commit, tree, import_paths = start.environment, None, None, []
    python = sys.executable
    if environment.python:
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
        import_paths.append(install_on_top(requirements, environment.wheels, python))
    import_paths += filter(None, environment.env.get("PYTHONPATH", "").split(os.pathsep))
    return replace(
        start,
        environment=environment,
        installed={e: install(e, environment.wheels) for e in environment.packages if e.is_library},
        bundle_folder=str(_install_bundle(bundle)) if bundle else None,
        import_paths=tuple(import_paths),
        commit=commit,
        checkout=str(tree) if tree else None,
    )


def _install_bundle(bundle: bytes) -> Path:
    folder = cache_folder("kernels") / hashlib.blake2b(bundle, digest_size=20).hexdigest()
    return cached(folder, lambda draft, _: unpack(bundle, draft))
