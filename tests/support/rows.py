"""Builds synthetic runs, for tests of the code that stores and shows results."""

from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq

from farm.model.case import Entry
from farm.model.run.fingerprint import DeviceInfo, Fingerprint, LibraryInfo
from farm.model.run.fleet import Target
from farm.model.run.manifest import Manifest
from farm.model.run.plan import SuiteCount
from farm.model.run.result import Replicate, Result, Telemetry, Verification
from farm.model.run.settings import Settings
from farm.store.location import Store
from farm.store.writer import write_run
from tests.support.benches import make_case


def make_manifest(run_id="20260101-000000-aaaaaa", rows=1, **fields):
    """Return the manifest of a run with one suite of `rows` cases. `fields` override defaults."""
    started = datetime.strptime(run_id[:15], "%Y%m%d-%H%M%S").replace(tzinfo=UTC)
    suites = [SuiteCount("dense", written=rows, kept=rows)]
    plain = Manifest(
        run_id, started, "job", "/job.toml", "", Settings(), ("default",), suites, [], "0"
    )
    return replace(plain, **fields)


def make_result(m=16, suite="dense", environment="default", driver="580.1", failure=None, **fields):
    """Return a result for an m x 32 x 64 case, with replicates of 1, 2 and 3 microseconds."""
    device = DeviceInfo("gpu", "Made-up GPU", "GPU-0", 1 << 30, driver)
    library = LibraryInfo("madeBLAS", "1.2.3", "/lib.so", "ab12", None)
    fingerprint = Fingerprint(environment, "blas", "node", device, library, "0", 1)
    replicates = tuple(
        Replicate((us,), 4, 5.0, Telemetry(clock, 40, reasons), 0.0)
        for us, clock, reasons in ((1.0, 1980, ()), (2.0, 1700, ("power_cap",)), (3.0, 1980, ()))
    )
    entry = Entry(suite, make_case((m, 32, 64)))
    plain = Result(entry, environment, fingerprint, failure, Verification(1.0, 1), (), replicates)
    return replace(plain, **{"target": Target(device.device_name, driver)} | fields)


def store_run(folder, results, run_id="20260101-000000-aaaaaa", **fields):
    """Store the results as one run in the directory `folder`, and return its initial manifest."""
    environments = tuple(dict.fromkeys(each.environment for each in results)) or ("default",)
    found = {
        "rows": len(results) // len(environments),
        "environments": environments,
        "fingerprints": list(dict.fromkeys(r.fingerprint for r in results if r.fingerprint)),
    }
    manifest = make_manifest(run_id, **found | fields)
    with write_run(Store(folder), manifest, dict.fromkeys(r.entry for r in results)) as writer:
        writer.append(results)
    return manifest


def as_if_on_another_device(store, run_id):
    """Give a stored run's device another UUID."""
    manifest, (part,) = Store(store).manifest(run_id), Store(store).parts(run_id)
    table = pq.read_table(part)
    uuid = table["device_uuid"][0].as_py()
    manifest.write_text(manifest.read_text().replace(uuid, "elsewhere"))
    other = pa.array(["elsewhere"] * len(table))
    pq.write_table(
        table.set_column(table.column_names.index("device_uuid"), "device_uuid", other), part
    )
