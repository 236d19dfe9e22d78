"""A commit that waits for a synchronous standby is decoded before the catalog shows it."""

import contextlib
import threading

import pytest

from harness import Standby, assert_mirrors, wait_for


@pytest.fixture
def standby(own_postgres):
    with Standby(own_postgres) as made:
        own_postgres.configure(synchronous_standby_names="walreceiver")
        yield made


@contextlib.contextmanager
def waiting_commit(source, standby, statements):
    standby.crash()
    with source.connect() as session:
        committer = threading.Thread(target=session.execute, args=[statements])
        committer.start()
        try:
            wait_for(lambda: source.query("select from pg_stat_activity where wait_event = 'SyncRep'"), "a wait")
            yield
        finally:
            standby.start()
            committer.join()


def test_a_changelog_gets_the_values_of_a_column_that_came_in_a_waiting_commit(
    own_postgres, standby, source, lake, pipeline
):
    source.execute("create table t (id int primary key)")
    worker = pipeline.configure(tables=[{"name": "t", "mode": "Changelog"}]).start_synced()
    with waiting_commit(source, standby, "alter table t add x text; insert into t values (1, 'a')"):
        assert "synchronous standby" in worker.wait_fault("StandbyBehind")["message"]
    worker.wait_synced()
    assert [(row["_op"], row["id"], row["x"]) for row in lake.rows("t")] == [("c", 1, "a")]
    assert not worker.status()["fault"]


@pytest.mark.parametrize("ddl", ["alter table t alter v type int using v + 1", "truncate t1"])
def test_a_mirror_commits_no_state_that_the_source_never_had(ddl, own_postgres, standby, source, lake, pipeline):
    source.execute("""create table t (id int primary key, v int) partition by range (id);
        create table t1 partition of t default; insert into t values (1, 1)""")
    worker = pipeline.start_synced()
    before = lake.history("t")
    with waiting_commit(source, standby, f"{ddl}; insert into t values (2, 5)"):
        worker.wait_fault("StandbyBehind")
        assert lake.history("t") == before
    worker.wait_synced()
    assert_mirrors(source, lake)
    assert len(lake.history("t")) == len(before) + 1
