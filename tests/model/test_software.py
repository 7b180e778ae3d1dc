from math import nan

import pytest

from farm.cluster.pool.targets import describe_software, stored_coverage
from farm.model.run.fleet import Coverage
from farm.model.run.software import SOFTWARE_COLUMNS, Software, same_software
from tests.support.comparisons import on, result
from tests.support.rows import make_manifest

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
    assert compatible.shared.libcuda == "libcuda.so.590.2" and compatible != software()


def test_a_backend_that_only_one_side_loaded_is_ignored_but_its_platform_is_not():
    both = {"cublas": software(), "cupy": software(library_build_id="other")}
    assert same_software({"cublas": software()}, both)
    assert not same_software({"cusparselt": software(driver_version="590.2")}, both)


def test_a_run_whose_description_lacks_libcuda_can_be_resumed():
    (stored,) = on([result()], libcuda_path="/compat/libcuda.so.590.2")
    line = "cuBLAS 13.1.0 in default (build id13.1.0.3, timing method 1)"
    coverage = Coverage(stacks={stored.target.name: (line,)})
    run = make_manifest(fingerprints=[stored.fingerprint], coverage=coverage)
    (current,) = stored_coverage(run).stacks.values()
    assert current == describe_software(run.fingerprints) and "libcuda.so.590.2" in current[0]
