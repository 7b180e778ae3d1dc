"""Tests bisection with real Ray, uv and wheels: local builds, and public OpenBLAS releases."""

from pathlib import Path

import pytest
from packaging.version import Version

from farm.model.errors import UserError
from farm.worker.install.releases import releases_between
from farm.workflows.bisect import bisect
from farm.workflows.replay import replay
from farm.workflows.results import load_results
from tests.support.commands import farm, invoke
from tests.support.wheels import commit, write_wheel

pytestmark = pytest.mark.usefixtures("shared_ray")

PACKAGE = "scipy-openblas32"
# The fault of each release. The "misnamed" release reports the wrong version, so it does not load.
RELEASES = {
    **{"1.0.0": "none", "1.2.0": "none", "1.9.0": "misnamed", "1.10.0": "one_wrong"},
    **{"1.11.0": "one_wrong", "2.0.0": "none", "2.1.0": "slow"},
}


@pytest.fixture(scope="module")
def job(tmp_path_factory, compile_library):
    """Build a wheel of each release, and return a job that installs from those wheels."""
    folder = tmp_path_factory.mktemp("releases")
    for version, fault in RELEASES.items():
        flags = (
            "-O0",  # Optimizing would take most of the fixture's time.
            f'-DPOSE_AS="{"0.0.0" if fault == "misnamed" else version}"',
            f'-DBUILT_IN="{fault}"',
        )
        write_wheel(folder, version, compile_library("faulty_cblas.c", "libopenblas.so", *flags))
    (folder / "job.toml").write_text(f"""
        compare = {{ budget_s = 600, threshold = "400%" }}
        [environments.mine]
        packages = "{PACKAGE}==1.0.0"
        wheels = "."
        env = {{ FAULT_M = 2 }}
        [[suite]]
        name = "affected"
        shape = "2x4x4"
        [[suite]]
        name = "unaffected"
        shape = "3x4x4"
        [[known_issue]]
        reason = "a bisection must ignore this, because it waives the fault"
        waives = "exact"
        suite = "affected"
    """)
    return folder / "job.toml"


def run(job, store, good, bad, **options):
    return bisect(job, package=PACKAGE, good=good, bad=bad, store=store, cpu_workers=1, **options)


def test_the_first_bad_version_is_printed_last_and_each_step_is_stored(shared_ray, job, tmp_path):
    """This runs in a new process, which joins the cluster once and uses it for every step."""
    where = "--store", tmp_path, "--address", shared_ray.address, "--cpu-workers", 1
    ends = "--good", "1.0", "--bad", "1.11.0"
    done = farm("bisect", job, "--package", PACKAGE, *ends, "--no-time", *where)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "1.10.0"), done.stderr
    assert "may already be bad: 1.9.0." in done.stdout and "is 0.0.0" in done.stdout
    assert "The last good version of scipy-openblas32 is 1.2.0," in done.stdout

    rows = load_results("job=bisect", store=tmp_path)
    failed = rows.loc[rows["status"] == "fail", "environment"]
    assert sorted(failed) == ["1.10.0", "1.11.0"]
    assert rows.groupby("run_id")["environment"].agg(lambda e: "1.0.0" in set(e)).sum() == 3
    assert rows.loc[rows["suite"] == "unaffected", "run_id"].nunique() == 1
    again = replay("f32-NN-2x4x4-blas", run="environment=1.10.0", store=tmp_path)
    assert again.now["failed_check"] == "exact"


def test_a_slowdown_is_found_and_a_failure_in_between_is_reported(job, tmp_path):
    found = run(job, tmp_path, "1.2.0", "2.1.0", versions=["2", "1.11.0", "7"])
    assert found.versions == ["1.2.0", "1.11.0", "2", "2.1.0"]
    assert found.outcomes == ["good", "bad", "good", "bad"] and found.steps[0].reading.ratio > 5
    assert (found.found, found.is_monotonic, found.exit_code) == ("1.11.0", False, 3)


def test_the_first_bad_commit_is_found_and_one_that_does_not_build_is_skipped(write_job, tmp_path):
    repository, kernel = tmp_path / "repository", "def gemm(a, b, c):\n    c[...] = a @ b + {}\n"
    versions = [kernel.format(0), "syntax error", kernel.format(0), kernel.format(1)]
    commits = [commit(repository, {"mykern.py": text}) for text in versions]
    job = write_job('[[suite]]\nname = "s"\nbackend = "mykern:gemm"\nshape = "4x4x4"')
    search = "--git", repository, "--build", "grep -q gemm mykern.py", "--good", "main~3", "--bad"
    where = "--store", tmp_path, "--cpu-workers", 1
    done = invoke("bisect", job, *search, "main", "--no-time", *where)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, commits[3]), done.stderr
    assert f"the build of {commits[1][:12]} failed" in done.stdout
    commit(repository, {"mykern.py": versions[0]})
    again = replay("f32-NN-4x4x4-mykern:gemm", run=f"commit={commits[3][:8]}", store=tmp_path)
    assert again.now["failed_check"] == "exact" and not again.differences
    assert "either --package or --git" in invoke("bisect", job, *search[4:], "main").stderr


@pytest.mark.parametrize(
    "good, bad, words",
    [
        ("1.0.0", "1.2.0", "1.2.0 is not bad"),
        ("1.10.0", "1.11.0", "1.10.0 is not good"),
        ("1.11.0", "2.0.0", "did you swap good and bad"),
        ("1.9.0", "1.10.0", "was asked for"),
        ("1.1", "1.10.0", "no wheel of scipy-openblas32 1.1; the next is 1.2.0"),
        ("1.0.0", "3", "nor of any later one"),
        ("1.0.0", "1.0", "are both 1.0"),
        ("1.0.0", "latest", '"latest" is not a version number'),
    ],
)
def test_a_wrong_good_or_bad_version_is_refused(job, tmp_path, good, bad, words):
    with pytest.raises(UserError, match=words):
        run(job, tmp_path, good, bad, time=False)


@pytest.mark.download
def test_the_index_gives_the_releases_in_order():
    found = releases_between(PACKAGE, Version("0.3.23.293.2"), Version("0.3.26"), None)
    assert found == ["0.3.23.293.2", "0.3.24.95.0", "0.3.24.95.1", "0.3.26.0"]


@pytest.mark.download
def test_a_real_fix_is_found_from_a_release_with_unprefixed_symbols(write_job, tmp_path):
    """Older releases read A although alpha is 0, but only in AVX-512 kernels for small matrices.

    The job selects those kernels, because OpenBLAS does not on every CPU that could run them.
    """
    has_avx512 = "avx512vl" in Path("/proc/cpuinfo").read_text()
    job = write_job(f"""
        [environments.e]
        env = {{ OPENBLAS_CORETYPE = "{"SkylakeX" if has_avx512 else "Haswell"}" }}
        [[suite]]
        name = "s"
        alpha = 0
        beta = 1
        shape = "8x8x8"
    """)
    versions = ["0.3.34.237.2", "0.3.34.481.3"]
    options = {"versions": versions, "time": False}
    if not has_avx512:
        with pytest.raises(UserError, match="293 is not bad"):
            run(job, tmp_path, "0.3.34.481.6", "0.3.23.293", **options)
        return
    found = run(job, tmp_path, "0.3.34.481.6", "0.3.23.293", **options)
    assert (found.bracket, found.found, found.exit_code) == (versions, "0.3.34.481.3", 0)
