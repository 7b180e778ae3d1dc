from math import nan

import pytest

from farm.model.run.software import SOFTWARE_COLUMNS, Software, same_software

ROW = {
    "library_build_id": "abc",
    "driver_version": "580.1",
    "libcuda_path": "/usr/lib/libcuda.so.580.1",
    "cuda_runtime_version": "13.0",
    "variables": None,
}


def software(**changes):
    return Software.of(ROW | changes)


@pytest.mark.parametrize("column", SOFTWARE_COLUMNS)
def test_a_change_in_any_column_is_different_software(column):
    assert not same_software({"cublas": software()}, {"cublas": software(**{column: "other"})})


def test_where_a_build_is_installed_does_not_matter():
    moved = software(libcuda_path="/usr/lib64/libcuda.so.580.1", library_path="/x", variables=nan)
    assert moved == software()


def test_a_forward_compatible_libcuda_is_different_software():
    compatible = software(libcuda_path="/usr/local/cuda/compat/libcuda.so.590.2")
    assert compatible.platform.libcuda == "libcuda.so.590.2" and compatible != software()


def test_a_backend_that_only_one_side_loaded_is_ignored_but_its_platform_is_not():
    both = {"cublas": software(), "cupy": software(library_build_id="other")}
    assert same_software({"cublas": software()}, both)
    assert not same_software({"cusparselt": software(driver_version="590.2")}, both)
