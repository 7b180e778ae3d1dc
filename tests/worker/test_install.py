"""Tests environments of arbitrary packages and of commits, with real uv and git."""

import importlib
import zipfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

from farm import backends
from farm.model.case import Entry
from farm.model.errors import UserError
from farm.model.run.packages import versions_in
from farm.spec.job import read_job
from farm.worker.install.git import commits_between, resolve
from farm.worker.worker import Worker
from tests.support.benches import make_case
from tests.support.wheels import commit, git, write_package

KERNEL = "def gemm(a, b, c):\n    c[...] = a @ b + {}\n"
GOOD, WRONG = KERNEL.format(0), KERNEL.format(1)
FAULTY_CBLAS = (Path(__file__).parents[1] / "faulty_cblas.c").read_text()

# A build backend that needs no download. It packs mykern.py.
PROJECT = {
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "pack"\nbackend-path = ["."]',
    "wheels.py": (Path(__file__).parents[1] / "support" / "wheels.py").read_text(),
    "pack.py": """
from pathlib import Path
from wheels import write_package

def build_wheel(folder, *_):
    files = {"mykern.py": Path("mykern.py").read_text()}
    return Path(write_package(Path(folder), "mykern", "0.1", files, ["numpy"])).name
""",
}


@pytest.fixture
def run(write_job, tmp_path, monkeypatch):
    """A function that runs one case in each of a job's environments, and returns the results."""
    monkeypatch.setenv("FARM_CACHE", str(tmp_path / "cache"))

    def run_job(environments, backend="mykern:gemm"):
        suite = f'[[suite]]\nname = "s"\nbackend = "{backend}"\nshape = "4x4x4"'
        job = read_job(write_job(f"{environments}\n{suite}"), backends.catalog())
        worker = Worker(job.environments, job.settings, (backend,), 0, 1, "cpu", job.bundle())
        try:
            worker.install()
            worker.start()
            return worker.run([Entry("s", make_case(backend=backend))])
        finally:
            worker.stop()

    return run_job


@pytest.fixture
def releases(tmp_path):
    """Write two releases of mykern. Its dependency `offset` makes the second one wrong."""
    source = "from offset import OFFSET\n" + KERNEL.format("OFFSET")
    for minor in (0, 1):
        write_package(tmp_path, "offset", str(minor), {"offset.py": f"OFFSET = {minor}"})
        needs = "numpy>=2", f"offset=={minor}"
        write_package(tmp_path, "mykern", f"1.{minor}", {"mykern.py": source}, needs)
    return """
        environments.old = { packages = "mykern==1.0", wheels = "." }
        environments.new = { packages = "MyKern == 1.1", wheels = "." }
    """


def test_a_package_is_installed_with_the_dependencies_that_the_base_lacks(run, releases, tmp_path):
    old, new = run(releases)
    assert (old.status, new.status) == ("pass", "fail")
    loaded = versions_in(new.fingerprint.distributions)
    assert (loaded["mykern"], loaded["offset"], loaded["numpy"]) == ("1.1", "1", np.__version__)
    assert "pandas" not in loaded and old.fingerprint.software != new.fingerprint.software
    installed = {path.name for path in tmp_path.glob("cache/environments/*/*.dist-info")}
    assert {name.partition("-")[0] for name in installed} == {"mykern", "offset"}


@pytest.mark.parametrize("backend", ["mykern:gemm", "adapter.py:gemm", "mykern.py:gemm"])
def test_an_environments_own_copy_wins_over_the_submitters(
    run, releases, tmp_path, monkeypatch, backend
):
    (tmp_path / "mykern.py").write_text(GOOD)
    (tmp_path / "adapter.py").write_text("from mykern import gemm")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.invalidate_caches()
    results = run(f"{releases}\nenvironments.plain = {{}}", backend)
    assert [each.status for each in results] == ["pass", "fail", "pass"]


def test_a_missing_package_or_module_is_named(run, releases):
    with pytest.raises(UserError, match=r'"e" on .*uv cannot install mykern==7.*no version of'):
        run('environments.e = { packages = "mykern==7", wheels = "." }')
    with pytest.raises(UserError, match="No module named 'mykern'"):
        run('environments.e = { packages = "offset==0", wheels = "." }')
    with pytest.raises(UserError, match='no module "mykern" is installed'):
        run(f"{releases}\nenvironments.plain = {{}}")


@pytest.mark.download
def test_two_real_versions_of_numpy_are_different_software(run, tmp_path):
    (tmp_path / "k.py").write_text(GOOD)
    old, new = run('environments = { old.packages = "numpy==2.1.3", new = {} }', "k.py:gemm")
    versions = [versions_in(each.fingerprint.distributions)["numpy"] for each in (old, new)]
    assert versions == ["2.1.3", np.__version__] and old.status == new.status == "pass"
    assert old.fingerprint.library.library_build_id != new.fingerprint.library.library_build_id


@pytest.mark.parametrize("files", [PROJECT, {}], ids=["a project", "plain modules"])
def test_each_environment_runs_its_own_commit(run, tmp_path, files):
    repository = tmp_path / "repository"
    commits = [commit(repository, files | {"mykern.py": text}) for text in (GOOD, WRONG)]
    (repository / "mykern.py").write_text("not committed")
    results = run(f"""
        environments.main = {{ git = "repository", rev = "main~1" }}
        environments.change = {{ git = "file://{repository}" }}
    """)
    assert [each.status for each in results] == ["pass", "fail"]
    assert [each.fingerprint.commit for each in results] == commits
    assert ("mykern" in versions_in(results[0].fingerprint.distributions)) == bool(files)


@pytest.mark.parametrize("backend", ["kernels/mykern.py:gemm", "kernels/adapter.py:gemm"])
def test_a_kernels_file_comes_from_the_commit_and_not_from_the_working_tree(run, tmp_path, backend):
    repository = tmp_path / "repository"
    commit(repository, {"kernels/mykern.py": WRONG, "kernels/adapter.py": "from mykern import *"})
    (repository / "kernels/mykern.py").write_text(GOOD)
    (found,) = run('environments.e.git = "repository/kernels"', f"repository/{backend}")
    assert found.status == "fail"


def test_a_commit_that_does_not_install_its_module_is_refused(run, tmp_path, monkeypatch):
    commit(tmp_path / "repository", {"python/mykern.py": WRONG})
    (tmp_path / "mykern.py").write_text(GOOD)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match=r"the commit has python/mykern\.py, but does not install"):
        run('environments.e.git = "repository"')


def test_a_committed_wheel_does_not_replace_the_commit(run, tmp_path):
    repository = tmp_path / "repository"
    commit(repository, PROJECT | {"mykern.py": WRONG, "dist/note": ""})
    write_package(repository / "dist", "mykern", "0.0", {"mykern.py": GOOD})
    commit(repository, {})
    assert run('environments.e.git = "repository"')[0].status == "fail"


def test_a_local_wheel_wins_over_the_same_installed_version_also_through_a_pth_file(run, tmp_path):
    files = {"extra/tomli_w.py": WRONG, "tomli_w.pth": "extra"}
    write_package(tmp_path, "tomli-w", installed := version("tomli-w"), files)
    table = f'environments.e = {{ packages = "tomli-w=={installed}", wheels = "." }}'
    assert run(table, "tomli_w:gemm")[0].failure.check == "exact"


def test_a_pin_that_the_workers_path_overrides_stops_the_run(run, tmp_path, monkeypatch):
    zipfile.ZipFile(write_package(tmp_path, "tomli-w", "0.1", {})).extractall(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    with pytest.raises(UserError, match=r"was asked for, but version 0\.1 is loaded"):
        run(f'environments.e.packages = "tomli-w=={version("tomli-w")}"', "blas")


def test_the_fingerprint_does_not_load_a_lazy_module(run, tmp_path):
    (tmp_path / "optional.py").write_text("raise ImportError")
    (tmp_path / "k.py").write_text(f"""
import importlib.util, sys
spec = importlib.util.find_spec("optional")
spec.loader = importlib.util.LazyLoader(spec.loader)
spec.loader.exec_module(sys.modules.setdefault("optional", importlib.util.module_from_spec(spec)))
{GOOD}""")
    assert run('ship = "optional.py"', "k.py:gemm")[0].status == "pass"


def test_a_c_library_is_built_once_and_a_failed_build_gives_its_log(run, tmp_path):
    repository, builds = tmp_path / "repository", tmp_path / "builds.txt"
    commit(repository, {"blas.c": FAULTY_CBLAS})
    table = f"""
        [environments.e]
        git = "repository"
        build = "echo $TOKEN | tee -a {builds}; cc -shared -fPIC -o libblas.so blas.c -lm"
        libraries = ["libblas.so"]
        env.TOKEN = "hunter2"
    """
    assert [run(table, "blas")[0].status for _ in range(2)] == ["pass"] * 2
    assert builds.read_text() == "hunter2\n"
    broken = commit(repository, {"blas.c": "#error it does not compile"})
    with pytest.raises(UserError, match=f"build of {broken[:12]} failed.*<hidden>.*not compile"):
        run(table, "blas")


def test_a_remote_branch_is_fetched_again_and_a_known_commit_needs_no_remote(tmp_path, monkeypatch):
    monkeypatch.setenv("FARM_CACHE", str(tmp_path / "cache"))
    repository = tmp_path / "repository"
    url, first = f"file://{repository}", commit(repository, {})
    assert resolve(url, "main") == first
    git(repository, "checkout", "--quiet", "-b", "side")
    commit(repository, {"side": ""})
    git(repository, "checkout", "--quiet", "main")
    second = commit(repository, {"main": ""})
    git(repository, "merge", "--quiet", "--no-edit", "side")
    merge = resolve(url, "main")
    assert commits_between(url, merge, first) == [first, second, merge]
    with pytest.raises(UserError, match="neither of the commits"):
        commits_between(url, second, resolve(url, "side"))
    with pytest.raises(UserError, match='has no revision "--help"'):
        resolve(url, "--help")
    repository.rename(tmp_path / "gone")
    assert resolve(url, first) == first
    with pytest.raises(UserError, match="git fetch failed"):
        resolve(url, "main")


def test_the_fingerprint_has_the_core_type_of_openblas(run):
    (found,) = run('environments.e.env.OPENBLAS_CORETYPE = "Nehalem"', "blas")
    assert found.fingerprint.library.core_type == "Nehalem"
    assert "scipy-openblas32" in versions_in(found.fingerprint.distributions)
