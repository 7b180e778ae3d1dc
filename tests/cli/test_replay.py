"""Tests `farm replay` on a real run of a faulty library."""

import json
import subprocess

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from farm.model.errors import UserError
from farm.workflows.replay import replay
from farm.workflows.results import load_results, load_runs
from farm.workflows.submit import submit
from tests.support.commands import invoke
from tests.support.comparisons import add_run, result

pytestmark = pytest.mark.usefixtures("shared_ray")

WRONG = "f32-NN-9x12x5-blas"


@pytest.fixture(scope="module")
def folder(shared_ray, tmp_path_factory, faulty_library):
    """Return a folder with a job and the store of its run, in which the case WRONG failed."""
    folder = tmp_path_factory.mktemp("replay")
    (folder / "mine.py").write_text("def gemm(a, b, c):\n    c[...] = a @ b\n")
    (folder / "atomics.py").write_text(
        "from numpy.random import permutation\n"
        "def gemm(a, b, c):\n    order = permutation(len(b))\n    c[...] = a[:, order] @ b[order]\n"
    )
    (folder / "job.toml").write_text(f"""
        seed = 7
        compare.budget_s = 0
        [environments.faulty]
        libraries = ["{faulty_library}"]
        env = {{ FAULT = "one_wrong" }}
        [environments.installed]
        [[suite]]
        name = "s"
        backend = ["blas", "mine.py:gemm"]
        shape = "9x12x5"
        [[suite]]
        name = "atomics"
        backend = "atomics.py:gemm"
        deterministic = false
        shape = "8x8x200"
        [[known_issue]]
        reason = "it is waived in a run, but not in a replay"
        waives = "exact"
        m = 9
    """)
    submit(folder / "job.toml", store=folder, cpu_workers=1)
    return folder


def test_a_failure_recurs_with_the_same_wrong_element_and_is_not_stored(folder, shared_ray):
    row = load_results("status=fail", store=folder).iloc[0]
    done = invoke("replay", row["case_id"][:8], "--store", folder, "--address", shared_ray.address)
    (element,) = row["wrong_elements"]
    words = " ".join(done.stdout.split())
    assert done.returncode == 1 and f"s/{WRONG} ({row['case_id']}) in faulty" in words
    got, expected = (float(element[side]) for side in ("got", "expected"))
    bits = [int(np.float32(each).view(np.uint32)) for each in (got, expected)]
    assert f"C[4, 4] {got} {bits[0]:#010x} {expected} {bits[1]:#010x}" in words
    ranks = [2**31 - each if each >> 31 else each for each in bits]
    assert f" {abs(ranks[0] - ranks[1]):,} The fingerprint" in words
    assert "The fingerprint is the same. Now: fail: " in words
    assert len(load_runs(folder)) == 1


def test_a_dump_holds_the_launch_that_went_wrong(folder, tmp_path):
    replay(WRONG, store=folder, dump=tmp_path)
    names = ("A", "B", "C", "reference", "result")
    a, b, c, reference, got = (np.load(tmp_path / f"{name}.npy") for name in names)
    assert json.loads((tmp_path / "launch.json").read_text())["alpha"] == 1
    assert c.shape == (9, 12) and a.any() and (a @ b == reference).all()
    assert np.argwhere(got != reference).tolist() == [[4, 4]]
    (error,) = pd.read_csv(tmp_path / "errors.csv").itertuples()
    assert (error.row, error.col, error.got, error.expected) == (4, 4, got[4, 4], got[4, 4] - 1)


def test_a_standalone_program_fails_on_the_fault_and_passes_without(
    folder, faulty_library, tmp_path
):
    row = replay(WRONG, store=folder, repro=tmp_path).now
    build = ["c++", "-std=c++17", "-o", "repro", "repro.cpp", "-ldl"]
    subprocess.run(build, cwd=tmp_path, check=True)
    command = [tmp_path / "repro", faulty_library]
    bad, good = (
        subprocess.run(command, env={"FAULT": fault}, capture_output=True, text=True)
        for fault in ("one_wrong", "none")
    )
    (element,) = row["wrong_elements"]
    assert bad.returncode == 1 and f"C[4, 4] got {float(element['got']):g}," in bad.stdout
    assert good.returncode == 0 and "PASS" in good.stdout
    report = (tmp_path / "report.md").read_text()
    # Compare with the rendered text, because Markdown escapes the "@" in some CPUs' names.
    tokens = MarkdownIt().enable("table").parse(report)
    shown = "\n".join("".join(part.content for part in each.children or ()) for each in tokens)
    assert row["device_name"] in shown and "libfaulty.so" in report and "ULPs" in report
    assert "alpha 1.0, beta 0.0" in report and "as in the run: FAULT\n" in report


def test_an_own_kernel_has_no_standalone_program(folder, tmp_path):
    with pytest.raises(UserError, match="--repro"):
        replay("f32-NN-9x12x5-mine.py:gemm", store=folder, repro=tmp_path / "report")
    assert not (tmp_path / "report").exists()


def test_another_job_file_gives_the_environment_but_not_the_seed(folder):
    fixed = folder / "fixed.toml"
    text = (folder / "job.toml").read_text()
    fixed.write_text(text.replace("one_wrong", "none").replace("seed = 7", "seed = 8"))
    found = replay(WRONG, store=folder, job_path=fixed)
    assert (found.stored["status"], found.now["status"], found.exit_code) == ("fail", "pass", 0)
    assert [each.field for each in found.differences] == ["variables"]


def test_an_own_kernel_gives_the_same_output_bits_and_is_timed(folder):
    name = "s/f32-NN-9x12x5-mine.py:gemm"
    found = replay(name, run="latest", environment="installed", store=folder)
    assert found.now["digest"] == found.stored["digest"] and found.now["time_us"] > 0
    assert found.differences == []


def test_a_dump_lists_no_errors_for_output_bits_that_may_vary(folder, tmp_path):
    name = "f32-NN-8x8x200-deterministic=False-atomics.py:gemm"
    assert replay(name, environment="installed", store=folder, dump=tmp_path).exit_code == 0
    assert (tmp_path / "errors.csv").read_text().splitlines()[1:] == []


@pytest.mark.parametrize(
    "case, options, words",
    [
        ("f32-NN-1x1x1-blas", {}, "has the case"),
        ("", {}, "name a case"),
        (WRONG, {"environment": "fauly"}, 'did you mean "faulty"'),
        (WRONG, {"run": "latest~1"}, "goes back too far"),
    ],
)
def test_an_unknown_case_environment_or_run_is_refused(folder, case, options, words):
    with pytest.raises(UserError, match=words):
        replay(case, store=folder, **options)


def test_a_prefix_of_several_ids_is_refused(tmp_path):
    add_run(tmp_path, [result(m) for m in range(1, 18)])
    digit = load_results(store=tmp_path)["case_id"].str[0].mode()[0]
    with pytest.raises(UserError, match="begins several ids"):
        replay(digit, store=tmp_path)


def test_hidden_values_need_the_job_file(folder):
    moved = (folder / "job.toml").rename(folder / "moved.toml")
    try:
        with pytest.raises(UserError, match="--job"):
            replay(WRONG, store=folder)
    finally:
        moved.rename(folder / "job.toml")
