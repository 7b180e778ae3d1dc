import os
import signal
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from farm.devices.discovery import local_kind

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

TESTS = Path(__file__).parent

# Otherwise the AWS client asks a metadata address for whatever it lacks.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# Ray renames its processes, and would overwrite the variables by which tests find them.
os.environ["SPT_NOENV"] = "1"
# At their usual low priority, Ray's workers would starve beside other tests.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (Ray's spelling)

# Under `&` or nohup these are ignored, and every command that a test must stop would inherit that.
# A handler is not inherited.
for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    if signal.getsignal(stop) == signal.SIG_IGN:
        signal.signal(stop, lambda *_: None)


def pytest_addoption(parser):
    parser.addoption("--download", action="store_true", help="Also run tests that download wheels.")
    parser.addoption("--namespaces", action="store_true", help="A network namespace for each node.")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and local_kind() != "gpu":
        pytest.skip("needs an NVIDIA GPU")
    for option in ("download", "namespaces"):
        if item.get_closest_marker(option) and not item.config.getoption(f"--{option}"):
            pytest.skip(f"needs --{option}")


@pytest.fixture(autouse=True)
def no_default_store(monkeypatch):
    monkeypatch.delenv("FARM_STORE", raising=False)


@pytest.fixture(scope="session")
def compile_library(tmp_path_factory):
    def build(source, name, *flags):
        library = tmp_path_factory.mktemp("lib") / name
        command = ["cc", "-O2", "-shared", "-fPIC", *flags, "-o", library, TESTS / source, "-lm"]
        subprocess.run(command, check=True)
        return library

    return build


@pytest.fixture(scope="session")
def faulty_library(compile_library):
    return compile_library("faulty_cblas.c", "libfaulty.so")


@pytest.fixture
def write_job(tmp_path):
    def write(text, name="job.toml"):
        path = tmp_path / name
        path.write_text(text, encoding="utf-8")
        return path

    return write
