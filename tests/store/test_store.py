import json
import math

import pandas as pd
import pytest

from farm.model.errors import Incomplete, UserError
from farm.model.result import Check, Setback, Status, WrongElement
from farm.store import writer as writer_module
from farm.store.location import Store, locate_store
from farm.store.manifests import list_runs
from farm.store.reader import read_rows
from farm.store.writer import check_writable, write_run
from farm.workflows.results import label_run
from tests.support.rows import make_manifest, make_result, store_run

CONTRACT = """run_id case_id suite environment kind backend dtype compute transpose m n k batch
    status failed_check message time_us tflops kernel host device_name device_uuid driver_version
    library_version"""


def test_pandas_reads_passes_failures_and_skips_of_several_runs_as_one_table(tmp_path):
    wrong = WrongElement("C", 1, 2, math.nan, 3.0)
    store_run(tmp_path, [make_result(fingerprint=None, setback=Setback(Status.SKIPPED, "why"))])
    failed = make_result(2, setback=Setback(Status.FAIL, "bad", Check.EXACT, 7, (wrong,)))
    store_run(tmp_path, [make_result(1000), failed], "20260102-000000-bbbbbb")

    rows = pd.read_parquet(tmp_path / "results").set_index("status", drop=False)
    assert set(CONTRACT.split()) <= set(rows.columns)
    assert rows["schema_version"].tolist() == [1, 1, 1]
    passed, failed = rows.loc["pass"], rows.loc["fail"]
    assert (passed.time_us, passed.noise, passed.host_us) == (2.0, 0.5, 5.0)
    assert passed.tflops == pytest.approx(2 * 1000 * 32 * 64 / 2e-6 / 1e12)
    assert passed.gbps == pytest.approx(4 * (1032 * 64 + 1000 * 32) / 2e-6 / 1e9)
    assert (passed.sm_clock_mhz, passed.throttle_reasons) == (1700, "power_cap")
    assert [each["time_us"] for each in passed.replicates] == [1.0, 2.0, 3.0]
    assert (failed.failed_check, failed.wrong_count, failed.timed) == ("exact", 7, False)
    assert math.isnan(failed.wrong_elements[0]["got"]) and math.isnan(failed.time_us)


def test_the_manifest_and_the_plan_lie_beside_the_rows(tmp_path):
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


def test_waiting_rows_are_flushed_when_their_time_comes_though_no_more_arrive(
    tmp_path, monkeypatch
):
    now = [100.0]
    monkeypatch.setattr(writer_module.time, "monotonic", lambda: now[0])
    with write_run(Store(tmp_path), make_manifest(rows=2), []) as writer:
        writer.append([make_result(1)])
        writer.append([make_result(2)])
        assert len(pd.read_parquet(tmp_path / "results")) == 1
        now[0] += 3
        writer.append([])
        assert len(pd.read_parquet(tmp_path / "results")) == 2
        assert list_runs(Store(tmp_path))[0].state == "running"


def test_an_interrupted_part_is_never_seen_and_no_row_is_lost_or_doubled(tmp_path, monkeypatch):
    def half_write(table, file, **options):
        monkeypatch.undo()
        file.write(b"PAR1 half")
        file.flush()
        assert len(pd.read_parquet(tmp_path / "results")) == 1
        raise KeyboardInterrupt

    with (
        pytest.raises(KeyboardInterrupt),
        write_run(Store(tmp_path), make_manifest(rows=3), []) as writer,
    ):
        writer.append([make_result(1)])
        monkeypatch.setattr(writer_module.pq, "write_table", half_write)
        writer.append([make_result(2)])
        writer.flush()
    assert pd.read_parquet(tmp_path / "results")["m"].tolist() == [1, 2]
    assert list_runs(Store(tmp_path))[0].state == "incomplete"


def test_a_store_that_cannot_be_written_says_so(tmp_path):
    (tmp_path / "results").touch()
    with pytest.raises(UserError, match="Not a directory"):
        check_writable(Store(tmp_path / "results" / "deeper"))
    with pytest.raises(Incomplete, match="cannot write"):
        store_run(tmp_path, [make_result()])


def test_damage_and_newer_schemas_are_named(tmp_path):
    store, run = Store(tmp_path), store_run(tmp_path, [make_result()])
    store.parts(run.run_id)[0].write_bytes(b"junk")
    with pytest.raises(UserError, match=r"part-000000\.parquet"):
        read_rows(store, [run.run_id])
    for text, message in (
        ("{", "manifest.json is damaged"),
        (json.dumps({"schema_version": 2}), "upgrade"),
    ):
        store.manifest(run.run_id).write_text(text)
        with pytest.raises(UserError, match=message):
            list_runs(store)


def test_the_store_is_the_option_else_the_variable_else_the_default(monkeypatch):
    assert str(locate_store().root) == "farm-results"
    monkeypatch.setenv("FARM_STORE", "/from/variable")
    assert (str(locate_store().root), str(locate_store("x").root)) == ("/from/variable", "x")
    with pytest.raises(UserError, match="not a URL"):
        locate_store("s3://bucket")


def test_parts_grow_so_that_many_flushes_make_few_files(tmp_path, monkeypatch):
    monkeypatch.setattr(writer_module, "_PART_ROWS", 4)
    with write_run(Store(tmp_path), make_manifest(rows=10), []) as writer:
        for m in range(1, 11):
            writer.append([make_result(m)])
            writer.flush()
            assert pd.read_parquet(tmp_path / "results")["m"].tolist() == list(range(1, m + 1))
    assert len(list(tmp_path.glob("results/*/*"))) == 3


def test_later_visits_nest_in_their_rows_and_a_failure_on_any_stands(tmp_path, monkeypatch):
    monkeypatch.setattr(writer_module, "_PART_ROWS", 2)
    crash, full = Setback(Status.CRASH, "died"), Setback(Status.NO_MEMORY, "full")
    with write_run(Store(tmp_path), make_manifest(rows=5), []) as writer:
        for m in range(1, 6):
            writer.append([make_result(m)])
            writer.flush()
        no_room = make_result(4, setback=full, replicates=())
        writer.amend([make_result(5), make_result(2, setback=crash), no_room], visit=1)
        writer.flush()
        writer.amend([make_result(5), make_result(2)], visit=2)
    rows = pd.read_parquet(tmp_path / "results").set_index("m")
    assert rows["status"].to_dict() == {1: "pass", 2: "crash", 3: "pass", 4: "pass", 5: "pass"}
    assert rows.at[2, "message"] == "died (it had passed in another process)"
    assert not rows.at[2, "timed"] and list_runs(Store(tmp_path))[0].state == "complete"
    assert [each["visit"] for each in rows.at[5, "confirmations"]] == [1, 1, 1, 2, 2, 2]


def test_a_label_that_is_set_during_a_run_is_kept(tmp_path):
    with write_run(Store(tmp_path), make_manifest(), []):
        label_run("latest", {"a": "b"}, store=tmp_path)
    assert list_runs(Store(tmp_path))[0].labels == {"a": "b"}
