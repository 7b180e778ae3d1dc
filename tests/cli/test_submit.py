"""Tests `farm submit` from the command line.

The tests that look for leftover processes run a real process, which starts its own Ray.
"""

import csv
import io
import os
import pty
import shlex
import signal
import subprocess
from contextlib import suppress

import pandas as pd
import pytest

from tests.support.commands import FARM, farm, invoke, invoke_json, processes_with, wait_until

pytestmark = pytest.mark.usefixtures("shared_ray")

CPU = "--cpu-workers", 1

# The status and the failed check that each fault must give. A hang has a test of its own.
FAULTS = {
    "none": ("pass", None),
    "one_wrong": ("fail", "exact"),
    "drops_last_term": ("fail", "exact"),
    "reads_c": ("fail", "guard_beta_zero"),
    "unwritten": ("fail", "guard_unwritten"),
    "past_end": ("fail", "guard_out_of_bounds"),
    "padding": ("fail", "guard_padding"),
    "changes_a": ("fail", "guard_input_changed"),
    "tf32": ("fail", "accuracy"),
    "wavers": ("fail", "repeat"),
    "segfault": ("crash", None),
    "forks": ("crash", None),
}
# The faults affect the case with m = 33, and must not affect the cases before and after it.
THREE_CASES = '[[suite]]\nname = "s"\nm = [32, 33, 34]\nn = 17\nk = 65\npad = 2'


def environment(library, fault, m, **more):
    """Return the table of an environment, named after the fault that affects the cases with `m`."""
    pairs = {"FAULT": fault, "FAULT_M": m, **more}.items()
    variables = "{ " + ", ".join(f'{name} = "{value}"' for name, value in pairs) + " }"
    return f'[environments.{fault}]\nlibraries = ["{library}"]\nenv = {variables}\n'


def test_the_starter_smoke_job_passes_and_leaves_no_process(tmp_path):
    variables = os.environ | {"MARKER": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    (tmp_path / "farm.py").write_text("raise SystemExit('a user has a script of this name')")
    assert farm("init", cwd=tmp_path).returncode == 0
    done = farm("submit", "smoke.toml", "--label", "team=blas", cwd=tmp_path, env=variables)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "run on the CPU" in done.stderr and "\x1b" not in done.stderr
    assert wait_until(lambda: not processes_with(f"MARKER={tmp_path}"))

    store = tmp_path / "farm-results"
    rows = pd.read_parquet(store / "results")
    planned = invoke_json("plan", tmp_path / "smoke.toml", "--device", "cpu")
    assert sorted(rows["case_id"]) == sorted(case["case_id"] for case in planned)
    assert (rows["status"] == "pass").all() and rows["verified"].all() and rows["timed"].all()
    assert (rows["exact_coverage"] == 1).all() and (rows["replicates"].map(len) == 3).all()
    assert rows["device_name"].str.startswith("CPU").all()
    (run,) = invoke_json("runs", "--store", store)
    assert (run["state"], run["counts"]) == ("complete", {"pass": len(rows)})
    stored = invoke_json("results", "team=blas", "--store", store)
    assert stored[0]["replicates"][0]["sm_clock_mhz"] is None and stored[0]["wrong_count"] is None
    assert invoke("dashboard", cwd=tmp_path).stdout == f"{tmp_path}/farm-dashboard/index.html\n"


def test_each_fault_of_a_library_is_caught_and_named(write_job, faulty_library, tmp_path):
    job = write_job(
        "".join(environment(faulty_library, fault, 33) for fault in FAULTS)
        + f"[compare]\nbudget_s = 0\n{THREE_CASES}"
    )
    done = farm(
        "submit", job, "--store", tmp_path, *CPU, env=os.environ | {"MARKER": str(tmp_path)}
    )
    assert done.returncode == 1, done.stderr
    assert wait_until(lambda: not processes_with(f"MARKER={tmp_path}"))
    rows = invoke_json("results", "--store", tmp_path)
    affected = {r["environment"]: (r["status"], r["failed_check"]) for r in rows if r["m"] == 33}
    assert affected == FAULTS
    assert [row["status"] for row in rows if row["m"] != 33] == ["pass"] * 2 * len(FAULTS)
    assert "1 wrong element. C[16, 5] got" in done.stdout and "SIGSEGV" in done.stdout
    table = invoke("results", "environment=unwritten,m=33", "--store", tmp_path, "--format", "csv")
    (row,) = csv.DictReader(io.StringIO(table.stdout))
    assert row["wrong_count"] == str(33 * 17) and '"got": "nan"' in row["wrong_elements"]


def test_a_hang_times_out_and_leaves_no_process(write_job, faulty_library, tmp_path):
    """Without timing, a healthy case spends about a millisecond in the library, far below 2 s."""
    hangs = environment(faulty_library, "hangs", 33, MARKER=tmp_path)
    job = write_job(f"timing.timeout_s = 2\n{hangs}{THREE_CASES}")
    done = invoke("submit", job, "--store", tmp_path, "--no-time", *CPU)
    assert done.returncode == 1, done.stderr
    assert wait_until(lambda: not processes_with(f"MARKER={tmp_path}"))
    rows = invoke_json("results", "--store", tmp_path)
    outcomes = sorted((row["m"], row["status"], row["failed_check"]) for row in rows)
    assert outcomes == [(32, "pass", None), (33, "timeout", None), (34, "pass", None)]


@pytest.mark.parametrize("flag, verified", [("--no-verify", False), ("--no-time", True)])
def test_the_rows_say_if_verifying_or_timing_was_skipped(write_job, tmp_path, flag, verified):
    job = write_job('[[suite]]\nname = "s"\nshape = ["8x8x8", "9x9x9", "7x7x7"]')
    filters = "--param-mask", "03", "-k", "not 8x8"
    assert invoke("submit", job, "--store", tmp_path, flag, *filters, *CPU).returncode == 0
    (row,) = invoke_json("results", "--store", tmp_path)
    assert (row["m"], row["verified"], row["timed"]) == (9, verified, not verified)
    assert flag in row["message"]
    assert (row["time_us"] is None, row["digest"] is None) == (verified, not verified)


def test_the_setups_option_replaces_the_number_of_replicates_in_the_job(write_job, tmp_path):
    job = write_job('timing.setups = 5\n[[suite]]\nname = "s"\nshape = "8x8x8"')
    refused = invoke("submit", job, "--store", tmp_path, "--setups", "quick", *CPU)
    assert refused.returncode == 2 and '--setups: "quick" is not "fast"' in refused.stderr
    assert invoke("submit", job, "--store", tmp_path, "--setups", "fast", *CPU).returncode == 0
    (row,) = invoke_json("results", "--store", tmp_path)
    assert len(row["replicates"]) == invoke_json("runs", "--store", tmp_path)[0]["setups"] == 2


def test_a_candidate_that_fails_every_case_has_failed_and_can_be_replayed(
    write_job, faulty_library, tmp_path
):
    environments = "[environments.good]\n" + environment(faulty_library, "one_wrong", 8)
    job = write_job(environments + '[[suite]]\nname = "s"\nshape = "8x8x8"')
    done = invoke("submit", job, "--store", tmp_path / "my store", "--no-time", *CPU)
    assert done.returncode == 1 and "Failed: 1 broken" in done.stdout
    assert "incomplete" not in done.stdout.lower()
    (command,) = (line for line in done.stdout.splitlines() if "farm replay" in line)
    again = invoke(*shlex.split(command)[1:])
    assert again.returncode == 1 and "Now: fail" in again.stdout


def test_a_gpu_package_is_refused_on_a_cpu_before_it_is_downloaded(shared_ray, write_job, tmp_path):
    suite = '[[suite]]\nname = "s"\nshape = "8x8x8"'
    job = write_job(f'environments.new.packages = "nvidia-cublas==13.6.0.2"\n{suite}')
    words = "is for a GPU, but the cases would run on a CPU; use scipy-openblas32 instead"
    assert words in invoke("plan", job, "--device", "cpu").stdout
    assert "cannot run" not in invoke("plan", job, "--device", "gpu").stdout
    cached = set(shared_ray.cache.rglob("*"))
    done = invoke("submit", job, "--store", tmp_path, *CPU)
    assert done.returncode == 2 and words in done.stderr
    assert set(shared_ray.cache.rglob("*")) == cached
    job = write_job(f'environments.new.packages = "scipy-openblas32==0.3.30.0.8"\n{suite}')
    assert "is for a CPU" in invoke("plan", job, "--device", "gpu").stdout


def test_a_run_that_checked_nothing_exits_3_and_lists_why(write_job, tmp_path):
    job = write_job("""
        suite = [
            { name = "big", needs_gpu = true, shape = "8x8x8" },
            { name = "tf32", compute = "tf32", shape = "8x8x8" },
            { name = "vast", shape = "9000000x9000000x1" },
        ]
    """)
    done = invoke("submit", job, "--store", tmp_path, *CPU)
    assert done.returncode == 3
    for words in ("needs a GPU", "no tf32 compute", "GiB", "nothing was verified or timed"):
        assert words in done.stdout
    assert invoke("submit", job, "--store", tmp_path, "--no-verify", "--no-time").returncode == 3


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_rows_are_on_disk_during_a_run_and_stopping_it_keeps_them(
    write_job, faulty_library, tmp_path, stop
):
    suite = '[[suite]]\nname = "s"\nm = {start = 1, stop = 9}\nn = 8\nk = 8'
    job = write_job(environment(faulty_library, "hangs", 1) + "[timing]\ntimeout_s = 500\n" + suite)
    terminal, stderr = pty.openpty()
    process = subprocess.Popen(
        [*FARM, "submit", job, "--store", tmp_path, "--cpu-workers", "1"],
        stdout=subprocess.PIPE,
        stderr=stderr,
        env=os.environ | {"MARKER": str(tmp_path), "TERM": "xterm"},
    )
    os.close(stderr)
    shown = b""
    try:
        while b"left" not in shown:
            shown += os.read(terminal, 4096)
        wait_until(lambda: list(tmp_path.glob("results/*/part-*")))
        assert len(pd.read_parquet(tmp_path / "results")) >= 1
    finally:
        process.send_signal(stop)
        with suppress(OSError):
            while more := os.read(terminal, 4096):
                shown += more
        output, _ = process.communicate(timeout=120)
    assert "━".encode() in shown
    assert process.returncode == 3 and b"planned results are missing" in output
    assert b"--resume" in shown
    assert invoke_json("runs", "--store", tmp_path)[0]["state"] == "incomplete"
    assert wait_until(lambda: not processes_with(f"MARKER={tmp_path}"))
