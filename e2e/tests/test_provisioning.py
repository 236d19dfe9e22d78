"""What Tailrace makes in the source, keeps right, and drops."""

import subprocess

import pytest

from harness import IcebergLake, Pipeline, assert_mirrors, wait_for
from harness.findings import check, only_error

TABLE = "create table t (id int primary key, v text); insert into t values (1, 'a');"


def published(source):
    return {name for (name,) in source.query("select prrelid::regclass::text from pg_publication_rel")}


def publications(source):
    return [name for (name,) in source.query("select pubname from pg_publication")]


def membership(source):
    """What makes the worker copy `t` again when it changes."""
    return source.query("""select p.oid, p.xmin::text, r.oid from pg_publication p
        join pg_publication_rel r on prpubid = p.oid where prrelid = 't'::regclass""")


def test_a_pattern_publishes_only_users_tables_and_touches_only_the_difference(source, pipeline):
    source.execute(f"""{TABLE} create table p (id int primary key) partition by hash (id);
        create table p0 partition of p for values with (modulus 1, remainder 0);
        create unlogged table scratch (id int primary key); create temp table mine (id int primary key);
        create table iceberg_tables (id int primary key); create table ducklake_snapshot (id int primary key);
        create view v as select 1; create table tmp_x (id int primary key)""")
    pipeline.configure(tables=[{"pattern": ".*", "exclude": r"public\.tmp_.*"}]).run_once()
    assert published(source) == {"t", "p"}
    assert source.slot("to_jsonb(pg_replication_slots) -> 'failover'") is (True if source.server.major >= 17 else None)

    before = membership(source)
    pipeline.configure(tables=[{"name": "t"}, {"name": "tmp_x"}]).run_once()
    assert published(source) == {"t", "tmp_x"} and membership(source) == before


def test_a_managed_publication_that_was_edited_is_put_back(source, lake, pipeline):
    source.execute(TABLE)
    pipeline.run_once()
    [name] = publications(source)
    source.execute(f"alter publication {name} set (publish = 'insert')")
    source.execute("update t set v = 'never published'")
    pipeline.run_once()
    assert source.value("select pubupdate and pubdelete and pubtruncate from pg_publication")
    assert_mirrors(source, lake)


def test_a_managed_publication_that_was_dropped_loses_no_change(source, lake, pipeline):
    """PostgreSQL 18 skips the changes in the gap, and earlier versions cannot read past them."""
    source.execute(TABLE)
    pipeline.run_once()
    source.execute(f"drop publication {publications(source)[0]}")
    source.execute("update t set v = 'in the gap'")
    if source.server.major < 18:
        assert "publication" in pipeline.run_to_stall("SlotLost")
    pipeline.configure(source={"slot": {"onLost": "Resync"}}).run_once()
    source.execute("insert into t values (2)")
    pipeline.run_once()
    assert_mirrors(source, lake)


@pytest.mark.parametrize("entry", [{"name": "t"}, {"pattern": ".*"}], ids=["named", "matched"])
def test_a_table_that_loses_its_identity_is_withdrawn_so_that_updates_work(source, lake, pipeline, entry):
    source.execute(TABLE)
    worker = pipeline.configure(tables=[entry]).start_synced("--wait-on-stall")
    source.execute("alter table t drop constraint t_pkey")
    worker.wait(lambda: not published(source), "the table to be withdrawn")
    source.execute("update t set v = 'while withdrawn'")
    source.execute("alter table t add primary key (id)")
    worker.wait_synced()
    assert_mirrors(source, lake)


def test_a_worker_that_cannot_start_still_withdraws_a_table_that_lost_its_identity(source, pipeline):
    source.execute(TABLE)
    pipeline.run_once()
    source.wait_slot_released()
    source.slot("pg_drop_replication_slot(slot_name)")
    source.execute("alter table t drop constraint t_pkey")
    pipeline.run_to_stall("SlotLost")
    assert source.execute("update t set v = 'while stalled'").rowcount == 1


def test_identity_is_set_under_a_lock_timeout(source, lake, pipeline):
    source.execute("""create table t (id int) partition by hash (id);
        create table t0 partition of t for values with (modulus 1, remainder 0); insert into t values (1), (1)""")
    pipeline.configure(source={"manageReplicaIdentity": True})
    with source.connect() as reader, reader.transaction():
        reader.execute("select from t")
        worker = pipeline.start()
        assert "replica identity of public.t" in worker.wait_fault("SourceBusy")["message"]
        source.execute("update t set id = 2")
        assert publications(source) == []
    worker.wait_synced()
    source.execute("delete from t where ctid = (select min(ctid) from t)")
    worker.wait_synced()
    assert_mirrors(source, lake)


def test_a_new_table_that_is_locked_delays_no_other(source, lake, pipeline):
    source.execute(TABLE)
    pipeline.run_once()
    source.execute("create table late (id int primary key); insert into late values (1); update t set v = 'b'")
    with source.connect() as builder, builder.transaction():
        builder.execute("lock table late in share mode")
        worker = pipeline.start_synced()
        assert worker.table("public.late")["state"] == "Skipped" and lake.rows("public.t") == [{"id": 1, "v": "b"}]
    source.execute("insert into late values (2)")
    worker.wait_synced()
    assert_mirrors(source, lake)


def test_identity_is_not_set_where_that_would_break_updates(source, pipeline):
    """Column lists came with PostgreSQL 15, and virtual columns with 18."""
    major = source.server.major
    source.execute("create table plain (a int); create table listed (a int, b int); create table virtual (a int)")
    if major >= 15:
        source.execute("create publication theirs for table listed (a)")
    if major >= 18:
        source.execute("alter table virtual add b int generated always as (a + 1) virtual")
    pipeline.configure(source={"manageReplicaIdentity": True}).run_once()
    full = {name for (name,) in source.query("select relname from pg_class where relreplident = 'f'")}
    assert full == {name for name, until in [("plain", 99), ("listed", 15), ("virtual", 18)] if major < until}
    source.execute("update plain set a = 1; update virtual set a = 1")


def test_stored_generated_columns_never_break_updates(source, pipeline):
    source.execute(
        "create table t (a int, b int generated always as (a + 1) stored); alter table t replica identity full"
    )
    pipeline.run_once()
    assert published(source) == {"t"}
    source.execute("insert into t values (1); update t set a = 2")


def test_a_slot_that_cannot_be_made_leaves_no_publication(own_postgres, source, pipeline):
    source.execute(TABLE)
    creating = "from pg_stat_activity where query like '%pg_create_logical%' and wait_event = 'transactionid'"
    with source.connect() as writer, writer.transaction():
        writer.execute("insert into t values (2)")
        worker = pipeline.start()
        worker.wait(lambda: source.value(f"select pid {creating}"), "the slot to wait for the transaction")
        first = source.value("select oid from pg_publication")
        source.execute(f"select pg_cancel_backend(pid) {creating}")
        worker.wait(lambda: source.value("select oid from pg_publication") != first, "the publication to go")
    worker.wait_synced()
    assert len(publications(source)) == len(source.slots()) == 1


def test_workers_that_race_provision_once(source, lake, pipeline):
    source.execute(TABLE)
    workers = [pipeline.start("--once") for _ in range(4)]
    for worker in workers:
        worker.wait_exit()
    logs = "".join(worker.log for worker in workers)
    assert logs.count("creating publication") == logs.count("creating slot") == 1
    pipeline.run_once()
    assert_mirrors(source, lake)


def test_a_pipeline_of_the_same_name_elsewhere_neither_shares_nor_drops_the_slot(source, pipeline, tmp_path):
    source.execute(TABLE)
    pipeline.run_once()
    with Pipeline(source, IcebergLake(tmp_path / "elsewhere"), tmp_path / "twin") as twin:
        assert "another destination" in twin.run_to_stall("SlotInUse")
        assert "left slot" in twin.call("teardown").stdout
        assert len(source.slots()) == len(publications(source)) == 1

        source.script(only_error(twin, "SlotInUse").fix.split("run ")[1])
        assert check(twin) == []
        only_error(pipeline, "SlotInUse")


def test_two_pipelines_share_neither_slot_nor_publication(source, pipeline, tmp_path):
    source.execute(TABLE)
    pipeline.configure(source={"slot": {"name": source.name}, "publication": {"name": "shared"}}).run_once()
    with Pipeline(source, IcebergLake(tmp_path / "other"), tmp_path, "other") as other:
        other.configure(source={"slot": {"name": source.name}})
        assert f"default/{pipeline.name}" in only_error(other, "SlotInUse").message
        other.configure(source={"slot": None, "publication": {"name": "shared"}})
        only_error(other, "PublicationMismatch")
        other.call("teardown")
    assert source.slots() == [source.name] and publications(source) == ["shared"]
    pipeline.call("teardown")
    assert source.slots() == publications(source) == []


def test_what_someone_else_made_is_neither_taken_nor_dropped(source, pipeline):
    source.execute(TABLE + "create publication theirs for table t")
    source.execute("select pg_create_logical_replication_slot(%s, 'pgoutput')", source.name)
    pipeline.configure(source={"slot": {"name": source.name}, "publication": {"name": "theirs"}})
    assert [finding.reason for finding in check(pipeline)] == ["SlotInUse", "PublicationMismatch"]

    pipeline.configure(source={"start": {"mode": "Slot"}, "publication": {"name": None}})
    assert "older than its position" in only_error(pipeline, "PublicationMismatch").message
    pipeline.configure(source={"publication": {"name": "theirs", "manage": False}}).run_once()
    said = pipeline.call("teardown").stdout
    assert source.slots() == [source.name] and publications(source) == ["theirs"]

    source.script(said[said.index("SELECT") :].splitlines()[0])
    only_error(pipeline, "SlotNotFound")
    source.execute("select pg_create_logical_replication_slot(%s, 'test_decoding')", source.name)
    assert "test_decoding" in only_error(pipeline, "SlotInUse").message


def test_a_slot_that_is_being_read_is_reported_and_kept(source, pipeline):
    source.execute(TABLE)
    worker = pipeline.start_synced()
    assert check(pipeline) == []
    assert "SlotInUse" in pipeline.call("teardown", expect=1).stderr
    worker.stop()
    source.wait_slot_released()

    [name] = source.slots()
    options = ["-o", "proto_version=1", "-o", f"publication_names={name}"]
    command = [source.server.program("pg_recvlogical"), "-d", source.name, "-S", name, "--start", "-f", "-", *options]
    with subprocess.Popen(
        command, env=source.server.client_environment(source.name), stdout=subprocess.DEVNULL
    ) as other:
        try:
            wait_for(lambda: source.slot("active"), "pg_recvlogical to start")
            assert "pg_recvlogical" in only_error(pipeline, "SlotInUse").message
        finally:
            other.kill()
