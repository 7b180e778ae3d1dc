"""Made-up cards with an H100's kinds of noise, behind the real store, judge and statistics."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import product

import numpy as np

from farm.model.case import Entry
from farm.model.rules.verdict import Criteria
from farm.model.run.attempt import Purpose
from farm.model.run.fingerprint import DeviceInfo, Fingerprint, LibraryInfo
from farm.model.run.fleet import DeviceId
from farm.model.run.result import Calibration, Kernel, Replicate, Result, Telemetry, Verification
from farm.store.location import Store
from farm.store.writer import write_run
from farm.workflows._load.run_comparisons import load_baseline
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
    """Relative sizes. All but the drift have the tails of Student's t with 4 degrees of freedom."""

    setup: float = 0.004
    process: float = 0.002
    run: float = 0.001
    drift: float = 0.003
    """A slow wave that all environments share."""
    two_speeds: float = 0.015
    """The share of cases that are 4% faster in a fifth of their set-ups."""
    spikes: float = 0.002
    """The share of set-ups that are interrupted."""


@dataclass
class Farm:
    """One store, and the runs that are made into it."""

    folder: object
    seed: int = 0
    noise: Noise = Noise()
    entries: list = field(default_factory=lambda: ENTRIES)

    def __post_init__(self):
        self.store, self.random, self.runs = Store(self.folder), np.random.default_rng(self.seed), 0
        self.temper = dict(zip(self.entries, self.random.lognormal(0, 0.3, 10**4), strict=False))
        self.two_speeds = {e for e in self.entries if self.random.random() < self.noise.two_speeds}

    def tenth(self, slowdown):
        chosen = self.random.choice(len(self.entries), len(self.entries) // 10, replace=False)
        return {self.entries[index]: 1 + slowdown for index in chosen}

    def submit(self, *factors, baseline=None, card="GPU-0", speed=1.0, driver="580", **criteria):
        """One environment for each of `factors`, which say how much slower some entries are."""
        self.runs += 1
        factors = dict(zip("abc", factors or [{}], strict=False))
        crew = _Crew(self, factors, DeviceInfo("gpu", "Made-up GPU", card, 1, driver), speed)
        run = make_manifest(
            f"{datetime(2026, 1, 1) + timedelta(self.runs):%Y%m%d-%H%M%S}-aaaaaa",
            rows=len(self.entries),
            environments=tuple(factors),
            fingerprints=crew.fingerprints,
            criteria=Criteria(**{"budget_s": 1e6} | criteria),
            baseline=baseline,
        )
        judge = Confirmer(self.store, load_baseline(self.store, run))
        with write_run(self.store, run, self.entries) as writer:
            for results in crew.run(self.entries):
                writer.append(results)
            judge.confirm(crew, writer, self.entries, Observer())
        self.crew, self.judge = crew, judge
        return judge.comparisons(run)


class _Crew:
    def __init__(self, farm, factors, device, speed):
        library = LibraryInfo("madeBLAS", "1.2.3", "/lib.so", "ab12", None)
        self.fingerprints = [
            Fingerprint(e, "blas", "node", device, library, "0", 1) for e in factors
        ]
        self.device = DeviceId(device.device_name, device.driver_version, device.device_uuid)
        self.devices = {device.device_uuid: self.device}
        self.farm, self.factors, self.speed = farm, factors, speed
        self.visits, self.clock = [], farm.random.uniform(0, 1000)
        self.of_run = defaultdict(lambda: self.draw(farm.noise.run))

    def run(self, entries):
        self.visits.append(list(entries))
        yield [result for entry in entries for result in self.measure(entry)]

    def confirm(self, number, suspects):
        return self.run([entry for entry, _ in suspects])

    def draw(self, size, count=None):
        return size * self.farm.random.standard_t(4, count) / np.sqrt(2)

    def measure(self, entry):
        farm, noise, case = self.farm, self.farm.noise, entry.case
        self.clock += 1
        count = 6 if len(self.fingerprints) == len(self.visits) == 1 else 3
        wave = noise.drift * np.sin((self.clock + 10 * np.arange(count)) / 30)
        kernel = Kernel("gemm", (1, 1, 1), (128, 1, 1))
        plain = Replicate((), 1, 0, Telemetry(1980), 0.0, Calibration(*[100 * self.speed] * 2))
        for stack in self.fingerprints:
            logs = self.draw(noise.setup * farm.temper[entry], count) + self.draw(noise.process)
            logs += wave + self.of_run[entry] + 0.3 * (farm.random.random(count) < noise.spikes)
            logs -= 0.04 * (entry in farm.two_speeds) * (farm.random.random(count) < 0.2)
            factor = self.factors[stack.environment].get(entry, 1) * self.speed
            times = (2 + case.flops / 5e8) * factor * np.exp(logs)
            hosts = 12 * np.exp(self.draw(0.07, count) + self.draw(0.03))
            replicates = tuple(
                replace(plain, samples_us=(time,), host_us=host)
                for time, host in zip(times, hosts, strict=True)
            )
            yield Result(
                entry,
                stack.environment,
                stack,
                None,
                Verification(1.0, 1),
                (kernel,),
                replicates,
                1.0,
                self.device.target,
                Purpose.VISIT if self.visits[1:] else Purpose.FIRST,
            )


def flagged(comparison):
    cases = comparison.cases
    return set(cases.loc[~cases["verdict"].isin(["same", "inconclusive"]), "case_id"])


def inconclusive(comparison):
    return (comparison.cases["verdict"] == "inconclusive").mean()


def found(comparison, planted):
    cases = comparison.cases.set_index("case_id")
    return [cases.at[entry.case.id, "verdict"] == "slower" for entry in planted]
