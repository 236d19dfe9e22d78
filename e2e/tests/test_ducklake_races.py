"""DuckDB's own maintenance, with the worker's commits placed inside it."""

import contextlib

import duckdb
import pytest

from harness import assert_mirrors

on_postgres = pytest.mark.parametrize("lake", ["ducklake-postgres"], indirect=True)
on_both = pytest.mark.parametrize(
    "lake", ["ducklake-sqlite", pytest.param("ducklake-postgres", marks=pytest.mark.thorough)], indirect=True
)

MAINTENANCE = {
    "flush": "CALL ducklake_flush_inlined_data('lake')",
    "merge": "CALL ducklake_merge_adjacent_files('lake')",
    "rewrite": "CALL ducklake_rewrite_data_files('lake', delete_threshold => 0.01)",
}
# Rows 1 to 40 are in a file with inlined deletes, 101 to 120 in two files with none, and 201 to 203 inlined.
LAYERS = [
    "truncate t; insert into t (id) select generate_series(1, 40)",
    "insert into t (id) select generate_series(101, 110)",
    "insert into t (id) select generate_series(111, 120)",
    "insert into t (id) select generate_series(201, 203); delete from t where id < 3",
]
CHANGES = [
    "insert into other values (1)",
    "insert into t (id) values (300)",
    "delete from t where id = 201",
    "delete from t where id in (3, 101)",
    "delete from t where id between 30 and 107",
    "alter table t add late int; insert into t (id, late) values (300, 1)",
]


@pytest.fixture
def worker(source, pipeline):
    source.execute("create table t (id int primary key); create table other (id int primary key)")
    limit = {"ducklake": {"inlineRowLimit": 5}}
    return pipeline.configure(destination=limit, commitInterval="50ms").start_synced()


def follow(worker, *statements):
    for statement in statements:
        worker.source.execute(statement)
        worker.wait_synced()


@on_postgres
@pytest.mark.parametrize(
    "maintenance", ["flush", *(pytest.param(it, marks=pytest.mark.thorough) for it in ("merge", "rewrite"))]
)
def test_maintenance_that_a_commit_overtakes_fails_or_loses_nothing(maintenance, source, lake, worker):
    blocked = "select count(*) from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"
    with lake.attach() as db:
        db.execute("SET ducklake_retry_wait_ms = 1")
        for change in CHANGES:
            follow(worker, *LAYERS)
            assert db.execute(f"BEGIN; {MAINTENANCE[maintenance]}").fetchall()
            source.execute(change)
            position = source.mark()
            worker.wait(lambda at=position: worker.has_synced(at) or lake.catalog.value(blocked), "its commit")
            with contextlib.suppress(duckdb.TransactionException):
                db.execute("COMMIT")
            worker.wait_synced()
            assert_mirrors(source, lake, ["t"])
            follow(worker, "delete from t where id in (4, 112, 202)")
            assert_mirrors(source, lake, ["t"])
    assert worker.copied_rows() == 0


def flush_while_another_writer_commits(lake):
    with lake.attach() as db:
        db.execute(f"BEGIN; {MAINTENANCE['flush']}")
        lake.sql("CREATE TABLE lake.theirs (id int)")
        db.execute("COMMIT")


@on_postgres
def test_a_flush_that_commits_at_its_second_try_counts_no_delete_twice(source, lake, worker):
    follow(worker, *LAYERS)
    worker.stop()
    flush_while_another_writer_commits(lake)
    assert_mirrors(source, lake, ["t"])


@on_postgres
def test_without_the_trigger_the_worker_repairs_what_that_flush_leaves(source, lake, pipeline, worker):
    follow(worker, *LAYERS)
    lake.catalog.execute("drop function ducklake_tailrace_flush cascade")
    worker.stop()
    flush_while_another_writer_commits(lake)
    count, rows = "SELECT count(*) FROM lake.public.t", source.value("select count(*) from t")
    assert lake.sql(count) == [(rows - 2,)]
    assert pipeline.start_synced().copied_rows() == 0
    assert_mirrors(source, lake, ["t"])


@on_both
def test_a_checkpoint_between_any_two_rounds_loses_nothing(source, lake, pipeline):
    source.execute("create table t (id int primary key)")
    entry = {"name": "public.t", "partitionBy": ["bucket(2, id)"]}
    worker = pipeline.configure(destination={"ducklake": {"inlineRowLimit": 5}}, tables=[entry]).start_synced()
    lake.sql("CALL lake.set_option('expire_older_than', '0 s')")
    for steps in (LAYERS, CHANGES[2:4], CHANGES[4:]):
        follow(worker, *steps)
        lake.sql("CHECKPOINT lake; CALL ducklake_cleanup_old_files('lake', cleanup_all => true)")
        assert len(lake.history("t")) <= 3
        assert_mirrors(source, lake)
        assert lake.sql("SELECT id FROM lake.public.t WHERE id IN (202, 203) ORDER BY id") == [(202,), (203,)]
    assert worker.copied_rows() == 0


@on_both
@pytest.mark.parametrize("snapshots", [1, 400], ids=["expiry", "flush"])
def test_a_readers_transaction_keeps_its_rows_while_the_worker_tidies_up(snapshots, source, lake, pipeline):
    source.execute("create table t (id int primary key)")
    pipeline.configure(destination={"ducklake": {"inlineRowLimit": 5}}, maintenance={"maxSnapshots": snapshots})
    worker = pipeline.start_synced()
    follow(worker, LAYERS[0], LAYERS[3])
    query, before = "FROM lake.public.t ORDER BY id", source.query("select * from t order by id")
    with lake.attach() as db:
        assert db.execute(f"BEGIN; {query}").fetchall() == before
        follow(worker, "delete from t where id > 20")
        worker.stop()
        pipeline.run_once()
        assert db.execute(query).fetchall() == before
    pipeline.run_once()
    assert lake.metadata("SELECT count(*) FROM @inlined_data_2_1") == [(0 if snapshots == 1 else 3,)]


@on_both
def test_a_rewrite_by_duckdb_hides_no_row_from_a_filter(source, lake, pipeline):
    source.execute("""create table t (id int primary key, word text, price numeric(3, 1));
        insert into t select g, 'a', 1 from generate_series(1, 3) g""")
    worker = pipeline.configure(destination={"ducklake": {"inlineRowLimit": 2}}).start_synced()
    follow(worker, "insert into t values (50, 'é', 10), (51, 'a', 9); delete from t where id = 1")
    worker.stop()
    assert lake.sql(MAINTENANCE["rewrite"])
    for condition in ("word > 'b'", "price > 9.5"):
        assert lake.sql(f"SELECT id FROM lake.public.t WHERE {condition}") == [(50,)]


@on_both
def test_an_update_by_duckdb_to_an_idle_table_is_undone(source, lake, worker):
    follow(worker, LAYERS[0])

    def update():
        with contextlib.suppress(duckdb.TransactionException):
            return lake.sql("UPDATE lake.public.t SET id = 99 WHERE id = 7")

    worker.wait(update, "DuckDB's commit")
    worker.wait(lambda: worker.copied_rows() == 40, "another copy")
    worker.wait_synced()
    assert_mirrors(source, lake)


@on_both
def test_an_update_by_duckdb_is_undone_though_its_snapshot_has_expired(source, lake, pipeline, worker):
    follow(worker, LAYERS[0])
    worker.stop()
    lake.sql("UPDATE lake.public.t SET id = 99 WHERE id = 7; CREATE TABLE lake.theirs (id int)")
    lake.sql("CALL ducklake_expire_snapshots('lake', older_than => now())")
    pipeline.run_once()
    assert_mirrors(source, lake, ["t"])


@on_postgres
def test_a_copy_whose_file_duckdb_deletes_as_an_orphan_starts_again(source, lake, pipeline, store):
    source.execute("create table t (id int primary key); insert into t select generate_series(1, 9)")
    pipeline.configure(destination={"ducklake": {"inlineRowLimit": 0}})
    deleted = []

    def write_and_clean_up(request):
        reply = request.forward()
        if not deleted:
            deleted.extend(lake.sql("CALL ducklake_delete_orphaned_files('lake', cleanup_all => true)"))
        return reply

    with store.intercepting(lambda request: request.writes and ".parquet" in request.path, write_and_clean_up):
        pipeline.run_once()
    assert deleted
    assert_mirrors(source, lake)
