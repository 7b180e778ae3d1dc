"""Tests how runs report the faults and changes that one fixed set of calls would miss."""

import pytest

from farm.model.rules.verdict import Flag
from farm.store.location import Store
from farm.store.manifests import read_manifest
from farm.workflows.compare import compare
from farm.workflows.replay import replay
from farm.workflows.results import load_results
from farm.workflows.submit import submit
from tests.support.commands import invoke

pytestmark = pytest.mark.usefixtures("shared_ray")


@pytest.fixture
def job_with(write_job, faulty_library):
    def write(suite, top="", **faults):
        tables = (
            f'[environments.{name}]\nlibraries = "{faulty_library}"\nenv = {{ {env} }}\n'
            for name, env in faults.items()
        )
        return write_job(f'name = "j"\n{top}\n{"".join(tables)}[[suite]]\nname = "s"\n{suite}')

    return write


def run(job, store):
    return submit(job, store=store, cpu_workers=1, time=False)


def test_a_change_in_subnormals_is_flagged_and_gates_only_with_the_bits(job_with, tmp_path):
    done = run(job_with('shape = "9x8x7"', old="", new='FAULT = "flushes"'), tmp_path)
    (finding,) = (x for x in done.comparisons[0].findings if x.flag != Flag.INCONCLUSIVE)
    assert (done.exit_code, finding.flag) == (0, Flag.SPECIAL_VALUES_CHANGED)
    assert finding.cause == "subnormal=kept became subnormal=flushed/kept"
    assert (
        compare("environment=old", "environment=new", store=tmp_path, gate_bits=True).exit_code == 1
    )


def test_a_failure_after_earlier_calls_is_reported_and_replayed_with_them(
    shared_ray, job_with, tmp_path
):
    job = job_with("m = [3, 5, 4]\nn = 8\nk = 8", e='FAULT = "remembers", FAULT_M = 4')
    where = "--store", tmp_path, "--address", shared_ray.address, "--cpu-workers", 1
    done = invoke("submit", job, "--no-time", *where)
    assert done.returncode == 1 and "It fails after f32-NN-" in done.stdout
    (row,) = load_results("m=4", store=tmp_path).itertuples()
    assert row.recurrence == "after_calls"
    again = replay(row.case_id, store=tmp_path, repro=tmp_path / "report")
    assert again.exit_code == 1 and "Earlier calls" in (tmp_path / "report/report.md").read_text()


def test_each_run_has_another_phase_and_also_those_that_have_failed(job_with, tmp_path):
    suite, fault = 'dtype = "bf16"\nshape = "8x2x1024"', 'FAULT = "drops_middle_term"'

    def row_of(job):
        done = run(job, tmp_path)
        (row,) = load_results(done.run_id, store=tmp_path).itertuples()
        return row, read_manifest(Store(tmp_path), done.run_id).settings

    failed, _ = row_of(job_with(suite, "k_phase = 1", e=fault))
    assert failed.message.startswith("only some phases of k show this")
    fixed, settings = row_of(job_with(suite, e=""))
    assert fixed.status == "pass" and fixed.k_phase == settings.k_phase != 1
    again, later = row_of(job_with(suite, e=fault))
    assert (again.failed_check, again.k_phase) == ("exact", 1) and later.k_phase != settings.k_phase
    assert replay(again.case_id, store=tmp_path).now["failed_check"] == "exact"
