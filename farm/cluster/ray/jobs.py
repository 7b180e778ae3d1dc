"""Runs a command on the cluster's head through Ray Jobs, for `farm submit --detach`."""

import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ray.exceptions import AuthenticationError

from farm.cluster.ray import compat
from farm.cluster.ray.session import TOKEN_ADVICE, check_listening
from farm.cluster.ray.variables import with_variables
from farm.model.errors import ExitCode, Incomplete, UserError

__all__ = ["RemoteJob", "launch"]

# After `ray job stop`, the submitter has this long to store its rows. Ray's default is 3 s.
_STOP_SECONDS = 120
_POLL_SECONDS = 0.5

# The shell's exit code for a command that it cannot find.
_COMMAND_NOT_FOUND = 127


class RemoteJob:
    """A submitted Ray job."""

    def __init__(self, client: Any, address: str, name: str) -> None:
        self._client, self._address, self.name = client, address, name

    def follow(self) -> Iterator[str]:
        """Yield the job's whole output so far, repeatedly, until the job ends."""
        while True:
            with _as_user_errors(self._address):
                ended = self._client.get_job_status(self.name).is_terminal()
                output = self._client.get_job_logs(self.name)
            yield output
            if ended:
                return
            time.sleep(_POLL_SECONDS)

    def failure(self) -> Exception:
        """Return the error of a job that ended before its run started."""
        with _as_user_errors(self._address):
            info = self._client.get_job_info(self.name)
            output = self._client.get_job_logs(self.name)
        message = output.rpartition("error: ")[2].strip() or info.message
        if info.driver_exit_code == _COMMAND_NOT_FOUND:
            return UserError(f"`farm` is not on the PATH that the head was started with: {message}")
        error_type = UserError if info.driver_exit_code == ExitCode.BAD_INPUT else Incomplete
        return error_type(f"on the cluster: {message}")


def launch(address: str, name: str, command: str, files: Mapping[str, bytes]) -> RemoteJob:
    """Submit a job, and upload `files` to its working directory.

    Put secrets in the files, because Ray's dashboard shows the command line.
    """
    from ray.job_submission import JobSubmissionClient

    compat.quiet_job_client()
    # Ray would prefer these variables to the address that was given.
    overriding = () if address == "auto" else ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS")
    with (
        _as_user_errors(address),
        with_variables(dict.fromkeys(overriding)),
        tempfile.TemporaryDirectory() as directory,
    ):
        if address != "auto":
            check_listening(address)
        for file, contents in files.items():
            Path(directory, file).write_bytes(contents)
        client = JobSubmissionClient(address)
        variables = {"RAY_JOB_STOP_WAIT_TIME_S": str(_STOP_SECONDS)}
        client.submit_job(
            entrypoint=command,
            submission_id=name,
            runtime_env={"working_dir": directory, "env_vars": variables},
        )
    return RemoteJob(client, address, name)


@contextmanager
def _as_user_errors(address: str) -> Iterator[None]:
    try:
        yield
    except AuthenticationError:
        raise UserError(f"cannot use the Ray cluster at {address}: {TOKEN_ADVICE}") from None
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(
            f"cannot reach Ray Jobs at {address} ({error}); the head needs the `cluster` extra, "
            "and its address is usually http://HEAD:8265"
        ) from None
