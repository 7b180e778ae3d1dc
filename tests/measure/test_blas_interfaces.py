"""Tests the Fortran interface of a BLAS, and builds with 64-bit integers."""

import subprocess
from ctypes import CDLL
from pathlib import Path

import numpy as np
import pytest

from farm.backends.blas import Blas
from farm.devices.cpu import Cpu
from farm.model.errors import UserError
from farm.model.run.result import Check
from farm.model.run.settings import Settings
from farm.repro.program import program_for
from tests.support.benches import make_bench, make_case, measure

ILP64 = next(Path(np.__file__).parents[1].glob("numpy.libs/libscipy_openblas64_*.so"))
SHAPE = (33, 17, 29)
CASES = [
    make_case(SHAPE, "f32", transpose="NT", pad=1, alpha=-1.5, beta=0.5, batch=2),
    make_case(SHAPE, "f64", transpose="TN", layout="row"),
    make_case(SHAPE, "c64", transpose="CN", layout="row", alpha=0.5, alpha_imag=2.0, beta_imag=1.0),
    make_case(SHAPE, "c128", transpose="TC", pad=3),
]


@pytest.mark.parametrize("interface, symbol", [("cblas", "cblas_sgemm"), ("fortran", "sgemm_")])
@pytest.mark.parametrize("libraries", [[], [ILP64]], ids=["LP64", "ILP64"])
def test_openblas_passes_through_each_interface(monkeypatch, interface, symbol, libraries):
    monkeypatch.setenv("FARM_BLAS_INTERFACE", interface)
    bench = make_bench(Cpu(), "blas", list(map(CDLL, libraries)))
    replies = [measure(bench, case) for case in CASES]
    assert [each.failure for each in replies] == [None] * len(CASES)
    assert (bench.backend.library.name, replies[0].symbol) == ("OpenBLAS", symbol)
    assert measure(bench, make_case(kind="contract", probe="negative_m", beta=0.5)).failure is None


def test_the_library_can_be_given_by_keyword():
    assert Blas(library=CDLL(ILP64)).library.name == "OpenBLAS"


def test_an_unknown_interface_is_refused(monkeypatch):
    monkeypatch.setenv("FARM_BLAS_INTERFACE", "f77")
    with pytest.raises(UserError, match='must be "cblas" or "fortran", not "f77"'):
        make_bench(Cpu(), "blas")


@pytest.mark.parametrize(
    "flags",
    [(), ("-Wl,--no-as-needed", ILP64, f"-Wl,-rpath,{ILP64.parent}")],
    ids=["alone", "linked to a correct CBLAS"],
)
def test_a_fault_of_a_fortran_library_is_caught_and_reproduced(compile_library, tmp_path, flags):
    faulty = compile_library("faulty_fortran_blas.c", "libfortran.so", *flags)
    case = CASES[0]._replace(layout="row", lda=40, ldb=40, ldc=40, beta=0.0)
    bench = make_bench(Cpu(), "blas", [CDLL(faulty)])
    assert measure(bench, case._replace(k=28)).failure is None
    assert measure(bench, case).failure.check == Check.EXACT

    (tmp_path / "repro.cpp").write_text(program_for(case, Settings(), Check.EXACT).text)
    build = ["c++", "-std=c++17", "-o", "repro", "repro.cpp", "-ldl"]
    subprocess.run(build, cwd=tmp_path, check=True)
    codes = [
        subprocess.run([tmp_path / "repro", library], env=variables).returncode
        for library, variables in (
            (faulty, {}),
            (ILP64, {}),
            (ILP64, {"FARM_BLAS_INTERFACE": "fortran"}),
        )
    ]
    assert codes == [1, 0, 0]
