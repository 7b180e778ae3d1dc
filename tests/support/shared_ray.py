"""One embedded Ray for consecutive test modules, because starting Ray takes seconds."""

import os
from contextlib import ExitStack
from unittest.mock import patch

import ray

from farm.cluster.ray import session as session_module


class SharedRay:
    """A Ray cluster with two CPUs and no GPU, to which the test process is connected.

    While it runs, the functions of `farm` use it instead of starting their own. A command in
    another process can join it with `--address`.
    """

    def __init__(self, cache):
        self.cache = cache
        """The nodes' cache of packages and own kernels."""
        with ExitStack() as stack:
            stack.enter_context(patch.dict(os.environ, FARM_CACHE=str(cache)))
            stack.enter_context(session_module.session(None, cpu_workers=2))
            self.address = ray.get_runtime_context().gcs_address
            # Let a command that runs in the test process name the cluster too.
            session_module._open_addresses.append(self.address)
            self.stop = stack.pop_all().close
