"""Where cases run, on a cluster of several raylets."""

import shutil
from pathlib import Path

import farm
from farm.workflows.results import load_runs
from farm.workflows.trends import fleet
from tests.support.clusters import ended, said
from tests.support.commands import wait_until
from tests.support.fleet_jobs import CASES, target

USUAL = {"a1": "Alpha", "a2": "Alpha", "b1": "Beta"}


def test_each_case_runs_once_on_every_sku_and_no_card_waits_for_another(nodes, make_job):
    job = make_job(gate=CASES)
    run = nodes(**USUAL).submit(job.path, job.store)
    # The longest case holds one Alpha and the only Beta. The other Alpha does all the rest.
    holders = {each.host for each in job.held(2)}
    wait_until(lambda: len(job.rows()) == CASES - 1)
    assert set(job.rows()["host"]) == set(USUAL) - holders and "b1" in holders
    assert job.rows()["m"].tolist() == list(range(CASES - 1, 0, -1))
    ((listed, counts),) = load_runs(job.store)
    assert (listed.state, listed.planned_rows, counts) == (
        "running",
        2 * CASES,
        {"pass": CASES - 1},
    )
    job.open()
    assert "CPU Beta" in ended(run, 0)
    job.whole_rows(target("Alpha"), target("Beta"))


def test_a_job_names_its_skus_and_caps_its_cards(nodes, make_job):
    cluster = nodes(**USUAL)
    named = make_job('fleet = { skus = "cpu al*", max_gpus = 1 }', name="named")
    ended(cluster.submit(named.path, named.store), 0)
    assert named.whole_rows(target("Alpha"))["device_uuid"].nunique() == 1

    tight = make_job("fleet.max_gpus = 1", name="tight")
    ended(cluster.submit(tight.path, tight.store), 0)
    rows = tight.whole_rows(target("Alpha"), target("Beta"))
    times = rows["replicates"].map(lambda each: each[0]["unix_time"]).groupby(rows["target"])
    assert times.max().min() < times.min().max(), "the two SKUs had a card at the same time"


def test_a_busy_sku_is_waited_for_and_an_absent_one_leaves_the_run_incomplete(nodes, make_job):
    cluster = nodes(**USUAL)
    holder = make_job('fleet.skus = "CPU Beta"', gate=1, name="holder")
    holding = cluster.submit(holder.path, holder.store)
    holder.held()
    job = make_job('fleet = { skus = ["CPU Alpha", "CPU Beta", "CPU Gamma"], wait_s = 600 }')
    run = cluster.submit(job.path, job.store)
    said(run, 'Waiting for a CPU that matches "CPU Gamma" (absent), for up to 600 s more')
    said(run, f"Waiting for {target('Beta')} (busy), for up to")
    wait_until(lambda: len(job.manifest()["waiting_for"]) == 2)
    holder.open()
    ended(holding, 0)
    wait_until(lambda: len(job.rows()) == 2 * CASES)
    run.terminate()
    ended(run, 3)

    job.path.write_text(job.path.read_text().replace("wait_s = 600", "wait_s = 1"))
    output = ended(cluster.submit(job.path, job.store, "--resume", "latest"), 3)
    assert 'waited 1 s for a CPU that matches "CPU Gamma" (absent)' in output
    assert f"{CASES} planned results are missing" in output

    nodes(**USUAL, c1="Gamma")
    ended(cluster.submit(job.path, job.store, "--resume", "latest"), 0)
    job.whole_rows(target("Alpha"), target("Beta"), target("Gamma"))


def test_nodes_that_join_are_used_and_a_new_driver_is_compared_with_the_rest(nodes, make_job):
    cluster = nodes(a1="Alpha")
    job = make_job("compare.budget_s = 0", gate=CASES, suite='threshold = "400%"')
    job.path.write_text(job.path.read_text().replace("setups = 1", "setups = 3"))
    run = cluster.submit(job.path, job.store)
    job.held()
    nodes(a1="Alpha", a2="Alpha", canary={"driver": "2.0", "NODE_FAULT": "one_wrong"})
    wait_until(lambda: len(job.rows()) == 2 * CASES - 1)
    job.open()
    output = ended(run, 1)
    rows = job.whole_rows(target("Alpha"), target("Alpha", "2.0"))
    assert set(rows["host"]) == {"a1", "a2", "canary"}
    assert set(rows.loc[rows["status"] == "fail", "host"]) == {"canary"}
    assert (
        f"driver=2.0 against environment=e,device=CPU Alpha,driver=1.0. Failed: {CASES} bro"
        in output
    )


def test_screening_runs_a_suite_on_every_card(nodes, make_job):
    job = make_job(suite="every_gpu = true")
    ended(nodes(**USUAL).submit(job.path, job.store), 0)
    rows = job.whole_rows("CPU-a1-0", "CPU-a2-0", "CPU-b1-0")
    assert (rows["target"] == rows["device_uuid"]).all()
    shared = {card.uuid: card.shared_cases for card in fleet(store=job.store)}
    assert shared == {"CPU-a1-0": CASES, "CPU-a2-0": CASES, "CPU-b1-0": 0}


def test_a_node_with_another_library_is_left_out_and_screening_is_then_incomplete(
    nodes, make_job, compile_library, tmp_path
):
    # One path that is another file on one node, as on nodes that share no file system.
    usual, other = (compile_library("faulty_cblas.c", "lib.so", f"-O{n}") for n in (1, 0))
    cluster = nodes(
        **{host: {"cwd": usual.parent} for host in ("a1", "a2")}, odd={"cwd": other.parent}
    )
    job = make_job(suite="every_gpu = true", library="/proc/self/cwd/lib.so")
    output = ended(cluster.submit(job.path, job.store), 3)
    assert "Left out: CPU-odd-0 on odd: it has " in output
    assert "1 card could not be screened" in output and set(job.rows()["host"]) == {"a1", "a2"}


def test_a_node_with_another_gemm_farm_is_refused(nodes, make_job, tmp_path):
    copy = shutil.copytree(Path(farm.__file__).parent, tmp_path / "other" / "farm")
    with (copy / "measure" / "bench.py").open("a") as source:
        source.write("# changed\n")
    job = make_job()
    cluster = nodes(odd={"PYTHONPATH": str(copy.parent)})
    output = ended(cluster.submit(job.path, job.store), 2)
    assert "it has gemm-farm 0.1.0+" in output and not job.store.exists()
    (copy / "cluster" / "nodes.py").unlink()
    assert "lacks gemm-farm 0.1.0+" in ended(cluster.submit(job.path, job.store), 2)


def test_a_missing_or_wrong_token_gets_a_plain_message(bare_cluster, tmp_path):
    for token in ("", "wrong"):
        where = "--address", bare_cluster.address
        listing = bare_cluster.start("devices", *where, RAY_AUTH_TOKEN=token, HOME=str(tmp_path))
        output = ended(listing, 2)
        assert output.splitlines()[-1].startswith("error: cannot join the Ray cluster at")
        assert "its token is missing or wrong" in output
