"""Each finding is provoked, mended with the very fix that it prints, and seen to clear."""

import pytest

from harness import Pipeline, Standby, assert_mirrors, assert_table_equals
from harness.findings import check, mend, only_error

TABLE = "create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'b');"
PARTITIONED = """create table p (id int, r int, primary key (id, r)) partition by list (r);
    create table p1 partition of p for values in (1); insert into p values (1, 1);"""


def named(*names):
    return [{"name": name} for name in names]


def as_role(pipeline, attributes="replication", **source):
    role = pipeline.source.create_role(attributes)
    pipeline.configure(source={"uri": pipeline.source.uri(role), **source})
    return role


def assert_untouched(source):
    assert source.slots() == [] and source.value("select count(*) from pg_publication") == 0


def test_all_that_a_bare_role_lacks_is_found_at_once(source, lake, pipeline):
    owner = source.create_role("")
    source.execute(f"""create schema "Odd; Schema"; create table "Odd; Schema"."it's" (v int);
        insert into "Odd; Schema"."it's" values (1); alter table "Odd; Schema"."it's" enable row level security;
        {TABLE} alter table t owner to {owner}""")
    as_role(pipeline, "")
    pipeline.configure(tables=named('"Odd; Schema"."it\'s"', "t"))
    pipeline.run_once(expect=1)
    assert_untouched(source)

    found = mend(pipeline, *["MissingPrivilege"] * 7, "RowSecurityHidesRows", "ReplicaIdentityMissing")
    assert "GRANT postgres" not in str(found)
    assert_untouched(source)
    pipeline.run_once()
    assert_mirrors(source, lake)


def test_a_read_only_role_follows_an_administrators_publication(source, lake, pipeline):
    source.execute(TABLE + PARTITIONED)
    role = as_role(pipeline, publication={"name": "Admin's pub", "manage": False})
    source.execute(f"alter role {role} set default_transaction_read_only = on")
    pipeline.configure(tables=named("t", "p"))
    mend(pipeline, "MissingPrivilege", "MissingPrivilege", "PublicationMismatch")
    pipeline.run_once()
    source.execute("update t set v = 'c'; delete from p")
    pipeline.run_once()
    assert_mirrors(source, lake)

    pipeline.call("teardown")
    assert source.slots() == [] and source.query("select pubname from pg_publication") == [("Admin's pub",)]


def test_a_publication_that_leaves_something_out_is_mended(source, pipeline):
    source.execute(TABLE + PARTITIONED + "create publication pub for table p with (publish = 'insert, update')")
    pipeline.configure(source={"publication": {"name": "pub", "manage": False}}, tables=named("t", "p"))
    said = str(mend(pipeline, *["PublicationMismatch"] * 3))
    assert "leaves out public.t" in said and "Delete, Truncate" in said and "names of its partitions" in said

    pipeline.configure(tables=named("p1"))
    assert "name public.p in spec.tables" in only_error(pipeline, "PublicationMismatch").fix


def test_a_publication_of_inserts_needs_no_replica_identity(source, lake, pipeline):
    source.execute("create table log (line text); create publication pub for all tables with (publish = 'insert')")
    pipeline.configure(source={"publication": {"name": "pub", "manage": False}})
    pipeline.configure(tables=[{"name": "log", "operations": ["Insert"]}]).run_once()
    source.execute("insert into log values ('kept'); delete from log")
    pipeline.run_once()
    assert lake.rows("public.log") == [{"line": "kept"}]


def test_filters_and_column_lists_that_break_updates_are_found(source, pipeline):
    source.execute(TABLE)
    pipeline.configure(source={"publication": {"name": "pub", "manage": False}}, tables=named("t"))
    if source.server.major < 15:
        source.execute("create publication pub for table t")
        assert check(pipeline) == []
        return
    source.execute("create publication pub for table t (v)")
    assert "key column id" in only_error(pipeline, "PublicationMismatch").message
    source.execute("alter publication pub set table t where (v <> 'x')")
    mend(pipeline, "PublicationMismatch")
    source.execute("update t set v = 'c'")
    source.execute("alter publication pub set table t (id)")
    assert "column list" in only_error(pipeline, "PublicationMismatch").message


@pytest.mark.parametrize(
    "table",
    [
        "create table t (id int)",
        "create table t (id int primary key); alter table t replica identity nothing",
        "create table t (id int primary key deferrable)",
        "create table t (id int not null); create unique index i on t (id);"
        "alter table t replica identity using index i; drop index i",
        "create table t (id int primary key) partition by hash (id);"
        "create table t0 partition of t for values with (modulus 1, remainder 0);"
        "alter table t0 replica identity nothing",
        "create table t (id int) partition by hash (id); alter table t replica identity full;"
        "create table t0 partition of t for values with (modulus 1, remainder 0)",
    ],
    ids=["keyless", "nothing", "deferrable", "index-dropped", "partition-nothing", "partition-not-full"],
)
def test_a_table_with_no_replica_identity_is_not_published_until_mended(source, lake, pipeline, table):
    source.execute(f"{table}; insert into t values (1), (2)")
    pipeline.configure(tables=named("t")).run_to_stall("ReplicaIdentityMissing")
    assert_untouched(source)
    mend(pipeline, "ReplicaIdentityMissing")
    pipeline.run_once()
    source.execute("update t set id = 3 where id = 1")
    pipeline.run_once()
    assert_mirrors(source, lake)


def test_a_pattern_skips_an_unfit_table_until_it_is_mended(source, lake, pipeline):
    source.execute(TABLE + "create table child () inherits (t); insert into child values (3, 'c')")
    [skipped] = [finding for finding in check(pipeline, "warning") if finding.reason == "ReplicaIdentityMissing"]
    worker = pipeline.start_synced()
    assert worker.table("public.child")["state"] == "Skipped"
    source.execute("update t set v = 'the child too'")
    source.script(skipped.fix)
    worker.wait_synced()
    assert_mirrors(source, lake)


def test_what_is_no_table_is_refused_by_name(source, pipeline):
    source.execute(f"{PARTITIONED} create view v as select 1; create unlogged table u (id int primary key)")
    pipeline.configure(tables=named("v", "pg_catalog.pg_class", "p", "p1"))
    assert [finding.reason for finding in check(pipeline)] == ["TableUnsupported"] * 3
    mend(pipeline.configure(tables=named("u", "p1")), "TableUnsupported")


@pytest.mark.parametrize(
    ("wrong", "meant"), [("sales.odrers", "sales.orders"), ("orders", "sales.orders"), ("Items", 'public."Items"')]
)
def test_a_misspelt_table_gets_a_suggestion(source, pipeline, wrong, meant):
    source.execute('create schema sales; create table sales.orders (); create table "Items" ()')
    pipeline.configure(tables=named(wrong))
    assert f"did you mean {meant}?" in only_error(pipeline, "TableNotFound").fix
    pipeline.run_to_stall("TableNotFound")
    assert_untouched(source)


def test_entries_that_clash_or_do_nothing_are_reported(source, pipeline):
    source.execute(TABLE + "create table u (id int primary key)")
    pipeline.configure(tables=[{"name": "u", "target": "public.t"}, {"pattern": ".*"}])
    assert "public.t and public.u" in only_error(pipeline, "TargetExists").message

    pipeline.configure(tables=[{"pattern": ".*"}, {"name": "t", "excludeColumns": ["v"]}, {"pattern": "t"}])
    warnings = {finding.reason: finding.message for finding in check(pipeline, "warning")}
    assert "spec.tables[1] has no effect" in warnings["InvalidSpec"] and "spec.tables[2]" in warnings["TableNotFound"]


def test_server_settings_are_mended_by_their_fixes(own_postgres, source, lake, pipeline):
    source.execute(TABLE)
    own_postgres.configure(wal_level="replica", max_replication_slots="1", max_wal_senders="1")
    own_postgres.restart()
    source.disconnect()

    role = as_role(pipeline, "")
    source.execute(f"grant select on t to {role}")
    with Pipeline(source, lake, pipeline.folder, "once") as once:
        assert check(once.configure(source={"uri": source.uri(role), "start": {"mode": "SnapshotOnly"}})) == []

    source.execute("create role rds_superuser; create role rds_replication")
    fixes = "\n".join(finding.fix for finding in check(pipeline))
    assert "rds.logical_replication" in fixes and f"GRANT rds_replication TO {role};" in fixes
    assert "ALTER SYSTEM" not in fixes
    source.execute(f"grant rds_replication to {role}")
    assert "may not use replication" not in str(check(pipeline))
    source.execute("drop role rds_superuser, rds_replication")

    pipeline.configure(source={"uri": source.uri()})
    found = check(pipeline) + [each for each in check(pipeline, "warning") if each.reason == "WalRetentionUnlimited"]
    assert [each.reason for each in found] == ["WalLevelNotLogical", *["NoFreeSlot"] * 2, "WalRetentionUnlimited"]
    source.script("\n".join(finding.fix for finding in found))
    own_postgres.restart()
    source.disconnect()
    assert check(pipeline) == check(pipeline, "warning") == []
    pipeline.run_once()
    assert_mirrors(source, lake)


def test_the_worker_never_becomes_a_synchronous_standby(own_postgres, source, pipeline):
    source.execute(TABLE)
    for names in ("*", "ANY 1 (a,*)", 'a, "Tailrace"'):
        own_postgres.configure(synchronous_standby_names=names)
        only_error(pipeline, "WouldDelayCommits")
    pipeline.run_to_stall("WouldDelayCommits")
    assert_untouched(source)
    own_postgres.configure(synchronous_standby_names="FIRST 1 (tailrace_standby, b)")
    assert check(pipeline) == []


def test_a_standby_is_refused_alone_and_passed_over_in_a_list(own_postgres, source, lake, pipeline):
    source.execute(TABLE)
    with Standby(own_postgres) as standby:
        only_error(pipeline.configure(source={"uri": source.uri(port=standby.port)}), "SourceIsStandby")
        hosts = f"{standby.host}:{standby.port},{own_postgres.host}:{own_postgres.port}"
        pipeline.configure(source={"uri": f"postgresql://postgres@{hosts}/{source.name}"}).run_once()
    assert_table_equals(lake, "public.t", source.table_rows("public.t"))
