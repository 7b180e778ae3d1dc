"""Simulates GPUs that have the kinds of noise seen on an H100, to test the statistics.

`Farm` sends its runs through the real store and `Confirmer`. `InMemoryFarm` is faster because
it skips both, and a test checks that it gives the same comparisons.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cache
from itertools import count, product
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import pandas as pd

from farm.analysis.compare.comparison import compare_sides
from farm.analysis.compare.times.suspects import suspects
from farm.model.case import Entry
from farm.model.rules.verdict import Criteria
from farm.model.run.attempt import Purpose
from farm.model.run.fingerprint import DeviceInfo, Fingerprint, LibraryInfo
from farm.model.run.fleet import DeviceId
from farm.model.run.result import Calibration, Kernel, Replicate, Result, Telemetry, Verification
from farm.store.location import Store
from farm.store.writer import write_run
from farm.workflows._load.run_comparisons import load_baseline
from farm.workflows._load.run_selection import RunSelector
from farm.workflows._run.confirm import Confirmer
from farm.workflows._run.observer import Observer
from tests.support.benches import make_case
from tests.support.rows import make_manifest

ENTRIES = [
    Entry("dense", make_case((m, n, k), dtype, transpose=transpose))
    for dtype, transpose, m, n, k in product(
        ("f32", "f16", "bf16"), ("NN", "TN"), *[(16, 64, 256, 1024, 4096)] * 2, (512, 4096)
    )
]


@dataclass(frozen=True)
class Noise:
    """The sources of noise.

    The first three are relative standard deviations. Their noise has a t distribution with 4
    degrees of freedom, which has heavy tails.
    """

    replicate: float = 0.004
    process: float = 0.002
    run: float = 0.001
    drift: float = 0.003
    """The relative amplitude of a slow wave that all environments share."""
    two_speeds: float = 0.015
    """The fraction of cases that are 4% faster in a fifth of their replicates."""
    spikes: float = 0.002
    """The fraction of replicates that are interrupted."""


class _Simulation:
    """The random state that a series of runs shares."""

    def __init__(self, seed=0, noise=None, entries=ENTRIES):
        self.noise, self.entries, self.runs = noise or Noise(), entries, 0
        self.random = np.random.default_rng(seed)
        self.noisiness = dict(zip(entries, self.random.lognormal(0, 0.3, 10**4), strict=False))
        self.two_speeds = {e for e in entries if self.random.random() < self.noise.two_speeds}

    def slow_a_tenth(self, slowdown):
        """Return the factors that plant a slowdown in a random tenth of the entries."""
        chosen = self.random.choice(len(self.entries), len(self.entries) // 10, replace=False)
        return {self.entries[index]: 1 + slowdown for index in chosen}

    def next_run_id(self):
        """Return the id of a new run. The first is on 2 January, and there is one per day."""
        self.runs += 1
        return f"{datetime(2026, 1, 1) + timedelta(self.runs):%Y%m%d-%H%M%S}-aaaaaa"


class _Timer:
    """Draws the times of one run. Each of `factors` is an environment's slowdowns, by entry."""

    def __init__(self, simulation, factors, speed=1.0):
        self.simulation, self.speed = simulation, speed
        self.factors = dict(zip("abc", factors or [{}], strict=False))
        self.rounds, self.clock = [], simulation.random.uniform(0, 1000)
        self.calibration = speed
        self.run_noise = defaultdict(lambda: self._draw(simulation.noise.run))

    def measure(self, entries):
        """Time one round. Yield each entry and environment, with device times and host times."""
        self.rounds.append(list(entries))
        simulation, noise, random = self.simulation, self.simulation.noise, self.simulation.random
        size = 6 if len(self.factors) == len(self.rounds) == 1 else 3
        for entry in entries:
            self.clock += 1
            drift = noise.drift * np.sin((self.clock + 10 * np.arange(size)) / 30)
            for environment, factors in self.factors.items():
                logs = self._draw(noise.replicate * simulation.noisiness[entry], size)
                logs += self._draw(noise.process)
                logs += drift + self.run_noise[entry] + 0.3 * (random.random(size) < noise.spikes)
                logs -= 0.04 * (entry in simulation.two_speeds) * (random.random(size) < 0.2)
                factor = factors.get(entry, 1) * self.speed
                times = (2 + entry.case.flops / 5e8) * factor * np.exp(logs)
                host_times = 12 * np.exp(self._draw(0.07, size) + self._draw(0.03))
                yield entry, environment, times, host_times

    def _draw(self, deviation, size=None):
        return deviation * self.simulation.random.standard_t(4, size) / np.sqrt(2)


class Farm(_Simulation):
    """Makes simulated runs in a real store, and confirms their suspects with `Confirmer`."""

    def __init__(self, folder, **options):
        super().__init__(**options)
        self.store = Store(folder)

    def submit(
        self,
        *factors,
        baseline=None,
        device="GPU-0",
        speed=1.0,
        calibration=None,
        driver="580",
        **criteria,
    ):
        """Make a run with one environment for each of `factors`, and return its comparisons.

        `speed` multiplies every time on the device, including the calibration times unless
        `calibration` gives their factor.
        """
        self.timer = _Timer(self, factors, speed)
        self.timer.calibration = calibration or speed
        scheduler = _Scheduler(self.timer, DeviceInfo("gpu", "Made-up GPU", device, 1, driver))
        run = make_manifest(
            self.next_run_id(),
            rows=len(self.entries),
            environments=tuple(scheduler.fingerprints),
            fingerprints=list(scheduler.fingerprints.values()),
            criteria=Criteria(**{"budget_s": 1e6} | criteria),
            baseline=baseline,
        )
        self.confirmer = Confirmer(self.store, load_baseline(self.store, run))
        with write_run(self.store, run, self.entries) as writer:
            writer.append(scheduler.results(self.entries, Purpose.FIRST))
            by_id = {entry.case.id: entry for entry in self.entries}
            assigner = SimpleNamespace(entry_of=lambda case_id, _sku: by_id[case_id])
            self.confirmer.confirm(scheduler, writer, assigner, Observer())
        return self.confirmer.comparisons(run)


class _Scheduler:
    """The part of a scheduler that `Confirmer` uses, with one simulated GPU."""

    def __init__(self, timer, device):
        library = LibraryInfo("madeBLAS", "1.2.3", "/lib.so", "ab12", None)
        self.fingerprints = {
            name: Fingerprint(name, "blas", "node", device, library, "0", 1)
            for name in timer.factors
        }
        self.device = DeviceId(device.device_name, device.driver_version, device.device_uuid)
        self.devices, self.timer = {device.device_uuid: self.device}, timer

    def confirm(self, round_number, work, baselines):
        """A rebuilt baseline has no planted slowdown, and the same fingerprint as the run."""
        own = self.timer.factors
        for name in (environment.name for environment in baselines.values()):
            self.fingerprints[name] = replace(self.fingerprints["a"], environment=name)
            self.timer.factors = own | {name: {}}
        yield list(self.results([entry for entry, _ in work], Purpose.VISIT))
        self.timer.factors = own

    def results(self, entries, purpose):
        kernels = (Kernel("gemm", (1, 1, 1), (128, 1, 1)),)
        telemetry, calibration = Telemetry(1980), Calibration(*[100 * self.timer.calibration] * 2)
        for entry, environment, times, host_times in self.timer.measure(entries):
            yield Result(
                entry,
                environment,
                self.fingerprints[environment],
                verification=Verification(1.0, 1),
                kernels=kernels,
                replicates=tuple(
                    Replicate((time,), 1, host_time, telemetry, 0.0, calibration)
                    for time, host_time in zip(times.tolist(), host_times.tolist(), strict=True)
                ),
                wall_s=1.0,
                target=self.device.target,
                purpose=purpose,
            )


class InMemoryFarm(_Simulation):
    """Makes simulated runs directly as sides of a comparison, with one GPU and no time budget."""

    def __init__(self, **options):
        super().__init__(**options)
        self.history = []
        """The first environment of each run so far, including its confirmations."""

    def submit(self, *factors, baseline=None, confirm=True, **criteria):
        """Make a run and return its comparison, or None if there is nothing to compare.

        Give two `factors` for a paired run, or else a `baseline` from `history`.
        """
        timer, template, run_id = (
            _Timer(self, factors),
            _template(*self.entries),
            self.next_run_id(),
        )
        sides = {name: _empty_side(template, run_id, name) for name in timer.factors}
        by_id = dict(zip(template.rows["case_id"], self.entries, strict=True))
        pending, confirmations, comparison = self.entries, Counter(), None
        for round_number in count():
            for name, replicates in self._measure(timer, pending, round_number).items():
                both = pd.concat([sides[name].setups, replicates], ignore_index=True)
                sides[name] = replace(sides[name], setups=both)
                if not round_number:
                    sides[name] = self._with_times(sides[name])
            compared = [baseline, *sides.values()] if baseline else list(sides.values())
            if len(compared) == 1:
                break
            comparison = compare_sides(*compared, Criteria(**criteria))
            if not confirm or (table := suspects(comparison, confirmations)).empty:
                break
            # `Confirmer` uses this order, and the order decides which case gets which noise.
            table = table.sort_values(["visits", "urgency"], ascending=[True, False])
            confirmations.update(zip(table["case_id"], table["device_uuid"], strict=True))
            pending = [by_id[case_id] for case_id in table["case_id"]]
        self.history.append(sides["a"])
        return comparison

    def _with_times(self, side):
        """Give the rows the columns that the store derives from their first measurement."""
        times = side.setups.groupby("row")["time_us"].median().to_numpy()
        traffic = np.array([entry.case.traffic for entry in self.entries])
        return replace(side, rows=side.rows.assign(time_us=times, gbps=traffic / times / 1e3))

    def _measure(self, timer, entries, round_number):
        """Time one round, and return each environment's replicates as in `Side.setups`."""
        rows, records = {entry: row for row, entry in enumerate(self.entries)}, defaultdict(list)
        for entry, environment, times, host_times in timer.measure(entries):
            row, pairs = rows[entry], zip(times.tolist(), host_times.tolist(), strict=True)
            records[environment] += ((row, *pair, round_number, i) for i, pair in enumerate(pairs))
        columns = ["row", "time_us", "host_us", "visit", "number"]
        return {name: pd.DataFrame(each, columns=columns) for name, each in records.items()}


@cache
def _template(*entries):
    """Return a side that was read from a real store. Its rows contain no times."""
    with TemporaryDirectory() as folder:
        farm = Farm(Path(folder), entries=list(entries))
        farm.submit()
        return RunSelector(farm.store).candidate("latest")


def _empty_side(template, run_id, environment):
    """Return the template as one environment of a run, without any replicates."""
    names = {"run_id": run_id, "environment": environment}
    return replace(
        template,
        runs=[make_manifest(run_id)],
        rows=template.rows.assign(**names),
        setups=template.setups[:0],
        stacks=template.stacks.assign(**names),
    )


def flagged(comparison):
    """Return the ids of the cases that are neither the same nor inconclusive."""
    cases = comparison.cases
    return set(cases.loc[~cases["verdict"].isin(["same", "inconclusive"]), "case_id"])


def inconclusive(comparison):
    """Return the fraction of the cases that is inconclusive."""
    return (comparison.cases["verdict"] == "inconclusive").mean()


def detected(comparison, planted):
    """Return whether each planted slowdown was flagged as slower."""
    cases = comparison.cases.set_index("case_id")
    return [cases.at[entry.case.id, "verdict"] == "slower" for entry in planted]
