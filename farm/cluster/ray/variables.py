"""Changes environment variables, which is how Ray takes some of its settings."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

__all__ = ["NO_USAGE_STATS", "with_variables"]

NO_USAGE_STATS = {"RAY_USAGE_STATS_ENABLED": "0"}


@contextmanager
def with_variables(variables: Mapping[str, str | None]) -> Iterator[None]:
    """Set these variables until the block ends. None removes one.

    `unittest.mock.patch.dict` would restore them by emptying and refilling the whole environment.
    That can crash a thread that is reading it, such as one that is writing to a bucket.
    """
    earlier = {name: os.environ.get(name) for name in variables}
    _set(variables)
    try:
        yield
    finally:
        _set(earlier)


def _set(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
