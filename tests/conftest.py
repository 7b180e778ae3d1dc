"""The options, markers and fixtures that all tests share."""

import gc
import os
import signal
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from farm.devices.discovery import local_platform
from farm.model.platforms import platform_named
from farm.model.timeouts import TIMEOUTS

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

TESTS = Path(__file__).parent

SLOW_DIRECTORIES = (
    "cluster",
    "amd",
    "store",
    "workflows",
    "cli",
    "dashboards",
    "analysis",
    "measure",
)

SHARED_RAY = pytest.StashKey()

# Otherwise the AWS client queries a cloud metadata address for any setting that it lacks.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# Ray renames its processes, which would overwrite the variables that tests use to find them.
os.environ["SPT_NOENV"] = "1"
# At their default low priority, Ray's workers would get no CPU time while other tests run.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (Ray's spelling)

# Under `&` or nohup, some of these signals are ignored. Commands would inherit that, and tests
# could not stop them. A handler that does nothing has the same effect here, and is not inherited.
for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    if signal.getsignal(stop) == signal.SIG_IGN:
        signal.signal(stop, lambda *_: None)


def pytest_addoption(parser):
    parser.addoption("--download", action="store_true", help="Also run tests that download wheels.")
    parser.addoption("--namespaces", action="store_true", help="Give each node its own network.")


def pytest_ignore_collect(collection_path, config):
    """With `-m gpu`, import no other tests, because a GPU machine may lack their dependencies."""
    is_other = collection_path.parent == TESTS and collection_path.name != "gpu"
    return (is_other and config.getoption("markexpr") == "gpu") or None


def pytest_collection_modifyitems(items):
    """Start with the slow tests, so that no process is left with one of them at the end."""
    ranks = {name: rank for rank, name in enumerate(SLOW_DIRECTORIES)}
    items.sort(key=lambda item: ranks.get(item.path.parent.name, len(ranks)))


def pytest_collection_finish():
    """Keep the garbage collector from scanning all modules and tests again and again."""
    gc.freeze()
    gc.set_threshold(100_000)


def pytest_runtest_setup(item):
    if marker := item.get_closest_marker("gpu"):
        platforms = list(map(platform_named, marker.args or ["nvidia"]))
        if local_platform() not in platforms:
            pytest.skip(f"needs {' or '.join(each.title for each in platforms)}")
    for option in ("download", "namespaces"):
        if item.get_closest_marker(option) and not item.config.getoption(f"--{option}"):
            pytest.skip(f"needs --{option}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    """Stop the shared Ray before a test that does not use it, which may start its own Ray."""
    try:
        return (yield)
    finally:
        if nextitem is None or "shared_ray" not in nextitem.fixturenames:
            stop_shared_ray(item.config)


def pytest_sessionfinish(session):
    """Stop the shared Ray also if the tests were interrupted."""
    stop_shared_ray(session.config)


def stop_shared_ray(config):
    if SHARED_RAY in config.stash:
        running = config.stash[SHARED_RAY]
        del config.stash[SHARED_RAY]
        running.stop()


@pytest.fixture(scope="module")
def shared_ray(pytestconfig, tmp_path_factory):
    """Return the `SharedRay`, which is started unless the previous module left it running.

    All tests of the module must use it: set `pytestmark = pytest.mark.usefixtures("shared_ray")`.
    """
    from tests.support.shared_ray import SharedRay

    if SHARED_RAY not in pytestconfig.stash:
        pytestconfig.stash[SHARED_RAY] = SharedRay(tmp_path_factory.mktemp("cache"))
    with pytest.MonkeyPatch.context() as patch:
        # On a busy machine, a run would otherwise go on without an actor that is slow to start.
        for name in ("busy_devices", "slow_nodes", "actor_start"):
            patch.setattr(TIMEOUTS, name, 120)
        yield pytestconfig.stash[SHARED_RAY]


@pytest.fixture(autouse=True)
def no_default_store(monkeypatch):
    monkeypatch.delenv("FARM_STORE", raising=False)


@pytest.fixture(scope="session")
def compile_library(tmp_path_factory):
    """Return a function that builds a C file in tests/ as a shared library, and gives its path."""

    def build(source, name, *flags):
        library = tmp_path_factory.mktemp("lib") / name
        command = ["cc", "-O2", "-shared", "-fPIC", *flags, "-o", library, TESTS / source, "-lm"]
        subprocess.run(command, check=True)
        return library

    return build


@pytest.fixture(scope="session")
def faulty_library(compile_library):
    """Return the path of a CBLAS library whose fault is chosen by the variable FAULT."""
    return compile_library("faulty_cblas.c", "libfaulty.so")


@pytest.fixture
def write_job(tmp_path):
    """Return a function that writes a file in the test's directory, and gives its path."""

    def write(text, name="job.toml"):
        path = tmp_path / name
        path.write_text(text, encoding="utf-8")
        return path

    return write
