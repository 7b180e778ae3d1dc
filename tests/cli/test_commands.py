"""Tests the commands that do not need Ray."""

import csv
import io
import os
import signal
import subprocess
from pathlib import Path

import pytest

from farm.model.run.result import Failure, Status
from tests.support.commands import FARM, farm, invoke, invoke_json
from tests.support.rows import make_result, store_run

SUITE = '[[suite]]\nname = "dense"\nshape = ["8x8x8", "4096x4096x4096"]\n'


def imported(done):
    """Return the modules that a command of `traced` imported."""
    lines = (line for line in done.stderr.splitlines() if line.startswith("import time:"))
    return {line.split("|")[-1].strip() for line in lines}


def traced(*arguments, **options):
    """Run `farm` in a new process that logs every import to standard error."""
    return farm(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}, **options)


def test_help_loads_nothing_heavy():
    done = traced("--help")
    assert done.returncode == 0 and "submit" in done.stdout and "typer" in imported(done)
    assert not imported(done) & {"ray", "pandas", "numpy", "pyarrow", "pydantic", "plotly"}


@pytest.mark.parametrize(
    "text, options, message",
    [
        (SUITE + 'dtype = "fp61"', [], 'job.toml: suite "dense": dtype: unknown dtype "fp61"'),
        (SUITE + "pad = {start = 0, stop = 99999999}", [], "above the limit"),
        (SUITE, ["--param-mask", "0x4"], "keeps nothing"),
        (SUITE, ["--param-mask", "09"], "is not a mask"),
        (SUITE, ["--label", "plain"], "write KEY=VALUE"),
        (SUITE, ["--store", "ftp://127.0.0.1/a"], "an s3:// or gs:// URL"),
        (SUITE + '[environments.rc]\nlibraries = ["gone.so"]', [], "there is no file"),
        (SUITE + '[environments.rc]\npython = "gone/python"', [], "there is no program"),
    ],
)
def test_bad_input_is_one_message_and_exit_2_before_ray_loads(
    write_job, tmp_path, text, options, message
):
    done = traced("submit", write_job(text), *options, cwd=tmp_path)
    (error,) = [line for line in done.stderr.splitlines() if not line.startswith("import time:")]
    assert (done.returncode, done.stdout) == (2, "") and message in error
    assert "ray" not in imported(done)
    assert not (tmp_path / "farm-results").exists()


def test_plan_shows_counts_reasons_and_memory(write_job):
    job = write_job(SUITE + 'dtype = ["f64", "f16"]\ncompute = "f16"\n[timing]\ncache = "hot"')
    lines = [line.split() for line in invoke("plan", job, "--device", "cpu").stdout.splitlines()]
    # Four f16 matrices of 32 MiB, and 15 MiB for their guards and for varying their placement.
    assert ["dense", "4", "2", "0", "2", "143", "MiB"] in lines
    assert "dense 2 no GEMM takes f64 to f64 with f16 compute" in map(" ".join, lines)
    (case,) = invoke_json("plan", job, "--device", "gpu", "--param-mask", "0x2")
    assert (case["backend"], case["m"], case["suite"]) == ("cublas", 4096, "dense")


def test_a_closed_pipe_causes_no_traceback(write_job):
    job = write_job(SUITE + "pad = {start = 0, stop = 5000}")
    command = [*FARM, "plan", job, "--format", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == -signal.SIGPIPE


def test_init_keeps_a_file_that_exists(tmp_path):
    (tmp_path / "smoke.toml").write_text("mine")
    assert "kept" in invoke("init", tmp_path).stderr
    assert (tmp_path / "smoke.toml").read_text() == "mine"
    assert invoke_json("plan", tmp_path / "nightly.toml")


def test_users_text_stays_text_in_tables_csv_and_json(tmp_path):
    suite = '=HYPERLINK("x"),[bold]é'
    store_run(tmp_path, [make_result(suite=suite, failure=Failure(Status.CRASH, "@cmd"))])
    assert suite in invoke("results", "--store", tmp_path).stdout
    assert invoke_json("results", "--store", tmp_path)[0]["suite"] == suite
    table = invoke("results", "--store", tmp_path, "--format", "csv").stdout
    (row,) = csv.DictReader(io.StringIO(table))
    assert (row["suite"], row["message"], row["m"], row["time_us"]) == (
        f"'{suite}",
        "'@cmd",
        "16",
        "",
    )


def test_commands_handle_an_empty_store_and_an_empty_run(tmp_path):
    assert invoke_json("runs", "--store", tmp_path) == []
    for command in (["results"], ["dashboard", "latest"]):
        done = invoke(*command, "--store", tmp_path, cwd=tmp_path)
        assert done.returncode == 2 and "has no runs" in done.stderr
    store_run(tmp_path, [], rows=3)
    assert "0/3" in invoke("runs", "--store", tmp_path).stdout
    assert invoke_json("results", "--store", tmp_path) == []
    assert invoke("results", "--store", tmp_path).returncode == 0


def test_any_name_prints_in_any_locale(write_job):
    name = "Zoë\u00a0\U0001f469\u200d\U0001f3a8"
    job = write_job(SUITE.replace("dense", name))
    done = farm("plan", job, env=os.environ | {"PYTHONIOENCODING": "ascii"}, encoding="utf-8")
    assert done.returncode == 0 and name in done.stdout


@pytest.mark.parametrize("rows", [1, 500], ids=["at exit", "while printing"])
def test_a_report_to_a_full_disk_is_one_message_and_exit_3(tmp_path, rows):
    store_run(tmp_path, [make_result(m + 1) for m in range(rows)])
    command = [*FARM, "results", "--store", tmp_path]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
        assert done.stderr == "error: cannot write the output: No space left on device\n"
        assert done.returncode == subprocess.run(command, stdout=full, stderr=full).returncode == 3


@pytest.mark.parametrize("command", ["plan", "submit", "qualify"])
def test_an_endless_file_is_refused(command):
    done = invoke(command, "/dev/zero")
    assert done.returncode == 2 and "/dev/zero: the file may be at most 16 MiB" in done.stderr
