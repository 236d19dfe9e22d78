"""Changes that the stream leaves out although the publication looks right before and after."""

import pytest

from harness import assert_mirrors, wait_for
from harness.findings import only_error
from harness.rabbitmq import assert_rebuilds

THEIRS = {"publication": {"name": "theirs", "manage": False}}
TABLES = """create table t (id int primary key, v text); create table narrow (id int primary key, n int);
    insert into t values (1, 'a'), (2, 'b'); insert into narrow values (1, 1), (2, 2)"""
old_minor = pytest.mark.parametrize("own_postgres", ["17.4"], indirect=True)


def publish(source, pipeline):
    """PostgreSQL 14 cannot publish a schema."""
    scope = "tables in schema public" if source.server.major >= 15 else "all tables"
    source.execute(f"{TABLES}; create publication theirs for {scope} with (publish_via_partition_root)")
    return pipeline.configure(source=THEIRS, tables=[{"name": "t"}, {"name": "narrow"}])


@pytest.mark.parametrize(
    "interlude",
    [
        "create schema away; alter table t set schema away; update away.t set v = 'c';"
        "alter table away.t set schema public",
        "alter table t set unlogged; update t set v = 'c'; alter table t set logged",
        "truncate narrow; alter table narrow set unlogged; insert into narrow values (3, 3);"
        "alter table narrow set logged; grant select on narrow to public",
        "alter table narrow set unlogged; delete from narrow; alter table narrow set logged",
        "create table p (like t) partition by range (id); alter table p attach partition t default;"
        "update p set v = 'c'; alter table p detach partition t; drop table p",
    ],
    ids=["another-schema", "unlogged", "bulk-load", "emptied", "partition"],
)
def test_a_table_that_slipped_out_between_two_rounds_is_copied_again(source, lake, pipeline, interlude):
    publish(source, pipeline).run_once()
    source.execute(interlude)
    pipeline.run_once()
    assert_mirrors(source, lake)


def test_the_rows_of_a_table_that_was_unlogged_are_sent_even_if_it_was_never_copied(source, pipeline, queue):
    publish(source, pipeline).configure(source={"start": {"mode": "Latest"}}, tables=[{"name": "t"}]).run_once()
    source.execute("alter table t set unlogged; update t set v = 'c'; alter table t set logged")
    pipeline.run_once()
    assert [message.json["after"]["v"] for message in queue.take() if message.json["op"] == "r"] == ["c", "c"]


def test_ordinary_upkeep_copies_nothing(own_postgres, source, lake, pipeline):
    worker = publish(source, pipeline).start_synced()
    for statement in (
        "vacuum analyze {0}",
        "grant select on {0} to public",
        "create index on {0} (id)",
        "vacuum full {0}",
        "cluster {0} using {0}_pkey",
        "reindex table {0}",
        "truncate {0}; insert into {0} values (3)",
    ):
        for table in ("t", "narrow"):
            source.execute(statement.format(table))
        worker.wait_synced()
        assert worker.copied_rows() == 4, statement
    assert_mirrors(source, lake)
    assert "copying it again" not in worker.log


@pytest.mark.parametrize("own_postgres", ["17", "18"], indirect=True)
def test_a_dropped_publication_is_made_again_only_with_a_copy(own_postgres, source, lake, pipeline):
    publish(source, pipeline).run_once()
    source.script("drop publication theirs; update t set v = 'c'")
    first, statement = only_error(pipeline, "PublicationMismatch").fix.split(", and run ")
    assert first.endswith("set spec.source.slot.onLost to Resync")
    pipeline.configure(source={"slot": {"onLost": "Resync"}})
    source.script(statement)
    pipeline.run_once()
    assert_mirrors(source, lake)


def join_during_a_write(source, pipeline, managed=True):
    """Returns a worker that has had `late` published while a transaction was writing to it."""
    source.execute("create table t (id int primary key); create table late (id int primary key)")
    if not managed:
        source.execute("create publication theirs for table t")
        pipeline.configure(source=THEIRS)
    pipeline.configure(tables=[{"name": "t"}]).run_once()
    with source.connect() as writer, writer.transaction():
        writer.execute("insert into late values (1)")
        if not managed:
            source.execute("alter publication theirs add table late")
        worker = pipeline.configure(tables=[{"name": "t"}, {"name": "late"}]).start()
        worker.wait(lambda: worker.table("public.late") or "copying" in worker.log, "the table to join")
        writer.execute("insert into late values (2)")
    return worker


@old_minor
@pytest.mark.parametrize("managed", [True, False], ids=["managed", "administrators"])
def test_a_table_that_joins_during_a_write_flows_on_an_old_minor_release(own_postgres, source, lake, pipeline, managed):
    worker = join_during_a_write(source, pipeline, managed)
    for row in (3, 4):
        source.execute("insert into late values (%s)", row)
        source.execute("insert into t values (%s)", row)
        worker.wait_synced()
    assert_mirrors(source, lake)


@old_minor
def test_its_messages_flow_too(own_postgres, source, pipeline, queue):
    worker = join_during_a_write(source, pipeline)
    worker.wait_synced()
    source.execute("insert into late values (3)")
    worker.wait_synced()
    assert_rebuilds(source, queue.take())


@old_minor
def test_it_still_flows_when_the_slot_sends_that_write_again(own_postgres, source, lake, pipeline):
    source.execute("create table t (id int primary key); create table late (id int primary key)")
    pipeline.configure(tables=[{"name": "t"}]).run_once()
    [slot] = source.slots()
    source.execute("select pg_copy_logical_replication_slot(%s, 'earlier')", slot)
    with source.connect() as writer, writer.transaction():
        writer.execute("insert into late values (1)")
        worker = pipeline.configure(tables=[{"name": "t"}, {"name": "late"}]).start()
        worker.wait(lambda: source.value("select count(*) = 2 from pg_publication_rel"), "the table to join")
    worker.wait_synced()
    worker.stop()

    # A server that crashes forgets acknowledgements likewise.
    source.execute("insert into late values (2)")
    wait_for(lambda: not source.value("select bool_or(active) from pg_replication_slots"), "the slot's release")
    source.execute("select pg_drop_replication_slot(%s)", slot)
    source.execute("select pg_copy_logical_replication_slot('earlier', %s)", slot)
    pipeline.run_once()
    assert_mirrors(source, lake)
