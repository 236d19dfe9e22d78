"""The application's queries, commits, DDL and shutdown never wait for the destination."""

import signal
import subprocess

from harness import Standby, assert_mirrors, wait_for
from harness.servers import clean_environment

TABLE = "create table t (id int primary key); insert into t values (1)"
COPY_LOCKS = """select from pg_locks join pg_stat_activity using (pid)
    where relation = 't'::regclass and granted and query like 'COPY %%' and datname = current_database()"""


def any_request(request):
    return True


def test_a_shutdown_does_not_wait_for_a_store_that_hangs(own_postgres, source, lake, pipeline, store):
    source.execute(TABLE)
    worker = pipeline.start_synced()
    with store.holding(lambda request: ".parquet" in request.path) as held:
        source.execute("insert into t values (2)")
        worker.wait(lambda: held, "an upload")
        source.disconnect()
        own_postgres.kill(signal.SIGINT)
        assert len(held) == 1, "the server stopped only after the upload had timed out"
    own_postgres.start()
    worker.wait_synced()
    assert_mirrors(source, lake)


def test_a_shutdown_does_not_wait_for_a_store_that_hangs_while_the_worker_starts(own_postgres, source, pipeline, store):
    source.execute(TABLE)
    pipeline.run_once()
    source.execute("insert into t values (2)")
    source.wait_slot_released()
    with store.holding(lambda _: source.slot("active"), times=2) as held:
        pipeline.start().wait(lambda: held, "a request after the stream has begun")
        with store.holding(any_request) as later:
            own_postgres.kill(signal.SIGINT)
            assert not later, "the server stopped only after the request had timed out"


def test_a_table_that_loses_its_key_is_withdrawn_while_the_store_hangs(source, pipeline, store):
    source.execute(TABLE)
    worker = pipeline.start_synced()
    with store.holding(lambda request: ".parquet" in request.path) as held:
        source.execute("insert into t values (2)")
        worker.wait(lambda: held, "an upload")
        source.execute("alter table t drop constraint t_pkey")
        worker.wait(lambda: not source.query("select from pg_publication_rel") or len(held) > 1, "the withdrawal")
        source.execute("update t set id = -id")


def test_a_chunk_gives_way_to_ddl_while_the_store_hangs(source, lake, pipeline, store):
    source.execute("""create extension pgcrypto; create table t (id int primary key, v bytea);
        insert into t select g, gen_random_bytes(1000) from generate_series(1, 60000) g""")
    pipeline.configure(source={"copy": {"parallelism": 1}})
    with store.holding(lambda request: ".parquet" in request.path) as held:
        worker = pipeline.start("--memory-limit", "64Mi")
        worker.wait(lambda: held, "an upload")
        assert source.query(COPY_LOCKS)
        source.execute("set lock_timeout = '25s'; alter table t disable row level security")
    worker.wait_synced()
    assert (worker.copied_rows(), worker.metric("faults_total")) == (60000, 0)
    pipeline.call("verify")


def test_a_copy_that_stands_still_gives_up_its_snapshot_to_a_concurrent_index(source, lake, pipeline, store):
    source.execute(f"{TABLE}; create table u (id int primary key); insert into u values (1)")
    pipeline.configure(source={"copy": {"parallelism": 1}})
    with store.holding(lambda request: ".parquet" in request.path) as held:
        worker = pipeline.start()
        worker.wait(lambda: held, "an upload")
        source.execute("create index concurrently on t (id)")
        assert len(held) == 1, "the index was built only after the upload had timed out"
    worker.wait_synced()
    assert "gave up its snapshot" in worker.log
    assert_mirrors(source, lake)


def test_a_chunk_gives_way_while_the_broker_blocks_and_sends_each_row_once(source, pipeline, queue, broker):
    pipeline.configure(source={"copy": {"parallelism": 1}})
    source.execute("""create table t (id int primary key, v text);
        insert into t select g, repeat('x', 50000) from generate_series(1, 1000) g""")
    with broker.memory_alarm():
        worker = pipeline.start("--memory-limit", "64Mi")
        worker.wait(lambda: source.query(COPY_LOCKS), "the copy")
        source.execute("set lock_timeout = '25s'; lock table t")
        assert worker.copied_rows() < 1000
    worker.wait_synced()
    assert [message.change[2]["id"] for message in queue.take()] == list(range(1, 1001))


def test_a_chunk_of_verify_gives_way_and_goes_on(source, pipeline):
    source.execute("""create table t (id int primary key, v text);
        insert into t select g, repeat('x', 50000) from generate_series(1, 120) g""")
    pipeline.run_once()
    command = pipeline.configure(source={"copy": {"maxBytesPerSecond": "1Mi"}}).command("verify")
    with subprocess.Popen(command, env=clean_environment(), stdout=subprocess.PIPE, text=True) as verify:
        wait_for(lambda: source.query(COPY_LOCKS), "the chunk")
        with source.connect() as session:
            session.execute("begin; lock table t")
            waiting = "select from pg_locks where relation = 't'::regclass and not granted"
            wait_for(lambda: source.query(waiting) or verify.poll() is not None, "the rest of the chunk")
            assert verify.poll() is None, "the lock was granted only once the whole chunk was read"
        assert "120 rows equal" in verify.communicate()[0]


def test_the_worker_never_takes_the_place_of_a_synchronous_standby(own_postgres, source, lake, pipeline):
    source.execute(TABLE)
    # The first of equals is chosen, and that is the worker.
    worker = pipeline.start_synced("--wait-on-stall")
    with Standby(own_postgres) as standby:
        standby.wait_replayed()
        chosen = "select application_name from pg_stat_replication where sync_state = 'sync'"
        worker.freeze()
        own_postgres.configure(synchronous_standby_names="*")
        assert wait_for(lambda: source.value(chosen), "a synchronous standby") == "walreceiver"
        source.execute("insert into t values (2)")
        worker.thaw()
        worker.wait_fault("WouldDelayCommits")
        source.wait_slot_released()
        own_postgres.configure(synchronous_standby_names="walreceiver")
        worker.wait_synced()
        own_postgres.configure(synchronous_standby_names="")
    assert_mirrors(source, lake)


def test_the_worker_never_confirms_a_commit_for_a_standby_that_is_absent(own_postgres, source, pipeline):
    source.execute(TABLE)
    worker = pipeline.start_synced()
    own_postgres.configure(synchronous_standby_names="*")
    with own_postgres.connect() as other:
        wait_for(lambda: other.execute("show synchronous_standby_names").fetchone() == ("*",), "the reload")
        other.pgconn.send_query(b"create table unpublished ()")
        worker.wait_stall("WouldDelayCommits")
        waits = "select wait_event from pg_stat_activity where pid = %s"
        wait_for(lambda: source.value(waits, other.info.backend_pid) == "SyncRep", "the commit to be waiting still")
        other.close()
