"""Tests packages and interpreters, with real uv, real wheels and real measuring processes."""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from farm.model.case import Entry
from farm.model.errors import UserError
from farm.model.run.packages import Package
from farm.model.run.settings import Environment, Settings
from farm.worker.install import packages as package_cache
from farm.worker.worker import Worker
from tests.support.benches import make_case
from tests.support.wheels import write_wheel

OPENBLAS = Package("scipy-openblas32", "9.8.7.6")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FARM_CACHE", str(tmp_path / "cache"))
    yield tmp_path / "cache" / "packages"
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)


@pytest.fixture
def make_wheel(compile_library, tmp_path):
    """A function that writes a local wheel and returns its folder.

    The wheel's library reports the version `reports`.
    """

    def make(reports="9.8.7", file="libscipy_openblas.so"):
        library = compile_library("faulty_cblas.c", file, f'-DPOSE_AS="{reports}"')
        write_wheel(tmp_path, OPENBLAS.version, library)
        return str(tmp_path)

    return make


def start(environment):
    worker = Worker([environment], Settings(), ("blas",), slot=0, sharers=1)
    worker.install()
    (fingerprint,) = worker.start()
    return worker, fingerprint


def test_a_package_from_a_folder_is_what_gets_tested(make_wheel, cache):
    variables = {"FAULT": "one_wrong"}
    worker, found = start(
        Environment("rc", env=variables, packages=(OPENBLAS,), wheels=make_wheel())
    )
    assert (found.library.library_version, found.library.library_package) == (
        "9.8.7",
        str(OPENBLAS),
    )
    assert Path(found.library.library_path).is_relative_to(cache)
    assert found.variables.startswith("FAULT (") and "one_wrong" not in found.variables
    assert worker.run([Entry("s", make_case())])[0].failure.check == "exact"


def test_concurrent_requests_install_a_package_once(make_wheel, monkeypatch):
    folder, runs, run = make_wheel(), [], subprocess.run
    monkeypatch.setattr(
        package_cache.subprocess, "run", lambda *a, **k: runs.append(a) or run(*a, **k)
    )

    def install(_):
        installed = Path(package_cache.install(OPENBLAS, folder))
        assert (installed / "scipy_openblas32/lib/libscipy_openblas.so").is_file()
        return installed

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(install, range(8)))) == len(runs) == 1


def test_a_rebuilt_wheel_is_installed_again(make_wheel):
    assert package_cache.install(OPENBLAS, make_wheel()) != package_cache.install(
        OPENBLAS, make_wheel("9.8.7.1")
    )


def test_a_failed_install_gives_the_reason_and_caches_nothing(make_wheel, tmp_path, cache):
    with pytest.raises(
        UserError, match=r'environment "rc" on .*has no wheel of scipy-openblas32=='
    ):
        start(Environment("rc", packages=(OPENBLAS,), wheels=str(tmp_path)))
    next(Path(make_wheel()).glob("*.whl")).write_bytes(b"cut short")
    with pytest.raises(UserError, match=r"uv cannot install scipy-openblas32==9\.8\.7\.6: "):
        package_cache.install(OPENBLAS, str(tmp_path))
    assert not list(cache.glob("[!.]*"))


def test_a_library_that_is_not_the_one_asked_for_stops_the_run(make_wheel, compile_library):
    other = str(compile_library("faulty_cblas.c", "libother.so", '-DPOSE_AS="9.8.7"'))
    for wheel, fields, message in (
        ({"reports": "1.2.3"}, {}, r"was asked for, but its libscipy_openblas\.so is 1\.2\.3"),
        ({"file": "libnothing.so"}, {}, r"has no lib\*openblas"),
        ({}, {"env": {"LD_PRELOAD": other}}, f"{other} is loaded in its place"),
        ({}, {"libraries": (other,)}, f"{other} is loaded in its place"),
    ):
        with pytest.raises(UserError, match=message):
            start(Environment(packages=(OPENBLAS,), wheels=make_wheel(**wheel), **fields))


@pytest.mark.download
def test_two_real_cublas_releases_each_report_their_own_version():
    """This test needs no GPU, because it calls only the libraries' version functions."""
    script = """if True:
        import ctypes, sys
        from farm.worker.install.packages import install
        from farm.measure.process.preload import preload
        from farm.model.run.packages import Package
        packages = [Package(*each.split("==")) for each in sys.argv[1:]]
        preload({package: install(package, None) for package in packages}, [])
        by_name = ctypes.CDLL("libcublas.so.13"), ctypes.CDLL("libcublasLt.so.13")
        minor = ctypes.c_int()
        by_name[0].cublasGetProperty(1, ctypes.byref(minor))
        print(minor.value, by_name[1].cublasLtGetVersion())
    """

    def load(*packages, **variables):
        command = [sys.executable, "-c", script, *packages]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)

    assert load("nvidia-cublas==13.1.0.3").stdout == "1 130100\n"
    old = Path(package_cache.install(Package("nvidia-cublas", "13.1.0.3"), None), "nvidia/cu13/lib")
    new = "nvidia-cublas==13.6.0.2", "nvidia-cusparselt-cu13==0.8.1"
    assert load(*new, LD_LIBRARY_PATH=str(old)).stdout == "6 130600\n"
    refused = load(*new, LD_PRELOAD=str(old / "libcublasLt.so.13"))
    assert f"13.6.0.2 was asked for, but {old}/libcublasLt.so.13 is loaded" in refused.stderr


def test_another_interpreter_needs_its_own_packages_and_no_gemm_farm(tmp_path, faulty_library):
    venv.create(tmp_path / "other", symlinks=True)
    python = str(tmp_path / "other/bin/python")
    environment = Environment("other", (str(faulty_library),), python=python)
    with pytest.raises(UserError, match=r"No module named 'numpy'.*its `python` must be"):
        start(environment)

    ours, (theirs,) = (
        Path(sysconfig.get_path("purelib")),
        tmp_path.glob("other/lib/*/site-packages"),
    )
    for name in ("numpy", "numpy.libs"):
        (theirs / name).symlink_to(ours / name)
    with pytest.raises(UserError, match="has no ml-dtypes"):
        start(environment)
    (theirs / "ml_dtypes").symlink_to(ours / "ml_dtypes")
    worker, found = start(environment)
    assert found.python_version == platform.python_version()
    assert worker.run([Entry("s", make_case(dtype="bf16"))])[0].status == "pass"

    for path, message in (
        (python, "scipy-openblas32 is not installed"),
        ("/no/python", "cannot be run"),
    ):
        with pytest.raises(UserError, match=message):
            start(Environment(python=path))
