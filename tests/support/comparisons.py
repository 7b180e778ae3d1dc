"""Builds synthetic results with chosen times, stores them as daily runs, and compares them."""

from dataclasses import replace

from farm.model.case import Entry
from farm.model.run.fingerprint import DeviceInfo, Fingerprint, LibraryInfo
from farm.model.run.fleet import Target
from farm.model.run.plan import SuiteCount
from farm.model.run.result import (
    Accuracy,
    Calibration,
    Check,
    Failure,
    Kernel,
    Replicate,
    Result,
    Status,
    Telemetry,
    Verification,
)
from farm.store.location import Store
from farm.workflows.compare import compare
from tests.support.benches import make_case
from tests.support.rows import store_run

SKU = "NVIDIA H100 80GB HBM3"


def result(m=64, us=10.0, outcome="pass", *, suite="dense", weight=1.0, n=32, **changes):
    """Return a result for an m x n x 64 case that takes `us` microseconds, or has no time.

    `outcome` is a status or a failed check. `changes` are axes, or replace the defaults below.
    """
    values = {"kernel": "gemm", "grid": 4, "clock": 1980, "host": 12.0, "error": 1e-6, "digest": 1}
    values |= {"calibration": 100.0, "verified": True}
    axes = {key: value for key, value in changes.items() if key not in values}
    values |= changes
    replicates = tuple(
        Replicate(
            *((us * noise,), 1, values["host"] * noise, Telemetry(values["clock"]), 0.0),
            Calibration(values["calibration"], 100.0),
        )
        for noise in ((0.999, 1.0, 1.001) if us else ())
    )
    accuracy = Accuracy(1.0, 2.0, values["error"], 1.0)
    failure = None
    if outcome != "pass":
        check = next((check for check in Check if check == outcome), None)
        failure = Failure(Status.FAIL if check else Status(outcome), f"made-up {outcome}", check)
    return Result(
        Entry(suite, make_case((m, n, 64), **axes), weight),
        "default",
        None,
        failure,
        Verification(1.0, 1, accuracy, values["digest"]) if values["verified"] else None,
        (Kernel(values["kernel"], (values["grid"], 1, 1), (128, 1, 1)),),
        replicates,
    )


def on(
    results,
    environment="default",
    sku=SKU,
    card="GPU-0",
    driver="580.1",
    library="13.1.0.3",
    **device,
):
    """Return the results with the fingerprint and target of this environment and GPU."""
    version = ".".join(library.split(".")[:3])
    build = LibraryInfo("cuBLAS", version, "/lib.so", f"id{library}", f"nvidia-cublas=={library}")
    info = DeviceInfo("gpu", sku, card, 1 << 30, driver, **device)
    backends = {each.entry.case.backend for each in results}
    fingerprints = {
        name: Fingerprint(environment, name, "node", info, build, "0", 1) for name in backends
    }
    return [
        replace(
            each,
            environment=environment,
            fingerprint=None if each.status == "skipped" else fingerprints[each.entry.case.backend],
            target=Target(sku, driver),
        )
        for each in results
    ]


def add_run(folder, results, **fields):
    """Store the results as the next day's run, and return its id.

    If no result has a fingerprint, all of them get the default one.
    """
    results = results if any(each.fingerprint for each in results) else on(results)
    day = len(Store(folder).manifests())
    suites = {}
    for entry in dict.fromkeys(each.entry for each in results):
        suites.setdefault(entry.suite, SuiteCount(entry.suite, 0)).kept += 1
    fields = {"suites": list(suites.values())} | fields
    run_id = f"2026{1 + day // 28:02}{1 + day % 28:02}-000000-aaaaaa"
    return store_run(folder, results, run_id, **fields).run_id


def compared(folder, before, after, options=None, **fields):
    """Store two runs and compare them. `fields` go into the second run's manifest."""
    old, new = add_run(folder, before), add_run(folder, after, **fields)
    return compare(old, new, store=folder, **options or {})


def verdicts(comparison):
    """Return the verdict of each case, by its m."""
    return dict(zip(comparison.cases["m"], comparison.cases["verdict"], strict=True))
