"""The scheduling policy, on a simulated cluster. Each kind of fault also has a test on real Ray."""

import pytest

from farm.cluster.actor import WorkerSpec
from farm.cluster.runtime import ProcessLost
from farm.cluster.startup import start_task_runner
from farm.model.errors import Incomplete, Unfit, UserError
from farm.model.run.fleet import FleetRules
from farm.model.run.result import Status
from farm.model.run.settings import Environment, Settings
from farm.model.timeouts import TIMEOUTS
from farm.workflows._run import options
from farm.workflows.trends import fleet
from tests.support.fleet_jobs import CASES, target
from tests.support.simulated_cluster import SimulatedCluster

USUAL = {"a1": "Alpha", "a2": "Alpha", "b1": "Beta"}
BOTH = target("Alpha"), target("Beta")


def test_a_job_names_its_skus_and_limits_its_devices(make_job):
    cluster = SimulatedCluster(**USUAL)
    named = make_job('fleet = { skus = "cpu al*", max_gpus = 1 }', name="named")
    assert cluster.submit(named).exit_code == 0
    assert named.whole_rows(target("Alpha"))["device_uuid"].nunique() == 1

    tight = make_job("fleet.max_gpus = 1", name="tight")
    assert cluster.submit(tight).exit_code == 0
    rows = tight.whole_rows(*BOTH)
    times = rows["replicates"].map(lambda each: each[0]["unix_time"]).groupby(rows["target"])
    assert times.max().min() < times.min().max(), "the two SKUs had a device at the same time"
    assert cluster.most_held == 1 and not cluster.held()


def test_under_a_limit_a_busy_sku_does_not_block_a_free_one(make_job):
    cluster, job = SimulatedCluster(a1="Alpha", b1="Beta"), make_job("fleet.max_gpus = 1")
    cluster.occupied.add("a1")
    cluster.after(200, cluster.occupied.clear)
    assert cluster.submit(job).exit_code == 0
    rows = job.whole_rows(*BOTH)
    assert rows["host"].tolist() == ["b1"] * CASES + ["a1"] * CASES


def test_a_busy_sku_is_waited_for_and_an_absent_one_leaves_the_run_incomplete(make_job, capsys):
    cluster = SimulatedCluster(**USUAL)
    cluster.occupied.add("b1")
    cluster.after(100, cluster.occupied.clear)
    job = make_job('fleet = { skus = ["CPU Alpha", "CPU Beta", "CPU Gamma"], wait_s = 300 }')
    run = cluster.submit(job)
    output = capsys.readouterr().err
    assert 'Waiting for a CPU that matches "CPU Gamma" (absent), for up to 300 s more' in output
    assert f"Waiting for {target('Beta')} (busy), for up to" in output
    assert run.stopped_by == 'waited 300 s for a CPU that matches "CPU Gamma" (absent)'
    assert run.exit_code == 3 and len(job.rows()) == 2 * CASES

    job.path.write_text(job.path.read_text().replace("wait_s = 300", "wait_s = 1"))
    run = cluster.submit(job, resume="latest")
    assert run.stopped_by == 'waited 1 s for a CPU that matches "CPU Gamma" (absent)'
    assert run.exit_code == 3 and f"{CASES} planned results are missing" in run.headlines[0]
    cluster.add("c1", "Gamma")
    assert cluster.submit(job, resume="latest").exit_code == 0
    job.whole_rows(*BOTH, target("Gamma"))


def test_an_idle_run_frees_its_devices_while_it_waits_for_a_busy_one(make_job):
    """Two runs could otherwise each hold the SKU that the other needs."""
    cluster, job, held = SimulatedCluster(a1="Alpha", b1="Beta"), make_job(), []
    job.path.write_text(job.path.read_text() + "\n[environments.other]\n[compare]\nbudget_s = 0")
    cluster.occupied.add("b1")
    for seconds in (TIMEOUTS.idle_devices, 2 * TIMEOUTS.idle_devices):
        cluster.after(seconds, lambda: held.append(cluster.held()))
    cluster.after(3 * TIMEOUTS.idle_devices, cluster.occupied.clear)
    assert not cluster.submit(job).stopped_by
    assert held == [{"a1"}, set()] and len(job.rows()) == 4 * CASES


def test_screening_runs_a_suite_on_every_device(make_job):
    job = make_job(suite="every_gpu = true")
    assert SimulatedCluster(**USUAL).submit(job).exit_code == 0
    rows = job.whole_rows("CPU-a1-0", "CPU-a2-0", "CPU-b1-0")
    assert (rows["target"] == rows["device_uuid"]).all()
    shared = {device.uuid: device.shared_cases for device in fleet(store=job.store)}
    assert shared == {"CPU-a1-0": CASES, "CPU-a2-0": CASES, "CPU-b1-0": 0}


def test_a_sku_that_dies_is_waited_for_and_its_replacement_screened(make_job):
    cluster = SimulatedCluster(a1="Alpha", b3="Beta")
    job = make_job("fleet.wait_s = 1", suite="every_gpu = true")
    cluster.after(3, lambda: cluster.remove("b3"))
    run = cluster.submit(job)
    assert (run.exit_code, run.stopped_by) == (3, "waited 1 s for CPU-b3-0 (gone or unusable)")
    cluster.add("b1", "Beta")
    run = cluster.submit(job, resume="latest")
    assert run.exit_code == 0
    assert list(run.summary.not_run["message"]) == [
        "its device was replaced before the run was resumed"
    ]
    rows = job.whole_rows("CPU-a1-0", "CPU-b1-0", "CPU-b3-0")
    assert set(rows.loc[rows["status"] != "pass", "target"]) == {"CPU-b3-0"}


def test_a_case_that_takes_every_actor_down_is_given_up_and_the_rest_finish(make_job):
    cluster, job = SimulatedCluster(a1="Alpha", a2="Alpha"), make_job()
    cluster.outcome = lambda host, case: ProcessLost() if case.m == 12 else Status.PASS
    run = cluster.submit(job)
    assert (
        run.exit_code == 3 and run.stopped_by == "every actor that ran f32-NN-12x4x4-blas was lost"
    )
    rows = job.rows()
    assert sorted(rows["m"]) == [m for m in range(1, CASES + 1) if m != 12]
    assert (rows["status"] == "pass").all()


def test_a_device_whose_actor_keeps_dying_is_excluded(make_job):
    cluster, job = SimulatedCluster(a1="Alpha", bad="Alpha"), make_job(cases=200)
    cluster.outcome = lambda host, case: ProcessLost() if host == "bad" else Status.PASS
    run = cluster.submit(job)
    assert run.exit_code == 0 and set(job.whole_rows(target("Alpha"))["host"]) == {"a1"}
    assert run.incidents[-1].text == "Excluded: CPU-bad-0 on bad: its actor was lost 8 times"


def test_a_device_that_becomes_unusable_is_reported_with_its_health(make_job):
    cluster, job = SimulatedCluster(a1="Alpha", bad="Alpha"), make_job()
    cluster.outcome = lambda host, case: Unfit("it fell over") if host == "bad" else Status.PASS
    run = cluster.submit(job)
    assert run.exit_code == 0 and set(job.whole_rows(target("Alpha"))["host"]) == {"a1"}
    (incident,) = run.incidents
    assert (incident.reason, incident.health.xids) == ("it fell over", (79,))


def test_if_no_device_loads_the_environment_the_run_says_so_and_can_be_resumed(make_job):
    cluster, job = SimulatedCluster(**USUAL), make_job()
    cluster.load_error = lambda host: UserError("no such library")
    with pytest.raises(UserError, match="no such library"):
        cluster.submit(job)
    stored = job.manifest()
    assert (stored["state"], stored["stopped_by"]) == ("incomplete", "no such library")
    assert len(stored["coverage"]["targets"]) == 2 and job.rows().empty and not cluster.held()
    cluster.load_error = lambda host: None
    assert cluster.submit(job, resume="latest").exit_code == 0
    job.whole_rows(*BOTH)


def test_a_job_is_planned_once_for_the_kind_of_device_that_the_cluster_has(make_job, monkeypatch):
    kinds, make_plan = [], options.make_plan
    monkeypatch.setattr(options, "make_plan", lambda *a: kinds.append(a[1]) or make_plan(*a))
    assert SimulatedCluster(a1="Alpha").submit(make_job()).exit_code == 0
    assert kinds == ["cpu"]


def run_tasks(cluster, task, **rules):
    spec = WorkerSpec([Environment()], Settings(), ("blas",))
    with start_task_runner(cluster, spec, FleetRules(**rules)) as runner:
        reports = [report for _, report in runner.run(lambda device: task, lambda waits: None)]
    return runner, reports


@pytest.mark.parametrize(("error", "kind"), [(ProcessLost(), "lost"), (Unfit("x"), "left out")])
def test_a_task_runner_handles_a_failed_actor_as_the_scheduler_does(error, kind):
    def task(host):
        yield error if host == "b1" else host
        yield host

    runner, reports = run_tasks(SimulatedCluster(a1="Alpha", b1="Beta"), task)
    assert reports == ["a1", "a1"] and runner.unreached == [target("Beta")]
    assert [(each.kind, each.host) for each in runner.incidents] == [(kind, "b1")]


def test_a_task_runner_gives_up_when_no_device_becomes_free():
    cluster = SimulatedCluster(a1="Alpha")
    cluster.occupied.add("a1")
    with pytest.raises(Incomplete, match=r"waited 90 s for CPU Alpha, driver 1.0 \(busy\)"):
        run_tasks(cluster, lambda host: iter([host]), wait_s=90)
