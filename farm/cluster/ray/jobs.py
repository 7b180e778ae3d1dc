"""Handing a command to the cluster's head through Ray Jobs."""

import logging
import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ray.exceptions import AuthenticationError

from farm.cluster.ray.session import TOKEN_ADVICE, check_listening
from farm.model.errors import Incomplete, UserError

__all__ = ["RemoteJob", "launch"]

# After `ray job stop`, the submitter has this long to store its rows. Ray's default is 3.
_STOP_SECONDS = 120

_LOOK_SECONDS = 0.5

_QUIETENED = ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging")


class RemoteJob:
    def __init__(self, client: Any, address: str, name: str) -> None:
        self._client, self._address, self.name = client, address, name

    def follow(self) -> Iterator[str]:
        """Its output so far, again and again until it ends."""
        while True:
            with _plain_errors(self._address):
                ended = self._client.get_job_status(self.name).is_terminal()
                output = self._client.get_job_logs(self.name)
            yield output
            if ended:
                return
            time.sleep(_LOOK_SECONDS)

    def failure(self) -> Exception:
        """Of a job that has ended before its run began."""
        with _plain_errors(self._address):
            info, output = (
                self._client.get_job_info(self.name),
                self._client.get_job_logs(self.name),
            )
        words = output.rpartition("error: ")[2].strip() or info.message
        if info.driver_exit_code == 127:
            return UserError(f"`farm` is not on the PATH that the head was started with: {words}")
        return (UserError if info.driver_exit_code == 2 else Incomplete)(f"on the cluster: {words}")


def launch(address: str, name: str, command: str, files: Mapping[str, bytes]) -> RemoteJob:
    """The `files` are uploaded to its working folder. Ray's dashboard would show a command line."""
    from ray.job_submission import JobSubmissionClient

    for logger in _QUIETENED:
        logging.getLogger(logger).setLevel(logging.ERROR)
    with _plain_errors(address), patch.dict(os.environ), tempfile.TemporaryDirectory() as folder:
        if address != "auto":
            check_listening(address)
            # Ray would prefer these to the address that was given.
            for variable in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
                os.environ.pop(variable, None)
        for file, contents in files.items():
            Path(folder, file).write_bytes(contents)
        client = JobSubmissionClient(address)
        variables = {"RAY_JOB_STOP_WAIT_TIME_S": str(_STOP_SECONDS)}
        client.submit_job(
            entrypoint=command,
            submission_id=name,
            runtime_env={"working_dir": folder, "env_vars": variables},
        )
    return RemoteJob(client, address, name)


@contextmanager
def _plain_errors(address: str) -> Iterator[None]:
    try:
        yield
    except AuthenticationError:
        raise UserError(f"cannot use the Ray cluster at {address}: {TOKEN_ADVICE}") from None
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(
            f"cannot reach Ray Jobs at {address} ({error}); the head needs the `cluster` extra, "
            "and its address is usually http://HEAD:8265"
        ) from None
