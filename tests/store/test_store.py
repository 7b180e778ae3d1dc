"""Tests writing and reading runs in a local store, including damaged and older stores."""

import json
import math
import shutil
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pyarrow.parquet as pq
import pytest

from farm.model.errors import Incomplete, UserError
from farm.model.run.attempt import Attempt, Purpose
from farm.model.run.result import Check, Failure, Status, WrongElement
from farm.store import files
from farm.store import parts as parts_module
from farm.store import writer as writer_module
from farm.store.files import check_writable
from farm.store.location import Store, locate_store
from farm.store.manifests import list_runs
from farm.store.parts import repair
from farm.store.reader import read_plan, read_timed_rows
from farm.store.schema import RESULT_SCHEMA, SCHEMA_VERSION
from farm.store.writer import write_run
from farm.workflows.compare import compare
from farm.workflows.results import label_run, load_results
from tests.support.commands import wait_until
from tests.support.rows import make_manifest, make_result, store_run

PROMISED_COLUMNS = """run_id case_id suite environment kind backend dtype compute transpose m n k
    batch status failed_check message time_us tflops kernel host device_name device_uuid
    driver_version library_version"""


def test_pandas_reads_passes_failures_and_skips_of_several_runs_as_one_table(tmp_path):
    wrong = WrongElement("C", 1, 2, math.nan, 3.0)
    store_run(tmp_path, [make_result(fingerprint=None, failure=Failure(Status.SKIPPED, "why"))])
    failed = make_result(2, failure=Failure(Status.FAIL, "bad", Check.EXACT, 7, (wrong,)))
    store_run(tmp_path, [make_result(1000), failed], "20260102-000000-bbbbbb")

    rows = pd.read_parquet(tmp_path / "results").set_index("status", drop=False)
    assert set(PROMISED_COLUMNS.split()) <= set(rows.columns)
    assert rows["schema_version"].tolist() == [7, 7, 7]
    passed, failed = rows.loc["pass"], rows.loc["fail"]
    assert (passed.time_us, passed.noise, passed.host_us) == (2.0, 0.5, 5.0)
    assert passed.tflops == pytest.approx(2 * 1000 * 32 * 64 / 2e-6 / 1e12)
    assert passed.gbps == pytest.approx(4 * (1032 * 64 + 1000 * 32) / 2e-6 / 1e9)
    assert (passed.sm_clock_mhz, passed.throttle_reasons) == (1700, "power_cap")
    assert [each["time_us"] for each in passed.replicates] == [1.0, 2.0, 3.0]
    assert (failed.failed_check, failed.wrong_count, failed.timed) == ("exact", 7, False)
    assert math.isnan(failed.wrong_elements[0]["got"]) and math.isnan(failed.time_us)


def test_the_manifest_and_the_plan_are_stored_with_the_rows(tmp_path):
    result = make_result()
    written = store_run(tmp_path, [result], job_text="é = 1", fingerprints=[result.fingerprint])
    (run,) = list_runs(Store(tmp_path))
    assert (run.state, run.job_text, run.fingerprints) == (
        "complete",
        "é = 1",
        written.fingerprints,
    )
    plan = pd.read_parquet(Store(tmp_path).plan(run.run_id))
    assert plan["case_id"].tolist() == [result.entry.case.id]


def test_pending_rows_are_flushed_on_time_even_if_no_more_arrive(tmp_path, monkeypatch):
    now = [100.0]
    monkeypatch.setattr(writer_module, "time", SimpleNamespace(monotonic=lambda: now[0]))
    with write_run(Store(tmp_path), make_manifest(rows=2), []) as writer:
        writer.append([make_result(1)])
        wait_until(lambda: Store(tmp_path).parts(writer.manifest.run_id))
        writer.append([make_result(2)])
        assert len(pd.read_parquet(tmp_path / "results")) == 1
        now[0] += 3
        wait_until(lambda: writer.append([]) or len(load_results(store=tmp_path)) == 2)
        assert list_runs(Store(tmp_path))[0].state == "running"


def test_a_part_is_not_seen_half_written_and_ctrl_c_loses_and_doubles_no_row(tmp_path, monkeypatch):
    real, halfway, resume = pq.ParquetWriter.write_table, threading.Event(), threading.Event()

    def slowly(*arguments):
        real(*arguments)
        halfway.set()
        resume.wait()

    with (
        pytest.raises(KeyboardInterrupt),
        write_run(Store(tmp_path), make_manifest(rows=3), []) as writer,
    ):
        writer.append([make_result(1)])
        writer.flush()
        monkeypatch.setattr(pq.ParquetWriter, "write_table", slowly)
        monkeypatch.setattr(writer_module, "_PART_ROWS", 1)
        writer.append([make_result(2)])
        halfway.wait()
        seen = len(pd.read_parquet(tmp_path / "results"))
        resume.set()
        raise KeyboardInterrupt
    assert seen == 1 and pd.read_parquet(tmp_path / "results")["m"].tolist() == [1, 2]
    assert list_runs(Store(tmp_path))[0].state == "incomplete"


def test_an_interrupt_while_rows_are_built_loses_and_repeats_none(tmp_path, monkeypatch):
    real = writer_module.results_table

    def interrupt_once(*_):
        monkeypatch.setattr(writer_module, "results_table", real)
        raise KeyboardInterrupt

    monkeypatch.setattr(writer_module, "_TABLE_ROWS", 2)
    with (
        pytest.raises(KeyboardInterrupt),
        write_run(Store(tmp_path), make_manifest(rows=5), []) as writer,
    ):
        writer.append([make_result(1), make_result(2)])
        monkeypatch.setattr(writer_module, "results_table", interrupt_once)
        writer.append([make_result(3), make_result(4)])
    assert pd.read_parquet(tmp_path / "results")["m"].tolist() == [1, 2, 3, 4]


def test_a_store_that_cannot_be_written_says_so(tmp_path):
    (tmp_path / "results").touch()
    with pytest.raises(UserError, match="Not a directory"):
        check_writable(Store(tmp_path / "results" / "deeper"))
    with pytest.raises(Incomplete, match="cannot write"):
        store_run(tmp_path, [make_result()])


def test_a_damaged_manifest_and_a_newer_schema_are_refused_by_name(tmp_path):
    store, run = Store(tmp_path), store_run(tmp_path, [make_result()])
    for text, message in (
        ("{", "manifest.json is damaged"),
        (json.dumps({"schema_version": SCHEMA_VERSION + 1}), "upgrade"),
    ):
        store.manifest(run.run_id).write_text(text)
        with pytest.raises(UserError, match=message):
            list_runs(store)


def test_stores_of_every_schema_are_read_in_full_and_merge_by_copying(tmp_path):
    versions = range(1, SCHEMA_VERSION + 1)
    for version in versions:
        shutil.copytree(Path(__file__).with_name(f"schema-{version}"), tmp_path, dirs_exist_ok=True)
    store = Store(tmp_path)
    for version, run in zip(versions, list_runs(store), strict=True):
        assert (run.state, run.planned_rows, run.skus) == ("complete", 3, {"Made-up GPU"})
        assert run.known_issues[0].waives == ("exact",)
        rows = load_results(f"schema={version}", store=tmp_path)
        written = pd.read_parquet(store.parts(run.run_id)[0])
        assert list(rows) == RESULT_SCHEMA.names and set(written) <= set(rows)
        assert rows[list(written)].count().equals(written.count())
        selected = load_results(f"schema={version},epilogue=none", store=tmp_path)
        assert selected["stride_a"].tolist() == [-1] * 3
        assert rows["status"].tolist() == ["pass", "fail", "skipped"]
        assert (rows["schema_version"] == version).all() and rows["time_us"][0] == 2.0
        assert rows["wrong_elements"][1][0]["got"] == 4.0
        if version > 1:
            assert (rows["attempts"][1][0]["unix_time"] is None) == (version < 5)
        _, replicates = read_timed_rows(store, [run.run_id], ["m"], {"m": 1})
        assert replicates["visit"].tolist() == [0, 0, 0, 1, 1, 1]
        assert read_plan(store, run.run_id, ["case_id"])["case_id"].equals(rows["case_id"])
    # A new column needs a new version, and a store that it wrote.
    assert list(written) == RESULT_SCHEMA.names
    assert len(pd.read_parquet(tmp_path / "results")) == 3 * SCHEMA_VERSION
    assert compare("schema=1", "latest", store=tmp_path).cases["both_pass"].sum() == 1


def test_the_store_is_the_option_else_the_variable_else_the_default(monkeypatch):
    assert str(locate_store().root) == "farm-results"
    monkeypatch.setenv("FARM_STORE", "/from/variable")
    assert (str(locate_store().root), str(locate_store("x").root)) == ("/from/variable", "x")


def test_a_url_is_never_treated_as_a_directory_and_may_not_contain_a_password():
    for written in ("s3://bucket/a", "S3://bucket/a", Path("s3://bucket/a")):
        assert locate_store(written).root == "s3://bucket/a"
    for written, words in (
        ("https://host/a", 'not "https"'),
        ("gs://", "names no bucket"),
        ("s3://key:hunter/2@bucket/a", "contains a password"),
    ):
        with pytest.raises(UserError, match=words) as raised:
            locate_store(written)
        assert "hunter" not in str(raised.value)


def test_parts_grow_and_a_finished_run_is_compacted(tmp_path, monkeypatch):
    monkeypatch.setattr(writer_module, "_PART_ROWS", 2)
    monkeypatch.setattr(parts_module, "_COMPACTED_ROWS", 6)
    store, seen, remove = Store(tmp_path), [], parts_module.remove

    def watching(*arguments):
        seen.append(load_results(store=tmp_path)["m"].tolist())
        remove(*arguments)

    monkeypatch.setattr(parts_module, "remove", watching)
    with write_run(store, make_manifest(rows=10), []) as writer:
        for m in range(1, 11):
            writer.append([make_result(m)])
            writer.flush()
            assert pd.read_parquet(tmp_path / "results")["m"].tolist() == list(range(1, m + 1))
        assert len(list(tmp_path.glob("results/*/*"))) == 5
    names = sorted(path.name for path in tmp_path.glob("results/*/*"))
    assert names == ["part-000000-000002.parquet", "part-000003-000004.parquet"]
    assert seen == [pd.read_parquet(tmp_path / "results")["m"].tolist()] * 5
    assert seen[0] == list(range(1, 11))


@pytest.mark.parametrize("damage", ["junk", "empty", "one bit"])
def test_a_damaged_part_is_reported_and_the_other_parts_are_read(
    tmp_path, monkeypatch, caplog, damage
):
    monkeypatch.setattr(writer_module, "_PART_ROWS", 1)
    monkeypatch.setattr(parts_module, "_COMPACTED_ROWS", 1)
    fingerprints = [make_result().fingerprint]
    with write_run(Store(tmp_path), make_manifest(rows=3, fingerprints=fingerprints), []) as writer:
        for m in (1, 2, 3):
            writer.append([make_result(m)])
            writer.flush()
    part = Store(tmp_path).parts(writer.manifest.run_id)[1]
    flipped = bytearray(part.read_bytes())
    flipped[flipped.index(b"pass")] ^= 1
    part.write_bytes({"junk": b"junk", "empty": b"", "one bit": flipped}[damage])
    assert load_results(store=tmp_path)["m"].tolist() == [1, 3]
    assert f"{part} is damaged" in caplog.text

    # Case 2 only looks new in the comparison, so the damage itself must make it incomplete.
    store_run(tmp_path, [make_result(m) for m in (1, 2, 3)], "20260102-000000-bbbbbb")
    comparison = compare("20260101", "latest", store=tmp_path)
    assert comparison.exit_code == 3 and f"{part} is damaged" in comparison.headline


def test_attempts_nest_in_their_row_and_no_pass_clears_a_failure(tmp_path):
    wrong = Failure(Status.FAIL, "bad", Check.EXACT)
    lost = Attempt("first", "lost", "h", "GPU-9", unix_time=10.0)
    failed = make_result(failure=wrong, attempts=(lost,), unix_time=20.0, wall_s=2.0)
    other = replace(failed.fingerprint.device, device_uuid="GPU-1")
    elsewhere = replace(failed.fingerprint, device=other)
    later = [
        (
            make_result(purpose=Purpose.OTHER_CARD, fingerprint=elsewhere, unix_time=30),
            "flaky_or_card",
        ),
        (make_result(purpose=Purpose.NEW_PROCESS, failure=wrong, unix_time=40), "this_card"),
    ]
    with write_run(Store(tmp_path), make_manifest(rows=2), []) as writer:
        writer.append([failed, make_result(driver="590.1")])
        for result, recurrence in later:
            writer.append([result])
            writer.flush()
            row, on_other_driver = pd.read_parquet(tmp_path / "results").to_dict("records")
            assert (row["status"], row["device_uuid"]) == ("fail", "GPU-0")
            assert row["recurrence"] == recurrence and len(on_other_driver["attempts"]) == 1
    assert [each["status"] for each in row["attempts"]] == ["lost", "fail", "pass", "fail"]
    times = [(each["unix_time"], each["wall_s"]) for each in row["attempts"]]
    assert times == [(10, None), (20, 2), (30, 0), (40, 0)]


def test_confirmations_nest_in_their_rows_and_a_failure_in_any_round_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(writer_module, "_PART_ROWS", 2)
    crash, full = Failure(Status.CRASH, "died"), Failure(Status.NO_MEMORY, "full")
    with write_run(Store(tmp_path), make_manifest(rows=5), []) as writer:
        for m in range(1, 6):
            writer.append([make_result(m)])
            writer.flush()
        again = partial(make_result, purpose=Purpose.VISIT)
        no_room = again(4, failure=full, replicates=())
        writer.append([again(5), again(2, failure=crash), no_room], confirmation_round=1)
        writer.flush()
        writer.append([again(5), again(2)], confirmation_round=2)
    rows = pd.read_parquet(tmp_path / "results").set_index("m")
    assert rows["status"].to_dict() == {1: "pass", 2: "crash", 3: "pass", 4: "pass", 5: "pass"}
    assert rows.at[2, "message"] == "died (it had passed in another process)"
    assert not rows.at[2, "timed"] and list_runs(Store(tmp_path))[0].state == "complete"
    assert [each["visit"] for each in rows.at[5, "confirmations"]] == [1, 1, 1, 2, 2, 2]


def test_a_label_that_is_set_during_a_run_is_kept(tmp_path):
    with write_run(Store(tmp_path), make_manifest(), []):
        label_run("latest", {"a": "b"}, store=tmp_path)
    assert list_runs(Store(tmp_path))[0].labels == {"a": "b"}


@pytest.mark.parametrize("name", ["manifest.json", "part-000000.parquet"])
def test_a_file_that_a_bucket_returns_cut_short_is_read_again(tmp_path, monkeypatch, name):
    run, store = store_run(tmp_path, [make_result()]), Store(tmp_path)
    real, cuts = files.read_file, [100, 200]

    def read_file(store, path):
        return real(store, path)[: cuts.pop() if cuts and path.name == name else None]

    monkeypatch.setattr(files, "read_file", read_file)
    monkeypatch.setattr(Store, "is_local", False)
    assert list_runs(store)[0].run_id == run.run_id
    repair(store, run.run_id)
    assert len(store.parts(run.run_id)) == 1 and not cuts
