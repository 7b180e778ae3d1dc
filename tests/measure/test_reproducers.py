"""Tests that the standalone program reproduces each kind of failure that the oracle finds."""

import subprocess

import pytest

from farm.model.run.result import Check
from farm.model.run.settings import Settings
from farm.repro.program import program_for
from tests.support.benches import make_case, measure

ROW_MAJOR = {"layout": "row", "transpose": "TN", "offset_c": 1}


@pytest.mark.parametrize(
    "fault, axes, check",
    [
        ("corner_drops_last_term", {"dtype": "bf16", "shape": (2, 3, 20_000)}, Check.EXACT),
        ("ignores_alpha", {"alpha": 1.001}, Check.EXACT),
        ("unwritten", {"beta": 0.5}, Check.UNWRITTEN),
        ("reads_c", {"batch": 2}, Check.BETA_ZERO),
        ("reads_ab", {"alpha": 0.0, "beta": 0.5}, Check.ALPHA_ZERO),
        ("overreads", ROW_MAJOR, Check.OVERREAD),
        ("before_start", {"dtype": "f64"}, Check.OUT_OF_BOUNDS),
        ("nudges_padding", {"pad": 1, **ROW_MAJOR}, Check.PADDING),
        ("nudges_a", {}, Check.INPUT_CHANGED),
        ("tf32", {}, Check.ACCURACY),
        ("half_sums", {"dtype": "f16", "shape": (64, 64, 128)}, Check.ACCURACY),
        ("wavers_seldom", {}, Check.REPEAT),
        ("spreads_nan", {"dtype": "f16"}, Check.SPECIAL_VALUES),
        ("narrow_range", {"alpha": 3.0, "batch": 2}, Check.SPECIAL_VALUES),
    ],
)
def test_a_program_fails_with_the_fault_and_passes_without(
    faulty, faulty_library, tmp_path, fault, axes, check
):
    case = make_case(**{"shape": (33, 17, 129)} | axes)
    assert measure(faulty(fault), case).failure.check == check
    (tmp_path / "repro.cpp").write_text(program_for(case, Settings(), check).text)
    build = ["c++", "-std=c++17", "-o", "repro", "repro.cpp", "-ldl"]
    subprocess.run(build, cwd=tmp_path, check=True)
    command = [tmp_path / "repro", faulty_library]
    bad, good = (
        subprocess.run(command, env={"FAULT": each}, capture_output=True, text=True)
        for each in (fault, "none")
    )
    assert (bad.returncode, good.returncode) == (1, 0), bad.stdout + good.stdout
    assert "FAIL" in bad.stdout
