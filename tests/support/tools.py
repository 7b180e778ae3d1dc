import os
import shutil

import pytest


def program(name):
    """Under CI, one that is missing is a failure and not a skip."""
    if not (found := shutil.which(name)) and not os.environ.get("CI"):
        pytest.skip(f"needs {name}; see .ci/run")
    assert found, f"{name} is not on the PATH"
    return found
