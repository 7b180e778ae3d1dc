"""Tests sustained load and the burn-in, with a real BLAS and with stored results."""

import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from farm.cli.run_formats import run_junit
from farm.measure.timing import power
from farm.model.case import Entry
from farm.model.errors import UserError
from farm.model.run.fleet import Coverage, Target
from farm.model.run.plan import SuiteCount
from farm.model.run.result import Failure, Replicate, Status, Telemetry
from farm.model.run.settings import Environment, Settings
from farm.store.location import Store
from farm.workflows._run.confirm import Confirmer
from farm.workflows._run.steps import summarize_run
from farm.workflows.compare import compare
from farm.workflows.plan import plan_job
from farm.workflows.status import notify, status
from farm.workflows.trends import fleet
from tests.support.benches import make_case
from tests.support.rows import make_result, store_run
from tests.support.webhook import webhook
from tests.worker.test_worker import run_all, start_worker

SUITES = """
[[suite]]
name = "inherits"
shape = "8x8x8"
[[suite]]
name = "both"
load = ["Burst", "sustained"]
shape = "4x4x4"
[[suite]]
name = "untimed"
kind = "contract"
probe = "zero_m"
"""


def test_a_suite_takes_the_jobs_load_unless_it_has_its_own_or_is_not_timed(write_job):
    _, plan = plan_job(write_job(f'[timing]\nload = "sustained"\n{SUITES}'), kind="gpu")
    assert sorted((entry.suite, entry.case.load) for entry in plan.entries) == [
        *(("both", "burst"), ("both", "sustained")),
        *(("inherits", "sustained"), ("untimed", "burst")),
    ]


@pytest.mark.parametrize("setting", ['load = "heavy"', "window_s = 0", "window_s = 1801"])
def test_a_bad_setting_is_named(write_job, setting):
    with pytest.raises(UserError, match=setting.split()[0]):
        plan_job(write_job(f"[timing]\n{setting}\n{SUITES}"), kind="gpu")


def run_both_loads(library, fault, settings, **axes):
    worker = start_worker(Environment("e", (str(library),), {"FAULT": fault}), **settings)
    cases = [make_case((8, 8, 8), load=load, **axes) for load in ("burst", "sustained")]
    return run_all(worker, [Entry("s", case) for case in cases])


@pytest.mark.parametrize(
    "axes",
    [{}, {"beta": 0.5}, {"dtype": "f16", "init": "zeros"}, {"deterministic": False}],
    ids=str,
)
def test_a_correct_library_passes_under_load_with_the_same_bits(faulty_library, axes):
    burst, loaded = run_both_loads(faulty_library, "none", {"setups": 2, "window_s": 0.05}, **axes)
    assert loaded.failure is None and len(loaded.replicates) == 2
    assert loaded.verification.digest == burst.verification.digest
    assert loaded.timing.calibration_memory_us is None and loaded.timing.energy_mj is None


@pytest.mark.parametrize("fault", ["flips_rarely", "skips_rarely"])
def test_a_rare_fault_passes_in_bursts_and_is_caught_under_load(faulty_library, fault):
    burst, loaded = run_both_loads(faulty_library, fault, {"setups": 1, "window_s": 30})
    assert burst.failure is None and loaded.failure.check == "repeat"
    assert "replays gave other bits" in loaded.failure.message


def test_a_case_whose_bits_may_vary_is_checked_after_the_load(faulty_library):
    settings, axes = {"setups": 1, "window_s": 1}, {"deterministic": False, "init": "zeros"}
    burst, loaded = run_both_loads(faulty_library, "wrong_later", settings, **axes)
    assert burst.failure is None and loaded.failure.check == "accuracy"


def test_a_hang_under_load_times_out(faulty_library):
    settings = {"setups": 1, "window_s": 60, "timeout_s": 1}
    _, loaded = run_both_loads(faulty_library, "hangs_later", settings)
    assert loaded.failure.message == "timed out after 1 s during the sustained load"


def test_a_window_may_be_longer_than_the_timeout(faulty_library):
    settings = {"setups": 1, "window_s": 2, "timeout_s": 1.5}
    assert run_both_loads(faulty_library, "none", settings)[1].failure is None


def test_power_is_measured_between_the_steps_of_a_coarse_counter(monkeypatch):
    ticks, clock = iter(range(7, 260)), SimpleNamespace(seconds=0.0)

    def energy_mj():
        """Each reading takes 1 ms. The device uses 500 W, and its counter advances every 100 ms."""
        if (tick := next(ticks, None)) is None:
            clock.is_done = True
            return None
        clock.seconds = tick / 1e3
        return tick // 100 * 50_000

    monkeypatch.setattr(power, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    monkeypatch.setattr(power, "_POLL_SECONDS", 0)
    with power.PowerMeter(SimpleNamespace(energy_mj=energy_mj)) as meter:
        while not hasattr(clock, "is_done"):
            time.sleep(0.01)
    assert meter.watts == pytest.approx(500)


def loaded_result(m, time_us, gpu=0, reasons=("power_cap",), **fields):
    plain, telemetry = make_result(m, **fields), Telemetry(1400, 70, reasons)
    device = replace(plain.fingerprint.device, device_uuid=f"GPU-{gpu}")
    return replace(
        plain,
        entry=plain.entry._replace(case=plain.entry.case._replace(load="sustained")),
        fingerprint=replace(plain.fingerprint, device=device, host=f"node{gpu}"),
        target=Target(device.device_name, device.driver_version, device.device_uuid),
        replicates=(Replicate((time_us,), 1, 5.0, telemetry, 0.0, energy_mj=0.7 * time_us),) * 3,
    )


@pytest.mark.parametrize(
    ("time_us", "reasons", "remark"),
    [
        (106, ("power_cap", "application_clocks"), None),
        (120, ("power_cap",), "slower than the others"),
        (100, ("hardware_thermal", "power_cap"), "throttles under load (hardware_thermal)"),
    ],
)
def test_a_burn_in_names_a_gpu_that_is_slow_or_too_hot(tmp_path, time_us, reasons, remark):
    results = [loaded_result(m, 100, gpu) for m in range(1, 6) for gpu in (0, 1, 2)]
    # Only one of the five cases shows it.
    results[-1] = loaded_result(5, time_us, 2, reasons)
    suites = [SuiteCount("dense", written=5, kept=5, every_gpu=True)]
    manifest, store = store_run(tmp_path, results, suites=suites), Store(tmp_path)
    run = summarize_run(store, manifest, Confirmer(store, None), None)
    assert len(run.burn_in) == 3 and (run.exit_code == 1) == bool(remark)
    assert (f'<failure message="{remark}"' in run_junit(run)) == bool(remark)
    named = [line for line in run.headlines if "GPU-" in line]
    assert named == ([f"  node2, GPU-2: {remark}"] if remark else [])
    assert [each.uuid for each in fleet(store=tmp_path) if each.remarks] == ["GPU-2"] * bool(remark)
    found = status(store=tmp_path)
    assert (found.exit_code == 1) == bool(remark)
    described = [(each.kind, each.where, each.why) for each in found.findings]
    expected = "device", "GPU-2", f"Problem: {remark}."
    assert described == [expected] * bool(remark)


def burn_in(store, day, *gpus, hour=0, **fields):
    """Store a burn-in of one case. Each GPU is the time, or the arguments of `loaded_result`."""
    gpus = [each if isinstance(each, dict) else {"time_us": each} for each in gpus]
    results = [loaded_result(1, **{"gpu": number} | each) for number, each in enumerate(gpus)]
    fields["suites"] = [SuiteCount("dense", written=1, kept=1, every_gpu=True)]
    fields["coverage"] = Coverage(tuple(each.target for each in results))
    return store_run(store, results, f"202601{day:02}-{hour:02}0000-aaaaaa", **fields)


def test_a_slow_gpu_sends_one_alert_and_is_fixed_only_by_a_burn_in_with_peers(tmp_path):
    def night(day, *gpus):
        return notify(store=tmp_path, url=hook.url, now=burn_in(tmp_path, day, *gpus).started_at)

    with webhook() as hook:
        first, again = night(1, 120, 100, 100), night(2, 120, 100, 100)
        assert (first.sent, again.sent) == (1, 0) and again.exit_code == 1
        assert first.status.headline == "Failed: a burn-in found a problem with 1 device."
        assert "a device of node0 failed its burn-in: GPU-0" in hook.bodies[0]["text"]
        (new,), (ongoing,) = first.status.findings, again.status.findings
        assert (new.age, ongoing.age, ongoing.id) == ("new", "ongoing", new.id)
        hot_alone = night(3, {"time_us": 120, "reasons": ("thermal",)})
        alone = night(4, 120)
        assert (hot_alone.sent, alone.sent, night(5, 120, 100, 100).sent) == (0, 0, 0)
        assert alone.status.findings[0].stale and "Not passing when" in alone.status.headline
        repaired = night(6, 100, 100, 100)
        assert (repaired.sent, repaired.exit_code) == (1, 0)
        assert f"Fixed [{new.id}]" in hook.bodies[1]["text"]
        assert night(7, 120, 100, 100).sent == 1


@pytest.mark.parametrize("settings", [{"cache": "hot"}, {"verify": False}], ids=str)
def test_a_burn_in_in_another_mode_or_without_checks_fixes_no_device(tmp_path, settings):
    burn_in(tmp_path, 1, 120, 100, 100)
    burn_in(tmp_path, 1, 100, 100, 100, hour=1, settings=Settings(**settings))
    assert status(store=tmp_path).exit_code == 1


def test_a_burn_in_in_which_nothing_passes_fixes_no_device(tmp_path):
    burn_in(tmp_path, 1, {"time_us": 100, "reasons": ("thermal",)})
    burn_in(tmp_path, 2, {"time_us": 100, "failure": Failure(Status.CRASH, "no")})
    assert [x.age for x in status(store=tmp_path).findings if x.kind == "device"] == ["ongoing"]


def test_a_gpu_that_has_left_the_fleet_is_stale_and_then_forgotten(tmp_path):
    burn_in(tmp_path, 1, 100, 100, 120)
    for day in range(2, 8):
        run = burn_in(tmp_path, day, 100, 100)
    found = status(store=tmp_path, now=run.started_at)
    assert found.exit_code == 0 and [(x.where, x.stale) for x in found.findings] == [
        ("GPU-2", True)
    ]
    assert not status(store=tmp_path, now=burn_in(tmp_path, 8, 100, 100).started_at).findings


def test_times_under_two_loads_are_never_compared(tmp_path):
    store_run(tmp_path, [make_result(1), make_result(2)])
    store_run(tmp_path, [make_result(1), loaded_result(2, 100)], "20260102-000000-aaaaaa")
    cases = compare("latest~1", "latest", store=tmp_path).cases
    assert cases.loc[cases["ratio"].notna(), "m"].tolist() == [1]
    with pytest.raises(UserError, match="get no verdict"):
        compare("latest", "latest", store=tmp_path, across="load")
