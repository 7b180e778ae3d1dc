"""Tests hunts with real Ray, on a correct library and on faulty ones."""

import json
from types import SimpleNamespace

import pytest

from farm.model.case import Case
from farm.model.errors import UserError
from farm.store.hunts import list_hunts, read_kernels
from farm.store.location import Store
from farm.workflows._tasks.search_space import SearchSpace
from farm.workflows.hunt import hunt
from farm.workflows.plan import plan_job
from farm.workflows.results import load_results
from tests.support.commands import invoke

pytestmark = pytest.mark.usefixtures("shared_ray")

SMALL = """
    [hunt]
    dtype = "f32"
    compute = "f32"
    epilogue = "none"
    batch = 1
    m = { start = 1, stop = 12, step = 1 }
    n = { start = 1, stop = 40, step = 1 }
    k = { start = 1, stop = 40, step = 1 }
    layout = "col"
"""
SUITE = '[[suite]]\nname = "s"\nshape = "1x1x1"\n'


@pytest.fixture
def faulty(write_job, faulty_library, tmp_path):
    """Return a function that writes a job for small cases, with a fault in those with m = 7."""

    def write(fault, more=""):
        variables = f'FAULT = "{fault}", FAULT_FILE = "{tmp_path}/failed", FAULT_M = "7"'
        table = f'[environments.e]\nlibraries = "{faulty_library}"\nenv = {{ {variables} }}\n'
        return write_job(table + SMALL + more)

    return write


def run(job, folder, name="found.toml", **options):
    options = {"cases": 60, "seed": 1} | options
    return hunt(job, out=folder / name, store=folder, cpu_workers=1, **options)


def test_a_fault_is_confirmed_shrunk_grouped_and_kept_as_a_job(shared_ray, faulty, tmp_path):
    out = tmp_path / "kept" / "found.toml"
    where = "--store", tmp_path, "--address", shared_ray.address, "--cpu-workers", 1, "--out", out
    job = faulty("drops_last_term", f'{SUITE}skus = "CPU"')
    done = invoke("hunt", job, "--cases", 60, "--seed", 1, *where, "--format", "json")
    assert done.returncode == 1, done.stderr
    report = json.loads(done.stdout)
    (finding,) = report["findings"]
    assert finding["name"] == "f32-NN-7x1x1-blas" != finding["drawn_name"]
    assert finding["confirmed"] and finding["count"] > 1 and report["drawn"] == 60
    plan = plan_job(out, kind="cpu")[1]
    assert {suite.skus for suite in plan.suites} == {("CPU",)}
    kept = {entry.case.id for entry in plan.entries}
    rows = load_results(report["run_id"], store=tmp_path)
    assert kept == set(rows["case_id"]) == {finding["case_id"], finding["drawn_id"]}
    assert set(rows["status"]) == {"fail"}


def test_a_fault_that_needs_earlier_calls_is_confirmed_with_them(faulty, tmp_path):
    (finding,) = (found := run(faulty("remembers"), tmp_path)).findings
    assert finding.confirmed and sorted(x.m for x in finding.shrunk.case.earlier_calls) == [3, 5]
    rows = load_results(found.run_id, store=tmp_path)
    assert finding.shrunk.case.id in set(rows["case_id"]) and set(rows["status"]) == {"fail"}


def test_a_correct_library_gives_no_finding_and_a_seed_draws_the_same_cases(tmp_path):
    options = {"seed": 5}, {"seed": 5, "processes": 2}, {"seed": 6}
    first, again, other = (run(None, tmp_path, **each) for each in options)
    assert (first.exit_code, first.findings, first.suite) == (0, [], None)
    assert first.tally == again.tally != other.tally and first.tally.checked.total() > 30
    # Each hunt is stored, and one with a new seed starts from the others.
    store = Store(tmp_path)
    hunts = list(read_kernels(store, list_hunts(store)))
    assert [(x.seed, x.headline) for x, _ in hunts] == [(x, "Nothing found.") for x in (5, 5, 6)]
    assert hunts[0][1]["cases"].sum() == first.tally.kernels.total()
    new = other.tally.kernel_names - first.tally.kernel_names
    assert (first.new_kernels, again.new_kernels, other.new_kernels) == (None, None, len(new))


def test_a_failure_that_does_not_recur_is_unconfirmed_and_makes_the_hunt_incomplete(
    faulty, tmp_path
):
    found = run(faulty("wrong_once"), tmp_path)
    assert [each.confirmed for each in found.findings] == [False] and found.exit_code == 3


def test_a_crash_is_attributed_to_its_own_case_and_the_hunt_continues(faulty, tmp_path):
    issue = '[[known_issue]]\nreason = "it crashes"\nwaives = "crash"\nm = 7'
    found = run(faulty("segfault", issue), tmp_path, cases=24)
    assert (found.exit_code, found.findings) == (0, [])
    assert (found.tally.checked + found.tally.not_run).total() == 24
    assert found.waived["it crashes"] > 0


@pytest.mark.parametrize(
    "text, options, words",
    [
        ("", {"minutes": 0}, "more than 0 minutes"),
        ("", {"minutes": float("nan")}, "more than 0 minutes"),
        ("", {"seed": -1}, "the seed must be from 0"),
        ("", {"name": "job.toml"}, "exists"),
        ("", {"goal": "slowdown"}, 'did you mean "slowdowns"'),
        ("", {"processes": 0}, "from 1 to 32"),
        ("", {"goal": "slowdowns", "processes": 2}, "only for a hunt for faults"),
        ('environments.e.sanitizer = "memcheck"', {"goal": "slowdowns"}, "cannot be timed"),
        ("hunt.pad = 1", {}, "pad cannot be set"),
        ('hunt = { dtype = "f64", compute = "tf32" }', {}, "no GEMM takes"),
        ('hunt.backend = "cublaslt"', {}, "needs a GPU"),
    ],
)
def test_an_invalid_hunt_is_refused(write_job, tmp_path, text, options, words):
    with pytest.raises(UserError, match=words):
        run(write_job(text), tmp_path, **options)


def test_a_backend_is_hunted_only_on_the_skus_of_its_suites(faulty, tmp_path):
    found = run(faulty("drops_last_term", f'{SUITE}skus = "H100"'), tmp_path)
    assert found.gaps == ["nothing was checked in e"] and found.exit_code == 3


def slow_job(write_job, library, environments=("old", "new"), more=SMALL):
    """Return a job whose last environment sleeps in the calls with an m from 5 to 7."""
    tables = "".join(f'[environments.{name}]\nlibraries = "{library}"\n' for name in environments)
    return write_job(f'{tables}env = {{ FAULT = "slow", FAULT_M = 5, FAULT_M_TO = 7 }}\n{more}')


def test_a_slowdown_is_confirmed_and_written_with_its_region(
    shared_ray, write_job, faulty_library, tmp_path
):
    # The issue covers the cases with the largest ratios, and must not hide the others.
    issue = '[[known_issue]]\nreason = "tiny"\nwaives = "slower"\nk = [1, 2, 3]'
    job, out = slow_job(write_job, faulty_library, more=SMALL + issue), tmp_path / "found.toml"
    where = "--store", tmp_path, "--address", shared_ray.address, "--cpu-workers", 1, "--out", out
    done = invoke("hunt", job, "--for", "slowdowns", "--cases", 12, "--seed", 1, *where)
    assert done.returncode == 1, done.stderr
    assert "Region: f32, any transpose, 5 ≤ m ≤ 7, any n, k ≥ 4" in done.stdout
    assert "Kernel: cblas_sgemm, on both sides" in done.stdout
    cases = [entry.case for entry in plan_job(out, kind="cpu")[1].entries]
    assert cases and all(5 <= case.m <= 7 for case in cases)


def test_a_known_issue_waives_a_slowdown_near_a_job(write_job, faulty_library, tmp_path):
    issue = '[[known_issue]]\nreason = "it sleeps"\nwaives = "slower"\nbackend = "blas"'
    near = write_job('[[suite]]\nname = "s"\ndtype = "f64"\nshape = "6x3x2"', "near.toml")
    job = slow_job(write_job, faulty_library, more=issue)
    found = run(job, tmp_path, goal="slowdowns", near=near, cases=8)
    assert (found.exit_code, found.suite, found.slowdowns) == (0, None, [])
    assert found.waived["it sleeps"] and {key.dtype for key in found.tally.checked} == {"f64"}


def test_an_own_kernel_near_its_job_is_hunted_and_never_run_twice_at_once(write_job, tmp_path):
    write_job("def gemm(a, b, c):\n    c[...] = a @ b\n", "own.py")
    near = write_job(f'{SUITE}backend = "own.py:gemm"', "near.toml")
    found = run(write_job(""), tmp_path, near=near, cases=2)
    assert found.exit_code == 0 and {x.backend for x in found.tally.checked} == {"own.py:gemm"}
    worker = SimpleNamespace(
        processes=[SimpleNamespace(axes={"own.py:gemm": frozenset(Case._fields)})]
    )
    source = SearchSpace("1", "cpu", {}, 1).source(worker)
    assert not any(source.draw().case.concurrent for _ in range(300))


def test_a_cliff_is_reported_with_the_padding_that_avoids_it(write_job, faulty_library, tmp_path):
    found = run(slow_job(write_job, faulty_library, ["only"]), tmp_path, goal="slowdowns", cases=12)
    worst = found.slowdowns[0]
    assert found.exit_code == 1 and 5 <= worst.case.m <= 7 and "m to 8" in worst.remedy.text
    written = {entry.case for entry in plan_job(found.suite, kind="cpu")[1].entries}
    assert {worst.case, worst.remedy.case} <= written
