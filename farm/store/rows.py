"""Converts results to rows, and merges retries and confirmations into existing rows."""

from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

import pyarrow as pa

from farm.model.kinds import kind_of
from farm.model.run.attempt import Purpose, Recurrence, recurrence
from farm.model.run.manifest import Manifest
from farm.model.run.plan import case_values
from farm.model.run.result import FAILING, Instance, Result, Status, Telemetry
from farm.store.schema import PLAN_SCHEMA, RESULT_SCHEMA, SCHEMA_VERSION

__all__ = ["KEY", "amended_row", "key_of", "result_row", "results_table"]

# These columns identify a row within a run.
KEY = ("case_id", "environment", "target")

_RETRIES = (Purpose.OTHER_CARD, Purpose.NEW_PROCESS)

_REPLICATE_FIELDS = RESULT_SCHEMA.field("replicates").type.value_type.names
# Arrow converts a tuple of these fields faster than a dictionary.
_REPLICATE_VALUES = attrgetter(
    *(f"telemetry.{x}" if hasattr(Telemetry, x) else x for x in _REPLICATE_FIELDS)
)


def key_of(result: Result) -> tuple[Any, ...]:
    """Return the values of the `KEY` columns for a result."""
    return result.entry.case.id, result.environment, result.target and result.target.name


def results_table(run: Manifest, results: Sequence[Result]) -> pa.Table:
    """Return the rows for these results.

    This function's speed limits how many GPUs one submitter can serve. So the cases are converted
    by column, and the values of each device and environment are converted only once.
    """
    cases = zip(*(case_values(each.entry) for each in results), strict=True)
    # A chunk's results share one fingerprint object, and hashing its value would be slow.
    keys = [(id(each.fingerprint), each.target, each.environment) for each in results]
    one_per_key = dict(zip(keys, results, strict=True))
    position_of = {key: position for position, key in enumerate(one_per_key)}
    shared = _columns([_shared_values(run, each) for each in one_per_key.values()])
    positions = pa.array([position_of[key] for key in keys], pa.int32())
    columns = {name: values.take(positions) for name, values in shared.items()}
    columns |= {
        x.name: pa.array(values, x.type) for x, values in zip(PLAN_SCHEMA, cases, strict=True)
    }
    columns |= _columns([_own_values(run, each) for each in results])
    missing = (field for field in RESULT_SCHEMA if field.name not in columns)
    columns |= {field.name: pa.nulls(len(results), field.type) for field in missing}
    return pa.table(columns, schema=RESULT_SCHEMA)


def result_row(run: Manifest, result: Result) -> dict[str, Any]:
    """Return the row for one result, with every column."""
    row: dict[str, Any] = results_table(run, [result]).to_pylist()[0]
    return row


def _columns(rows: Sequence[dict[str, Any]]) -> dict[str, pa.Array]:
    """Return the columns that any of the rows has. They are null in the rows that lack them."""
    fields = list(map(RESULT_SCHEMA.field, set().union(*rows)))
    arrays = pa.array(rows, pa.struct(fields)).flatten()
    return {field.name: array for field, array in zip(fields, arrays, strict=True)}


def _shared_values(run: Manifest, result: Result) -> dict[str, Any]:
    """Return the values that depend only on the run, the environment, the device and the target."""
    row = {
        "run_id": run.run_id,
        "job": run.job,
        "environment": result.environment,
        "cache": run.settings.cache,
        "confirmations": [],
        "schema_version": SCHEMA_VERSION,
        "seed": run.settings.seed,
        "started_at": run.started_at,
    }
    if target := result.target:
        # If the case reached a device, its fingerprint overwrites the name and the driver below.
        row |= {"target": target.name, "device_name": target.sku, "driver_version": target.driver}
    return row | (result.fingerprint.columns() if result.fingerprint else {})


def _own_values(run: Manifest, result: Result) -> dict[str, Any]:
    """Return the values that were measured for this result."""
    timing = result.timing
    row = {
        "status": result.status.value,
        "verified": result.verification is not None,
        "timed": timing is not None,
        "replicates": list(map(_REPLICATE_VALUES, result.replicates)),
        "grid": " + ".join([_grid(x.grid, x.block) for x in result.kernels if x.grid]) or None,
        "kernel": result.kernel,
        "kernels": list(map(_fields, result.kernels)),
        "wall_s": result.wall_s,
        "compile_s": result.compile_s or None,
        "attempts": _attempts(result),
        "other_processes": result.other_processes,
    }
    if failure := result.failure:
        row["failed_check"] = failure.check and failure.check.value
        row["message"] = failure.message
        row["wrong_count"] = failure.wrong_count
        row["wrong_elements"] = [_fields(element) for element in failure.wrong_elements]
    elif not run.settings.verify and result.verification is None:
        row["message"] = "not verified (--no-verify)"
    elif not run.settings.time and not kind_of(result.entry.case).is_probe:
        row["message"] = "not timed (--no-time)"
    if found := result.verification:
        row["exact_coverage"], row["exact_launches"] = found.exact_coverage, found.exact_launches
        if found.digest is not None and result.entry.case.deterministic:
            row["digest"] = f"{found.digest:016x}"
        row["answer"], row["k_phase"] = found.answer, found.k_phase
        row["special_values"] = found.special_values
        row |= _fields(found.accuracy) if found.accuracy else {}
    row |= _fields(result.algorithm) if result.algorithm else {}
    if sweep := result.sweep:
        row |= _fields(sweep) | {"instances": [_instance(each) for each in sweep.instances]}
    if timing:
        row |= vars(timing) | {"throttle_reasons": ",".join(timing.throttle_reasons)}
    return row


def amended_row(
    run: Manifest, row: dict[str, Any], result: Result, confirmation_round: int
) -> dict[str, Any]:
    """Return the row with the result of a retry or a confirmation merged into it.

    A failure in a confirmation replaces a pass, but a pass never clears a failure.
    """
    if result.purpose == Purpose.BASELINE:
        assert result.fingerprint
        software = result.fingerprint.software.digest
        earlier = row["baseline_confirmations"] if row["baseline_software"] == software else []
        times = _with_round(earlier, result, confirmation_round)
        return row | {"baseline_confirmations": times, "baseline_software": software}
    attempts = row["attempts"] + _attempts(result)
    if calls := result.earlier_calls or row["earlier_calls"]:
        found = {"earlier_calls": calls, "recurrence": Recurrence.AFTER_CALLS}
        return row | {"attempts": attempts} | found
    if result.purpose in _RETRIES or row["status"] != Status.PASS:
        return row | {"attempts": attempts, "recurrence": _recurrence(attempts)}
    if result.status in FAILING:
        kept = {key: row[key] for key in ("replicates", "confirmations")} | {"attempts": attempts}
        failed = result_row(run, result) | kept
        message = f"{failed['message']} (it had passed in another process)"
        return failed | {"message": message, "recurrence": _recurrence(attempts)}
    times = _with_round(row["confirmations"], result, confirmation_round)
    others = max(row["other_processes"] or 0, result.other_processes or 0) or row["other_processes"]
    return row | {"confirmations": times, "other_processes": others}


def _with_round(stored: list[dict[str, Any]], result: Result, number: int) -> list[dict[str, Any]]:
    """Return stored confirmations, with the result's replicates as those of round `number`."""
    earlier = [each for each in stored if each["visit"] != number]
    values = map(_REPLICATE_VALUES, result.replicates)
    return earlier + [dict(zip(_REPLICATE_FIELDS, x, strict=True), visit=number) for x in values]


def _attempts(result: Result) -> list[dict[str, Any]]:
    """Return the attempts that were lost, followed by the attempt that gave the result."""
    attempts = [_fields(each) for each in result.attempts]
    if fingerprint := result.fingerprint:
        last = {
            "purpose": result.purpose.value,
            "status": result.status.value,
            "host": fingerprint.host,
            "device_uuid": fingerprint.device.device_uuid,
            "message": result.failure and result.failure.message,
            "unix_time": result.unix_time,
            "wall_s": result.wall_s,
        }
        attempts.append(last)
    return attempts


def _recurrence(attempts: list[dict[str, Any]]) -> str | None:
    """Return what the other attempts show about the first failure, or None if they show nothing."""
    judged = [each for each in attempts if each["status"] in (Status.PASS, *FAILING)]
    failure = next((each for each in judged if each["status"] in FAILING), None)
    if failure is None:
        return None
    # The key is whether an attempt ran on the device that failed.
    passed: dict[bool, list[bool]] = {True: [], False: []}
    for each in (each for each in judged if each is not failure):
        passed[each["device_uuid"] == failure["device_uuid"]].append(each["status"] == Status.PASS)
    return recurrence(passed[True], passed[False])


def _fields(record: Any) -> dict[str, Any]:
    """Return the fields of a flat dataclass with slots.

    `dataclasses.asdict` would take half of the time of building a row.
    """
    return {name: getattr(record, name) for name in record.__slots__}


def _instance(instance: Instance) -> dict[str, Any]:
    fields = _fields(instance)
    algorithm = fields.pop("algorithm")
    return fields | (_fields(algorithm) if algorithm else {})


@lru_cache(1 << 12)
def _grid(grid: tuple[int, ...], block: tuple[int, ...]) -> str:
    return " of ".join("x".join(map(str, sizes)) for sizes in (grid, block))
