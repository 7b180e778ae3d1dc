"""Runs jobs on a real Ray cluster with one NVIDIA-like node and one AMD-like node."""

import json
import shutil
from types import SimpleNamespace

import pytest

from farm.workflows.results import load_results
from farm.workflows.starters import write_starters
from tests.support.clusters import Cluster, ended
from tests.support.commands import invoke, invoke_json
from tests.support.rocm import DOUBLES, variables_for

pytestmark = pytest.mark.download

NVIDIA, AMD = "Made-up GPU", "AMD Instinct MI300X"

# On the AMD node, the second suite repeats a case of the first. So the plans differ in size.
JOB = """
name = "mixed"
[timing]
setups = 3
[environments.default]
env = {{ {variables} }}
[[suite]]
name = "plain"
dtype = ["f32", "bf16"]
shape = ["16x32x64", "24x8x40"]
[[suite]]
name = "tuned"
backend = "rocblas"
shape = ["16x32x64", "8x8x8"]
[[suite]]
name = "fused"
backend = "hipblaslt"
dtype = "f16"
epilogue = "bias"
shape = "16x16x16"
[[suite]]
name = "either"
backend = ["cublas", "rocblas"]
shape = "4x4x4"
"""

# The doubles simulate the time of a kernel, but not that of the host, which other tests disturb.
LIMITS = '[compare]\nhost_threshold = "1000%"\nmax_inconclusive = "100%"'


@pytest.fixture(scope="module")
def cluster(rocm, compile_library):
    nvidia = compile_library("fake_nvml.c", "libnvidia-ml.so.1").parent
    for name in ("libcublas.so.13", "libcublasLt.so.13"):
        shutil.copy(nvidia / "libnvidia-ml.so.1", nvidia / name)
    on_amd = variables_for(rocm) | {"FAKE_PROCESSES": "1"}
    on_nvidia = on_amd | {
        "LD_LIBRARY_PATH": f"{nvidia}:{rocm}/lib",
        "PYTHONPATH": f"{DOUBLES}/nvidia_like:{rocm}/cupy",
    }
    cluster = Cluster()
    try:
        cluster.add_gpus("green", "--num-gpus=1", **on_nvidia)
        # Ray finds this GPU itself, through AMD SMI.
        cluster.add_gpus("red", **on_amd)
        cluster.await_nodes()
        yield cluster
    finally:
        cluster.close()


@pytest.fixture(scope="module")
def runs(cluster, tmp_path_factory):
    """A store with a baseline, an unchanged release, and a release in which a library is wrong."""
    folder = tmp_path_factory.mktemp("mixed")
    job, store, output = folder / "job.toml", folder / "store", {}
    for release, fault, code in (("old", "none", 0), ("good", "other", 0), ("bad", "no_bias", 1)):
        job.write_text(JOB.format(variables=f'FAULT = "{fault}"'))
        output[release] = ended(cluster.submit(job, store, "--label", f"release={release}"), code)
    return SimpleNamespace(folder=folder, store=store, output=output)


def test_each_platform_runs_its_own_backends(runs):
    rows = load_results("release=old", store=runs.store)
    assert set(rows["status"]) == {"pass"} and rows["time_us"].notna().all()
    counts = rows.groupby(["device_name", "suite", "backend"], observed=True).size().to_dict()
    assert counts == {
        **{(NVIDIA, "plain", "cublas"): 4, (NVIDIA, "either", "cublas"): 1},
        **{(AMD, "plain", "rocblas"): 4, (AMD, "either", "rocblas"): 1},
        **{(AMD, "tuned", "rocblas"): 1, (AMD, "fused", "hipblaslt"): 1},
    }
    listed = invoke_json("runs", "--store", runs.store)
    assert {(each["state"], each["planned_rows"]) for each in listed} == {("complete", 12)}
    assert "AMD GPUs is experimental" in runs.output["old"]
    assert "mixed, 7 cases" in runs.output["old"]


@pytest.mark.parametrize(("release", "code", "on_amd"), [("good", 0, "pass"), ("bad", 1, "fail")])
def test_the_gate_judges_both_skus(runs, release, code, on_amd):
    policy = runs.folder / "policy.toml"
    sides = f'baseline = "release=old"\ncandidate = "release={release}"\n'
    policy.write_text(f'{sides}skus = ["Made-up", "MI300X"]\n{LIMITS}')
    done = invoke("qualify", policy, "--store", runs.store, "--format", "json")
    assert done.returncode == code, done.stdout + done.stderr
    verdicts = {each["sku"]: each["verdict"] for each in json.loads(done.stdout)["skus"]}
    assert verdicts == {NVIDIA: "pass", AMD: on_amd}
    assert "experimental" in done.stdout


def test_a_new_driver_of_one_vendor_is_not_expected_on_the_other(runs, tmp_path):
    store = shutil.copytree(runs.store, tmp_path / "store")
    run_id = load_results("release=old", store=store)["run_id"].iloc[0]
    (manifest,) = store.glob(f"runs/{run_id}/manifest.json")
    manifest.write_text(manifest.read_text().replace("6.14.14", "6.12.12"))
    policy = tmp_path / "policy.toml"
    sides = 'baseline = "release=old"\ncandidate = "release=good"\n'
    policy.write_text(f'{sides}skus = ["Made-up", "MI300X"]\n{LIMITS}')
    done = invoke("qualify", policy, "--store", store)
    assert done.returncode == 0 and "6.12.12" in done.stdout, done.stdout


def test_the_vendors_libraries_are_compared_across_skus(runs):
    shown = invoke("compare", *["release=old"] * 2, "--across", "sku", "--store", runs.store)
    assert "on average over 5 cases" in shown.stdout, shown.stderr


def test_the_dashboard_shows_both_skus(runs):
    site = runs.folder / "site"
    done = invoke("dashboard", "--store", runs.store, "--out", site)
    assert done.returncode == 0, done.stderr
    overview = (site / "index.html").read_text()
    assert all(each in overview for each in (NVIDIA, AMD, "rocBLAS 5.0.2", "cuBLAS 13.1.0"))
    assert "experimental" in overview


def test_a_failure_on_amd_is_replayed_and_written_as_a_hip_program(cluster, runs):
    rows = load_results("release=bad", store=runs.store)
    (case_id,) = rows.loc[rows["status"] == "fail", "case_id"]
    where = "--store", runs.store, "--address", cluster.address
    ended(cluster.start("replay", case_id, *where, "--repro", runs.folder / "repro"), 1)
    assert "hipblasLtMatmul(" in (runs.folder / "repro" / "repro.hip").read_text()
    report = (runs.folder / "repro" / "report.md").read_text()
    assert "hipcc -O2" in report and "HIP 7.0.51831" in report


def test_composable_kernels_instances_are_swept(cluster, tmp_path):
    write_starters(tmp_path)
    job, store = tmp_path / "composable-kernel.toml", tmp_path / "store"
    shapes = '[{ g = [2], m = [4, 8], n = [2, 2, 8], k = [32] }, "2; 5; 3, 4; 8"]'
    head = job.read_text().partition("shape =")[0]
    job.write_text(f'{head}shape = {shapes}\n[environments.a]\nenv.FAULT = "solution_1"\n')
    ended(cluster.submit(job, store, "--instance-index", "-1", "--no-time"), 1)
    rows = load_results(store=store)
    assert set(rows.loc[rows["device_name"] == NVIDIA, "status"]) == {"skipped"}
    # The default comes first, and then each instance.
    swept = rows.loc[rows["device_name"] == AMD, "instances"]
    assert [[each["status"] for each in row] for row in swept] == [["pass", "pass", "fail"]] * 2
