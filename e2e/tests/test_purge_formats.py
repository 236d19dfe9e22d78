"""What each format does to remove a column's old values, and what it leaves alone."""

import sqlite3
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest

from harness import DuckLake, assert_mirrors, assert_table_equals, outside_writer

LAKES = ["iceberg-file", "ducklake-sqlite", "ducklake-postgres"]
EDITS = {
    "excluded": ({"excludeColumns": ["ssn"]}, "select id, n from t"),
    "masked": ({"transform": "select id, md5(ssn) as ssn, n from t"}, "select id, md5(ssn) as ssn, n from t"),
}
on_ducklake = pytest.mark.parametrize("lake", LAKES[1:], indirect=True)


@pytest.fixture
def landed(source, lake, pipeline):
    """Several snapshots of files, inlined rows and deletes."""
    source.execute("""create table t (id int primary key, ssn text, n int); create table other (id int primary key);
        insert into t select g, 'SECRET' || g, 0 from generate_series(1, 20) g""")
    if isinstance(lake, DuckLake):
        pipeline.configure(destination={"ducklake": {"inlineRowLimit": 5}})
    worker = pipeline.configure(maintenance={"enabled": False}).start_synced()
    for id in (1, 2):
        source.execute(f"update t set n = 1 where id = {id}; insert into other values ({id})")
        worker.wait_synced()
    worker.stop()


def edit(pipeline, fields):
    return pipeline.configure(tables=[{"name": "public.t", **fields}, {"name": "public.other"}])


def holders(lake):
    """The files and catalog tables that have a secret."""
    found = []
    for path in lake.paths():
        content = lake.read_file(path)
        if path.endswith(".parquet"):
            content += repr(pq.read_table(path, filesystem=lake.files).to_pylist()).encode()
        if path.endswith(".avro"):
            content += repr(lake.sql(f"FROM read_avro('{path}')")).encode()
        found += [path] * (b"SECRET" in content)
    if catalog := getattr(lake, "catalog", None):
        for (table,) in catalog.query("select tablename from pg_tables where schemaname = 'public'"):
            found += [table] * ("SECRET" in repr(catalog.query(f"select * from {table}")))
    return found


@pytest.mark.parametrize("lake", LAKES, indirect=True)
@pytest.mark.parametrize("how", EDITS)
def test_old_values_go_and_another_tables_history_stays(how, landed, source, lake, pipeline):
    fields, expected = EDITS[how]
    history = {snapshot: lake.read_at("other", snapshot) for snapshot in lake.history("other")}
    assert holders(lake)
    worker = edit(pipeline, fields).start_synced()
    worker.wait(lambda: "are gone from every snapshot" in worker.log, "the purge")
    source.execute("update t set n = 2 where id = 3")
    worker.wait_synced()
    worker.stop()
    assert holders(lake) == []
    assert_table_equals(lake, "t", source.rows(expected))
    assert all(lake.read_at("other", snapshot) == rows for snapshot, rows in history.items())
    assert pipeline.start_synced().copied_rows() == 0


@pytest.mark.parametrize("lake", LAKES[:2], indirect=True)
def test_orphans_and_half_written_files_go_too(landed, lake, pipeline):
    data = Path(next(path for path in holders(lake) if path.endswith(".parquet")))
    for name in (f"{data.stem}-lost.parquet", f"{data.name}#1", ".tmpAbC123"):
        data.with_name(name).write_bytes(data.read_bytes())
    edit(pipeline, EDITS["excluded"][0]).run_once()
    assert holders(lake) == []


@pytest.mark.parametrize("lake", LAKES[:2], indirect=True)
def test_a_table_that_is_empty_by_then_is_purged(landed, source, lake, pipeline):
    source.execute("truncate t")
    edit(pipeline, EDITS["excluded"][0]).run_once()
    assert holders(lake) == [] and lake.rows("t") == []


def test_a_tag_stops_the_purge_until_it_is_dropped(landed, lake, pipeline):
    with outside_writer(lake, "t") as table:
        table.manage_snapshots().create_tag(lake.history("t")[0], "audit").commit()
    said = edit(pipeline, EDITS["excluded"][0]).run_to_stall("DestinationUnwritable")
    assert "ALTER TABLE `public`.`t` DROP TAG `audit`" in said
    with outside_writer(lake, "t") as table:
        table.manage_snapshots().remove_tag("audit").commit()
    pipeline.run_once()
    assert holders(lake) == []


@on_ducklake
def test_duckdb_finds_no_earlier_table_and_can_maintain_the_purged_one(landed, source, lake, pipeline):
    fields, expected = EDITS["masked"]
    before = lake.history("t")[-1]
    source.execute("delete from t where id > 4")
    edit(pipeline, fields).run_once()
    assert holders(lake) == []
    with pytest.raises(duckdb.CatalogException, match="does not exist"):
        lake.read_at("t", before)
    for first in (10, 20):
        source.execute(
            f"delete from t where id = {first // 10}; insert into t select generate_series({first}, {first + 9})"
        )
        pipeline.run_once()
    lake.sql("CHECKPOINT lake")
    assert_table_equals(lake, "t", source.rows(expected))
    assert_mirrors(source, lake, ["other"])


@on_ducklake
def test_a_dropped_table_of_the_same_name_is_purged_too(landed, lake, pipeline):
    lake.sql("DROP TABLE lake.public.t")
    pipeline.run_once()
    edit(pipeline, EDITS["excluded"][0]).run_once()
    assert holders(lake) == []


@pytest.mark.parametrize("lake", ["ducklake-sqlite"], indirect=True)
def test_a_purge_waits_for_an_earlier_reader_of_a_sqlite_catalog(landed, lake, pipeline):
    reader = sqlite3.connect(f"{lake.root}/catalog.sqlite", isolation_level=None)
    reader.execute("begin").execute("select * from ducklake_snapshot").fetchall()
    worker = edit(pipeline, EDITS["excluded"][0]).start("--once")
    worker.wait(lambda: "an earlier transaction reads it" in worker.log, "the fault")
    reader.close()
    assert worker.wait_exit() == 0
    assert holders(lake) == []
