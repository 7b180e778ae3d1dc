"""Real Ray: embedded, and as a cluster that others join."""

import ast
import gc
import os
import re
import signal
import socket
import subprocess
import sys
import weakref
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
import ray
from uv import find_uv_bin

from farm.cluster.actor import WorkerSpec
from farm.cluster.ray import session as session_module
from farm.cluster.ray.embedded import embedded_ray
from farm.cluster.ray.runtime import RayRuntime
from farm.cluster.ray.variables import with_variables
from farm.cluster.runtime import Capacity
from farm.cluster.scheduler import Assignment
from farm.cluster.startup import start_scheduler
from farm.model.case import Entry
from farm.model.run.settings import Environment, Settings
from farm.model.timeouts import TIMEOUTS
from farm.workflows.results import load_runs
from farm.workflows.submit import submit
from tests.support.benches import make_case
from tests.support.commands import FARM, farm, farm_json, parent_of, processes_with, wait_until

JOB = '[[suite]]\nname = "s"\nm = {start = 1, stop = 12}\nn = 8\nk = 8'


@pytest.fixture(scope="module")
def cluster():
    """Two CPUs, and a GPU in name only."""
    with embedded_ray(cpus=2, gpus=1) as address:
        yield address


@pytest.fixture
def patient_start(monkeypatch):
    """On a busy machine a run may begin before its actors are placed. These tests need them all."""
    monkeypatch.setattr(TIMEOUTS, "busy_devices", 120)
    monkeypatch.setattr(TIMEOUTS, "slow_nodes", 120)


def two_workers(environment):
    spec = WorkerSpec([environment], Settings(), ("blas",))
    return start_scheduler(RayRuntime(Capacity("cpu", 2)), spec)


def entries(count):
    return [Entry("s", make_case((m, 8, 8))) for m in range(1, count + 1)]


def test_embedded_ray_stays_on_loopback_and_starts_nothing_that_calls_out(cluster):
    assert cluster.startswith("127.0.0.1:")
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    commands = [each.cmdline() for each in psutil.Process().children(recursive=True)]
    started = " ".join(word for command in commands for word in command)
    assert "raylet" in started and "dashboard/dashboard.py" not in started
    assert "monitor.py" not in started
    # The raylet's own command line has the agent's too, but as a single argument.
    scripts = "dashboard/agent.py", "runtime_env/agent/main.py"
    agents = [each for each in commands if any(word.endswith(scripts) for word in each)]
    assert [each[1:4] for each in agents] == [["-I", "-c", "import sys; sys.stdin.read()"]] * 2


def test_actors_get_no_runtime_environment_from_uv_run_or_from_another_cluster(write_job, tmp_path):
    uv = find_uv_bin(), "run", "--offline", "--no-project", "--python", sys.executable
    options = "--store", tmp_path, "--cpu-workers", "1"
    variables = {
        "RAY_RUNTIME_ENV_HOOK": "no_such_module.hook",
        "RAY_JOB_CONFIG_JSON_ENV_VAR": '{"runtime_env": {"working_dir": "gcs://elsewhere.zip"}}',
    }
    done = subprocess.run(
        [*uv, *FARM, "submit", write_job(JOB), *options],
        env=os.environ | variables,
        cwd=tmp_path,
        capture_output=True,
        timeout=150,
    )
    assert done.returncode == 0 and b"no failures in 12 results" in done.stdout, done.stderr


def test_only_one_module_uses_private_names_of_ray():
    def is_private(node):
        if isinstance(node, ast.Import | ast.ImportFrom):
            return bool(re.search(r"\bray(\._| import .*\b_)", ast.unparse(node)))
        return isinstance(node, ast.keyword) and (node.arg or "").startswith("_")

    sources = Path(__file__).parents[2].glob("farm/**/*.py")
    users = [p.name for p in sources if any(map(is_private, ast.walk(ast.parse(p.read_text()))))]
    assert users == ["compat.py"]


@pytest.mark.parametrize("joins", [False, True], ids=["embedded", "joined"])
def test_when_ray_times_out_at_startup_the_run_is_incomplete(joins, cluster, write_job, tmp_path):
    """Ray's own code raises the error: no raylet seems to register, and 30 s pass at once."""
    script = """if True:
        import itertools, time, types
        from ray._private import node, services
        from farm.cli.main import main
        def absent(*_, **__):
            raise RuntimeError("no such node")
        def time_out(*_, **__):
            raise TimeoutError("no answer")
        clock = itertools.count(step=31)
        node.time = types.SimpleNamespace(**vars(time) | {"monotonic": lambda: next(clock)})
        services.get_node, services.get_node_to_connect_for_driver = absent, time_out
        main()
    """
    options = "--store", tmp_path / "store", "--cpu-workers", 1, *["--address", cluster] * joins
    command = [sys.executable, "-P", "-c", script, "submit", write_job(JOB), *map(str, options)]
    variables = os.environ | {"MARKER": str(tmp_path)}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 3 and "Traceback" not in done.stderr, done.stderr
    assert "so nothing was run" in done.stderr.splitlines()[-1]
    assert ("no answer" if joins else "timed out during startup") in done.stderr
    assert not (tmp_path / "store").exists()
    assert wait_until(lambda: not processes_with(f"MARKER={tmp_path}"), seconds=30)


def test_workers_share_one_queue_that_takes_more_work_as_it_runs(cluster, patient_start):
    work, results = entries(20), []
    with two_workers(Environment()) as scheduler:
        (target,) = scheduler.coverage.targets
        for batch in scheduler.run(lambda target: Assignment({target: work[:15]})):
            if batch and not results:
                scheduler.add(work[15:], target)
            results += batch
    assert sorted(result.entry for result in results) == work
    assert len({result.fingerprint.device.device_uuid for result in results}) == 2


def test_a_finished_call_is_freed_without_the_garbage_collector(cluster):
    runtime, answers = RayRuntime(Capacity("cpu", 2)), []
    call = runtime.describe_node(runtime.list_nodes()[0])
    call.then(answers.append, pytest.fail)
    future = weakref.ref(call.future)
    del call
    gc.disable()
    try:
        assert wait_until(lambda: runtime.wait(0.1) or (answers and not future()), seconds=60)
    finally:
        gc.enable()


def test_a_lost_actor_is_replaced_and_the_cases_that_waited_for_it_go_to_others(
    cluster, tmp_path, patient_start
):
    def children():
        return set(processes_with(f"MARKER={tmp_path}"))

    marked = Environment(env={"MARKER": str(tmp_path)})
    with two_workers(marked) as scheduler:
        for killed in ([max(children())], None):
            for child in killed or children():
                os.kill(parent_of(child), signal.SIGKILL)
            for number, entry in enumerate(entries(10)):
                scheduler.add([entry], list(scheduler.devices.values())[number % 2])
            results = [each for batch in scheduler.run(lambda _: Assignment({})) for each in batch]
            assert sorted((r.entry, r.status) for r in results) == [
                (e, "pass") for e in entries(10)
            ]
        assert {incident.kind for incident in scheduler.incidents} == {"lost"}


def test_after_sigterm_a_submitter_has_all_the_time_that_it_needs_to_stop(cluster):
    script = """if True:
        import signal, sys
        from farm.cluster.ray.session import session
        signal.signal(signal.SIGTERM, lambda *_: print("alarm in", signal.alarm(0)))
        with session(sys.argv[1], 1):
            signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
    """
    done = subprocess.run([sys.executable, "-c", script, cluster], capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("alarm in 0\n" * 2, 0), done.stderr
    assert "SIGTERM" not in done.stderr


def test_a_stop_signal_while_ray_starts_leaves_no_process(write_job, tmp_path):
    marker = f"MARKER={tmp_path}"
    command = [*FARM, "submit", write_job(JOB), "--store", tmp_path, "--cpu-workers", "1"]
    with subprocess.Popen(command, env=os.environ | {"MARKER": str(tmp_path)}) as process:
        wait_until(lambda: any("raylet/raylet" in line for line in processes_with(marker).values()))
        process.terminate()
    assert process.returncode == 3
    assert wait_until(lambda: not processes_with(marker), seconds=30)


def test_a_program_that_has_its_own_ray_keeps_it(cluster, write_job, tmp_path):
    run = submit(write_job(JOB), store=tmp_path, cpu_workers=1, verify=False)
    assert run.summary.headline.startswith(
        "Passed: no failures in 12 results (nothing was verified"
    )
    assert ray.is_initialized()


def test_commands_join_a_cluster_by_address(cluster, write_job, tmp_path):
    where = "--address", cluster, "--cpu-workers", 2
    assert farm("submit", write_job(JOB), "--store", tmp_path, *where).returncode == 0
    devices = farm_json("devices", *where)
    assert [each["library_name"] for each in devices] == ["OpenBLAS"] * 2


def test_a_user_who_cannot_write_to_the_raylets_socket_is_told_so(cluster, monkeypatch):
    session_module._check_joinable(cluster)
    # Permissions do not apply to root, who may be running the tests.
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    with pytest.raises(ValueError, match=f"Ray runs as the user with id {os.getuid()} "):
        session_module._check_joinable(cluster)


@pytest.mark.skipif(find_spec("cupy") is not None, reason="CuPy is installed")
def test_a_gpu_that_cannot_be_used_never_becomes_a_cpu_run(cluster, write_job, tmp_path):
    done = farm("submit", write_job(JOB), "--store", tmp_path / "store", "--address", cluster)
    assert done.returncode == 2 and "cuda13" in done.stderr and "Traceback" not in done.stderr
    ((run, counts),) = load_runs(tmp_path / "store")
    assert (run.kind, run.state, counts) == ("gpu", "incomplete", {}) and "cuda13" in run.stopped_by


def test_a_dead_address_is_bad_input():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        done = farm("devices", "--address", f"127.0.0.1:{unused.getsockname()[1]}")
    assert done.returncode == 2 and "cannot join the Ray cluster" in done.stderr


@pytest.mark.parametrize(
    "status, code, words", [(0, 0, "on an NVIDIA GPU"), (18, 2, "Fix the driver")]
)
def test_the_driver_decides_the_kind_of_device(compile_library, write_job, status, code, words):
    nvml = compile_library("fake_nvml.c", "libnvidia-ml.so.1", f"-DINIT_STATUS={status}")
    variables = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
    done = farm("plan", write_job(JOB), env=variables | {"LD_LIBRARY_PATH": str(nvml.parent)})
    assert done.returncode == code and words in done.stdout + done.stderr


def test_restoring_variables_never_empties_the_environment_under_another_thread(monkeypatch):
    monkeypatch.setenv("KEPT", "1")
    monkeypatch.setenv("HIDDEN", "2")
    removed, unsetenv = [], os.unsetenv
    monkeypatch.setattr(os, "unsetenv", lambda name: (removed.append(name), unsetenv(name)))
    with with_variables({"ADDED": "3", "HIDDEN": None}):
        assert (os.environ["ADDED"], os.environ.get("HIDDEN")) == ("3", None)
    assert removed == [b"HIDDEN", b"ADDED"] and os.environ["HIDDEN"] == "2"
