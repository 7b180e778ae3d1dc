"""Tests how a loaded library is identified."""

import ctypes
from importlib.metadata import version

from farm import backends
from farm.measure.process.build_id import describe_library


def describe(path):
    return describe_library(backends.load("blas", 0, [ctypes.CDLL(str(path))]).library)


def test_the_installed_library_is_identified_by_its_reported_version_and_its_wheel(openblas):
    found = describe_library(openblas.backend.library)
    assert found.library_package == f"scipy-openblas32=={version('scipy-openblas32')}"
    assert found.library_name == "OpenBLAS"
    assert found.library_version.split(".")[:3] == version("scipy-openblas32").split(".")[:3]


def test_the_build_id_comes_from_the_linker(compile_library):
    path = compile_library("faulty_cblas.c", "libmarked.so", "-Wl,--build-id=0xc0ffee42")
    found = describe(path)
    assert (found.library_build_id, found.library_path) == ("c0ffee42", str(path))
    assert (found.title, found.library_package) == ("libmarked.so", None)


def test_different_builds_without_a_linker_id_get_different_ids(compile_library):
    first, second = (
        describe(compile_library("faulty_cblas.c", "libbare.so", "-Wl,--build-id=none", level))
        for level in ("-O0", "-O1")
    )
    assert first.library_build_id != second.library_build_id
