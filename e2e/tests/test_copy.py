"""The initial copy, and how it meets the stream."""

import time

import pytest

from harness import Bank, assert_mirrors, wait_for

# Few rows on many pages, so that the table is read in several chunks.
SPARSE_TABLE = """create table sparse (id int primary key, n int, pad char(500) default '') with (fillfactor = 10);
    insert into sparse select g, 0 from generate_series(1, 4000) g"""


def uploads_to(table):
    return lambda request: request.writes and f"/{table}/" in request.path and ".parquet" in request.path


def test_a_parallel_copy_under_writes_meets_the_stream_exactly(source, lake, pipeline, bank):
    source.execute(SPARSE_TABLE)
    worker = pipeline.start(failpoints="copy-chunk-written=sleep(100)")

    def move_rows_between_chunks():
        source.execute("update sparse set n = n + 1, id = -id where abs(id) % 400 = (select (random() * 400)::int)")
        return worker.status().get("phase") == "Streaming"

    with bank.busy():
        worker.wait(move_rows_between_chunks, "the copy to end")
    worker.wait_synced()
    assert worker.table("public.sparse")["copiedRows"] == 4000
    assert_mirrors(source, lake)
    bank.assert_balanced(lake)


def test_the_copy_reads_on_as_many_connections_as_it_is_given(own_postgres, source, lake, pipeline):
    source.execute(SPARSE_TABLE)
    own_postgres.configure(log_statement="all", log_line_prefix="%p ")
    pipeline.configure(source={"copy": {"parallelism": 3}}).run_once()
    copies = [line for line in (own_postgres.home / "server.log").read_text().splitlines() if "TO STDOUT" in line]
    assert len(copies) > 3 and len({line.split()[0] for line in copies}) in (2, 3)
    assert_mirrors(source, lake)


def test_a_copy_keeps_to_its_rate_in_chunks_that_hold_no_lock_for_long(own_postgres, source, lake, pipeline):
    source.execute(SPARSE_TABLE)
    own_postgres.configure(log_statement="all")
    started = time.monotonic()
    pipeline.configure(source={"copy": {"maxBytesPerSecond": "1Mi"}}).run_once()
    # The rows are 2 MB of text, and a slow machine can only add to the time.
    assert time.monotonic() - started > 1.9
    chunks = source.value("select pg_relation_size('sparse')") / (10 * 2**20 / 4)
    assert (own_postgres.home / "server.log").read_text().count("TO STDOUT") >= chunks > 10
    assert_mirrors(source, lake)
    refusal = pipeline.configure(source={"copy": {"maxBytesPerSecond": 0}}).run_once(expect=2).stderr
    assert "spec.source.copy.maxBytesPerSecond: must be at least 64Ki" in refusal


def test_a_worker_killed_during_the_copy_does_not_copy_finished_tables_again(source, lake, pipeline, store):
    bank = Bank(source, accounts=1000)
    with bank.busy():
        with store.holding(uploads_to("ledger")):
            worker = pipeline.start()
            worker.wait(lambda: worker.table("public.accounts").get("state") == "Streaming", "the first table")
            assert worker.table("public.ledger")["state"] in ("Pending", "Copying")
            worker.kill()
        worker = pipeline.start_synced()
    worker.wait_synced()
    assert 0 < worker.copied_rows() < 1000
    bank.assert_exact(lake)


def test_the_servers_timeouts_do_not_end_the_copy_and_no_transaction_is_left_open(source, lake, pipeline):
    source.execute(SPARSE_TABLE)
    for timeout in source.query(
        "select name from pg_settings where name ~ '^(statement|idle_.*session|transaction)_timeout'"
    ):
        source.execute(f"alter database {source.name} set {timeout[0]} = '300ms'")
    pipeline.configure(source={"copy": {"parallelism": 1}})
    worker = pipeline.start(failpoints="copy-chunk-written=2*sleep(500)")
    worker.wait_synced()
    assert (worker.copied_rows(), worker.metric("faults_total")) == (4000, 0)
    holding = """select from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()
        and backend_type = 'client backend' and backend_xmin is not null"""
    wait_for(lambda: not source.query(holding), "the copy's transactions to end")
    assert len(source.query("select from pg_replication_slots where database = current_database()")) == 1
    assert_mirrors(source, lake)


@pytest.mark.parametrize(
    "change",
    [
        "truncate sparse; insert into sparse values (1, 1)",
        "alter table sparse alter n type text using 'n' || n",
        "vacuum full sparse",
        "alter table sparse drop column pad, add column extra int default 7",
        "alter table sparse rename n to x; alter table sparse rename pad to n; alter table sparse rename x to pad",
        "drop table sparse; create table sparse (id int primary key, n int, pad text); insert into sparse values (1)",
    ],
    ids=["truncate", "rewrite", "vacuum-full", "columns", "swap-names", "recreate"],
)
def test_ddl_between_two_chunks_leaves_no_wrong_row(change, source, lake, pipeline):
    source.execute(SPARSE_TABLE)
    pipeline.configure(source={"copy": {"parallelism": 1}})
    worker = pipeline.start(failpoints="copy-chunk-written=1*sleep(700)")
    worker.wait(lambda: worker.table("public.sparse").get("copiedRows"), "the first chunk")
    source.execute(change)
    worker.wait_synced()
    assert_mirrors(source, lake)


@pytest.mark.parametrize(("mode", "flags"), [("SnapshotOnly", []), ("Initial", ["--once"])])
def test_a_run_that_is_stopped_short_of_its_end_fails(mode, flags, source, pipeline, store):
    source.execute("create table t (id int primary key); insert into t values (1)")
    with store.holding(uploads_to("t")):
        worker = pipeline.configure(source={"start": {"mode": mode}}).start(*flags)
        worker.wait(lambda: worker.status().get("phase") == "Copying", "the copy to begin")
        worker.process.terminate()
        worker.wait_stall("Interrupted")


def test_a_copy_that_waits_for_a_lock_says_so_and_tries_again(own_postgres, source, lake, pipeline):
    source.execute("create table t (id int primary key); insert into t values (1)")
    pipeline.configure(source={"start": {"mode": "SnapshotOnly"}})
    with source.connect() as session:
        session.execute("begin; lock table t")
        worker = pipeline.start(failpoints="short-silence=return")
        worker.wait(lambda: "the copy of public.t got no rows" in worker.log, "the fault")
    assert worker.wait_exit() == 0
    assert_mirrors(source, lake)


def test_a_transaction_that_spans_the_start_lands_once(own_postgres, source, lake, pipeline, bank):
    with source.connect() as session:
        session.execute("begin; insert into ledger values (500, 1)")
        worker = pipeline.start()
        worker.wait(source.slots, "the slot to wait for the transaction")
        session.execute("insert into ledger values (500, -1); commit")
    worker.wait_synced()
    bank.assert_exact(lake)
